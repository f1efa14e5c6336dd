//! OpenCL's error codes as errors that a person can act on.

use std::fmt::Display;

use cl3::error_codes::*;
use cl3::types::cl_int;
use gpuhost_plugin_api::{Error, ErrorKind, phrase};

/// The error for a call that returned `code`. It reads "`doing` failed: meaning (`NAME`, code)".
pub fn failed(doing: impl Display, code: cl_int) -> Error {
    let (kind, meaning) = meaning(code);
    described(kind, doing, meaning, code)
}

/// As [`failed`], but the caller chooses the kind of error, whatever the code usually means.
pub fn failed_as(kind: ErrorKind, doing: impl Display, code: cl_int) -> Error {
    let (_, meaning) = meaning(code);
    described(kind, doing, meaning, code)
}

/// The error for an allocation that returned `code`. `CL_OUT_OF_RESOURCES` usually means a lost
/// device, but here it is reported as a lack of memory. The message still gives the real code.
pub fn allocation_failed(doing: impl Display, code: cl_int) -> Error {
    let equivalent_code =
        if code == CL_OUT_OF_RESOURCES { CL_MEM_OBJECT_ALLOCATION_FAILURE } else { code };
    let (kind, meaning) = meaning(equivalent_code);
    described(kind, doing, meaning, code)
}

/// The error for a build or a launch that a working device refuses with `CL_OUT_OF_RESOURCES`.
pub fn too_large(kind: ErrorKind, doing: impl Display) -> Error {
    let meaning = "it needs more registers, local memory, images or samplers than the device has";
    described(kind, doing, meaning, CL_OUT_OF_RESOURCES)
}

/// The error for a context, or its first queue, that the driver refuses to make. A card that is
/// full or in another program's exclusive use refuses with one of several codes, which all count as
/// busy.
pub fn opening_failed(code: cl_int) -> Error {
    let doing = "making a context";
    match code {
        CL_DEVICE_NOT_AVAILABLE
        | CL_INVALID_DEVICE
        | CL_OUT_OF_RESOURCES
        | CL_OUT_OF_HOST_MEMORY
        | CL_MEM_OBJECT_ALLOCATION_FAILURE => {
            described(ErrorKind::Busy, doing, "the device is busy, full or in exclusive use", code)
        }
        // A positive code is the driver's own, such as NVIDIA's 999 when its kernel module has lost
        // the card. No kernel has run yet, so the usual blame on a kernel would be wrong.
        1.. => {
            let meaning = "the driver is in a state in which it cannot use the card";
            let advice = phrase!(
                "fix.after_suspend",
                "That is common after a suspend or an update, and it is tried again by itself. If \
                 it lasts, restart the machine, or reload NVIDIA's module with \
                 `sudo rmmod nvidia_uvm && sudo modprobe nvidia_uvm`."
            );
            described(ErrorKind::DriverError, doing, meaning, code).advised([advice])
        }
        _ => failed_as(ErrorKind::DriverError, doing, code),
    }
}

/// The error for a queue that ROCm fails to make. ROCm returns the same code for every cause.
pub fn rocm_has_no_queue() -> Error {
    let meaning = "ROCm cannot use the card, and does not say why";
    let advice = phrase!(
        "fix.reinstall_rocm",
        "Unless the card's memory is full, reinstall ROCm with its compiler library (comgr), in a \
         release that supports this card."
    );
    described(ErrorKind::DriverError, "making a queue", meaning, CL_OUT_OF_HOST_MEMORY)
        .advised([advice])
}

/// An error of `kind` that reads "`doing` failed: `meaning` (the code's name, `code`)".
fn described(kind: ErrorKind, doing: impl Display, meaning: &str, code: cl_int) -> Error {
    let detail = format!("{doing} failed: {meaning}");
    let name = error_text(code);
    Error::phrased(kind, phrase!("driver.error", "{detail} ({name}, {code})", detail, name, code))
}

