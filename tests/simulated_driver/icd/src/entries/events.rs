//! Events, markers and barriers, through which a lost device shows.

use std::ffi::c_void;
use std::ptr;

use opencl_sys::*;

use super::command::Command;
use super::shapes::{commands, creators, plain, queries};
use crate::answers::adopted::LOST;
use crate::objects::Owner;
use crate::pocl::real;
use crate::{Handle, gate, ordering, raw};

type Notify = unsafe extern "C" fn(Handle, cl_int, *mut c_void);

plain! {
    clRetainEvent(event);
    clReleaseEvent(event) => ordering::released(event);
    clSetUserEventStatus(event, status: cl_int);
}

queries! {
    clGetEventInfo(event);
    clGetEventProfilingInfo(event);
}

creators! {
    clCreateUserEvent(context);
}

commands! {
    clEnqueueMarkerWithWaitList(queue);
    clEnqueueBarrierWithWaitList(queue);
}

pub(super) unsafe extern "C" fn clWaitForEvents(count: cl_uint, events: *const Handle) -> cl_int {
    // SAFETY: the application's list of events, passed on unchanged.
    raw::status(|| unsafe {
        let first = *raw::list(events, count).first().ok_or(CL_INVALID_VALUE)?;
        let owner = gate::pass("clWaitForEvents", first)?.owner;
        raw::check(real!(clWaitForEvents)(count, events))?;
        ordering::waited_for(raw::list(events, count));
        if owner.is_lost() { Err(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST) } else { Ok(()) }
    })
}

pub(super) unsafe extern "C" fn clSetEventCallback(
    event: Handle,
    trigger: cl_int,
    notify: Option<Notify>,
    data: *mut c_void,
) -> cl_int {
    struct Callback {
        owner: Owner,
        notify: Notify,
        data: *mut c_void,
    }

    unsafe extern "C" fn relay(event: Handle, status: cl_int, callback: *mut c_void) {
        // SAFETY: this is the box made below, and each callback runs once.
        unsafe {
            let Callback { owner, notify, data } = *Box::from_raw(callback.cast());
            notify(
                event,
                if status == CL_COMPLETE && owner.is_lost() { LOST } else { status },
                data,
            );
        }
    }

    raw::status(|| {
        let owner = gate::pass("clSetEventCallback", event)?.owner;
        let (register, notify) = (real!(clSetEventCallback), notify.ok_or(CL_INVALID_VALUE)?);
        let callback = Box::into_raw(Box::new(Callback { owner, notify, data }));
        // SAFETY: the application's event; the box goes to the relay unless PoCL refuses it.
        unsafe {
            raw::check(register(event, trigger, Some(relay), callback.cast()))
                .inspect_err(|_| drop(Box::from_raw(callback)))
        }
    })
}

pub(super) unsafe extern "C" fn clEnqueueMarker(queue: Handle, event: *mut Handle) -> cl_int {
    // SAFETY: the application's arguments, passed to this call's successor.
    raw::status(|| unsafe {
        let command = Command::begin("clEnqueueMarker", queue, 0, ptr::null())?;
        let mark = real!(clEnqueueMarkerWithWaitList);
        command.submit(event, |count, waits| raw::check(mark(queue, count, waits, event)))
    })
}

pub(super) unsafe extern "C" fn clEnqueueBarrier(queue: Handle) -> cl_int {
    // SAFETY: the application's queue.
    unsafe { barrier("clEnqueueBarrier", queue, 0, ptr::null()) }
}

pub(super) unsafe extern "C" fn clEnqueueWaitForEvents(
    queue: Handle,
    count: cl_uint,
    waits: *const Handle,
) -> cl_int {
    // SAFETY: the application's queue and events.
    unsafe { barrier("clEnqueueWaitForEvents", queue, count, waits) }
}

/// # Safety
/// As for [`Command::begin`].
unsafe fn barrier(call: &str, queue: Handle, count: cl_uint, waits: *const Handle) -> cl_int {
    // SAFETY: the caller's promise.
    raw::status(|| unsafe {
        let command = Command::begin(call, queue, count, waits)?;
        let (bar, no_event) = (real!(clEnqueueBarrierWithWaitList), ptr::null_mut());
        command.submit(no_event, |count, waits| raw::check(bar(queue, count, waits, no_event)))
    })
}
