//! Where plugins and drivers are loaded, and when they are not.

use std::fs;

use gpuhost::{Host, Request};
use gpuhost_harness::simulated::{Device, LOAD, Scenario};
use gpuhost_harness::{DLL, Machine, built, workers_of};

/// Text that names, in lower case, each library of a process, memory files too.
fn mapped(pid: u32) -> String {
    match cfg!(windows) {
        true => format!("{:?}", gpuhost_system::process::libraries(pid)),
        false => fs::read_to_string(format!("/proc/{pid}/maps")).unwrap_or_default(),
    }
    .to_lowercase()
}

#[test]
fn the_driver_is_mapped_in_a_worker_and_never_in_the_host() {
    Machine::inside(Machine::with_pocl, |_| {
        let host = Host::start("test").unwrap();
        let gpu = host.lease(Request::any()).unwrap();
        assert_eq!(gpu.upload(&[1u8, 2]).unwrap().download().unwrap(), [1, 2]);
        let has_driver = |maps: &str| maps.contains("libpocl") || maps.contains("intelocl64");
        let own = mapped(std::process::id());
        assert!(own.contains("opencl_support"));
        assert!(!has_driver(&own) && !own.contains("libopencl.") && !own.contains("opencl.dll"));
        assert!(workers_of(std::process::id()).into_iter().any(|it| has_driver(&mapped(it))));
    });
}

#[test]
fn a_separately_built_back_end_takes_the_bundled_ones_place() {
    let mut machine = Machine::with_pocl();
    let library = fs::read(built("libopencl_support.so")).unwrap();
    let copy = machine.write(&format!("own/libopencl_support{DLL}"), library);
    machine.set("GPUHOST_PLUGIN_PATH", machine.path("own"));
    let listed = machine.gpuhost("plugins --json").json();
    let back_ends: Vec<_> = listed["plugins"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| it["id"] == "opencl_support")
        .collect();
    assert_eq!(back_ends.len(), 1);
    assert_eq!(
        (back_ends[0]["path"].as_str(), back_ends[0]["state"].as_str()),
        (copy.to_str(), Some("running"))
    );
    machine.gpuhost("mandelbrot --size 16x16 --device pocl").exits(0).says("wrote");
}

#[test]
fn the_working_directory_is_never_searched() {
    let mut machine = Machine::default();
    machine.write(&format!("libstray{DLL}"), "not a library");
    machine.set("GPUHOST_PLUGIN_PATH", std::env::join_paths(["", ""]).unwrap());
    assert!(!machine.gpuhost("plugins").exits(0).out.contains("stray"));
}

#[test]
fn doctor_names_a_plugin_path_that_leads_nowhere() {
    let mut machine = Machine::with_pocl();
    assert!(!machine.gpuhost("doctor").exits(0).out.contains("plugin path"));
    machine.set("GPUHOST_PLUGIN_PATH", machine.path("targt"));
    let cause = if cfg!(windows) { "not found" } else { "targt: No such file" };
    machine.gpuhost("doctor").exits(0).says("plugin path").says("targt").says(cause);
}

#[test]
fn a_first_start_records_the_devices_and_a_second_loads_no_driver() {
    let machine = Machine::default();
    let driver = machine.add_driver("acme", &Scenario::with_devices([Device::gpu("Alpha")]));
    let first = machine.devices();
    let settings = machine.read("home/settings.toml");
    assert!(
        settings.contains(first[0]["id"].as_str().unwrap())
            && settings.contains("name = \"Alpha\""),
        "{settings}"
    );
    let loads = driver.count(LOAD).unwrap();
    assert!(loads > 0);
    assert_eq!(machine.devices(), first);
    assert_eq!(driver.count(LOAD).unwrap(), loads);
}

#[test]
fn a_plugins_events_reach_the_hosts_log() {
    let mut machine = Machine::with_pocl();
    machine.set("GPUHOST_LOG", "info");
    machine.gpuhost("devices").says("registered a device");
    machine.set("GPUHOST_LOG", "warn");
    assert_eq!(machine.gpuhost("devices").err, "");
}

#[test]
fn two_hosts_live_in_one_process_with_settings_of_their_own() {
    Machine::inside(Machine::with_pocl, |_| {
        let (one, other) = (Host::start("one").unwrap(), Host::start("other").unwrap());
        one.set_acceleration(false).unwrap();
        let runs_in_software =
            |host: &Host| host.run(Request::any(), |_| Ok(false), || true).unwrap().value;
        assert!(runs_in_software(&one));
        drop(one);
        assert!(!runs_in_software(&other));
    });
}

#[test]
fn a_host_on_demand_loads_no_plugin_until_one_is_needed() {
    Machine::inside(Machine::default, |_| {
        let is_loaded = || mapped(std::process::id()).contains("mandelbrot");
        let host = gpuhost::Host::builder("gpuhost").with_mandelbrot().on_demand().start().unwrap();
        host.set_acceleration(false).unwrap();
        let done = host.run(gpuhost::Request::any(), |_| Ok(()), || ()).unwrap();
        assert!(done.device.is_software() && !is_loaded());
        assert_eq!((host.jobs().len(), is_loaded()), (1, true));
    });
}

#[test]
fn asking_for_a_device_before_the_plugins_start_is_an_error_and_no_hang() {
    Machine::inside(Machine::with_pocl, |_| {
        let too_soon = |host: &gpuhost::Services| host.lease(gpuhost::Request::any()).map(drop);
        let started = gpuhost::Host::builder("early").on_demand().before_plugins(too_soon);
        assert!(started.start().unwrap_err().message().contains("until the plugins have started"));
    });
}

#[test]
fn a_thread_that_the_application_starts_before_the_plugins_can_use_the_host() {
    Machine::inside(Machine::default, |_| {
        let prepare = |host: &gpuhost::Services| {
            host.register_resource("licence", 1, gpuhost::Scope::Host)?;
            let take = || host.take("licence", 1, gpuhost::Wait::Never).map(drop);
            std::thread::scope(|scope| scope.spawn(take).join().unwrap())
        };
        let host = gpuhost::Host::builder("early").before_plugins(prepare).start().unwrap();
        assert_eq!(host.plugins().len(), 1);
    });
}

#[test]
fn the_job_of_a_plugin_that_is_switched_off_says_so_by_either_name() {
    let machine = Machine::default();
    machine.write("home/settings.toml", "[plugins.mandelbrot]\nenabled = false");
    for call in ["mandelbrot", "job mandelbrot"] {
        machine.gpuhost(call).exits(1).says("the plugin mandelbrot is switched off");
    }
}
