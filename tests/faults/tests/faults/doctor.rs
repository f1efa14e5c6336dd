//! What `gpuhost doctor` prints, and how it exits.

use gpuhost_harness::Machine;
use gpuhost_harness::simulated::{Action, Device, Fault, Scenario};

use crate::stage::{gpu, machine_with};

#[test]
fn doctor_has_a_line_for_each_check_a_fix_for_each_failure_and_a_verdict() {
    let (mut machine, _) = machine_with(&gpu("Good"));
    machine.add_driver("bad", &gpu("Bad").fault(Fault::at_load(Action::Segfault)));
    machine.add_driver("idle", &Scenario::new());
    machine.write("home/settings.toml", "hang_timout = '1s'");
    machine.set("CUDA_VISIBLE_DEVICES", "3");
    let text = machine.gpuhost("doctor").exits(0).out;
    let lines: Vec<_> = text.lines().collect();
    for start in [
        "ok    plugin opencl_support: ",
        "ok    OpenCL loader: ",
        "ok    driver acme: ",
        "FAIL  driver bad: it crashed with ",
        "note  driver idle: it is installed, but offers no platform",
        "ok    device good-good-0: Good",
        if cfg!(windows) { "note  watchdog: " } else { "ok    device nodes: " },
        "ok    PCI bus: ",
        "note  variables: CUDA_VISIBLE_DEVICES=\"3\"",
        "FAIL  settings: ",
        "ok    cache folder: ",
        "ok    lease folder: ",
    ] {
        let at = lines.iter().position(|line| line.starts_with(start));
        let next = lines[at.unwrap_or_else(|| panic!("no {start:?} in\n{text}")) + 1];
        assert_eq!(next.starts_with("      help: "), !start.starts_with("ok"), "{start}\n{text}");
    }
    assert_eq!(lines.last(), Some(&"1 device ready, 2 problems. Work goes to Good."));
    assert!(!text.contains("gpuhost doctor"), "{text}");
}

#[test]
fn doctor_exits_with_1_when_no_device_is_ready_and_its_json_serves_as_a_bug_report() {
    let machine = Machine::default();
    let report = machine.gpuhost("doctor --json").exits(1).json();
    assert_eq!(report["healthy"], false);
    assert!(report["verdict"].as_str().unwrap().starts_with("No device is ready"));
    assert_eq!(report["system"]["gpuhost"], env!("CARGO_PKG_VERSION"));
    assert_eq!(report["problems"][0]["kind"], "no_driver");
    for part in ["checks", "plugins", "devices"] {
        assert!(!report[part].as_array().unwrap().is_empty(), "{part}");
    }
}

#[test]
fn doctor_trusts_no_remembered_verdict() {
    let (machine, driver) = machine_with(&gpu("Alpha"));
    machine.gpuhost("doctor").exits(0).says("1 device ready, no problems.");
    driver.replace_silently(&gpu("Alpha").fault(Fault::wrong_numbers())).unwrap();
    machine.gpuhost("doctor").exits(1).says("known answer");
}

#[test]
fn input_over_a_limit_is_refused_with_the_limit() {
    let (machine, _) = machine_with(&gpu("Alpha"));
    let says =
        |words: &str, limit: &str| assert_ne!(machine.gpuhost(words).says(limit).code, Some(0));
    machine.write("big.cl", vec![b' '; (16 << 20) + 1]);
    says("build big.cl", "over the limit of 16");
    says("mandelbrot --size 65537x1", "at most 65536 a side");
    machine.write("home/settings.toml", vec![b'#'; (1 << 20) + 1]);
    says("doctor", "over the limit of 1 MiB");
}

#[test]
fn strict_doctor_fails_for_one_card_of_several_and_names_it() {
    let cards = Scenario::with_devices(["Alpha", "Beta"].map(Device::gpu));
    let (machine, driver) = machine_with(&cards);
    machine.gpuhost("doctor --strict").exits(0);
    driver.replace_silently(&cards.fault(Fault::wrong_numbers().on_device(1))).unwrap();
    machine.gpuhost("doctor").exits(0);
    let report = machine.gpuhost("doctor --strict --json").exits(1).json();
    assert!(report["verdict"].as_str().unwrap().contains(&machine.id_of("Beta")), "{report}");
}

#[test]
fn cards_behind_one_that_hangs_are_checked_beside_it() {
    let hang = |device| Fault::at("clCreateContext", Action::Hang).on_device(device);
    let cards = Scenario::with_devices(["A", "B", "C", "Good"].map(Device::gpu));
    let (machine, _) = machine_with(&cards.fault(hang(0)).fault(hang(1)).fault(hang(2)));
    machine.write("home/settings.toml", "verify_timeout = '9s'");
    // One after another, the second hang would have ended the checks.
    machine.gpuhost("doctor").exits(0).says("1 device ready, 3 problems. Work goes to Good.");
}
