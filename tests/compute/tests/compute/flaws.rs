//! The known answers: the flaws that they find, and the check of each worker as it starts.

use gpuhost::ErrorKind::{BuildFailed, DeviceLost, NoDevice, Unsupported, WrongAnswer};
use gpuhost::{ChannelType, Channels, Format, Host, Request};
use gpuhost_harness::simulated::{Device, Fault, Scenario};
use gpuhost_harness::{Machine, eventually, workers_of};

use crate::machines::*;

fn alpha() -> Scenario {
    Scenario::with_devices([Device::gpu("Alpha")])
}

fn with_short_loops() -> Machine {
    simulating(|_| alpha().miscompile("turn < turns", "turn < 65535"))
}

fn is_on_a_device(host: &Host) -> bool {
    host.run(Request::any(), |gpu| add(gpu), Vec::new).unwrap().value == SUM
}

#[test]
fn each_part_of_the_wider_known_answer_shows_its_own_flaw() {
    for (right, wrong, flaw) in [
        ("shared[last - item]", "shared[item]", "it gets barriers and local memory wrong"),
        ("atomic_add(&words", "atomic_xchg(&words", "it gets atomic additions wrong"),
        ("ulong wide", "uint wide", "it gets 64-bit integers wrong"),
        ("double product", "float product", "it gets double precision wrong"),
        ("turn < turns", "turn < 65535", "it cuts long loops short, after 65535 turns"),
    ] {
        let device = simulating(|_| alpha().miscompile(right, wrong)).device("Alpha");
        let flaws = device["flaws"].as_array().unwrap();
        assert_eq!(flaws.iter().map(|it| &it["message"]).collect::<Vec<_>>(), [flaw]);
    }
}

#[test]
#[cfg(unix)]
fn of_the_real_drivers_only_rusticl_has_a_flaw() {
    for device in with_real_drivers().devices() {
        let expected = if device["driver"] == "rusticl" { 1 } else { 0 };
        assert_eq!(device["flaws"].as_array().unwrap().len(), expected, "{device}");
    }
}

#[test]
fn a_device_with_an_unavoidable_flaw_serves_only_those_who_name_it_or_have_no_other() {
    Machine::inside(with_short_loops, |machine| {
        let host = host();
        let alpha = host.find_device("alpha").unwrap();
        let done = host.run(Request::any(), |_| Ok("device"), || "software").unwrap();
        assert_eq!((done.value, alpha.selected), ("software", false));
        fails(Err::<(), _>(done.fell_back.unwrap()), WrongAnswer, "cuts long loops short");
        let named = host.run(Request::device(&alpha.id), |gpu| add(gpu), Vec::new);
        assert_eq!(named.unwrap().value, SUM);
        let outer = host.lease(Request::any()).unwrap();
        assert!(!is_on_a_device(&host));
        let preferring = Request::any().prefer_device(&alpha.id);
        assert_eq!(host.run(preferring, |gpu| add(gpu), Vec::new).unwrap().value, SUM);
        drop(outer);

        machine.gpuhost("doctor").says("cuts long loops short");
        machine.write("k.cl", "kernel void k(global int *o) { *o = 1; }");
        let ran = machine.gpuhost("run k.cl --kernel k --global 1 --out o=o.npy");
        ran.exits(0).says("warning: Alpha: it cuts long loops short");

        machine.add_driver("other", &Scenario::with_devices([Device::cpu("Beta")]));
        host.rescan();
        let gpu = host.lease(Request::any()).unwrap();
        assert_eq!((&*gpu.device().name, gpu.detour().unwrap().kind()), ("Beta", WrongAnswer));
    });
}

#[test]
fn wrong_doubles_are_taken_away_and_the_device_is_kept() {
    let machine = || simulating(|_| alpha().miscompile("double product", "float product"));
    Machine::inside(machine, |_| {
        let host = host();
        assert!(is_on_a_device(&host));
        fails(host.lease(Request::any().fp64()), NoDevice, "gets double precision wrong");
        let source = "kernel void k(global double *x) { *x = 1; }";
        fails(lease(&host, "alpha").build(source), BuildFailed, "double_is_wrong");
    });
}

#[test]
fn a_format_that_is_read_wrongly_is_refused_and_checked_only_once() {
    let misread = "seen[at.x] = as_uint4(pixel.wzyx);\n    } else {";
    let scenario = || alpha().miscompile("seen[at.x] = as_uint4(pixel);\n    } else {", misread);
    Machine::inside(Machine::default, |machine| {
        let driver = machine.add_driver("acme", &scenario());
        let signed = Format { channels: Channels::Rgba, channel_type: ChannelType::I16 };
        for is_first in [true, false] {
            let host = host();
            let gpu = lease(&host, "alpha");
            driver.clear_journal().unwrap();
            fails(gpu.image(signed, 2, 2), Unsupported, "got known pixels of it wrong");
            gpu.image(Format::RGBA8, 2, 2).unwrap();
            let formats = gpu.image_formats().unwrap();
            assert!(formats.contains(&Format::RGBA8) && !formats.contains(&signed));
            assert_eq!(driver.count("clCreateProgramWithSource").unwrap() > 0, is_first);
        }
    });
}

#[test]
fn a_device_that_has_turned_wrong_since_its_verdict_gets_no_work() {
    Machine::inside(
        || with_fault(Fault::wrong_numbers()),
        |machine| {
            assert!(is_on_a_device(&host()));
            machine.write("armed", "");
            let done = host().run(Request::any(), |gpu| add(gpu), Vec::new).unwrap();
            fails(Err::<(), _>(done.fell_back.unwrap()), DeviceLost, "known answer wrong");
        },
    );
}

#[test]
fn a_driver_that_is_upgraded_under_a_host_meets_the_deny_rules_before_any_work() {
    Machine::inside(Machine::default, |machine| {
        let version = |it| Scenario::with_devices([Device::gpu("Alpha").driver_version(it)]);
        let settings = "idle_timeout = '100ms'\n[[deny]]\ndriver_version = '^2'";
        machine.write("home/apps/test/settings.toml", settings);
        let driver = machine.add_driver("acme", &version("1.0"));
        let host = host();
        let await_idle = || {
            eventually("no worker is left", || {
                workers_of(std::process::id()).is_empty().then_some(())
            })
        };
        assert!(is_on_a_device(&host));
        await_idle();

        driver.update(&version("2.0")).unwrap();
        assert!(!is_on_a_device(&host));
        assert_eq!(host.find_device("alpha").unwrap().state.word(), "denied");
        assert!(!is_on_a_device(&host));
    });
}

#[test]
fn a_driver_that_is_upgraded_under_a_host_is_verified_and_used_again() {
    Machine::inside(Machine::default, |machine| {
        let driver = machine.add_driver("acme", &alpha());
        let host = host();
        host.devices();
        driver
            .update(&Scenario::with_devices([Device::gpu("Alpha").driver_version("2.0")]))
            .unwrap();
        eventually("work is back on the device", || is_on_a_device(&host).then_some(()));
        assert_eq!(host.find_device("alpha").unwrap().info.driver_version, "2.0");
        assert_eq!(host.status().faults, []);
    });
}
