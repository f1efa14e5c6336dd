//! Workers and the application's own life: its signals, its threads and its death.

#[cfg(unix)]
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use gpuhost::{Request, Wait};
use gpuhost_harness::simulated::{Action, Fault, LOAD};
use gpuhost_harness::{Machine, Ran, Signal, eventually, is_running, signal, workers_of};

use crate::stage::{Listing, application, gpu, is_application, machine_with, run, start, triple};

fn await_end(workers: &[u32]) {
    assert!(!workers.is_empty());
    eventually("the workers end", || (!workers.iter().any(|&pid| is_running(pid))).then_some(()));
}

#[test]
#[allow(unsafe_code)]
fn a_killed_or_interrupted_application_leaves_no_worker_no_lease_and_no_blame() {
    if is_application() {
        // SAFETY: this installs no handler. A shell's background job starts with Ctrl-C ignored.
        unsafe { libc::signal(libc::SIGINT, libc::SIG_DFL) };
        let host = start();
        let lease = host.lease(Request::any().whole_card()).unwrap();
        std::fs::write("armed", "").unwrap();
        unreachable!("the launch hangs, and gave {:?}", triple(&lease, &[1; 256]));
    }
    for is_interrupted in [false].into_iter().chain(cfg!(unix).then_some(true)) {
        let machine = Machine::default();
        let launch = "clEnqueueNDRangeKernel";
        let scenario = gpu("Alpha")
            .record(launch)
            .fault(Fault::at_load(Action::InstallSignalHandlers))
            .fault(Fault::at(launch, Action::Hang).while_exists(machine.path("armed")));
        let driver = machine.add_driver("acme", &scenario);
        let mut command = application(&machine);
        #[cfg(unix)]
        command.process_group(0);
        let mut child = command.stdout(Stdio::null()).spawn().unwrap();
        eventually("the job hangs", || (driver.count(launch).unwrap() == 2).then_some(()));
        let workers = workers_of(child.id());
        if is_interrupted {
            // To the whole group, as a terminal sends Ctrl-C.
            Ran::of(machine.command("sh").args(["-c", &format!("kill -INT -{}", child.id())]))
                .exits(0);
        } else {
            signal(child.id(), Signal::KILL);
        }
        assert_eq!(child.wait().unwrap().code(), cfg!(windows).then_some(1));
        await_end(&workers);
        machine.gpuhost("leases").exits(0).says("Nobody holds");
        assert_eq!(Listing::of(&machine).ready(), ["Alpha"]);
    }
}

#[test]
fn a_kill_of_the_application_or_its_worker_during_verification_blames_no_driver() {
    for kills_worker in [false, true] {
        let (machine, driver) = machine_with(&gpu("Alpha").fault(Fault::at_load(Action::Hang)));
        let mut child = machine.gpuhost_command("devices").stdout(Stdio::null()).spawn().unwrap();
        let worker = eventually("the driver loads", || driver.journal().unwrap().pop()).pid;
        signal(if kills_worker { worker } else { child.id() }, Signal::KILL);
        child.wait().unwrap();
        await_end(&[worker]);
        driver.replace_silently(&gpu("Alpha")).unwrap();
        assert_eq!(Listing::of(&machine).ready(), ["Alpha"]);
    }
}

#[test]
#[allow(unsafe_code)]
fn a_host_that_is_dropped_during_verification_blames_no_driver_even_if_sigchld_is_ignored() {
    Machine::inside(Machine::default, |machine| {
        let driver = machine.add_driver("acme", &gpu("Alpha").fault(Fault::at_load(Action::Hang)));
        #[cfg(unix)]
        // SAFETY: this process runs only this test, and no handler is installed.
        unsafe {
            libc::signal(libc::SIGCHLD, libc::SIG_IGN)
        };
        let host = start();
        eventually("the driver loads", || (driver.count(LOAD).unwrap() > 0).then_some(()));
        drop(host);
        driver.replace_silently(&gpu("Alpha")).unwrap();
        assert_eq!(run(&start(), Request::any(), 0).fell_back, None);
    });
}

#[test]
fn a_worker_outlives_the_thread_that_started_it_and_is_spared_the_applications_ctrl_c() {
    Machine::inside(
        || machine_with(&gpu("Alpha")).0,
        |_| {
            let host = start();
            let upload =
                || host.lease(Request::any().wait(Wait::Forever)).unwrap().upload(&[5u32]).unwrap();
            let kept = std::thread::scope(|scope| scope.spawn(upload).join().unwrap());
            assert_eq!(run(&host, Request::any(), 0).fell_back, None);
            assert_eq!(kept.download().unwrap(), [5]);

            let group = |pid: u32| {
                let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
                Some(stat.rsplit_once(')')?.1.split_whitespace().nth(2)?.to_owned())
            };
            let me = std::process::id();
            assert!(cfg!(windows) || workers_of(me).into_iter().all(|it| group(it) != group(me)));
        },
    );
}
