//! On Windows, stands in for the loader, `OpenCL.dll`, so that a worker sees one driver only. The
//! real loader adds every registered driver, whatever the environment variables say.
//!
//! `cl3` calls the functions that a library exports, but a driver need only export the way to its
//! platforms. So this plugin's DLL exports each OpenCL function that the back end uses, and `cl3`
//! is made to open that DLL in the loader's place.
//!
//! - Every OpenCL object starts with a pointer to a *dispatch table*, or just *table*: a struct
//!   of the driver's functions. Each call is passed on through the table of its object.
//! - `cl_khr_icd` is the contract between loaders and drivers. In its *version 2*, the driver's
//!   table starts with a tag. The loader must then build a table itself, and the driver puts a
//!   pointer to that one second in every object.

#![allow(non_snake_case, clippy::missing_transmute_annotations)]
#![allow(clippy::useless_transmute, clippy::crosspointer_transmute)]

use std::ffi::{CStr, c_char, c_void};
use std::mem::transmute;
use std::sync::OnceLock;

use cl3::error_codes::{CL_INVALID_OPERATION, CL_PLATFORM_NOT_FOUND_KHR};
use opencl_sys::cl_icd::cl_icd_dispatch;

/// Any pointer or `size_t`.
type Word = *mut c_void;
/// `clGetExtensionFunctionAddress`.
type Lookup = unsafe extern "system" fn(*const c_char) -> Word;
/// `clIcdGetPlatformIDsKHR`.
type ListPlatforms = unsafe extern "system" fn(u32, *mut Word, *mut u32) -> i32;
/// `clIcdGetFunctionAddressForPlatformKHR`.
type FindFunction = unsafe extern "system" fn(Word, *const c_char) -> Word;
/// `clIcdSetPlatformDispatchDataKHR`.
type SetTable = unsafe extern "system" fn(Word, *const cl_icd_dispatch) -> i32;

/// In version 2 of `cl_khr_icd`, an object's table starts with this tag in place of a function.
/// The loader then makes a table of its own, which the driver puts second in every object.
const ICD2_TAG: usize = 0x4F50_454E_434C_3331;

/// The most platforms of one driver that are given a table.
const MAX_PLATFORMS: usize = 64;

/// The driver's function that lists its platforms.
static PLATFORMS: OnceLock<ListPlatforms> = OnceLock::new();

/// Makes all of this process's OpenCL calls go to `driver`, through this plugin's DLL and not the
/// loader. Call it before any OpenCL function, since `cl3` opens its library only once.
pub fn stand_in_for_loader(driver: &libloading::Library) -> std::io::Result<()> {
    // SAFETY: `cl_khr_icd` gives the signatures, and the driver stays loaded. On Windows any thread
    // may set a variable.
    unsafe {
        // A function is asked for through the driver's own lookup first, and then among its
        // exports.
        let lookup = driver.get::<Lookup>("clGetExtensionFunctionAddress").ok();
        connect_driver(|name| {
            if let Some(lookup) = &lookup {
                let address = lookup(name.as_ptr());
                if !address.is_null() {
                    return Some(address);
                }
            }
            let exported = driver.get::<Word>(name).ok()?;
            Some(*exported)
        });

        // `cl3` opens the library that this variable names, which is now this plugin's DLL.
        std::env::set_var("OPENCL_DYLIB_PATH", gpuhost_system::process::own_file()?);
    }
    Ok(())
}

/// Does what a loader does with a new driver. It keeps the driver's function that lists platforms,
/// for `clGetPlatformIDs` to call. For a driver of version 2, it also builds each platform's table.
/// `find` gives the address of one of the driver's functions by its name.
///
/// # Safety
///
/// The functions are those that `cl_khr_icd` describes, and stay loaded.
unsafe fn connect_driver(find: impl Fn(&CStr) -> Option<Word>) {
    let Some(list) = find(c"clIcdGetPlatformIDsKHR") else { return };
    // SAFETY: the caller's promise. The list has room for as many platforms as are asked for.
    unsafe {
        let list: ListPlatforms = transmute(list);
        let _ = PLATFORMS.set(list);

        // Only a driver of version 2 has these two functions, and needs a table made for it.
        let Some(find_function) = find(c"clIcdGetFunctionAddressForPlatformKHR") else { return };
        let Some(set_table) = find(c"clIcdSetPlatformDispatchDataKHR") else { return };
        let find_function: FindFunction = transmute(find_function);
        let set_table: SetTable = transmute(set_table);

        let mut platforms = [std::ptr::null_mut(); MAX_PLATFORMS];
        list(platforms.len() as u32, platforms.as_mut_ptr(), &mut 0);
        for platform in platforms {
            if !platform.is_null() && has_icd2_tag(platform) {
                let table = Box::leak(Box::new(new_table(platform, find_function)));
                set_table(platform, table);
            }
        }
    }
}

/// Whether an object belongs to a driver of version 2.
///
/// # Safety
///
/// `object` is a live object of OpenCL's.
unsafe fn has_icd2_tag(object: Word) -> bool {
    // SAFETY: every object starts with its table, and no table is empty.
    unsafe { **object.cast::<*const usize>() == ICD2_TAG }
}

/// The table through which calls on an object go: the driver's own or, for a driver of version 2,
/// the one that was built here.
///
/// # Safety
///
/// `object` is a live object of OpenCL's.
unsafe fn dispatch_table(object: Word) -> *const cl_icd_dispatch {
    let tables = object.cast::<*const cl_icd_dispatch>();
    // SAFETY: every object starts with a table. If that is tagged, the loader's table follows it.
    unsafe { if has_icd2_tag(object) { *tables.add(1) } else { *tables } }
}

