//! The steps that every queued command takes on its way to PoCL.

use std::ptr;

use opencl_sys::*;

use crate::answers::adopted::LOST;
use crate::answers::as_size;
use crate::gate::{self, Pass};
use crate::objects::Owner;
use crate::pocl::{adopt, real};
use crate::{Handle, Outcome, raw};

/// A command that has passed the gate.
pub struct Command {
    /// What the gate decided.
    pub pass: Pass,
    queue: Handle,
    waits: Vec<Handle>,
}

impl Command {
    /// Passes the gate.
    ///
    /// # Safety
    /// `queue` outlives the command, and `waits` is null or holds `count` events.
    pub unsafe fn begin(
        call: &str,
        queue: Handle,
        count: cl_uint,
        waits: *const Handle,
    ) -> Outcome<Self> {
        let pass = gate::pass(call, queue)?;
        if waits.is_null() != (count == 0) {
            return Err(CL_INVALID_EVENT_WAIT_LIST);
        }
        // SAFETY: the caller's promise.
        Ok(Self { pass, queue, waits: unsafe { raw::list(waits, count) }.to_vec() })
    }

    /// Calls `enqueue` with the wait list, and adopts the event that it leaves in `event`.
    ///
    /// # Safety
    /// `event` is null, or `enqueue` fills it when it succeeds.
    pub unsafe fn submit<T>(
        mut self,
        event: *mut Handle,
        enqueue: impl FnOnce(cl_uint, *const Handle) -> Outcome<T>,
    ) -> Outcome<T> {
        if self.pass.never_complete {
            self.waits.push(self.endless_event()?);
        }
        let waits = if self.waits.is_empty() { ptr::null() } else { self.waits.as_ptr() };
        let result = enqueue(self.waits.len() as cl_uint, waits)?;
        if !event.is_null() {
            // SAFETY: the caller's promise; the event is new.
            unsafe { adopt(*event, &self.pass.owner) };
        }
        Ok(result)
    }

    /// A user event that nobody can set. Waiting for it stalls the queue without using a core.
    fn endless_event(&self) -> Outcome<Handle> {
        let (query, create) = (real!(clGetCommandQueueInfo), real!(clCreateUserEvent));
        // SAFETY: the queue is alive, and so is its context.
        unsafe {
            let context = raw::fetch(|room, value, size| {
                query(self.queue, CL_QUEUE_CONTEXT, room, value, size)
            })?;
            raw::receive(|error| create(ptr::with_exposed_provenance_mut(as_size(&context)), error))
        }
    }
}

/// Refuses a blocking command on a lost context. Other commands fail through their events.
pub fn unless_lost(blocking: cl_bool) -> impl Fn(&Owner) -> Outcome {
    move |owner| if blocking != CL_FALSE && owner.is_lost() { Err(LOST) } else { Ok(()) }
}
