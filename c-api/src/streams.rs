//! Frames or tiles in, results out in order, with transfers and kernels overlapping.

use std::ffi::c_void;
use std::ptr::null;

use gpuhost::{Buffer, Checker, Error, JobReport, Lease, Result, Stream};

use crate::boundary::{User, bytes_mut, free, get, get_mut, give, set, show, sized, slice};
use crate::buffers::gpuhost_buffer;
use crate::error::{call_back, gpuhost_status, guard};
use crate::host::gpuhost_host;
use crate::leases::gpuhost_context;
use crate::pinned::{filling, gpuhost_fill_fn};
use crate::requests::{gpuhost_request, request_of};
use crate::run::gpuhost_outcome;
use crate::types::gpuhost_type;

/// Runs one job on frame after frame. It holds a lease from its first frame until it is freed.
pub struct gpuhost_stream(Stream<'static, u8, u8>);

/// Queues one frame's launches. The output starts as zeroes. All three handles belong to the call.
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
/// Answers a question about two runs of bytes.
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
    /// The version for a device. After a fault, the frames that are not out yet are done again.
    pub on_device: gpuhost_frame_device_fn,
    /// The version in software.
    pub in_software: gpuhost_frame_software_fn,
    /// Whether the device's output, the first, is close enough to software's. The work must have a name.
    pub matches: gpuhost_frame_check_fn,
    /// Whether a frame's input, the first, and its output pass a cheap test. The work must have a name.
    pub passes: gpuhost_frame_check_fn,
    /// What each of them is given. It must outlive the stream.
    pub user: *mut c_void,
    /// How many frames may be under way, or 0 for 4.
    pub depth: usize,
}

fn question(
    ask: gpuhost_frame_check_fn,
    user: User,
) -> Option<impl Fn(&[u8], &[u8]) -> bool + Send> {
    let ask = ask?;
    Some(move |first: &[u8], second: &[u8]| unsafe {
        ask(
            first.as_ptr().cast(),
            first.len(),
            second.as_ptr().cast(),
            second.len(),
            user.pointer(),
        )
    })
}

unsafe fn stream_of(
    host: *const gpuhost_host,
    request: *const gpuhost_request,
    work: gpuhost_stream_work,
) -> Result<Stream<'static, u8, u8>> {
    let gpuhost_stream_work { input_type, output_type, .. } = work;
    let (Some(on_device), Some(in_software)) = (work.on_device, work.in_software) else {
        return Err(Error::invalid("a callback is null"));
    };
    let user = User::new(work.user);
    let on_device = move |gpu: &Lease, input: &Buffer<u8>, output: &Buffer<u8>| {
        let input = gpuhost_buffer::new(input.clone(), input_type)?;
        let output = gpuhost_buffer::new(output.clone(), output_type)?;
        call_back(|| on_device(&gpuhost_context::of(gpu), &input, &output, user.pointer()))
    };
    let in_software = move |input: &[u8], output: &mut [u8]| {
        let (from, to) = (input.as_ptr().cast(), output.as_mut_ptr().cast());
        call_back(|| in_software(from, input.len(), to, output.len(), user.pointer()))
    };
    let mut stream = get(host, "host")?.0.stream(request_of(request)?, on_device, in_software);
    if let Some(matches) = question(work.matches, user) {
        stream = stream.checked(Checker::comparing(matches));
    }
    if let Some(passes) = question(work.passes, user) {
        stream = stream.tested_by(passes);
    }
    if work.depth > 0 {
        stream = stream.depth(work.depth);
    }
    Ok(stream)
}

/// Makes a stream. After an error that no other device would avoid, each of its calls returns that error.
/// Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_stream_new(
    host: *const gpuhost_host,
    request: *const gpuhost_request,
    work: *const gpuhost_stream_work,
    stream: *mut *mut gpuhost_stream,
) -> gpuhost_status {
    give(stream, || {
        stream_of(host, request, sized(get(work, "work")?, "work")?).map(gpuhost_stream)
    })
}

/// Adds a frame whose result has `output_size` bytes. In software it is computed at once. One thread at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_stream_push(
    stream: *mut gpuhost_stream,
    data: *const c_void,
    size: usize,
    output_size: usize,
) -> gpuhost_status {
    guard(|| get_mut(stream, "stream")?.0.push(slice(data.cast(), size, "data")?, output_size))
}

/// The same without a copy: `fill` writes all of the frame in place. One thread at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_stream_push_with(
    stream: *mut gpuhost_stream,
    size: usize,
    output_size: usize,
    fill: gpuhost_fill_fn,
    user: *mut c_void,
) -> gpuhost_status {
    guard(|| get_mut(stream, "stream")?.0.push_with(size, output_size, filling(fill, user)?))
}

/// Waits for the oldest frame's result, and sets `data` and `size` to it. It lasts until the next push or pop.
/// `data` is NULL if no frame is under way. One thread at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_stream_pop(
    stream: *mut gpuhost_stream,
    data: *mut *const c_void,
    size: *mut usize,
) -> gpuhost_status {
    guard(|| {
        set(data, "data", null())?;
        set(size, "size", 0)?;
        if let Some(result) = get_mut(stream, "stream")?.0.pop()? {
            data.write(result.as_ptr().cast());
            size.write(result.len());
        }
        Ok(())
    })
}

/// The same, into `data`, which has exactly the result's size. It sets `popped` to whether there was a frame.
/// One thread at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_stream_pop_into(
    stream: *mut gpuhost_stream,
    data: *mut c_void,
    size: usize,
    popped: *mut bool,
) -> gpuhost_status {
    guard(|| {
        set(popped, "popped", false)?;
        popped.write(get_mut(stream, "stream")?.0.pop_into(bytes_mut(data, size, "data")?)?);
        Ok(())
    })
}

/// Whether a result has to be popped before another frame is pushed; false for NULL. One thread at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_stream_is_full(stream: *const gpuhost_stream) -> bool {
    stream.as_ref().is_some_and(|stream| stream.0.is_full())
}

/// Sets `is_ready` to whether a pop would find a result, or an error, without waiting. One thread at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_stream_is_ready(
    stream: *mut gpuhost_stream,
    is_ready: *mut bool,
) -> gpuhost_status {
    guard(|| set(is_ready, "is_ready", get_mut(stream, "stream")?.0.is_ready()))
}

/// Gives where its frames go now, and why that is a fallback if it is. It needs a first frame. One thread at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_stream_outcome(
    stream: *const gpuhost_stream,
    outcome: *mut *mut gpuhost_outcome,
) -> gpuhost_status {
    show(outcome, |arena| {
        let stream = &get(stream, "stream")?.0;
        let device =
            stream.device().ok_or_else(|| Error::invalid("the stream has had no frame"))?;
        let mut report = JobReport::default();
        report.ran_on.push(device);
        report.fell_back = stream.fell_back().cloned();
        Ok(gpuhost_outcome::of(arena, &report, None))
    })
}

/// Frees it. That waits for its queued work. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_stream_free(it: *mut gpuhost_stream) {
    free(it);
}
