//! A failed command's error follows the memory that it would have written.

use std::sync::Mutex;
use std::thread::scope;

use gpuhost::ErrorKind::{Cancelled, Unsupported};
use gpuhost::{Buffer, Host, Kernel, Lease, Request};
use gpuhost_harness::Machine;
use gpuhost_harness::simulated::{Action, Fault};
use pollster::block_on;

use crate::machines::*;

const REFUSED: &str = "the launch of `add` failed";

/// A lease whose launch of `sum = one + one` the driver has refused. Nobody has been told yet.
struct Refused {
    host: Host,
    gpu: Lease,
    add: Kernel,
    one: Buffer<f32>,
    sum: Buffer<f32>,
}

fn after_a_refused_launch(body: impl FnOnce(Refused, &Machine)) {
    let refusal = Fault::at(LAUNCH, Action::Error(-54)).times(1);
    Machine::inside(
        || with_fault(refusal),
        |machine| {
            let host = host();
            let gpu = lease(&host, "alpha");
            let (add, one, sum) = counter(&gpu);
            machine.write("armed", "");
            add.launch(1, (&one, &one, &sum)).unwrap();
            body(Refused { host, gpu, add, one, sum }, machine);
        },
    );
}

#[test]
fn every_read_of_spoiled_memory_returns_the_cause() {
    after_a_refused_launch(|Refused { host, gpu, sum, .. }, _| {
        fails(sum.download(), Unsupported, REFUSED);
        fails(sum.download(), Unsupported, REFUSED);
        fails(block_on(sum.download_async(..)), Unsupported, REFUSED);
        fails(sum.view_of(..).unwrap().download(), Unsupported, REFUSED);
        drop(gpu);
        let on_another_lease = || {
            let _gpu = host.lease(Request::any().prefer(sum.context())).unwrap();
            sum.download()
        };
        fails(scope(|scope| scope.spawn(on_another_lease).join().unwrap()), Unsupported, REFUSED);
    });
}

#[test]
fn what_is_computed_from_spoiled_memory_is_spoiled_and_other_memory_is_not() {
    after_a_refused_launch(|Refused { gpu, add, sum, .. }, _| {
        let (twice, other) = (gpu.buffer::<f32>(1).unwrap(), gpu.upload(&[3.0f32]).unwrap());
        let mut copy = gpu.host_buffer::<f32>(1).unwrap();
        add.launch(1, (&sum, &sum, &twice)).unwrap();
        copy.copy_from(0, &twice, ..).unwrap();
        assert_eq!(other.download().unwrap(), [3.0]);
        fails(copy.view(), Unsupported, REFUSED);
        fails(copy.fetched(), Unsupported, REFUSED);
        fails(twice.download(), Unsupported, REFUSED);
    });
}

#[test]
fn a_retry_works_once_the_error_has_been_returned() {
    after_a_refused_launch(|Refused { gpu, add, one, sum, .. }, _| {
        fails(gpu.finish(), Unsupported, REFUSED);
        assert_eq!(one.download().unwrap(), [1.0]);
        add.launch(1, (&one, &one, &sum)).unwrap();
        assert_eq!((sum.download().unwrap(), gpu.finish()), (vec![2.0], Ok(())));
    });
}

#[test]
fn a_task_that_is_dropped_unread_clears_nothing() {
    after_a_refused_launch(|Refused { add, one, sum, .. }, _| {
        let download = sum.download_async(..);
        gpuhost_harness::eventually("it has failed", || download.is_done().then_some(()));
        drop(download);
        add.launch(1, (&sum, &one, &sum)).unwrap();
        fails(sum.download(), Unsupported, REFUSED);
    });
}

#[test]
fn an_error_that_nobody_reads_is_logged() {
    after_a_refused_launch(|Refused { gpu, .. }, machine| {
        let log = Mutex::new(std::fs::File::create(machine.path("log")).unwrap());
        tracing_subscriber::fmt().with_env_filter("warn").with_writer(log).init();
        drop(gpu);
        assert!(machine.read("log").contains(REFUSED), "{}", machine.read("log"));
    });
}

#[test]
fn only_a_cancel_through_ones_own_lease_allows_reading_the_partial_result() {
    Machine::inside(with_slow_launches, |machine| {
        let host = host();
        let gpu = lease(&host, "alpha");
        let (add, one, count) = counter(&gpu);
        machine.write("armed", "");
        let count_to_100 = || {
            for _ in 0..100 {
                add.launch(1, (&count, &one, &count)).unwrap();
            }
        };
        count_to_100();
        gpu.cancel().unwrap();
        assert!(count.download().unwrap()[0] < 100.0);
        let elsewhere = scope(|scope| scope.spawn(|| count.download()).join().unwrap());
        fails(elsewhere, Cancelled, "cancelled");

        count_to_100();
        gpu.context().clone().cancel().unwrap();
        fails(count.download(), Cancelled, "cancelled");
    });
}

#[test]
fn a_cancel_in_the_background_spares_the_launches_of_another_lease() {
    Machine::inside(with_slow_launches, |machine| {
        let host = host();
        let kept = lease(&host, "alpha").context().clone();
        let other = host.lease(Request::any().prefer(&kept)).unwrap();
        let (add, one, count) = counter(&other);
        machine.write("armed", "");
        for _ in 0..10 {
            add.launch(1, (&count, &one, &count)).unwrap();
        }

        // The lease that gave out `kept` has ended, so the cancel is for this thread's latest.
        let _latest = host.lease(Request::any().prefer(&kept)).unwrap();
        kept.cancel_async().wait().unwrap();
        assert_eq!(count.download().unwrap(), [10.0]);
    });
}
