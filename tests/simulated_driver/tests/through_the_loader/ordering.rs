//! A strict driver refuses orders that OpenCL does not promise, and a lag holds up one queue.

use std::time::Duration;

use gpuhost_simulated_driver::{Action, Device, Fault, Scenario};
use opencl3::command_queue::CommandQueue;
use opencl3::event::{CL_COMPLETE, Event};
use opencl3::memory::Buffer;
use opencl3::types::CL_BLOCKING;

use crate::machine::{alpha_with, in_child, output_of_child};
use crate::session::Session;

fn strict() -> Scenario {
    Scenario::with_devices([Device::gpu("Alpha")]).strict(true)
}

fn assert_refused(mistake: &str, body: impl FnOnce()) {
    if let Some((_, output)) = output_of_child(&strict(), body) {
        let printed = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && printed.contains(mistake), "{printed}");
    }
}

fn fill(session: &Session, buffer: &mut Buffer<i32>) -> opencl3::Result<Event> {
    // SAFETY: the range fits the buffer, and the driver copies the pattern.
    unsafe { session.queue.enqueue_fill_buffer(buffer, &[7], 0, 16, &[]) }
}

fn read_on_another_queue(session: &Session, buffer: &Buffer<i32>) -> [i32; 4] {
    let queue = CommandQueue::create_default(&session.context, 0).expect("a second queue");
    let mut values = [0; 4];
    // SAFETY: the read blocks, and fits the array.
    unsafe { queue.enqueue_read_buffer(buffer, CL_BLOCKING, 0, &mut values, &[]) }.expect("a read");
    values
}

#[test]
fn two_queues_can_share_memory_after_a_wait() {
    in_child(&strict(), || {
        let session = Session::on_device(0).unwrap();
        let mut buffer = session.allocate(4).unwrap();
        fill(&session, &mut buffer).unwrap().wait().unwrap();
        assert_eq!(read_on_another_queue(&session, &buffer), [7; 4]);
    });
}

#[test]
fn two_queues_cannot_share_memory_without_one() {
    assert_refused("no wait between them", || {
        let session = Session::on_device(0).unwrap();
        let mut buffer = session.allocate(4).unwrap();
        let _filled = fill(&session, &mut buffer).unwrap();
        read_on_another_queue(&session, &buffer);
    });
}

#[test]
fn a_poll_is_no_wait() {
    assert_refused("a poll of an event was taken for a wait", || {
        let session = Session::on_device(0).unwrap();
        let filled = fill(&session, &mut session.allocate(4).unwrap()).unwrap();
        session.queue.flush().unwrap();
        while filled.command_execution_status().unwrap().0 != CL_COMPLETE {}
    });
}

#[test]
fn a_lag_holds_up_its_own_queue_and_not_the_caller() {
    let lag = Fault::at("clEnqueueFillBuffer", Action::Lag(Duration::from_secs(600)));
    in_child(&alpha_with(lag), || {
        let session = Session::on_device(0).unwrap();
        let mut buffer = session.upload([1, 2, 3, 4]).unwrap();
        let filled = fill(&session, &mut buffer).unwrap();
        assert_eq!(read_on_another_queue(&session, &buffer), [1, 2, 3, 4]);
        assert_ne!(filled.command_execution_status().unwrap().0, CL_COMPLETE);
        std::mem::forget((filled, buffer, session));
    });
}

#[test]
fn a_fault_can_strike_now_and_then() {
    in_child(&alpha_with(Fault::at("clCreateBuffer", Action::Error(-4)).one_in(4)), || {
        let session = Session::on_device(0).unwrap();
        let failures = (0..400).filter(|_| session.allocate(4).is_err()).count();
        assert!((60..140).contains(&failures), "{failures}");
    });
}