/// OpenCL's first call, which has no object and so no table. It lists the one driver's platforms.
#[unsafe(no_mangle)]
unsafe extern "system" fn clGetPlatformIDs(
    room: u32,
    platforms: *mut Word,
    count: *mut u32,
) -> i32 {
    let Some(list) = PLATFORMS.get() else { return CL_PLATFORM_NOT_FOUND_KHR };
    // SAFETY: the two functions have one contract.
    unsafe { list(room, platforms, count) }
}

/// Exports each listed function, which calls its namesake in a dispatch table.
///
/// - A parameter without a type is a [`Word`].
/// - The table is that of the first parameter. With `by list`, it is that of the first object in
///   the parameter `list`.
/// - `=> error` marks a function that returns an object, and names its error code's parameter.
///
/// The compiler checks the number and sizes of the parameters against the table's.
macro_rules! forward {
    (@type) => { Word };
    (@type $type:ty) => { $type };
    (@result) => { i32 };
    (@result $error:ident) => { Word };
    (@missing) => { CL_INVALID_OPERATION };
    (@missing $error:ident) => {{
        if let Some(code) = $error.cast::<i32>().as_mut() {
            *code = CL_INVALID_OPERATION;
        }
        std::ptr::null_mut()
    }};
    (@object $first:ident) => { $first };
    (@object $first:ident $list:ident) => { *$list.cast::<Word>() };
    ($($name:ident($first:ident $(: $first_type:ty)? $(, $rest:ident $(: $type:ty)?)*)
        $(by $list:ident)? $(=> $error:ident)?;)*) => {
        /// Builds the table for a platform of version 2, by asking `find` for each listed function.
        unsafe fn new_table(platform: Word, find: FindFunction) -> cl_icd_dispatch {
            // SAFETY: each entry is a function or nothing, and each name ends in a NUL.
            unsafe {
                let mut table: cl_icd_dispatch = std::mem::zeroed();
                $(
                    let name = concat!(stringify!($name), "\0");
                    table.$name = transmute(find(platform, name.as_ptr().cast()));
                )*
                table
            }
        }
        $(
        #[unsafe(no_mangle)]
        unsafe extern "system" fn $name(
            $first: forward!(@type $($first_type)?),
            $($rest: forward!(@type $($type)?),)*
        ) -> forward!(@result $($error)?) {
            // SAFETY: the back end passes live objects, each of which starts with its table.
            unsafe {
                let object = forward!(@object $first $($list)?);
                let table = dispatch_table(object);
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
    clCreateProgramWithBinary(context, count: u32, devices, lengths, binaries, statuses, error)
        => error;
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

    clEnqueueNDRangeKernel(queue, kernel, dimensions: u32, offset, global, local,
        waits: u32, list, event);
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
    clEnqueueReadImage(queue, image, blocks: u32, origin, region, row, slice, host,
        waits: u32, list, event);
    clEnqueueWriteImage(queue, image, blocks: u32, origin, region, row, slice, host,
        waits: u32, list, event);
    clEnqueueFillImage(queue, image, colour, origin, region, waits: u32, list, event);
    clEnqueueCopyImage(queue, from, to, from_origin, to_origin, region, waits: u32, list, event);
    clEnqueueCopyImageToBuffer(queue, from, to, origin, region, offset, waits: u32, list, event);
    clEnqueueCopyBufferToImage(queue, from, to, offset, origin, region, waits: u32, list, event);
    clEnqueueMapBuffer(queue, buffer, blocks: u32, flags: u64, offset, size,
        waits: u32, list, event, error) => error;
    clEnqueueUnmapMemObject(queue, memory, host, waits: u32, list, event);
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use super::*;

    /// A platform of version 2: its tagged table, and room for the loader's.
    static PLATFORM: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];
    static TAGGED_TABLE: [usize; 1] = [ICD2_TAG];

    unsafe extern "system" fn list(_: u32, platforms: *mut Word, _: *mut u32) -> i32 {
        // SAFETY: both callers have room for one.
        unsafe { *platforms = PLATFORM.as_ptr() as Word };
        0
    }

    extern "system" fn answer(_: Word, name: u32, _: Word, _: Word, _: Word) -> i32 {
        name as i32 + 1
    }

    unsafe extern "system" fn find(_: Word, name: *const c_char) -> Word {
        // SAFETY: the name ends in a NUL.
        let is_known = unsafe { CStr::from_ptr(name) } == c"clGetPlatformInfo";
        if is_known { answer as Word } else { std::ptr::null_mut() }
    }

    extern "system" fn set_table(_: Word, table: Word) -> i32 {
        PLATFORM[1].store(table as usize, SeqCst);
        0
    }

    #[test]
    fn calls_reach_a_driver_of_version_2_through_the_functions_that_it_names() {
        PLATFORM[0].store(TAGGED_TABLE.as_ptr() as usize, SeqCst);
        let none = std::ptr::null_mut();
        let mut platform = none;
        // SAFETY: the stand-ins keep the contract, and touch none of the null pointers.
        unsafe {
            connect_driver(|name| match name.to_bytes() {
                b"clIcdGetPlatformIDsKHR" => Some(list as Word),
                b"clIcdGetFunctionAddressForPlatformKHR" => Some(find as Word),
                _ => Some(set_table as Word),
            });
            clGetPlatformIDs(1, &mut platform, &mut 0);
            assert_eq!(clGetPlatformInfo(platform, 41, none, none, none), 42);
            assert_eq!(clGetDeviceIDs(platform, 0, 0, none, none), CL_INVALID_OPERATION);
        }
    }
}
