//! Faults in the middle of a job.

use std::collections::BTreeSet;
use std::time::Duration;

use gpuhost::{ErrorKind, Request};
use gpuhost_harness::simulated::{Action, Device, Fault, Scenario};
use gpuhost_harness::{ABORT, Machine, SEGFAULT};

use crate::stage::{gpu, once_armed, run, start, triple};

const LAUNCH: &str = "clEnqueueNDRangeKernel";

fn is_an_error_and_the_next_job_works(
    action: Action,
    request: Request,
    kind: ErrorKind,
    words: &str,
) {
    let make = || {
        let machine = Machine::default();
        machine.add_driver(
            "acme",
            &gpu("Alpha").fault(once_armed(&machine, Fault::at(LAUNCH, action))),
        );
        machine
    };
    Machine::inside(make, |machine| {
        let host = start();
        assert!(!run(&host, Request::any(), 0).device.is_software());
        machine.write("armed", "");
        let error = triple(&host.lease(request).unwrap(), &[1; 256]).unwrap_err();
        assert!(error.kind() == kind && error.message().contains(words), "{error:?}");
        let next = run(&host, Request::any(), 0);
        assert_eq!((next.device.as_str(), next.fell_back), ("alpha-alpha-0", None));
    });
}

#[test]
fn a_crash_in_a_job_is_an_error_and_the_next_job_gets_a_fresh_worker() {
    is_an_error_and_the_next_job_works(
        Action::Segfault,
        Request::any(),
        ErrorKind::DeviceLost,
        SEGFAULT,
    );
}

#[test]
fn a_lost_device_is_an_error_and_the_next_job_gets_a_fresh_worker() {
    is_an_error_and_the_next_job_works(
        Action::LoseDevice,
        Request::any(),
        ErrorKind::DeviceLost,
        "Alpha",
    );
}

#[test]
fn an_endless_kernel_is_an_error_at_the_deadline_and_the_next_job_gets_a_fresh_worker() {
    let request = Request::any().hang_timeout(Duration::from_secs(2));
    is_an_error_and_the_next_job_works(
        Action::NeverComplete,
        request,
        ErrorKind::Hung,
        "no progress for 2s",
    );
}

#[test]
fn run_retries_elsewhere_and_a_device_that_stays_broken_rests_and_a_rescan_brings_it_back() {
    let make = || {
        let machine = Machine::default();
        let crash =
            Fault::at(LAUNCH, Action::Abort).on_device(0).while_exists(machine.path("armed"));
        let devices = [Device::gpu("Best"), Device::gpu("Spare").compute_units(2)];
        machine.add_driver("acme", &Scenario::with_devices(devices).fault(crash));
        machine
    };
    Machine::inside(make, |machine| {
        let host = start();
        host.devices();
        let armed = machine.write("armed", "");
        for _ in 0..2 {
            let done = run(&host, Request::any(), 0);
            assert_eq!(done.device.as_str(), "simulated-spare-0");
            assert!(done.fell_back.unwrap().message().contains(ABORT));
        }
        assert_eq!(host.devices()[0].state.word(), "failed");
        assert!(!machine.read("home/settings.toml").contains("false"), "a fault changed a choice");
        std::fs::remove_file(armed).unwrap();
        host.rescan();
        assert_eq!(run(&host, Request::any(), 0).device.as_str(), "simulated-best-0");
    });
}

/// Each call gets one of three faults, or with `GPUHOST_EVERY_FAULT` all of them.
#[test]
fn a_crash_or_an_error_at_any_call_of_a_job_gives_the_right_answer_and_spares_the_next_job() {
    Machine::inside(Machine::default, |machine| {
        let driver = machine.add_driver("acme", &gpu("Alpha").record("cl*"));
        run(&start(), Request::any(), 0);
        let calls: BTreeSet<_> = driver.journal().unwrap().into_iter().map(|it| it.call).collect();
        let mut passed_over = 0;
        for (index, call) in calls.iter().filter(|call| call.starts_with("cl")).enumerate() {
            let every = std::env::var_os("GPUHOST_EVERY_FAULT").is_some();
            let actions = [Action::Segfault, Action::Error(-5), Action::Error(-9999)];
            for action in actions.into_iter().cycle().skip(index).take(if every { 3 } else { 1 }) {
                println!("{action:?} at {call}");
                let fault = once_armed(machine, Fault::at(call, action));
                driver.replace_silently(&gpu("Alpha").fault(fault)).unwrap();
                let host = start();
                host.clear_kernel_cache().unwrap();
                host.devices();
                let armed = machine.write("armed", "");
                passed_over += usize::from(run(&host, Request::any(), 0).device.is_software());
                std::fs::remove_file(armed).unwrap();
                // A fault in the last calls of a job, which nobody waits for, can cost one more.
                assert!((0..2).any(|salt| run(&host, Request::any(), salt).fell_back.is_none()));
            }
        }
        assert!(passed_over > calls.len() / 3, "{passed_over} of {calls:?}");
    });
}
