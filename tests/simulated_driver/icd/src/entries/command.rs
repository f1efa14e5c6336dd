//! The steps that every queued command takes on its way to PoCL.

use std::ptr;
use std::time::Duration;

use opencl_sys::*;

use crate::answers::adopted::LOST;
use crate::answers::as_size;
use crate::gate::{self, Pass};
use crate::objects::Owner;
use crate::ordering::{self, Uses};
use crate::pocl::{adopt, real};
use crate::{Handle, Outcome, raw};

/// A command that has passed the gate.
pub struct Command {
    /// What the gate decided.
    pub pass: Pass,
    queue: Handle,
    waits: Vec<Handle>,
    uses: Uses,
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
        let waits = unsafe { raw::list(waits, count) }.to_vec();
        Ok(Self { pass, queue, waits, uses: Uses::default() })
    }

    /// Says which memory it uses.
    pub fn using(self, uses: Uses) -> Self {
        Self { uses, ..self }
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
        let own_waits = self.waits.len();
        if self.pass.never_complete {
            // Nobody sets it, so it stalls the queue without using a core.
            self.waits.push(self.user_event()?);
        }
        let lag = self.pass.lag.filter(|_| !self.uses.blocks);
        let start = lag.map(|_| self.user_event()).transpose()?;
        self.waits.extend(start);
        let waits = if self.waits.is_empty() { ptr::null() } else { self.waits.as_ptr() };
        let result = enqueue(self.waits.len() as cl_uint, waits);
        if let Some((start, lag)) = start.zip(lag) {
            complete_after(start, lag)?;
        }
        let result = result?;
        // SAFETY: the caller's promise; the event is new.
        let event =
            unsafe { event.as_ref().map_or(ptr::null_mut(), |it| adopt(*it, &self.pass.owner)) };
        ordering::queued(self.queue, &self.waits[..own_waits], event, &self.uses);
        Ok(result)
    }

    fn user_event(&self) -> Outcome<Handle> {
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

/// Completes and releases a user event, on another thread.
fn complete_after(event: Handle, time: Duration) -> Outcome {
    let (set, release) = (real!(clSetUserEventStatus), real!(clReleaseEvent));
    let address = event.expose_provenance();
    std::thread::spawn(move || {
        std::thread::sleep(time);
        let event = ptr::with_exposed_provenance_mut(address);
        // SAFETY: the event is PoCL's, and this is the only reference that this driver has.
        unsafe {
            set(event, CL_COMPLETE);
            release(event);
        }
    });
    Ok(())
}

/// Refuses a blocking command on a lost context. Other commands fail through their events.
pub fn unless_lost(blocking: cl_bool) -> impl Fn(&Owner) -> Outcome {
    move |owner| if blocking != CL_FALSE && owner.is_lost() { Err(LOST) } else { Ok(()) }
}
