//! `mandelbrot --all-devices`.

use std::time::Duration;

use gpuhost_harness::simulated::{Action, Device, Fault, Installed, Scenario};
use gpuhost_harness::{Machine, Value, eventually, is_running};

const LAUNCH: &str = "clEnqueueNDRangeKernel";

fn add(machine: &Machine, name: &str, bus: u32, fault: Option<Fault>) -> Installed {
    let scenario = Scenario::with_devices([Device::gpu(name).pci(0, bus, 0, 0)]).record(LAUNCH);
    machine.add_driver(name, &fault.into_iter().fold(scenario, Scenario::fault))
}

/// Renders on every device, and checks the picture against that of the device `Good` alone.
fn render(machine: &Machine) -> Value {
    let run = |flags| {
        machine.gpuhost(&format!("mandelbrot --size 64x2000 --iterations 50 --json {flags}"))
    };
    let report = run("--all-devices -o all.npy").exits(0).json();
    run("--device Good -o one.npy").exits(0);
    let [all, one] = ["all.npy", "one.npy"].map(|name| std::fs::read(machine.path(name)).unwrap());
    assert!(all == one, "the pictures differ");
    report
}

#[test]
fn every_enabled_device_takes_part_and_the_faster_takes_more() {
    let machine = Machine::default();
    let delay = |ms| Some(Fault::at(LAUNCH, Action::Delay(Duration::from_millis(ms))).from_call(2));
    let fast = add(&machine, "Good", 1, delay(300));
    let slow = add(&machine, "Slow", 2, delay(1500));
    let off = add(&machine, "Off", 3, None);
    machine.gpuhost("disable Off").exits(0);
    [&fast, &slow, &off].iter().for_each(|driver| driver.clear_journal().unwrap());
    let report = machine
        .gpuhost("mandelbrot --size 64x2000 --iterations 50 --all-devices --json")
        .exits(0)
        .json();
    assert_eq!(report["ran_on"].as_array().unwrap().len(), 2, "{report}");
    let [fast, slow, off] = [fast, slow, off].map(|driver| driver.count(LAUNCH).unwrap());
    assert!(fast > slow && off == 0, "{fast}, {slow} and {off} launches");
}

#[test]
fn the_tiles_of_a_device_that_crashes_move_to_another() {
    let machine = Machine::default();
    let armed = machine.path("armed");
    // It dawdles until the other has crashed, which is at its first band: one launch comes before.
    let dawdle = Fault::at(LAUNCH, Action::Delay(Duration::from_secs(2))).while_exists(&armed);
    add(&machine, "Good", 1, Some(dawdle));
    let crash = Fault::at(LAUNCH, Action::Segfault).from_call(2).while_exists(&armed);
    let bad = add(&machine, "Bad", 2, Some(crash));
    machine.devices();
    bad.clear_journal().unwrap();
    machine.write("armed", "");
    let report = std::thread::scope(|scope| {
        let report = scope.spawn(|| render(&machine));
        let last_launcher = || {
            let launches = bad.journal().unwrap().into_iter().filter(|it| it.call == LAUNCH);
            launches.map(|it| it.pid).nth(1)
        };
        let worker = eventually("the bad device has a band", last_launcher);
        eventually("its worker has crashed", || (!is_running(worker)).then_some(()));
        std::fs::remove_file(&armed).unwrap();
        report.join().unwrap()
    });
    assert!(report["fell_back"].as_str().unwrap().contains("Bad"), "{report}");
    assert_eq!(report["ran_on"].as_array().unwrap().len(), 1, "{report}");
    assert_ne!(report["ran_on"][0], "software");
}
