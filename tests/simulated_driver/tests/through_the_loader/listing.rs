//! What `clinfo` sees of scenarios without faults.

use std::fs;

use gpuhost_simulated_driver::{Device, LOAD, Platform, Scenario};

use crate::machine::{Machine, run_clinfo, stdout_of};

#[test]
fn a_full_clinfo_gets_an_answer_to_every_question() {
    let card = Device::gpu("Alpha").uuid([0x0a; 16]).pci(1, 0x3b, 0, 0).compute_units(77);
    let modern = Device::cpu("Beta").version("OpenCL 3.0 X").fp64(false).images(false);
    let scenario = Scenario::with_devices([card])
        .platform(Platform::new("Modern").version("OpenCL 3.0 X").device(modern));
    let output = Machine::new(&scenario).clinfo(&[]);
    let report = stdout_of(&output);

    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    for fact in ["Alpha", "Beta", "0a0a0a0a-0a0a", "0001:3b:00.0", " 77\n"] {
        assert!(report.contains(fact), "{fact} is missing from\n{report}");
    }
    assert!(!report.contains(": error") && !report.contains("size mismatch"), "{report}");
}

#[test]
fn a_hundred_devices_odd_names_and_an_empty_platform_are_listed_without_pocl() {
    let long = "x".repeat(10_000);
    let platform = Platform::new("Crowded")
        .devices((0..98).map(|index| Device::gpu(format!("Card {index}"))))
        .devices([Device::gpu(&long), Device::gpu(b"Bad \xff\0hidden")]);
    let machine =
        Machine::new(&Scenario::new().platform(platform).platform(Platform::new("Empty")));
    let output = run_clinfo(machine.command("clinfo").arg("-l").env("LD_DEBUG", "files"));
    let list = stdout_of(&output);

    assert_eq!(list.matches("Device #").count(), 100);
    assert!(list.contains(&long) && list.contains("Bad \u{fffd}") && list.contains("Empty"));
    assert!(!String::from_utf8_lossy(&output.stderr).contains("libpocl"));
}

#[test]
fn two_copies_in_one_process_play_their_own_scenarios() {
    let machine = Machine::new(&Scenario::with_devices([Device::gpu("Alpha")]));
    let second = machine.add(&Scenario::with_devices([Device::gpu("Beta")]), "second");
    assert_eq!(second.journal().unwrap(), []);

    let list = machine.list();
    assert_eq!((list.matches("Alpha").count(), list.matches("Beta").count()), (1, 1));
    assert_eq!(second.count(LOAD).unwrap(), 1);
    assert_eq!(second.journal().unwrap(), machine.driver.journal().unwrap());
}

#[test]
fn a_mask_hides_only_the_devices_of_a_platform_that_honours_it() {
    let masked = Platform::new("Masked")
        .honour_cuda_visible_devices(true)
        .devices([Device::gpu("Alpha"), Device::gpu("Beta")]);
    let machine = Machine::new(&Scenario::with_devices([Device::gpu("Gamma")]).platform(masked));
    let visible = |mask| {
        let list = stdout_of(&run_clinfo(
            machine.command("clinfo").arg("-l").env("CUDA_VISIBLE_DEVICES", mask),
        ));
        ["Masked", "Alpha", "Beta", "Gamma"].map(|name| list.contains(name))
    };
    assert_eq!(visible("1"), [true, false, true, true]);
    assert_eq!(visible(""), [false, false, false, true]);
}

#[test]
fn an_update_changes_the_library_and_a_silent_replacement_does_not() {
    let machine = Machine::new(&Scenario::with_devices([Device::gpu("Alpha")]));
    let library = || fs::read(machine.driver.library()).unwrap();
    let original = library();

    machine.driver.replace_silently(&Scenario::with_devices([Device::gpu("Beta")])).unwrap();
    assert!(machine.list().contains("Beta") && library() == original);
    machine.driver.update(&Scenario::with_devices([Device::gpu("Gamma")])).unwrap();
    assert!(machine.list().contains("Gamma") && library() != original);
}

#[test]
fn a_broken_scenario_file_is_named_and_gives_no_platform() {
    let machine = Machine::new(&Scenario::new());
    fs::write(machine.folder.path().join("libfirst.so.json"), r#"{"platfroms": []}"#).unwrap();
    let output = machine.clinfo(&["-l"]);
    assert_eq!(stdout_of(&output), "");
    assert!(String::from_utf8_lossy(&output.stderr).contains("libfirst.so.json: unknown field"));
}
