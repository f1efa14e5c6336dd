//! Drivers that crash, hang, lie or make noise while they are verified.

use gpuhost_harness::simulated::{Action, Device, Fault, LOAD, Platform, Scenario};
use gpuhost_harness::{ABORT, Machine, SEGFAULT};

use crate::stage::{Listing, gpu, machine_with};

#[test]
fn a_driver_that_dies_is_failed_with_its_stage_and_signal_and_spares_the_others() {
    let (machine, _) = machine_with(&gpu("Good"));
    let stages = [
        (LOAD, "while loading"),
        ("clGetDeviceIDs", "while listing its devices"),
        ("clCreateContext", "while making a context"),
        ("clBuildProgram", "while compiling"),
    ];
    let ends = [(Action::Segfault, SEGFAULT), (Action::Abort, ABORT), (Action::Exit(0), "code 0")];
    let mut expected = Vec::new();
    for ((call, stage), (action, end)) in
        stages.into_iter().flat_map(|it| ends.map(|end| (it, end)))
    {
        let name = format!("bad{}x", expected.len());
        machine.add_driver(&name, &gpu(&name).fault(Fault::at(call, action)));
        expected.push((name, stage, end));
    }
    // On Windows, being killed gives this code too.
    machine.add_driver("fatal", &gpu("Fatal").fault(Fault::at("clBuildProgram", Action::Exit(1))));
    expected.push(("fatal".into(), "while compiling", "exited with code 1"));
    let listing = Listing::of(&machine);
    for (name, stage, end) in expected {
        listing.has_problem("crashed", &[&name, stage, end, "reinstall the driver"]);
    }
    assert_eq!(listing.ready(), ["Good"]);
    let report = machine.gpuhost("mandelbrot --size 16x16 -o out.npy --json").exits(0).json();
    assert_eq!(report["ran_on"][0], "good-good-0");
}

#[test]
fn a_driver_that_hangs_is_ended_not_waited_for_again_and_retried_by_a_rescan() {
    let (mut machine, _) = machine_with(&gpu("Good"));
    // Its verdict is remembered before the deadline is made short.
    assert_eq!(Listing::of(&machine).ready(), ["Good"]);
    let busy = machine.write("busy", "");
    let slow = machine
        .add_driver("slow", &gpu("Slow").fault(Fault::at_load(Action::Hang).while_exists(&busy)));
    machine.set("GPUHOST__VERIFY_TIMEOUT", "500ms");
    Listing::of(&machine).has_problem("hung", &["driver slow", "500ms", "gpuhost rescan"]);
    for record in slow.journal().unwrap() {
        gpuhost_harness::eventually("it is ended", || {
            (!gpuhost_harness::is_running(record.pid)).then_some(())
        });
    }

    std::fs::remove_file(busy).unwrap();
    slow.clear_journal().unwrap();
    assert_eq!(Listing::of(&machine).ready(), ["Good"]);
    assert_eq!(slow.count(LOAD).unwrap(), 0);
    machine.unset("GPUHOST__VERIFY_TIMEOUT");
    assert_eq!(Listing::after_rescan(&machine).ready(), ["Good", "Slow"]);
    machine.set("GPUHOST__VERIFY_TIMEOUT", "500ms");
    assert_eq!(Listing::of(&machine).ready(), ["Good", "Slow"]);
}

#[test]
fn a_device_that_hangs_does_not_fail_the_next_one_unasked() {
    let devices = [Device::gpu("Stuck"), Device::gpu("Next").available(false)];
    let hang = Fault::at("clCreateContext", Action::Hang).on_device(0);
    let (mut machine, _) = machine_with(&Scenario::with_devices(devices).fault(hang));
    machine.set("GPUHOST__VERIFY_TIMEOUT", "5s");
    let listing = Listing::of(&machine);
    listing.has_problem("hung", &["Stuck", "while making a context"]);
    // Only its own check gives this answer, and gives it without a slow compilation.
    listing.has_problem("busy", &["Next", "not available"]);
}

#[test]
fn two_drivers_that_abort_together_are_both_usable() {
    let jealous = |name| gpu(name).fault(Fault::at_load(Action::AbortBesideAnotherDriver));
    let (machine, _) = machine_with(&jealous("Alpha"));
    machine.add_driver("other", &jealous("Beta"));
    #[cfg(unix)]
    assert_eq!(machine.command("clinfo").arg("-l").output().unwrap().status.code(), None);
    for device in ["alpha", "beta"] {
        machine.gpuhost(&format!("mandelbrot --size 16x16 -o out.npy --device {device}")).exits(0);
    }
}

