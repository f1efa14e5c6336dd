//! Drivers that come, change and go.

use std::fs;

use gpuhost::{DeviceKind, Request, Wait};
use gpuhost_harness::simulated::{Device, Fault, LOAD, Scenario};
use gpuhost_harness::{Machine, eventually};

use crate::stage::{KERNEL, Listing, gpu, is_cached, machine_with, run, start, triple};

#[test]
fn a_rescan_adds_and_removes_devices_and_permits_on_a_running_host() {
    Machine::inside(Machine::default, |machine| {
        let host = start();
        let permits = || host.lease_all(Request::any().wait(Wait::Never)).map_or(0, |it| it.len());
        assert!(run(&host, Request::any(), 0).device.is_software());
        let alpha = machine.add_driver("alpha", &gpu("Alpha"));
        host.rescan();
        assert_eq!(permits(), 1);

        let kept = host.lease(Request::any()).unwrap().upload(&[7u32]).unwrap();
        machine.add_driver("beta", &gpu("Beta"));
        host.rescan();
        assert_eq!((permits(), kept.download().unwrap()), (2, vec![7]));

        let lease = host.lease(Request::device("alpha-alpha-0")).unwrap();
        fs::remove_file(alpha.icd()).unwrap();
        host.rescan();
        assert_eq!(triple(&lease, &[1; 256]).unwrap(), [3; 256], "a lease that is out goes on");
        drop(lease);
        assert_eq!(permits(), 1);
        let gone = host.find_device("alpha-alpha-0").unwrap();
        assert_eq!((gone.state.word(), gone.info.kind), ("absent", DeviceKind::Unknown));
    });
}

#[test]
fn a_host_that_is_in_use_notices_a_new_driver_a_new_card_and_a_removed_driver() {
    Machine::inside(Machine::default, |machine| {
        let host = start();
        let await_cards = |count| {
            let cards = || host.lease_all(Request::any()).map_or(0, |leases| leases.len());
            eventually("the host has noticed", || (cards() == count).then_some(()));
        };
        await_cards(0);
        let driver = machine.add_driver("acme", &gpu("Alpha"));
        await_cards(1);

        let both = Scenario::with_devices(["Alpha", "Beta"].map(Device::gpu));
        driver.replace_silently(&both).unwrap();
        machine.write("dev/dri/renderD129", "");
        await_cards(if cfg!(windows) { 1 } else { 2 });
        fs::remove_file(driver.icd()).unwrap();
        await_cards(0);
    });
}

#[test]
fn a_warm_start_loads_no_driver_and_an_update_voids_verdicts_and_binaries() {
    let (machine, driver) = machine_with(&gpu("Alpha"));
    machine.write("a.cl", KERNEL);
    assert_eq!([is_cached(&machine), is_cached(&machine)], [false, true]);
    driver.clear_journal().unwrap();
    assert_eq!(Listing::of(&machine).ready(), ["Alpha"]);
    assert_eq!(driver.count(LOAD).unwrap(), 0);

    // The version that it reports stays the same.
    driver.update(&gpu("Alpha")).unwrap();
    assert!(!is_cached(&machine));
    driver.update(&gpu("Alpha").fault(Fault::wrong_numbers())).unwrap();
    Listing::of(&machine).has_problem("wrong_answer", &["Alpha"]);
}
