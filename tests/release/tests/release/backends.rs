//! Back ends other than OpenCL's: the host lends their devices and runs their languages unchanged.

use gpuhost::{ErrorKind, Host, Request};
use gpuhost_harness::{Machine, workers_of};

use crate::with_plugins;

fn adds_through_the_host(device: &str) -> Host {
    let host = Host::start("counting").unwrap();
    let gpu = host.lease(Request::any().language("abacus")).unwrap();
    assert_eq!(gpu.device().name, device);
    let bytes: Vec<_> = (0..=255u8).cycle().take(100_000).collect();
    let buffer = gpu.upload(&bytes).unwrap();
    gpu.build("7").unwrap().kernel("add").unwrap().launch(bytes.len(), (&buffer,)).unwrap();
    assert!(buffer.download().unwrap().into_iter().eq(bytes.iter().map(|it| it.wrapping_add(7))));
    assert!(!workers_of(std::process::id()).is_empty());
    drop(gpu);
    host
}

#[test]
fn a_back_end_runs_its_own_language_with_the_opencl_plugin_switched_off() {
    let machine = || {
        let machine = with_plugins(Machine::default(), &["abacus"]);
        machine.write("home/apps/counting/settings.toml", "plugins.opencl_support.enabled = false");
        machine
    };
    Machine::inside(machine, |machine| {
        let host = adds_through_the_host("Abacus");
        let refusal = host.lease(Request::any()).unwrap().build("seven").err().unwrap();
        assert_eq!(refusal.kind(), ErrorKind::BuildFailed);
        assert_eq!(refusal.log(), Some("seven is no number from 0 to 255"));
        machine.gpuhost("--app counting doctor").exits(0).says("beads: 1 counted");
    });
}

#[test]
fn a_back_end_of_version_1_still_runs_work() {
    Machine::inside(
        || with_plugins(Machine::default(), &["old_backend"]),
        |machine| {
            let host = adds_through_the_host("Slide rule");
            let gpu = host.lease(Request::any().language("abacus")).unwrap();
            let buffer = gpu.upload(&[1u8, 2]).unwrap();
            assert_eq!(buffer.view_of(..1).unwrap_err().kind(), ErrorKind::Unsupported);
            machine.gpuhost("doctor").says("old: it slides");
        },
    );
}

#[test]
fn a_job_is_not_given_a_device_that_lacks_its_language() {
    let machine = with_plugins(Machine::default(), &["abacus"]);
    let report = machine.gpuhost("mandelbrot --size 8x8 --json").exits(0).json();
    assert_eq!(report["ran_on"][0], "software");
    assert_eq!(report["fell_back"], "Abacus does not take opencl-c");
}

#[test]
fn beside_opencl_a_back_end_that_ranks_first_gets_only_the_work_in_its_language() {
    Machine::inside(
        || with_plugins(Machine::with_pocl(), &["abacus"]),
        |machine| {
            let host = adds_through_the_host("Abacus");
            assert_eq!(host.devices()[0].info.name, "Abacus");
            let build = |gpu: &gpuhost::Lease| gpu.build("kernel void nothing() {}").map(drop);
            let done = host.run(Request::any(), build, || ()).unwrap();
            assert!(!done.device.is_software() && done.fell_back.is_none(), "{done:?}");
            assert_eq!(host.status().next_device, done.device);
            let report = machine.gpuhost("mandelbrot --size 8x8 --json").exits(0).json();
            assert_eq!(report["ran_on"][0], done.device.as_str());
        },
    );
}
