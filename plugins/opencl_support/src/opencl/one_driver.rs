//! A loader for one driver. Windows's own adds every registered driver, whatever the variables say.
//!
//! `cl3` calls what a library exports, and a driver need export nothing but the way to its
//! platforms. So this library exports each function that the back end uses, passes it on through the
//! dispatch table of its object, and in a worker has `cl3` open it in the loader's place.

#![allow(non_snake_case, clippy::missing_transmute_annotations)]
#![allow(clippy::useless_transmute, clippy::crosspointer_transmute)]

use std::ffi::{c_char, c_void};
use std::mem::transmute;
use std::sync::OnceLock;

use cl3::error_codes::{CL_INVALID_OPERATION, CL_PLATFORM_NOT_FOUND_KHR};
use opencl_sys::cl_icd::cl_icd_dispatch;

type ListPlatforms = unsafe extern "system" fn(u32, Word, Word) -> i32;
/// Any pointer or `size_t`.
type Word = *mut c_void;

static PLATFORMS: OnceLock<ListPlatforms> = OnceLock::new();

/// Makes `driver` the only one of this process. Call it before any other function of OpenCL.
pub fn show_only(driver: &libloading::Library) -> std::io::Result<()> {
    type Lookup = unsafe extern "system" fn(*const c_char) -> Option<ListPlatforms>;
    let name = c"clIcdGetPlatformIDsKHR";
    // SAFETY: `cl_khr_icd` gives both signatures, and the driver stays loaded. On Windows any thread
    // may set a variable.
    unsafe {
        let found = driver.get::<Lookup>("clGetExtensionFunctionAddress").ok();
        let found = found.and_then(|lookup| lookup(name.as_ptr()));
        let _ = found.or_else(|| driver.get(name).ok().map(|it| *it)).map(|it| PLATFORMS.set(it));
        std::env::set_var("OPENCL_DYLIB_PATH", gpuhost_system::process::own_file()?);
    }
    Ok(())
}

#[unsafe(no_mangle)]
unsafe extern "system" fn clGetPlatformIDs(room: u32, platforms: Word, count: Word) -> i32 {
    // SAFETY: the two functions have one contract.
    PLATFORMS
        .get()
        .map_or(CL_PLATFORM_NOT_FOUND_KHR, |list| unsafe { list(room, platforms, count) })
}

/// Each entry has the function, its parameters, the object whose table is used if that is not the
/// first, and for one that returns an object, where its error goes. The compiler checks the number
/// and sizes of the parameters against the table's.
macro_rules! forward {
    (@type) => { Word };
    (@type $type:ty) => { $type };
    (@result) => { i32 };
    (@result $error:ident) => { Word };
    (@missing) => { CL_INVALID_OPERATION };
    (@missing $error:ident) => {{
        $error.cast::<i32>().as_mut().into_iter().for_each(|it| *it = CL_INVALID_OPERATION);
        std::ptr::null_mut()
    }};
    (@object $first:ident) => { $first };
    (@object $first:ident $list:ident) => { *$list.cast::<Word>() };
    ($($name:ident($first:ident $(: $first_type:ty)? $(, $rest:ident $(: $type:ty)?)*)
        $(by $list:ident)? $(=> $error:ident)?;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "system" fn $name(
            $first: forward!(@type $($first_type)?),
            $($rest: forward!(@type $($type)?),)*
        ) -> forward!(@result $($error)?) {
            // SAFETY: the back end passes live objects, each of which starts with its table.
            unsafe {
                let table = *forward!(@object $first $($list)?).cast::<*const cl_icd_dispatch>();
                match (*table).$name {
                    Some(function) => function(transmute($first), $(transmute($rest),)*),
                    None => forward!(@missing $($error)?),
                }
            }
        }
    )*};
}

