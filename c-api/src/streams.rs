//! Streams: frames or tiles go in, and results come out in the same order. The transfers of some
//! frames overlap with the kernels of others.

use std::ffi::c_void;
use std::ptr::null;

use gpuhost::{Buffer, Checker, Error, JobReport, Lease, Result, Stream};

use crate::boundary::{
    UserData, borrow, borrow_bytes_mut, borrow_mut, borrow_slice, copy_struct, write_out,
};
use crate::buffers::gpuhost_buffer;
use crate::error::{gpuhost_status, return_status, run_callback};
use crate::host::gpuhost_host;
use crate::leases::gpuhost_context;
use crate::pinned::{fill_closure, gpuhost_fill_fn};
use crate::requests::{convert_request, gpuhost_request};
use crate::results::{free_handle, return_handle, return_struct};
use crate::run::gpuhost_outcome;
use crate::types::gpuhost_type;

/// Runs one job on frame after frame. It holds a lease from its first frame until it is freed.
pub struct gpuhost_stream {
    inner: Stream<'static, u8, u8>,
}

/// Queues one frame's launches. The output starts as zeroes. The three handles are only valid
/// during the call.
pub type gpuhost_frame_device_fn = Option<
    unsafe extern "C" fn(
        gpu: *const gpuhost_context,
        input: *const gpuhost_buffer,
        output: *const gpuhost_buffer,
        user: *mut c_void,
    ) -> gpuhost_status,
>;
/// Computes one frame in software.
pub type gpuhost_frame_software_fn = Option<
    unsafe extern "C" fn(
        input: *const c_void,
        input_size: usize,
        output: *mut c_void,
        output_size: usize,
        user: *mut c_void,
    ) -> gpuhost_status,
>;
/// Checks a frame, given two blocks of bytes. Returns true if the frame is good.
pub type gpuhost_frame_check_fn = Option<
    unsafe extern "C" fn(
        first: *const c_void,
        first_size: usize,
        second: *const c_void,
        second_size: usize,
        user: *mut c_void,
    ) -> bool,
>;

/// What a stream does with each frame. Its callbacks run inside the stream's functions.
#[repr(C)]
pub struct gpuhost_stream_work {
    /// `sizeof` this struct.
    pub size: usize,
    /// The type of an input's values.
    pub input_type: gpuhost_type,
    /// The type of an output's values.
    pub output_type: gpuhost_type,
    /// The version for a device. After a fault, it is called again for the frames that have not
    /// been popped yet.
    pub on_device: gpuhost_frame_device_fn,
    /// The version in software.
    pub in_software: gpuhost_frame_software_fn,
    /// Returns whether the device's output (`first`) is close enough to software's (`second`). To
    /// use it, the request must name the work.
    pub matches: gpuhost_frame_check_fn,
    /// Returns whether a frame's input (`first`) and output (`second`) pass a cheap test. To use
    /// it, the request must name the work.
    pub passes: gpuhost_frame_check_fn,
    /// Passed to each callback. It must outlive the stream.
    pub user: *mut c_void,
    /// How many frames may be under way at once. 0 means 4.
    pub depth: usize,
}

/// Wraps a stream's `matches` or `passes` callback in a closure, or returns `None` if the callback
/// is null.
///
/// `matches` is given the device's output and software's. `passes` is given a frame's input and its
/// output.
fn check_closure(
    check: gpuhost_frame_check_fn,
    user: UserData,
) -> Option<impl Fn(&[u8], &[u8]) -> bool + Send> {
    let check = check?;
    Some(move |first: &[u8], second: &[u8]| {
        let first_start = first.as_ptr().cast();
        let second_start = second.as_ptr().cast();
        unsafe { check(first_start, first.len(), second_start, second.len(), user.pointer()) }
    })
}

/// Does the work of `gpuhost_stream_new`: wraps each callback in `work` in a closure, and makes a
/// Rust stream from those.
///
/// The types of C's values are only known at run time, so the stream carries plain bytes.
unsafe fn make_stream(
    host: *const gpuhost_host,
    request: *const gpuhost_request,
    work: gpuhost_stream_work,
) -> Result<Stream<'static, u8, u8>> {
    let gpuhost_stream_work { input_type, output_type, .. } = work;
    let (Some(device_callback), Some(software_callback)) = (work.on_device, work.in_software)
    else {
        return Err(Error::invalid("a callback is null"));
    };
    let user = UserData::new(work.user);

    let on_device = move |lease: &Lease, input: &Buffer<u8>, output: &Buffer<u8>| {
        // C gets handles that have the frame's real types, so that its launches can be checked.
        let input = gpuhost_buffer::new(input.clone(), input_type)?;
        let output = gpuhost_buffer::new(output.clone(), output_type)?;
        let context = gpuhost_context::borrowed_from(lease);
        run_callback(|| device_callback(&context, &input, &output, user.pointer()))
    };
    let in_software = move |input: &[u8], output: &mut [u8]| {
        let input_start = input.as_ptr().cast();
        let output_start = output.as_mut_ptr().cast();
        run_callback(|| {
            software_callback(input_start, input.len(), output_start, output.len(), user.pointer())
        })
    };

    let host = &borrow(host, "host")?.inner;
    let mut stream = host.stream(convert_request(request)?, on_device, in_software);
    if let Some(matches) = check_closure(work.matches, user) {
        stream = stream.checked(Checker::comparing(matches));
    }
    if let Some(passes) = check_closure(work.passes, user) {
        stream = stream.tested_by(passes);
    }
    // The depth is how many frames may be under way at once. Zero leaves the default.
    if work.depth > 0 {
        stream = stream.depth(work.depth);
    }
    Ok(stream)
}

