//! Programs. PoCL builds each once, for its one device, whichever simulated devices are named.

use std::ffi::{CStr, c_char, c_void};
use std::ptr;

use opencl_sys::*;

use super::shapes::plain;
use crate::answers::adopted::{WITHOUT_FP64, amend};
use crate::answers::as_size;
use crate::driver::DRIVER;
use crate::objects::Owner;
use crate::pocl::{self, adopt, real};
use crate::raw::{self, Reply};
use crate::{Handle, Outcome, gate};

type Notify = Option<unsafe extern "C" fn(Handle, *mut c_void)>;

plain! {
    clRetainProgram(program);
    clReleaseProgram(program);
}

/// Passes the gate for a call on `handle` that names some of its devices.
fn pass_on_devices(call: &str, handle: Handle, devices: &[Handle]) -> Outcome<Owner> {
    Ok(gate::pass_for(call, Owner::of(handle).narrowed(devices)?, None)?.owner)
}

/// The source as the scenario has the compiler read it, if that is not as it was written.
///
/// # Safety
///
/// Each string has its length, or ends with a NUL where that is 0.
unsafe fn miscompiled(strings: &[*const c_char], lengths: &[usize]) -> Option<String> {
    let mistakes = &DRIVER.scenario.miscompiled;
    if mistakes.is_empty() {
        return None;
    }
    let mut text = String::new();
    for (&string, &length) in strings.iter().zip(lengths) {
        // SAFETY: the caller's promise.
        let bytes = unsafe {
            match length {
                0 => CStr::from_ptr(string).to_bytes(),
                _ => std::slice::from_raw_parts(string.cast(), length),
            }
        };
        text += &String::from_utf8_lossy(bytes);
    }
    Some(mistakes.iter().fold(text, |text, (right, wrong)| text.replace(right, wrong)))
}

pub(super) unsafe extern "C" fn clCreateProgramWithSource(
    context: Handle,
    count: cl_uint,
    strings: *mut *const c_char,
    lengths: *const usize,
    error: *mut cl_int,
) -> Handle {
    // SAFETY: the application's strings, with a length each; the program is new.
    unsafe {
        raw::deliver(error, || {
            let owner = gate::pass("clCreateProgramWithSource", context)?.owner;
            let mut strings = raw::list(strings, count).to_vec();
            let mut lengths = raw::list(lengths, count).to_vec();
            if strings.is_empty() {
                return Err(CL_INVALID_VALUE);
            }
            lengths.resize(strings.len(), 0);
            let miscompiled = miscompiled(&strings, &lengths);
            if let Some(text) = &miscompiled {
                (strings, lengths) = (vec![text.as_ptr().cast()], vec![text.len()]);
            }
            if owner.devices.iter().any(|device| !device.spec.fp64) {
                strings.insert(0, WITHOUT_FP64.as_ptr().cast());
                lengths.insert(0, WITHOUT_FP64.len());
            }
            let (create, count) = (real!(clCreateProgramWithSource), strings.len() as cl_uint);
            let program = raw::receive(|error| {
                create(context, count, strings.as_mut_ptr(), lengths.as_ptr(), error)
            })?;
            Ok(adopt(program, &owner))
        })
    }
}

pub(super) unsafe extern "C" fn clCreateProgramWithBinary(
    context: Handle,
    count: cl_uint,
    devices: *const Handle,
    lengths: *const usize,
    binaries: *mut *const u8,
    statuses: *mut cl_int,
    error: *mut cl_int,
) -> Handle {
    // SAFETY: the application's lists, each of `count` entries; the program is new.
    unsafe {
        let create = || {
            let devices = raw::list(devices, count);
            let owner = pass_on_devices("clCreateProgramWithBinary", context, devices)?;
            if devices.is_empty() {
                return Err(CL_INVALID_VALUE);
            }
            let (create, device) = (real!(clCreateProgramWithBinary), pocl::get()?.device);
            let program = raw::receive(|error| {
                create(context, 1, &device, lengths, binaries, ptr::null_mut(), error)
            })?;
            Ok(adopt(program, &owner))
        };
        let outcome = create();
        if !statuses.is_null() {
            for index in 0..count as usize {
                statuses.add(index).write(outcome.err().unwrap_or(CL_SUCCESS));
            }
        }
        raw::deliver(error, || outcome)
    }
}

/// Simulated devices report no built-in kernels, so every name is unknown.
pub(super) unsafe extern "C" fn clCreateProgramWithBuiltInKernels(
    context: Handle,
    _count: cl_uint,
    _devices: *const Handle,
    _names: *const c_char,
    error: *mut cl_int,
) -> Handle {
    let pass = gate::pass("clCreateProgramWithBuiltInKernels", context);
    // SAFETY: the application's own output argument.
    unsafe { raw::deliver(error, || pass.and(Err(CL_INVALID_VALUE))) }
}

