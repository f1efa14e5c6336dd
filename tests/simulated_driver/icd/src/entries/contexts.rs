//! Contexts and queues, where simulated devices are exchanged for PoCL's.

use std::ffi::{c_char, c_void};
use std::ptr;
use std::sync::Arc;

use opencl_sys::*;

use super::shapes::{plain, queries};
use crate::answers::adopted::LOST;
use crate::driver::DRIVER;
use crate::objects::{Context, Owner};
use crate::pocl::{self, adopt, real};
use crate::{Handle, Outcome, gate, ordering, raw};

type Notify = Option<unsafe extern "C" fn(*const c_char, *const c_void, usize, *mut c_void)>;

plain! {
    clRetainContext(context);
    clRetainCommandQueue(queue);
    clReleaseCommandQueue(queue);
    clFlush(queue);
}

queries! {
    clGetContextInfo(context);
    clGetCommandQueueInfo(queue);
}

pub(super) unsafe extern "C" fn clCreateContext(
    properties: *const cl_context_properties,
    count: cl_uint,
    devices: *const Handle,
    notify: Notify,
    data: *mut c_void,
    error: *mut cl_int,
) -> Handle {
    // SAFETY: the application's arguments, read as OpenCL defines them.
    unsafe {
        raw::deliver(error, || {
            let chosen = raw::list(devices, count);
            let first = *chosen.first().ok_or(CL_INVALID_VALUE)?;
            let platform = Owner::of(first).platform.ok_or(CL_INVALID_DEVICE)?;
            let devices = platform.devices.iter().collect();
            let owner =
                Owner { platform: Some(platform), devices, context: None }.narrowed(chosen)?;
            create_context("clCreateContext", owner, raw::properties(properties), notify, data)
        })
    }
}

pub(super) unsafe extern "C" fn clCreateContextFromType(
    properties: *const cl_context_properties,
    wanted: cl_device_type,
    notify: Notify,
    data: *mut c_void,
    error: *mut cl_int,
) -> Handle {
    // SAFETY: the application's arguments, read as OpenCL defines them.
    unsafe {
        raw::deliver(error, || {
            let properties = raw::properties(properties);
            let platform =
                match properties.chunks_exact(2).find(|pair| pair[0] == CL_CONTEXT_PLATFORM) {
                    Some(pair) => Owner::of(pair[1] as Handle).platform,
                    None => DRIVER.platforms.first(),
                };
            let devices = platform.ok_or(CL_INVALID_PLATFORM)?.devices_of_type(wanted);
            let owner = Owner { platform, devices, context: None };
            create_context("clCreateContextFromType", owner, properties, notify, data)
        })
    }
}

/// # Safety
/// `notify` may be called with `data` while the context lives.
unsafe fn create_context(
    call: &str,
    owner: Owner,
    properties: &[cl_context_properties],
    notify: Notify,
    data: *mut c_void,
) -> Outcome<Handle> {
    let mut owner = gate::pass_for(call, owner, None)?.owner;
    if owner.devices.is_empty() {
        return Err(CL_DEVICE_NOT_FOUND);
    }
    if owner.devices.iter().any(|device| !device.spec.available) {
        return Err(CL_DEVICE_NOT_AVAILABLE);
    }
    let platform = owner.platform.map_or(0, |platform| platform.index);
    let exclusive = owner.devices.iter().filter(|device| device.spec.exclusive);
    let claims =
        exclusive.map(|it| DRIVER.files.claim_context(&format!("{platform}-{}", it.index)));
    let claims = claims.collect::<Option<Vec<_>>>().ok_or(CL_INVALID_DEVICE)?.into();
    let (lost, reset) = Default::default();
    owner.context = Some(Arc::new(Context { properties: properties.into(), lost, reset, claims }));
    let (create, device) = (real!(clCreateContext), pocl::get()?.device);
    // SAFETY: PoCL's own device and the caller's callback; the context is new.
    unsafe {
        let context = raw::receive(|error| create(ptr::null(), 1, &device, notify, data, error))?;
        Ok(adopt(context, &owner))
    }
}

pub(super) unsafe extern "C" fn clReleaseContext(context: Handle) -> cl_int {
    raw::status(|| {
        let owner = gate::pass("clReleaseContext", context)?.owner;
        if let Some(Ok(mut claims)) = owner.context.as_ref().map(|context| context.claims.lock()) {
            claims.clear();
        }
        // SAFETY: the application's context.
        raw::check(unsafe { real!(clReleaseContext)(context) })
    })
}

pub(super) unsafe extern "C" fn clCreateCommandQueue(
    context: Handle,
    device: Handle,
    properties: cl_command_queue_properties,
    error: *mut cl_int,
) -> Handle {
    // SAFETY: the application's arguments, with PoCL's device for ours; the queue is new.
    unsafe {
        raw::deliver(error, || {
            let owner = Owner::of(context).narrowed(&[device])?;
            let owner = gate::pass_for("clCreateCommandQueue", owner, None)?.owner;
            let (create, device) = (real!(clCreateCommandQueue), pocl::get()?.device);
            Ok(adopt(raw::receive(|error| create(context, device, properties, error))?, &owner))
        })
    }
}

pub(super) unsafe extern "C" fn clCreateCommandQueueWithProperties(
    context: Handle,
    device: Handle,
    properties: *const cl_queue_properties,
    error: *mut cl_int,
) -> Handle {
    // SAFETY: the application's arguments, with PoCL's device for ours; the queue is new.
    unsafe {
        raw::deliver(error, || {
            let owner = Owner::of(context).narrowed(&[device])?;
            let owner = gate::pass_for("clCreateCommandQueueWithProperties", owner, None)?.owner;
            let (create, device) = (real!(clCreateCommandQueueWithProperties), pocl::get()?.device);
            Ok(adopt(raw::receive(|error| create(context, device, properties, error))?, &owner))
        })
    }
}

pub(super) unsafe extern "C" fn clFinish(queue: Handle) -> cl_int {
    raw::status(|| {
        let owner = gate::pass("clFinish", queue)?.owner;
        // SAFETY: the application's queue.
        raw::check(unsafe { real!(clFinish)(queue) })?;
        ordering::finished(queue);
        if owner.is_lost() { Err(LOST) } else { Ok(()) }
    })
}