/// The kind of error that a code usually stands for, and its meaning in plain words.
fn meaning(code: cl_int) -> (ErrorKind, &'static str) {
    use ErrorKind::*;
    match code {
        CL_DEVICE_NOT_FOUND => (NoDevice, "the platform has no device"),
        CL_DEVICE_NOT_AVAILABLE => (DeviceLost, "the device is no longer available"),
        CL_COMPILER_NOT_AVAILABLE | CL_LINKER_NOT_AVAILABLE => {
            (BuildFailed, "the driver has no compiler")
        }
        CL_MEM_OBJECT_ALLOCATION_FAILURE => (OutOfMemory, "the device is out of memory"),
        CL_OUT_OF_HOST_MEMORY => (OutOfMemory, "the driver is out of host memory"),
        CL_INVALID_BUFFER_SIZE => (OutOfMemory, "it is larger than the device allows"),
        CL_OUT_OF_RESOURCES => {
            (DeviceLost, "the device gave up, often after a kernel's out-of-bounds access")
        }
        CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST => {
            (DeviceLost, "an earlier command failed on the device")
        }
        CL_INVALID_PLATFORM
        | CL_INVALID_DEVICE
        | CL_INVALID_CONTEXT
        | CL_INVALID_COMMAND_QUEUE
        | CL_CONTEXT_TERMINATED_KHR => {
            (DeviceLost, "the driver has dropped the device, as after a reset or a suspend")
        }
        CL_PROFILING_INFO_NOT_AVAILABLE | CL_INVALID_QUEUE_PROPERTIES => {
            (Unsupported, "the device does not time commands")
        }
        CL_MEM_COPY_OVERLAP => (Invalid, "source and target overlap"),
        CL_IMAGE_FORMAT_MISMATCH => (Invalid, "the images differ in format"),
        CL_IMAGE_FORMAT_NOT_SUPPORTED | CL_INVALID_IMAGE_FORMAT_DESCRIPTOR => {
            (Unsupported, "the device has no such image format; `image_formats` lists those it has")
        }
        CL_INVALID_IMAGE_SIZE | CL_INVALID_IMAGE_DESCRIPTOR => {
            (Unsupported, "the device has no images of that size")
        }
        CL_BUILD_PROGRAM_FAILURE | CL_COMPILE_PROGRAM_FAILURE | CL_LINK_PROGRAM_FAILURE => {
            (BuildFailed, "the source does not compile")
        }
        CL_INVALID_BUILD_OPTIONS | CL_INVALID_COMPILER_OPTIONS | CL_INVALID_LINKER_OPTIONS => {
            (BuildFailed, "the compiler does not know one of the options")
        }
        CL_INVALID_BINARY => (BuildFailed, "the driver rejects the compiled program"),
        CL_MAP_FAILURE => (DriverError, "the memory cannot be mapped"),
        CL_INVALID_ARG_SIZE => (Invalid, "its size is not that of the parameter's type"),
        CL_INVALID_ARG_VALUE | CL_INVALID_MEM_OBJECT | CL_INVALID_SAMPLER => {
            (Invalid, "it is not the sort of argument that the parameter takes")
        }
        CL_INVALID_ARG_INDEX | CL_INVALID_KERNEL_ARGS => {
            (Invalid, "the arguments do not match the parameters")
        }
        CL_INVALID_WORK_GROUP_SIZE | CL_INVALID_WORK_ITEM_SIZE => {
            (Unsupported, "the device refuses the work-group size")
        }
        CL_INVALID_WORK_DIMENSION | CL_INVALID_GLOBAL_WORK_SIZE | CL_INVALID_GLOBAL_OFFSET => {
            (Unsupported, "the grid is beyond what the device can address")
        }
        CL_INVALID_OPERATION | DLOPEN_FUNCTION_NOT_AVAILABLE => {
            (Unsupported, "the driver does not offer this")
        }
        CL_INVALID_PROGRAM
        | CL_INVALID_PROGRAM_EXECUTABLE
        | CL_INVALID_KERNEL_NAME
        | CL_INVALID_KERNEL_DEFINITION
        | CL_INVALID_KERNEL => {
            (DriverError, "the driver does not accept the program that it built")
        }
        DLOPEN_RUNTIME_LOAD_FAILED => (NoLibrary, "the OpenCL library is not installed"),
        // The rest of the codes that the standard defines.
        -72..=-1 => (DriverError, "the driver refuses a valid call"),
        // A driver's own code, such as NVIDIA's -9999 for an illegal access, which ends all work.
        _ => (
            DeviceLost,
            "the driver reports a fault of its own, often a kernel's out-of-bounds access",
        ),
    }
}