pub(super) unsafe extern "C" fn clBuildProgram(
    program: Handle,
    count: cl_uint,
    devices: *const Handle,
    options: *const c_char,
    notify: Notify,
    data: *mut c_void,
) -> cl_int {
    // SAFETY: the application's arguments, without the list of devices.
    raw::status(|| unsafe {
        let owner = Owner::of(program).narrowed(raw::list(devices, count))?;
        let pass = gate::pass_for("clBuildProgram", owner, None)?;
        raw::check(real!(clBuildProgram)(program, 0, ptr::null(), options, notify, data))?;
        pass.error.map_or(Ok(()), Err)
    })
}

pub(super) unsafe extern "C" fn clCompileProgram(
    program: Handle,
    count: cl_uint,
    devices: *const Handle,
    options: *const c_char,
    header_count: cl_uint,
    headers: *const Handle,
    names: *mut *const c_char,
    notify: Notify,
    data: *mut c_void,
) -> cl_int {
    // SAFETY: the application's arguments, without the list of devices.
    raw::status(|| unsafe {
        pass_on_devices("clCompileProgram", program, raw::list(devices, count))?;
        let (compile, all) = (real!(clCompileProgram), ptr::null());
        raw::check(compile(program, 0, all, options, header_count, headers, names, notify, data))
    })
}

pub(super) unsafe extern "C" fn clLinkProgram(
    context: Handle,
    count: cl_uint,
    devices: *const Handle,
    options: *const c_char,
    input_count: cl_uint,
    inputs: *const Handle,
    notify: Notify,
    data: *mut c_void,
    error: *mut cl_int,
) -> Handle {
    // A failed link may still give a program, for the sake of its log.
    let mut program = ptr::null_mut();
    // SAFETY: the application's arguments; its callback sees the new program only once adopted.
    unsafe {
        let status = raw::status(|| {
            let owner = pass_on_devices("clLinkProgram", context, raw::list(devices, count))?;
            let (link, device, mut status) =
                (real!(clLinkProgram), pocl::get()?.device, CL_SUCCESS);
            let no_data = ptr::null_mut();
            program =
                link(context, 1, &device, options, input_count, inputs, None, no_data, &mut status);
            adopt(program, &owner);
            if let Some(notify) = notify.filter(|_| !program.is_null()) {
                notify(program, data);
            }
            raw::check(status)
        });
        raw::put(error, status);
    }
    program
}

pub(super) unsafe extern "C" fn clGetProgramInfo(
    program: Handle,
    parameter: cl_program_info,
    room: usize,
    value: *mut c_void,
    size: *mut usize,
) -> cl_int {
    // SAFETY: the application's arguments, with buffers that `fetch` has sized. For binaries,
    // `value` holds a pointer for each device, and each is null or has room for the binary.
    raw::status(|| unsafe {
        let pass = gate::pass_for("clGetProgramInfo", Owner::of(program), Some(parameter))?;
        let query = real!(clGetProgramInfo);
        let ask = |parameter| {
            raw::fetch(|room, value, size| query(program, parameter, room, value, size))
        };
        if parameter != CL_PROGRAM_BINARIES {
            let answer = amend(&pass.owner, parameter, ask(parameter)?);
            return Reply::new(room, value, size).send(answer, pass.reply_size);
        }

        let needed = pass.owner.devices.len() * size_of::<Handle>();
        if !value.is_null() {
            if room < needed {
                return Err(CL_INVALID_VALUE);
            }
            let built = as_size(&ask(CL_PROGRAM_BINARY_SIZES)?) > 0;
            let targets = raw::list(value.cast::<Handle>(), pass.owner.devices.len() as cl_uint);
            for mut target in targets.iter().copied().filter(|target| built && !target.is_null()) {
                let target = (&raw mut target).cast();
                raw::check(query(
                    program,
                    parameter,
                    size_of::<Handle>(),
                    target,
                    ptr::null_mut(),
                ))?;
            }
        }
        raw::put(size, pass.reply_size.unwrap_or(needed));
        Ok(())
    })
}

pub(super) unsafe extern "C" fn clGetProgramBuildInfo(
    program: Handle,
    device: Handle,
    parameter: cl_program_build_info,
    room: usize,
    value: *mut c_void,
    size: *mut usize,
) -> cl_int {
    // SAFETY: the application's arguments, with PoCL's device for ours.
    raw::status(|| unsafe {
        let owner = Owner::of(program).narrowed(&[device])?;
        let pass = gate::pass_for("clGetProgramBuildInfo", owner, Some(parameter))?;
        let (query, device) = (real!(clGetProgramBuildInfo), pocl::get()?.device);
        let real =
            raw::fetch(|room, value, size| query(program, device, parameter, room, value, size))?;
        Reply::new(room, value, size).send(real, pass.reply_size)
    })
}
