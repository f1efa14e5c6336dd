//! Listing drivers and switching them, and the faults that they are listed with.

use gpuhost::{ActionKind, Request};
use gpuhost_harness::simulated::{Action, Fault, LOAD};
use gpuhost_harness::{Machine, SEGFAULT, Value, eventually, json};

use crate::stage::{Listing, gpu, machine_with, once_armed, run, start};

const RENDER: &str = "mandelbrot --size 16x16 -o out.npy";

fn driver(machine: &Machine, name: &str) -> Value {
    let listed = machine.gpuhost("drivers --json").exits(0).json();
    listed["drivers"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap().clone()
}

#[test]
fn a_driver_that_is_switched_off_is_loaded_by_nothing_and_its_devices_show_the_way_back() {
    let (machine, _) = machine_with(&gpu("Good"));
    let shaky = machine.add_driver("shaky", &gpu("Shaky"));
    assert_eq!(driver(&machine, "shaky")["state"], "ready");
    shaky.update(&gpu("Shaky").fault(Fault::at_load(Action::Segfault))).unwrap();
    shaky.clear_journal().unwrap();

    machine.gpuhost("drivers disable SHA").exits(0).says("Disabled the driver shaky.");
    for words in ["", "devices", "drivers", "rescan", "doctor", RENDER, "drivers disable shaky"] {
        machine.gpuhost(words).exits(0);
    }
    machine.gpuhost(&format!("{RENDER} --device shaky")).exits(1).says("switched off");
    assert_eq!(shaky.count(LOAD).unwrap(), 0);
    assert_eq!(machine.read("home/settings.toml").matches("[[deny]]").count(), 1);
    let (listed, device) = (driver(&machine, "shaky"), machine.device("Shaky"));
    assert_eq!(
        [&listed["enabled"], &listed["state"], &device["state"]],
        [&json!(false), &json!("denied"), &json!("denied")]
    );
    assert!(device["advice"].as_str().unwrap().contains("gpuhost drivers enable shaky"));

    machine.gpuhost("drivers enable shaky").exits(0);
    let listed = driver(&machine, "shaky");
    assert_eq!([&listed["enabled"], &listed["state"]], [&json!(true), &json!("failed")]);
    assert!(listed["advice"].as_str().unwrap().contains("gpuhost drivers disable shaky"));
    assert!(listed["last_fault"]["message"].as_str().unwrap().contains(SEGFAULT));
}

#[test]
fn a_name_must_match_one_driver_and_a_rule_that_reaches_further_is_left_alone() {
    let (machine, _) = machine_with(&gpu("Alpha"));
    machine.add_driver("acme2", &gpu("Beta"));
    machine.gpuhost("drivers disable ac").exits(2).says("matches 2 drivers");
    machine.gpuhost("drivers disable nope").exits(2).says("The drivers are: acme, acme2.");
    machine.gpuhost("drivers disable acme").exits(0);
    assert_eq!(Listing::of(&machine).ready(), ["Beta"]);

    machine.write("home/settings.toml", "[[deny]]\ndriver = 'acme'");
    machine.gpuhost("drivers enable acme2").exits(1).says("also denies acme");
    machine.write("home/settings.toml", "[[deny]]\ndriver = 'acme2' # mine");
    machine.gpuhost("drivers enable acme2").exits(0);
    machine.write("etc/gpuhost/settings.toml", "[[deny]]\ndriver = 'acme2'");
    machine
        .gpuhost("drivers enable acme2")
        .exits(1)
        .says(machine.path("etc/gpuhost/settings.toml").to_str().unwrap());
    assert_eq!(Listing::of(&machine).ready(), ["Alpha"]);
}

#[test]
fn one_applications_fault_is_a_problem_for_all_until_a_success_and_stays_in_the_diagnosis() {
    let machine = Machine::default();
    let crash = once_armed(&machine, Fault::at("clEnqueueNDRangeKernel", Action::Segfault));
    machine.add_driver("acme", &gpu("Alpha").fault(crash));
    machine.devices();
    machine.write("armed", "");
    machine.gpuhost(&format!("--app photo-lab {RENDER} --device alpha")).exits(1);
    Listing::of(&machine).has_problem("crashed", &["photo-lab", SEGFAULT, "disable_driver"]);
    machine.gpuhost(&format!("{RENDER} --device alpha")).exits(0);
    assert!(Listing::of(&machine).problems().is_empty());
    machine.gpuhost("doctor").exits(0).says("in photo-lab, with the driver acme").says(SEGFAULT);
}

#[test]
fn a_running_host_follows_a_rescan_in_a_terminal() {
    Machine::inside(Machine::default, |machine| {
        let host = start();
        let reason = run(&host, Request::any(), 0).fell_back.unwrap();
        assert_eq!(reason.remedy().actions, [ActionKind::Rescan.into()]);
        machine.add_driver("acme", &gpu("Alpha"));
        machine.gpuhost("rescan").exits(0);
        assert_eq!(run(&host, Request::any(), 0).fell_back, None);

        machine.gpuhost("acceleration off").exits(0);
        let workers = || gpuhost_harness::workers_of(std::process::id());
        eventually("its idle worker ends", || workers().is_empty().then_some(()));
    });
}

#[test]
fn with_a_broken_settings_file_every_command_names_it() {
    let (machine, _) = machine_with(&gpu("Alpha"));
    machine.write("home/settings.toml", "enabled = tru");
    machine.write("a.cl", crate::stage::KERNEL);
    let named = format!("{RENDER} --device alpha");
    for words in [
        "",
        "devices",
        "drivers",
        "plugins",
        "doctor",
        "rescan",
        "leases",
        "cache",
        "build a.cl",
        "enable alpha",
        "use alpha",
        "use auto",
        "acceleration on",
        "drivers disable acme",
        "exec -- true",
        "exec --device alpha -- true",
        RENDER,
        &named,
    ] {
        machine.gpuhost(words).says(machine.path("home/settings.toml").to_str().unwrap());
    }
    assert_eq!(machine.read("home/settings.toml"), "enabled = tru");
}

#[test]
fn a_request_waits_for_a_driver_that_has_just_been_switched_on() {
    Machine::inside(
        || machine_with(&gpu("Alpha")).0,
        |machine| {
            machine.gpuhost("drivers disable acme").exits(0);
            let host = start();
            assert!(run(&host, Request::any(), 0).device.is_software());
            host.set_driver_enabled("acme", true).unwrap();
            assert_eq!(run(&host, Request::any(), 0).fell_back, None);
        },
    );
}
