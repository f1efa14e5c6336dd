//! The frozen ABI and settings file of version 1, and what later versions may add.

use std::io::Read;
use std::process::Stdio;
use std::sync::Arc;

use gpuhost::{Host, PluginState, Result};
use gpuhost_harness::simulated::{Device, Platform, Scenario};
use gpuhost_harness::{Machine, Ran, built, json, open_plugin};
use gpuhost_plugin_api::backend::{Backend, Device as OpenDevice};
use gpuhost_plugin_api::interface::{Interface, Value};
use gpuhost_plugin_api::wire::*;
use gpuhost_plugin_api::{Cancel, interface};

use crate::{example, repository, with_plugins};

const SETTINGS: &str = include_str!("../../version_1/settings.toml");

interface! {
    name = "later.oracle", revision = 1;
    /// An extension that only `newer_plugin` has heard of.
    trait Oracle {
        fn answer(&self) -> Result<u64>;
    }
}

#[test]
fn every_interface_of_version_1_keeps_its_signature() {
    let today = [
        <dyn Entry>::signature(),
        <dyn HostApi>::signature(),
        <dyn LogSink>::signature(),
        <dyn Jobs>::signature(),
        <dyn JobObserver>::signature(),
        <dyn LeaseApi>::signature(),
        <dyn ContextApi>::signature(),
        <dyn Resource>::signature(),
        <dyn Backend>::signature(),
        <dyn OpenDevice>::signature(),
        <dyn Examiner>::signature(),
    ];
    // The flag's interface is private, and reached through the type that wraps it.
    let flag = Cancel::default().to_raw().unwrap();
    let frozen: Vec<_> = gpuhost_abi_1::INTERFACES.trim().split("\n\n").collect();
    assert_eq!(today[..], frozen);
    assert!(Object::from_raw(flag).unwrap().cast::<dyn Flag>().unwrap().raise().is_ok());
}

interface! {
    name = "gpuhost.flag", revision = 1;
    /// As it is in version 1.
    trait Flag {
        fn raise(&self) -> Result<()>;
        fn is_raised(&self) -> Result<bool>;
    }
}

#[test]
fn a_job_of_version_1_logs_reads_its_settings_and_runs_on_opencl_and_on_other_back_ends() {
    let mut machine = with_plugins(Machine::with_pocl(), &["old_job", "old_backend", "abacus"]);
    machine.set("GPUHOST_LOG", "warn");
    let opencl = "kernel void add(global uchar *x) { x[get_global_id(0)] += 7; }";
    for (device, source) in [("pocl", opencl), ("abacus", "7"), ("slide", "7")] {
        let mut command = machine.gpuhost_command(&format!("old --device {device} -s"));
        Ran::of(command.arg(source)).exits(0).says("hello [8, 9, 10]").says("old news");
    }
}

#[test]
fn a_plugin_says_that_it_lacks_an_extension_that_it_has_never_heard_of() {
    let oracle = |library: std::path::PathBuf| {
        let plugin = open_plugin(&library);
        assert!(plugin.extension(<dyn Jobs>::NAME, 2).unwrap().is_none());
        plugin.find::<dyn Oracle>().unwrap().map(|oracle| oracle.answer().unwrap())
    };
    assert_eq!(oracle(example("old_job")), None);
    assert_eq!(oracle(built("deps/libsquares.so")), None);
    assert_eq!(oracle(example("newer_plugin")), Some(42));
}

#[test]
fn a_host_with_a_service_that_a_plugin_has_never_heard_of_runs_it() {
    struct Guess;
    impl Oracle for Guess {
        fn answer(&self) -> Result<u64> {
            Ok(41)
        }
    }
    Machine::inside(
        || with_plugins(Machine::default(), &["old_job", "newer_plugin"]),
        |_| {
            let offer = |host: &gpuhost::Services| host.publish::<dyn Oracle>(Arc::new(Guess));
            let host = Host::builder("later").before_plugins(offer).start().unwrap();
            let states: Vec<_> = host.plugins().into_iter().map(|plugin| plugin.state).collect();
            assert!(
                matches!(
                    states[..],
                    [PluginState::Running, PluginState::Running, PluginState::Running]
                ),
                "{states:?}"
            );
            let answers = host
                .lookup::<dyn Oracle>()
                .unwrap()
                .into_iter()
                .map(|it| it.implementation?.answer());
            assert_eq!(answers.collect::<Result<Vec<_>>>().unwrap(), [41, 42]);
        },
    );
}

