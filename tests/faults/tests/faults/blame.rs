//! A failure is believed only as far as its cause reaches, and only for a time.

use std::fs;
use std::process::Stdio;
use std::time::Duration;

use gpuhost::{ErrorKind, Request};
use gpuhost_harness::simulated::{Action, Fault, Installed, LOAD};
use gpuhost_harness::{Machine, Ran, Signal, built, eventually, signal};

use crate::stage::{KERNEL, Listing, gpu, machine_with, records, run, start};

/// The command, started by a shell after `prepare`.
fn after(machine: &Machine, prepare: &str, words: &str) -> Ran {
    let script = format!("{prepare}; exec \"$0\" {words}");
    Ran::of(machine.command("bash").args(["-c", &script]).arg(built("gpuhost")))
}

/// A driver that meets `fault` while the file `trouble` exists, as it does at first.
fn troubled(fault: Fault) -> (Machine, Installed) {
    let machine = Machine::default();
    let fault = fault.while_exists(machine.write("trouble", ""));
    let driver = machine.add_driver("acme", &gpu("Alpha").fault(fault));
    (machine, driver)
}

/// A failure without a record of its next retry is due.
fn let_the_interval_pass(machine: &Machine) {
    records(machine, "retries").iter().for_each(|record| fs::remove_file(record).unwrap());
}

#[test]
#[cfg(unix)]
fn a_process_with_other_limits_checks_for_itself_and_a_success_is_shared() {
    for limit in ["ulimit -n 200", "export GPUHOST__VERIFY_TIMEOUT=77s"] {
        let (machine, driver) = troubled(Fault::at_load(Action::Segfault));
        let limited = || Listing(after(&machine, limit, "devices --json").exits(0).json());
        limited().has_problem("crashed", &["acme"]);
        fs::remove_file(machine.path("trouble")).unwrap();
        assert_eq!(Listing::of(&machine).ready(), ["Alpha"]);
        driver.clear_journal().unwrap();
        assert_eq!((limited().ready(), driver.count(LOAD).unwrap()), (vec!["Alpha"], 0));
    }
}

#[test]
fn a_failure_expires_for_later_processes() {
    let (machine, _) = troubled(Fault::at("clGetDeviceIDs", Action::Error(-1)));
    assert!(Listing::of(&machine).ready().is_empty());
    fs::remove_file(machine.path("trouble")).unwrap();
    let_the_interval_pass(&machine);
    assert_eq!(Listing::of(&machine).ready(), ["Alpha"]);
}

#[test]
fn a_running_host_tries_a_failed_driver_again_by_itself() {
    Machine::inside(
        || troubled(Fault::at_load(Action::Abort)).0,
        |machine| {
            let host = start();
            assert!(run(&host, Request::any(), 0).device.is_software());
            fs::remove_file(machine.path("trouble")).unwrap();
            eventually("it is used", || {
                run(&host, Request::any(), 0).fell_back.is_none().then_some(())
            });
        },
    );
}

#[test]
fn the_retry_of_a_hung_driver_is_not_waited_for_and_counts_though_its_process_ends() {
    let (mut machine, driver) = troubled(Fault::at_load(Action::Hang));
    machine.set("GPUHOST__VERIFY_TIMEOUT", "4s");
    Listing::of(&machine).has_problem("hung", &["acme"]);
    let_the_interval_pass(&machine);
    let faults = || machine.gpuhost("drivers --json").json()["drivers"][0]["last_fault"].clone();
    // A retry that had been waited for would have left a later fault.
    assert_eq!(faults(), faults());
    assert_eq!((driver.count(LOAD).unwrap(), records(&machine, "retries").len()), (2, 1));
}

#[test]
#[cfg(unix)]
fn a_worker_begins_with_no_signal_ignored() {
    let mut machine = Machine::with_pocl();
    // PoCL waits for its linker only when it compiles.
    machine.set("POCL_CACHE_DIR", machine.path("pocl"));
    let listing = Listing(after(&machine, "trap '' CHLD", "devices --json").exits(0).json());
    assert_eq!(listing.ready().len(), 1, "{listing:?}");
}

#[test]
fn time_spent_stopped_is_no_drivers_fault() {
    let (mut machine, driver) = machine_with(&gpu("Alpha").fault(Fault::at_load(Action::Hang)));
    machine.set("GPUHOST__VERIFY_TIMEOUT", "4s");
    let mut listing = machine.gpuhost_command("devices").stdout(Stdio::null()).spawn().unwrap();
    eventually("it is loaded", || (driver.count(LOAD).unwrap() > 0).then_some(()));
    signal(listing.id(), Signal::STOP);
    std::thread::sleep(Duration::from_millis(4200));
    signal(listing.id(), Signal::CONT);
    std::thread::sleep(Duration::from_millis(300));
    assert_eq!(listing.try_wait().unwrap(), None, "the driver's time ran while it was stopped");
    assert!(listing.wait().unwrap().success());
}

#[test]
fn a_stopped_process_holds_up_nobodys_verification_or_build() {
    for (call, words) in [(LOAD, "devices"), ("clCreateProgramWithSource", "build a.cl")] {
        let mut machine = Machine::default();
        let hang = Fault::at(call, Action::Hang).while_exists(machine.path("armed")).times(1);
        let driver = machine.add_driver("acme", &gpu("Alpha").fault(hang));
        machine.write("a.cl", KERNEL);
        machine.write("home/settings.toml", "verify_timeout = 'never'\nhang_timeout = 'never'");
        if call != LOAD {
            machine.devices();
            driver.clear_journal().unwrap();
        }
        machine.write("armed", "");
        let mut stopped = machine.gpuhost_command(words).spawn().unwrap();
        eventually("it is at work", || (driver.count(call).unwrap() > 0).then_some(()));
        signal(stopped.id(), Signal::STOP);
        fs::remove_file(machine.path("armed")).unwrap();
        machine.set("GPUHOST_LOG", "warn");
        let ran = machine.gpuhost(words);
        stopped.kill().and_then(|()| stopped.wait()).unwrap();
        ran.exits(0).says("may have been stopped");
    }
}

#[test]
#[cfg(unix)]
fn a_file_size_limit_ends_nothing_and_blames_no_driver() {
    let (machine, _) = machine_with(&gpu("Alpha"));
    for blocks in [0, 1, 1024] {
        let ran = after(&machine, &format!("ulimit -f {blocks}"), "devices").exits(0);
        ran.says("`ulimit -f` allows");
    }
    assert_eq!(Listing::of(&machine).ready(), ["Alpha"]);
}

#[test]
#[cfg(unix)]
fn a_lack_of_descriptors_is_no_fault_of_the_device() {
    Machine::inside(
        || machine_with(&gpu("Alpha")).0,
        |_| {
            let host = start();
            host.devices();
            let limit = libc::rlimit { rlim_cur: 64, rlim_max: 64 };
            #[allow(unsafe_code)]
            // SAFETY: it reads one `rlimit`, and this process runs no other test.
            let status = unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limit) };
            assert_eq!(status, 0);
            let mut files: Vec<_> =
                std::iter::from_fn(|| fs::File::open("/dev/null").ok()).collect();
            // Room for the lease, and none for a worker.
            files.truncate(files.len() - 2);
            for salt in 0..5 {
                let reason = run(&host, Request::any(), salt).fell_back.unwrap();
                assert!(matches!(reason.kind(), ErrorKind::Busy | ErrorKind::Io), "{reason:?}");
            }
            drop(files);
            assert_eq!(
                (run(&host, Request::any(), 9).fell_back, host.status().faults),
                (None, vec![])
            );
        },
    );
}
