//! A change made in one process reaches the hosts that run in others.

use std::thread::JoinHandle;

use gpuhost::{DeviceId, Event, Host, Lease, Request, Wait};
use gpuhost_harness::{Machine, eventually, json, workers_of};

use crate::server::Server;
use crate::two_gpus;

/// A host with the same settings as the command, and the ids of Alpha and Beta.
fn start() -> (Host, DeviceId, DeviceId) {
    let host = Host::start("gpuhost").unwrap();
    let [alpha, beta] = ["Alpha", "Beta"].map(|name| host.find_device(name).unwrap().id);
    (host, alpha, beta)
}

fn work(gpu: &Lease) -> gpuhost::Result<()> {
    assert_eq!(gpu.upload(&[1u32, 2, 3])?.download()?, [1, 2, 3]);
    Ok(())
}

fn next_job(host: &Host) -> DeviceId {
    host.run(Request::any().wait(Wait::Forever), work, || ()).unwrap().device
}

/// A job on another thread, once it waits for a device.
fn waiting_job(host: &Host) -> JoinHandle<DeviceId> {
    let theirs = host.clone();
    let job = std::thread::spawn(move || next_job(&theirs));
    eventually("the job waits", || host.leases().unwrap().into_iter().find(|it| !it.held));
    job
}

#[test]
fn the_very_next_job_follows_a_toggle_on_the_page_or_in_a_terminal() {
    Machine::inside(two_gpus, |machine| {
        let ((host, alpha, beta), server) = (start(), Server::on(machine));
        assert_eq!(next_job(&host), alpha);
        let off = json!({"action": "set_device_enabled", "device": alpha, "enabled": false});
        assert_eq!(server.address.post("change", off).status, 200);
        assert_eq!(next_job(&host), beta);
        machine.gpuhost("disable Beta").exits(0);
        assert!(next_job(&host).is_software());
        machine.gpuhost("enable Alpha").exits(0);
        assert_eq!(next_job(&host), alpha);
    });
}

#[test]
fn a_disabled_device_finishes_its_lease_and_gets_no_other() {
    Machine::inside(two_gpus, |machine| {
        let (host, alpha, beta) = start();
        let lease = host.lease(Request::device(&alpha)).unwrap();
        let buffer = lease.upload(&[7u32]).unwrap();
        machine.gpuhost("disable Alpha").exits(0);
        assert!(!host.find_device("Alpha").unwrap().enabled);
        assert_eq!(buffer.download().unwrap(), [7]);
        work(&lease).unwrap();
        drop(lease);
        assert_eq!(next_job(&host), beta);
        let refusal = host.lease(Request::device(&alpha)).map(drop).unwrap_err();
        assert!(refusal.message().contains("disabled"), "{refusal}");
    });
}

#[test]
fn a_lease_outlasts_the_master_switch_and_its_plugins_switch() {
    Machine::inside(two_gpus, |machine| {
        let (host, alpha, _) = start();
        for off in ["enabled = false", "[plugins.opencl_support]\nenabled = false"] {
            machine.write("home/settings.toml", "enabled = true");
            let lease = host.lease(Request::device(&alpha)).unwrap();
            let buffer = lease.upload(&[7u32]).unwrap();
            machine.write("home/settings.toml", off);
            assert!(host.drivers().iter().all(|it| (it.state.word(), it.devices) == ("denied", 0)));
            assert_eq!(buffer.download().unwrap(), [7]);
            drop(lease);
            assert!(next_job(&host).is_software());
        }
    });
}

#[test]
fn waiters_move_on_to_another_device_and_then_to_software() {
    Machine::inside(two_gpus, |machine| {
        let (host, alpha, beta) = start();
        host.choose_device(Some(&alpha)).unwrap();
        let _held = host.lease(Request::any()).unwrap();
        let job = waiting_job(&host);
        machine.gpuhost("disable Alpha").exits(0);
        assert_eq!(job.join().unwrap(), beta);

        let _also_held = host.lease(Request::device(&beta).separate()).unwrap();
        let job = waiting_job(&host);
        machine.gpuhost("disable Beta").exits(0);
        assert!(job.join().unwrap().is_software());
    });
}

#[test]
fn choosing_the_device_in_use_restarts_no_worker() {
    Machine::inside(two_gpus, |machine| {
        let (host, alpha, _) = start();
        let buffer = host.lease(Request::any()).unwrap().upload(&[7u32]).unwrap();
        let workers = || workers_of(std::process::id());
        let before =
            eventually("one worker is left", || Some(workers()).filter(|it| it.len() == 1));
        for words in ["use Alpha", "disable Beta", "use auto"] {
            machine.gpuhost(words).exits(0);
            assert_eq!(next_job(&host), alpha);
            assert_eq!((buffer.download().unwrap(), workers()), (vec![7], before.clone()));
        }
    });
}

#[test]
fn subscribers_hear_of_devices_leases_and_settings() {
    macro_rules! hears {
        ($events:ident, $($wanted:tt)*) => {
            eventually(stringify!($($wanted)*), || $events.try_iter().find(|it| matches!(it, $($wanted)*)))
        };
    }
    Machine::inside(two_gpus, |machine| {
        let (host, alpha, _) = start();
        let events = host.events();
        hears!(events, Event::DriverChecked { driver, .. } if driver == "acme");
        next_job(&host);
        hears!(events, Event::LeaseTaken { device, .. } if *device == alpha);
        hears!(events, Event::LeaseReleased { device, .. } if *device == alpha);

        // From here on the host is not called, so it has to notice by itself.
        machine.gpuhost("disable Beta").exits(0);
        hears!(events, Event::SettingsChanged);
        machine.gpuhost("acceleration off").exits(0);
        hears!(events, Event::DevicesChanged);
        let edited = machine.write("edited", "[plugins.opencl_support]\nenabled = false");
        std::fs::rename(edited, machine.path("home/settings.toml")).unwrap();
        hears!(events, Event::PluginsChanged);
    });
}