/// Makes a stream, which runs `work` on each frame that is pushed. After a fault it moves to
/// another device, or to software. An error that moving would not avoid ends the stream, and every
/// later call on it returns that error. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_stream_new(
    host: *const gpuhost_host,
    request: *const gpuhost_request,
    work: *const gpuhost_stream_work,
    stream: *mut *mut gpuhost_stream,
) -> gpuhost_status {
    return_handle(stream, || {
        let work = copy_struct(borrow(work, "work")?, "work")?;
        Ok(gpuhost_stream { inner: make_stream(host, request, work)? })
    })
}

/// Adds a frame whose result has `output_size` bytes. If the stream runs in software, the result is
/// computed at once. One thread at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_stream_push(
    stream: *mut gpuhost_stream,
    data: *const c_void,
    size: usize,
    output_size: usize,
) -> gpuhost_status {
    return_status(|| {
        let stream = &mut borrow_mut(stream, "stream")?.inner;
        let frame = borrow_slice(data.cast(), size, "data")?;
        stream.push(frame, output_size)
    })
}

/// Like `gpuhost_stream_push`, without a copy: `fill` writes the whole frame in place. If `fill`
/// fails, no frame is pushed. One thread at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_stream_push_with(
    stream: *mut gpuhost_stream,
    size: usize,
    output_size: usize,
    fill: gpuhost_fill_fn,
    user: *mut c_void,
) -> gpuhost_status {
    return_status(|| {
        let stream = &mut borrow_mut(stream, "stream")?.inner;
        stream.try_push_with(size, output_size, fill_closure(fill, user)?)
    })
}

/// Waits for the oldest frame's result, and sets `data` and `size` to it. The result stays valid
/// until the next push or pop. `data` is set to NULL if no frame is under way.
/// One thread at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_stream_pop(
    stream: *mut gpuhost_stream,
    data: *mut *const c_void,
    size: *mut usize,
) -> gpuhost_status {
    return_status(|| {
        // These refuse a null pointer before a frame is popped and lost.
        write_out(data, "data", null())?;
        write_out(size, "size", 0)?;
        if let Some(result) = borrow_mut(stream, "stream")?.inner.pop()? {
            data.write(result.as_ptr().cast());
            size.write(result.len());
        }
        Ok(())
    })
}

/// Like `gpuhost_stream_pop`, but copies the result to `data`, which must have exactly the result's
/// size. Sets `popped` to whether there was a frame. One thread at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_stream_pop_into(
    stream: *mut gpuhost_stream,
    data: *mut c_void,
    size: usize,
    popped: *mut bool,
) -> gpuhost_status {
    return_status(|| {
        // This refuses a null `popped` before a frame is popped.
        write_out(popped, "popped", false)?;
        let stream = &mut borrow_mut(stream, "stream")?.inner;
        let data = borrow_bytes_mut(data, size, "data")?;
        let had_frame = stream.pop_into(data)?;
        popped.write(had_frame);
        Ok(())
    })
}

/// Returns whether a result must be popped before another frame is pushed. Returns false if
/// `stream` is NULL. One thread at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_stream_is_full(stream: *const gpuhost_stream) -> bool {
    stream.as_ref().is_some_and(|stream| stream.inner.is_full())
}

/// Sets `is_ready` to whether a pop would find a result, or an error, without waiting.
/// One thread at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_stream_is_ready(
    stream: *mut gpuhost_stream,
    is_ready: *mut bool,
) -> gpuhost_status {
    return_status(|| {
        let stream = &mut borrow_mut(stream, "stream")?.inner;
        write_out(is_ready, "is_ready", stream.is_ready())
    })
}

/// Sets `outcome` to where the stream's frames run now, with the reason if that is a fallback. It
/// fails before the first frame. One thread at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_stream_outcome(
    stream: *const gpuhost_stream,
    outcome: *mut *mut gpuhost_outcome,
) -> gpuhost_status {
    return_struct(outcome, |arena| {
        let stream = &borrow(stream, "stream")?.inner;
        let Some(device) = stream.device() else {
            return Err(Error::invalid("the stream has had no frame"));
        };

        // An outcome is made from a job's report. A stream has none, so this fills in the two facts
        // that a stream knows.
        let mut report = JobReport::default();
        report.ran_on.push(device);
        report.fell_back = stream.fell_back().cloned();
        Ok(gpuhost_outcome::from_report(arena, &report, None))
    })
}

/// Waits for the stream's queued work, and frees the stream. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_stream_free(it: *mut gpuhost_stream) {
    free_handle(it);
}