forward! {
    clGetPlatformInfo(platform, name: u32, room, value, size);
    clGetDeviceIDs(platform, kind: u64, room: u32, devices, count);
    clGetDeviceInfo(device, name: u32, room, value, size);
    clCreateContext(properties, count: u32, devices, notify, data, error) by devices => error;
    clReleaseContext(context);
    clCreateCommandQueue(context, device, properties: u64, error) => error;
    clRetainCommandQueue(queue);
    clReleaseCommandQueue(queue);
    clFlush(queue);
    clFinish(queue);

    clCreateBuffer(context, flags: u64, size, host, error) => error;
    clCreateSubBuffer(buffer, flags: u64, kind: u32, place, error) => error;
    clCreateImage(context, flags: u64, format, shape, host, error) => error;
    clGetSupportedImageFormats(context, flags: u64, kind: u32, room: u32, formats, count);
    clSetMemObjectDestructorCallback(memory, notify, data);
    clReleaseMemObject(memory);
    clCreateSampler(context, normalized: u32, addressing: u32, filter: u32, error) => error;
    clReleaseSampler(sampler);

    clCreateProgramWithSource(context, count: u32, texts, lengths, error) => error;
    clCreateProgramWithBinary(context, count: u32, devices, lengths, binaries, statuses, error) => error;
    clCreateProgramWithIL(context, module, length, error) => error;
    clBuildProgram(program, count: u32, devices, options, notify, data);
    clGetProgramInfo(program, name: u32, room, value, size);
    clGetProgramBuildInfo(program, device, name: u32, room, value, size);
    clReleaseProgram(program);
    clCreateKernel(program, name, error) => error;
    clSetKernelArg(kernel, index: u32, size, value);
    clGetKernelInfo(kernel, name: u32, room, value, size);
    clGetKernelArgInfo(kernel, index: u32, name: u32, room, value, size);
    clGetKernelWorkGroupInfo(kernel, device, name: u32, room, value, size);
    clReleaseKernel(kernel);

    clWaitForEvents(count: u32, events) by events;
    clGetEventInfo(event, name: u32, room, value, size);
    clGetEventProfilingInfo(event, name: u32, room, value, size);
    clSetEventCallback(event, status: i32, notify, data);
    clRetainEvent(event);
    clReleaseEvent(event);

    clEnqueueNDRangeKernel(queue, kernel, dimensions: u32, offset, global, local, waits: u32, list, event);
    clEnqueueMarkerWithWaitList(queue, waits: u32, list, event);
    clEnqueueBarrierWithWaitList(queue, waits: u32, list, event);
    clEnqueueReadBuffer(queue, buffer, blocks: u32, offset, size, host, waits: u32, list, event);
    clEnqueueWriteBuffer(queue, buffer, blocks: u32, offset, size, host, waits: u32, list, event);
    clEnqueueReadBufferRect(queue, buffer, blocks: u32, origin, host_origin, region, row, slice,
        host_row, host_slice, host, waits: u32, list, event);
    clEnqueueWriteBufferRect(queue, buffer, blocks: u32, origin, host_origin, region, row, slice,
        host_row, host_slice, host, waits: u32, list, event);
    clEnqueueFillBuffer(queue, buffer, pattern, width, offset, size, waits: u32, list, event);
    clEnqueueCopyBuffer(queue, from, to, from_offset, to_offset, size, waits: u32, list, event);
    clEnqueueCopyBufferRect(queue, from, to, from_origin, to_origin, region, from_row, from_slice,
        to_row, to_slice, waits: u32, list, event);
    clEnqueueReadImage(queue, image, blocks: u32, origin, region, row, slice, host, waits: u32, list, event);
    clEnqueueWriteImage(queue, image, blocks: u32, origin, region, row, slice, host, waits: u32, list, event);
    clEnqueueFillImage(queue, image, colour, origin, region, waits: u32, list, event);
    clEnqueueCopyImage(queue, from, to, from_origin, to_origin, region, waits: u32, list, event);
    clEnqueueCopyImageToBuffer(queue, from, to, origin, region, offset, waits: u32, list, event);
    clEnqueueCopyBufferToImage(queue, from, to, offset, origin, region, waits: u32, list, event);
    clEnqueueMapBuffer(queue, buffer, blocks: u32, flags: u64, offset, size, waits: u32, list, event, error) => error;
    clEnqueueUnmapMemObject(queue, memory, host, waits: u32, list, event);
}
