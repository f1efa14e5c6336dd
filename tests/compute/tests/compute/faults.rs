//! Kernels that crash or never end, on PoCL, where they really take their process with them.

use std::time::Duration;

use gpuhost::ErrorKind::{DeviceLost, Hung};
use gpuhost::{Event, Host, Lease, Request, Result};
use gpuhost_harness::simulated::{Action, Fault};
use gpuhost_harness::{Machine, SEGFAULT, eventually, is_running, workers_of};

use crate::machines::*;

const BAD: &str = "
    __kernel void crash(__global volatile int *null) { *null = 1; }
    __kernel void spin(__global volatile int *flag) { while (*flag == 0); }";

fn crash(gpu: &Lease) -> Result<()> {
    gpu.build(BAD)?.kernel("crash")?.launch(1, (gpuhost::Null,))?.wait()
}

fn next_job_runs_on_the_device(host: &Host) {
    let done = host.run(Request::any(), |gpu| add(gpu), Vec::new).unwrap();
    assert_eq!((done.value, done.fell_back), (SUM.into(), None));
}

#[test]
fn a_crashing_kernel_is_an_error_and_an_event_and_the_next_job_succeeds() {
    Machine::inside(Machine::with_pocl, |_| {
        let host = host();
        let (events, gpu) = (host.events(), lease(&host, "pocl"));
        let (kept, device) = (gpu.upload(&[1u8]).unwrap(), gpu.device_id().clone());
        let error = fails(crash(&gpu), DeviceLost, SEGFAULT);
        assert!(gpu.is_lost());
        fails(kept.download(), DeviceLost, "device lost");
        drop(gpu);
        let lost = |event| match event {
            Event::ContextLost { device, reason, .. } => Some((device, reason)),
            _ => None,
        };
        let told = eventually("the event comes", || events.try_iter().find_map(lost));
        assert_eq!(told, (device, error));
        next_job_runs_on_the_device(&host);
    });
}

#[test]
fn an_endless_kernel_is_ended_at_the_deadline_and_the_next_job_succeeds() {
    Machine::inside(Machine::with_pocl, |_| {
        let host = host();
        // Built under the usual deadline, since a compiler may need longer than the short one.
        let spin = lease(&host, "pocl").build(BAD).unwrap().kernel("spin").unwrap();
        let flag = lease(&host, "pocl").buffer::<i32>(1).unwrap();
        let gpu = host.lease(Request::any().hang_timeout(Duration::from_secs(1))).unwrap();
        let workers = workers_of(std::process::id());
        fails(spin.launch(1, (&flag,)).unwrap().wait(), Hung, "it made no progress for 1s");
        drop(gpu);
        eventually("the worker has ended", || {
            (!workers.iter().any(|&it| is_running(it))).then_some(())
        });
        next_job_runs_on_the_device(&host);
    });
}

#[test]
fn three_faults_in_a_row_rest_a_device_until_a_rescan_and_a_success_ends_the_row() {
    Machine::inside(Machine::with_pocl, |_| {
        let host = host();
        let crash = |times| {
            (0..times).for_each(|_| drop(fails(crash(&lease(&host, "pocl")), DeviceLost, SEGFAULT)))
        };
        crash(2);
        next_job_runs_on_the_device(&host);
        crash(3);
        let done = host.run(Request::any(), |gpu| add(gpu), Vec::new).unwrap();
        assert!(done.device.is_software());
        fails(done.fell_back.map_or(Ok(()), Err), DeviceLost, "rests after 3 faults in a row");
        assert_eq!(host.find_device("pocl").unwrap().state.word(), "failed");
        host.rescan();
        next_job_runs_on_the_device(&host);
    });
}

#[test]
fn a_device_that_fails_its_check_after_a_fault_rests_at_once() {
    let lost = Fault::at("clEnqueueNDRangeKernel", Action::LoseDevice);
    Machine::inside(
        || with_fault(lost),
        |machine| {
            let host = host();
            next_job_runs_on_the_device(&host);
            machine.write("armed", "");
            fails(add(&lease(&host, "alpha")), DeviceLost, "device lost on Alpha");
            fails(add(&lease(&host, "alpha")), DeviceLost, "it failed its check after a fault");
            assert_eq!(host.find_device("alpha").unwrap().state.word(), "failed");
        },
    );
}