#[test]
fn a_platform_or_device_that_fails_leaves_the_rest_usable() {
    let scenario = Scenario::new()
        .platform(Platform::new("Empty"))
        .platform(Platform::new("Broken").device(Device::gpu("Unlisted")))
        .platform(Platform::new("Mixed").devices(["Crashes", "Refuses", "Works"].map(Device::gpu)))
        .fault(Fault::at("clGetDeviceIDs", Action::Error(-6)).on_platform(1))
        .fault(Fault::at("clCreateContext", Action::Segfault).on_platform(2).on_device(0))
        .fault(Fault::at("clCreateContext", Action::Error(-33)).on_platform(2).on_device(1));
    let listing = Listing::of(&machine_with(&scenario).0);
    assert_eq!((listing.ready(), listing.devices().len()), (vec!["Works"], 3));
    listing.has_problem("crashed", &["Crashes"]);
}

#[test]
fn a_device_that_returns_wrong_numbers_is_never_lent() {
    let (machine, _) = machine_with(&gpu("Liar").fault(Fault::wrong_numbers()));
    Listing::of(&machine).has_problem("wrong_answer", &["Liar", "cannot be trusted"]);
    machine.gpuhost("use liar").exits(1);
    machine.gpuhost("mandelbrot --size 16x16 -o out.npy --device liar").exits(1);
    machine.gpuhost("mandelbrot --size 16x16 -o out.npy").exits(0).says("in software");
}

#[test]
fn a_busy_device_is_not_remembered_as_broken() {
    for code in [-2, -5] {
        let machine = Machine::default();
        let busy = machine.write("busy", "");
        let refusal = Fault::at("clCreateContext", Action::Error(code)).while_exists(&busy);
        machine.add_driver("acme", &gpu("Alpha").fault(refusal));
        Listing::of(&machine).has_problem("busy", &["Alpha", "tried again"]);
        std::fs::remove_file(busy).unwrap();
        assert_eq!(Listing::of(&machine).ready(), ["Alpha"]);
    }
}

#[test]
fn what_a_driver_prints_reaches_only_the_log_and_is_bounded() {
    let noisy = Scenario::new()
        .fault(Fault::at_load(Action::Print(4 << 20)))
        .fault(Fault::at_exit(Action::Hang));
    let (mut machine, _) = machine_with(&noisy);
    let quiet = machine.gpuhost("rescan --json").exits(0);
    assert_eq!(
        (quiet.json()["problems"][0]["kind"].as_str(), &*quiet.err),
        (Some("no_device"), "")
    );

    machine.set("GPUHOST_LOG", "gpuhost::driver=info");
    let log = machine.gpuhost("rescan").exits(0).says("further output is dropped").err;
    assert!(log.lines().count() > 1 && log.len() < 1 << 20, "{} bytes", log.len());
}

#[test]
fn with_acceleration_off_no_driver_is_loaded() {
    let (mut machine, driver) = machine_with(&gpu("Alpha"));
    let try_everything = |machine: &Machine| {
        for words in ["", "devices", "rescan", "mandelbrot --size 16x16 -o out.npy"] {
            machine.gpuhost(words).exits(0);
        }
        machine.gpuhost("doctor").exits(1).says("acceleration is switched off");
        assert_eq!(driver.count(LOAD).unwrap(), 0);
    };
    machine.set("GPUHOST_SOFTWARE", "1");
    try_everything(&machine);
    machine.unset("GPUHOST_SOFTWARE");
    machine.write("home/settings.toml", "enabled = false");
    try_everything(&machine);
}

#[test]
fn a_driver_that_is_ruled_out_by_name_is_never_loaded() {
    let (machine, _) = machine_with(&gpu("Good"));
    let bad = machine.add_driver("bad", &gpu("Bad"));
    machine.write("home/settings.toml", "[[deny]]\ndriver = '^bad$'\nreason = 'it freezes'\n");
    machine
        .gpuhost("doctor")
        .exits(0)
        .says("driver bad: a rule in the settings denies it: it freezes");
    assert_eq!(Listing::of(&machine).ready(), ["Good"]);
    assert_eq!(bad.count(LOAD).unwrap(), 0);
    machine.write("home/settings.toml", "");
    assert_eq!(Listing::of(&machine).ready(), ["Bad", "Good"]);
}
