//! The user's choices: saved, restored, and obeyed.

use std::sync::Mutex;

use gpuhost::{ErrorKind, Host, Request, Wait};
use gpuhost_harness::simulated::{Action, Device, Fault, Scenario};
use gpuhost_harness::{Machine, json};

use crate::{column, twins};

#[test]
fn use_switches_between_a_gpu_pocl_and_software_and_survives_a_restart() {
    let machine = Machine::with_pocl();
    machine.add_driver("acme", &Scenario::with_devices([Device::gpu("Alpha")]));
    let ids = column(&machine, "id");
    for (word, index) in [("AUTO", 0), ("pocl", 1), ("Software", 2), ("alp", 0)] {
        machine.gpuhost(&format!("use {word}")).exits(0);
        assert_eq!(
            column(&machine, "selected"),
            [0, 1, 2].map(|other| (other == index).to_string())
        );
        let ran = machine.gpuhost("mandelbrot --size 16x16 --json").exits(0).json();
        assert_eq!((&ran["ran_on"], &ran["fell_back"]), (&json!([ids[index]]), &json!(null)));
    }
}

#[test]
fn using_a_failed_device_exits_with_1_and_changes_nothing() {
    let machine = Machine::default();
    machine.add_driver(
        "acme",
        &Scenario::with_devices([Device::gpu("Alpha")]).fault(Fault::wrong_numbers()),
    );
    machine.devices();
    let before = machine.read("home/settings.toml");
    machine.gpuhost("use alpha").exits(1).says("known answer");
    machine.gpuhost("mandelbrot --device alpha").exits(1).says("known answer");
    assert_eq!(machine.read("home/settings.toml"), before);
}

#[test]
fn each_of_two_devices_with_one_name_can_be_disabled_alone() {
    let machine = twins();
    let (ids, names) = (column(&machine, "id"), column(&machine, "name"));
    assert_eq!(names[0], names[1]);
    machine.gpuhost("disable pthread").exits(2).says(&ids[0]).says(&ids[1]);
    for (off, on) in [(0, 1), (1, 0)] {
        machine.gpuhost(&format!("disable {}", ids[off])).exits(0);
        machine.gpuhost(&format!("enable {}", ids[on])).exits(0);
        assert_eq!(column(&machine, "enabled")[..2], [0, 1].map(|index| (index == on).to_string()));
        assert_eq!(
            machine.gpuhost("mandelbrot --size 16x16 --json").json()["ran_on"],
            json!([ids[on]])
        );
    }
}

#[test]
fn eight_threads_never_hold_more_leases_than_there_are_enabled_devices() {
    Machine::inside(twins, |_| {
        let host = Host::start("test").unwrap();
        for enabled in [2, 1] {
            host.set_device_enabled(&host.devices()[0].id, enabled == 2).unwrap();
            let all = host.lease_several(Request::any(), enabled).unwrap();
            let one_more = host.lease(Request::any().separate().wait(Wait::Never));
            assert_eq!(one_more.unwrap_err().kind(), ErrorKind::Busy);
            drop(all);

            let held = Mutex::new(Vec::new());
            let take_turns = || {
                for _ in 0..40 {
                    let lease = host.lease(Request::any()).unwrap();
                    let mut now = held.lock().unwrap();
                    assert!(now.len() < enabled && !now.contains(lease.device_id()));
                    now.push(lease.device_id().clone());
                    drop(now);
                    std::thread::yield_now();
                    held.lock().unwrap().retain(|id| id != lease.device_id());
                }
            };
            std::thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(take_turns))));
        }
    });
}

#[test]
fn a_platform_that_does_not_exist_is_named_with_those_that_do() {
    let machine = Machine::with_pocl();
    let real = if cfg!(windows) { "Intel(R) OpenCL" } else { "Portable Computing Language" };
    machine.write("home/settings.toml", "[plugins.opencl_support]\nplatform = 'NVIDIA CUDA'");
    machine
        .gpuhost("devices")
        .exits(0)
        .says("no platform \"NVIDIA CUDA\"")
        .says(&format!("has \"{real}\""));
    assert_eq!(column(&machine, "state"), ["denied", "ready"]);
    machine.write(
        "home/settings.toml",
        format!("[plugins.opencl_support]\nplatform = '{}'", real.to_lowercase()),
    );
    assert_eq!(column(&machine, "state"), ["ready", "ready"]);
}

#[test]
fn a_settings_file_that_does_not_parse_means_software_and_is_left_alone() {
    let (machine, text) = (Machine::with_pocl(), "# mine\nenabled = yes\n");
    machine.write("home/settings.toml", text);
    machine
        .gpuhost("mandelbrot --size 16x16")
        .exits(0)
        .says("in software")
        .says("settings.toml, line 2");
    machine.gpuhost("use software").exits(1).says("line 2");
    assert_eq!(machine.read("home/settings.toml"), text);
}

#[test]
fn another_applications_settings_are_its_own() {
    let machine = Machine::default();
    machine.gpuhost("use software --app photo-lab").exits(0);
    assert!(machine.read("home/apps/photo-lab/settings.toml").contains("device = \"software\""));
    assert!(!machine.path("home/settings.toml").exists());
    machine.gpuhost("--app ../up use software").exits(2).says("cannot name an application");
}

#[test]
fn each_of_several_leases_gives_its_own_card_back() {
    Machine::inside(twins, |_| {
        let host = Host::start("test").unwrap();
        let mut both = host.lease_several(Request::any(), 2).unwrap();
        let dropped = both.pop().unwrap().device_id().clone();
        let again = |id| host.lease(Request::device(id).separate().wait(Wait::Never));
        assert!(again(&dropped).is_ok());
        assert_eq!(again(both[0].device_id()).unwrap_err().kind(), ErrorKind::Busy);
    });
}

#[test]
fn a_nested_job_does_not_swallow_the_failure_of_the_job_around_it() {
    let machine = || {
        let machine = Machine::default();
        let refusal = Fault::at("clEnqueueCopyBuffer", Action::Error(-4));
        machine.add_driver("acme", &Scenario::with_devices([Device::gpu("Alpha")]).fault(refusal));
        machine
    };
    Machine::inside(machine, |_| {
        let host = Host::start("test").unwrap();
        let outer = |gpu: &gpuhost::Lease| {
            let copy = gpu.buffer::<u32>(1)?;
            copy.copy_from(0, &gpu.upload(&[7])?, ..)?;
            host.run(Request::any(), |_| Ok(()), || ())?;
            copy.download()
        };
        assert_eq!(host.run(Request::any(), outer, || vec![7]).unwrap().value, [7]);
    });
}