#[test]
fn a_plugin_with_extensions_and_keys_that_the_host_has_never_heard_of_runs() {
    let machine = with_plugins(Machine::default(), &["newer_plugin"]);
    machine.gpuhost("newer --tint red").exits(0).says("found 0 teleports").says("it had to walk");
}

fn machine_with(settings: &str) -> Machine {
    let machine = with_plugins(Machine::default(), &["old_job"]);
    let cards = [("Chosen", 1), ("Spare", 2), ("Flaky", 3)]
        .map(|(name, bus)| Device::gpu(name).pci(0, bus, 0, 0));
    machine.add_driver("acme", &Scenario::new().platform(Platform::new("Acme").devices(cards)));
    machine.write("home/settings.toml", settings);
    machine
}

#[test]
fn a_settings_file_of_version_1_means_what_it_meant() {
    let machine = machine_with(SETTINGS);
    let listing = machine.gpuhost("devices --json").exits(0).json();
    assert_eq!(listing["problems"], json!([]));
    let device = |name: &str| {
        let device =
            listing["devices"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap();
        json!([device["state"], device["enabled"], device["selected"], device["slots"]])
    };
    assert_eq!(device("Chosen"), json!(["ready", true, true, 2]));
    assert_eq!(device("Spare"), json!(["ready", false, false, 1]));
    assert_eq!(device("Flaky")[0], "denied");
    machine.gpuhost("mandelbrot").exits(1).says("switched off");
    machine.gpuhost("exec --memory 8GiB -- true").exits(1).says("up to 7.0 GiB");
    Ran::of(machine.gpuhost_command("old -s").arg("kernel void keep(global uchar *x) {}"))
        .says("good day [1, 2, 3]");
    machine.gpuhost("enable Spare").exits(0);
    assert!(machine.read("home/settings.toml").contains("enabled = true # too loud"));
}

#[test]
fn a_settings_file_from_a_newer_version_is_never_rewritten() {
    let newer = SETTINGS.replace("version = 1\n", "version = 2\n");
    let machine = machine_with(&newer);
    machine.devices();
    for change in ["use auto", "disable Chosen", "acceleration off"] {
        machine.gpuhost(change).exits(1).says("newer");
    }
    assert_eq!(machine.read("home/settings.toml"), newer);
}

#[test]
fn a_lease_in_the_tables_first_format_is_honoured_and_kept_whole() {
    let machine = machine_with("");
    machine.gpuhost("exec -- true").exits(0);
    let table = machine.path("home/leases").read_dir().unwrap().next().unwrap().unwrap().path();
    assert!(table.file_name().unwrap().to_str().unwrap().starts_with("table-1-"));
    let mut tenant = machine.command("python3");
    tenant.arg(repository("tests/release/version_1/tenant.py")).arg(table);
    tenant.args(["acme-0000-01-00-0", "2-pci-0000:01:00.0"]);
    let mut tenant = tenant.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    tenant.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();

    let lease = &machine.gpuhost("leases --json").exits(0).json()["leases"][0];
    let seen =
        ["application", "state", "priority", "memory_bytes", "resources"].map(|it| &lease[it]);
    assert_eq!(json!(seen), json!(["elder", "holding", "background", 1 << 30, {"licence": 2}]));
    for (booking, code) in [("", 75), ("--memory 7GiB", 75), ("--memory 6GiB", 0)] {
        machine.gpuhost(&format!("exec --device Chosen --wait 0s {booking} -- true")).exits(code);
    }
    // This clears the last command's entry away.
    machine.gpuhost("leases").exits(0);
    assert_eq!(tenant.wait_with_output().unwrap().stdout, b"True\n");
}

#[test]
fn names_for_later_services_cannot_be_taken() {
    Machine::inside(Machine::default, |_| {
        let raised = Object::from_raw(Cancel::default().to_raw().unwrap()).unwrap();
        let error = Host::start("later").unwrap().publish(raised.cast::<dyn Flag>().unwrap());
        assert!(error.unwrap_err().message().contains("kept for the host's services"));
    });
}
