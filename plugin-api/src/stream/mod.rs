//! Frames or tiles in, results out in order, with transfers and kernels overlapping.
//!
//! A *frame* is one input with its result. It is *under way* from its push until its pop. The
//! stream's *place* is where its frames are computed: on one device, or in software.
//!
//! This file has the public methods, and moves the stream from device to device. `frames` starts
//! and awaits each frame, and `checks` checks the results.

mod checks;
mod copy;
mod frames;

use std::collections::VecDeque;

use bytemuck::Pod;

use self::checks::FrameChecks;
use self::copy::{copy_thread_limit, parallel_copy};
use self::frames::Frame;
use crate::fallback::Fallback;
use crate::services::Cards;
use crate::{Buffer, DeviceId, Error, HostBuffer, Lease, Request, Result, Services};

/// One frame is uploaded, one computed and one downloaded, while the caller fills the fourth.
const USUAL_DEPTH: usize = 4;

/// Queues the launches that compute a frame's output from its input.
type OnDevice<'a, I, O> = dyn FnMut(&Lease, &Buffer<I>, &Buffer<O>) -> Result<()> + Send + 'a;
/// Computes a frame's output from its input.
type InSoftware<'a, I, O> = dyn FnMut(&[I], &mut [O]) -> Result<()> + Send + 'a;

/// Runs one job on frame after frame. [`Services::stream`] makes one.
///
/// It holds a lease from its first frame until it is dropped. After an error that no other device
/// would avoid, every call returns that error.
///
/// Keep the stream full, so that transfers and kernels overlap. Pop the remaining results at the
/// end.
///
/// ```
/// # use gpuhost_plugin_api::{Result, Stream};
/// # fn example(mut stream: Stream<u8, u8>, frames: &[&[u8]], show: fn(&[u8])) -> Result<()> {
/// for frame in frames {
///     if stream.is_full()
///         && let Some(result) = stream.pop()?
///     {
///         show(result);
///     }
///     stream.push(frame, frame.len())?;
/// }
/// while let Some(result) = stream.pop()? {
///     show(result);
/// }
/// # Ok(())
/// # }
/// ```
pub struct Stream<'a, I, O> {
    host: Services,
    fallback: Fallback,
    on_device: Box<OnDevice<'a, I, O>>,
    in_software: Box<InSoftware<'a, I, O>>,
    checks: FrameChecks<'a, I, O>,
    /// How many frames may be under way.
    depth: usize,
    /// How many threads may copy one frame.
    copy_threads: usize,
    /// The frames that are under way, the oldest first.
    frames: VecDeque<Frame<I, O>>,
    /// The frame whose result was lent last.
    popped: Option<Frame<I, O>>,
    /// The buffers of popped frames, kept for later frames because pinning memory is slow.
    spare_inputs: Vec<HostBuffer<I>>,
    spare_outputs: Vec<HostBuffer<O>>,
    /// The error that has ended the stream.
    failure: Option<Error>,
    /// Field order matters: the buffers above must be dropped before the lease, so that its context
    /// is free for the next lease.
    place: Place,
}

/// Where frames are computed.
enum Place {
    /// The next frame asks the host for a device.
    Undecided,
    Device(Lease),
    Software,
}

impl Services {
    /// A stream that computes an output from each input, as [`Services::run`] does for one.
    ///
    /// `on_device` only queues the frame's launches; the stream moves the data, and overlaps that
    /// with other frames' kernels. Each output starts as zeroes. If a device fails, the frames
    /// whose results are not out yet are done again on the next, and last by `in_software`.
    ///
    /// [`Stream`] shows how to feed it.
    ///
    /// ```
    /// # use gpuhost_plugin_api::{Request, Result, Services};
    /// # fn example(host: &Services) -> Result<()> {
    /// const INVERT: &str = "kernel void invert(global const uchar *from, global uchar *to) {
    ///     to[get_global_id(0)] = ~from[get_global_id(0)];
    /// }";
    ///
    /// let mut stream = host.stream::<u8, u8>(
    ///     Request::any(),
    ///     |gpu, input, output| {
    ///         let kernel = gpu.build(INVERT)?.kernel("invert")?;
    ///         kernel.launch(output.len(), (input, output))?;
    ///         Ok(())
    ///     },
    ///     |input, output| {
    ///         for (to, from) in output.iter_mut().zip(input) {
    ///             *to = !from;
    ///         }
    ///         Ok(())
    ///     },
    /// );
    /// stream.push(&[0, 255], 2)?;
    /// assert_eq!(stream.pop()?, Some(&[255, 0][..]));
    /// # Ok(())
    /// # }
    /// ```
    pub fn stream<'a, I: Pod, O: Pod>(
        &self,
        request: Request,
        on_device: impl FnMut(&Lease, &Buffer<I>, &Buffer<O>) -> Result<()> + Send + 'a,
        in_software: impl FnMut(&[I], &mut [O]) -> Result<()> + Send + 'a,
    ) -> Stream<'a, I, O> {
        Stream {
            host: self.clone(),
            fallback: Fallback::new(request.for_stream()),
            on_device: Box::new(on_device),
            in_software: Box::new(in_software),
            checks: FrameChecks::default(),
            depth: USUAL_DEPTH,
            copy_threads: copy_thread_limit(),
            frames: VecDeque::new(),
            popped: None,
            spare_inputs: Vec::new(),
            spare_outputs: Vec::new(),
            failure: None,
            place: Place::Undecided,
        }
    }
}

impl<I: Pod, O: Pod> Stream<'_, I, O> {
    /// Sets how many frames may be under way, which is 4 unless set. Memory is bounded by that.
    #[must_use]
    pub fn depth(self, frames: usize) -> Self {
        Stream { depth: frames.max(1), ..self }
    }

    /// Whether a result has to be popped before another frame is pushed.
    pub fn is_full(&self) -> bool {
        self.frames.len() >= self.depth
    }

    /// Whether there is a result, or an error, that a pop would not have to wait for.
    pub fn is_ready(&mut self) -> bool {
        // A pop would return an error at once, so an error counts as ready.
        self.unless_failed(Self::is_oldest_ready).unwrap_or(true)
    }

    /// Where frames go now. `None` before the first.
    pub fn device(&self) -> Option<DeviceId> {
        match &self.place {
            Place::Undecided => None,
            Place::Device(lease) => Some(lease.device_id().clone()),
            Place::Software => Some(DeviceId::software()),
        }
    }

    /// Why frames do not go where they would on a healthy, idle machine.
    pub fn fell_back(&self) -> Option<&Error> {
        self.fallback.reason.as_ref()
    }

    /// Adds a frame whose result has `output_len` values. In software it is computed at once.
    ///
    /// This copies `input`. If you can produce the values in place, [`Stream::push_with`] saves
    /// that copy.
    pub fn push(&mut self, input: &[I], output_len: usize) -> Result<()> {
        let threads = self.copy_threads;
        self.push_with(input.len(), output_len, |values| parallel_copy(values, input, threads))
    }

    /// As [`Stream::push`], without its copy: `fill` writes all `input_len` values in place.
    ///
    /// ```
    /// # use gpuhost_plugin_api::{Result, Stream};
    /// # fn example(mut stream: Stream<'_, f32, f32>) -> Result<()> {
    /// stream.push_with(1024, 1024, |samples| {
    ///     for (index, sample) in samples.iter_mut().enumerate() {
    ///         *sample = (index as f32).sin();
    ///     }
    /// })?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn push_with(
        &mut self,
        input_len: usize,
        output_len: usize,
        fill: impl FnOnce(&mut [I]),
    ) -> Result<()> {
        self.try_push_with(input_len, output_len, |input| {
            fill(input);
            Ok(())
        })
    }

    /// As [`Stream::push_with`], for a `fill` that can fail. Its error is returned, the frame is
    /// not pushed, and the stream can go on.
    pub fn try_push_with(
        &mut self,
        input_len: usize,
        output_len: usize,
        fill: impl FnOnce(&mut [I]) -> Result<()>,
    ) -> Result<()> {
        // A push into a full stream is refused, but the stream can go on. If the stream has failed
        // already, that failure is the better error, and the next step returns it.
        if self.is_full() && self.failure.is_none() {
            return Err(Error::invalid("the stream is full").with_advice("Pop a result first."));
        }
        let mut input = self.unless_failed(|stream| {
            stream.recycle_popped();
            stream.with_fallback(|stream, lease| stream.allocate_input(lease, input_len))
        })?;
        let values = self.unless_failed(|_| input.slice_to_fill())?;
        // This is outside `unless_failed`, so that an error of the caller's ends only this push.
        fill(values)?;

        self.frames.push_back(Frame { input, output_len, output: None });
        self.unless_failed(|stream| stream.with_fallback(Self::start_frames))
    }

    /// Waits for the oldest frame's result, and lends it. `None` if no frame is under way.
    ///
    /// This copies nothing, and the slice lasts until the stream is next used. To keep the result
    /// in memory of your own, use [`Stream::pop_into`].
    pub fn pop(&mut self) -> Result<Option<&[O]>> {
        self.recycle_popped();
        self.unless_failed(Self::await_checked_oldest)?;

        // The stream keeps the frame, because the slice that it returns borrows from it.
        self.popped = self.frames.pop_front();
        match &mut self.popped {
            Some(Frame { output: Some(output), .. }) => Ok(Some(output.as_slice()?)),
            _ => Ok(None),
        }
    }

    /// As [`Stream::pop`], but copies the result into a slice of the same length. Returns whether
    /// there was a frame.
    ///
    /// ```
    /// # use gpuhost_plugin_api::{Result, Stream};
    /// # fn example(mut stream: Stream<'_, f32, f32>) -> Result<()> {
    /// let mut result = vec![0.0; 1024];
    /// while stream.pop_into(&mut result)? {
    ///     println!("the frame starts with {}", result[0]);
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub fn pop_into(&mut self, output: &mut [O]) -> Result<bool> {
        // The length is checked before the pop, so that a wrong slice loses no result.
        if let Some(oldest) = self.frames.front()
            && oldest.output_len != output.len()
        {
            let message = format!(
                "the result has {} values, and the slice {}",
                oldest.output_len,
                output.len()
            );
            return Err(Error::invalid(message));
        }

        let threads = self.copy_threads;
        let Some(result) = self.pop()? else { return Ok(false) };
        parallel_copy(output, result, threads);
        Ok(true)
    }

    /// Does `work`, unless the stream has failed. An error of `work` fails the stream for good,
    /// because it may have left a frame half started.
    fn unless_failed<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        let result = work(self);
        if let Err(error) = &result {
            self.failure = Some(error.clone());
        }
        result
    }

    /// Does `work` on the current device, or on the next ones until it succeeds, and last in
    /// software. In software, `work` gets no lease.
    fn with_fallback<T>(
        &mut self,
        work: impl Fn(&mut Self, Option<&Lease>) -> Result<T>,
    ) -> Result<T> {
        loop {
            if let Place::Undecided = self.place {
                self.place = self.next_place()?;
            }
            let Place::Device(lease) = &self.place else { return work(self, None) };

            // `work` borrows the whole stream, so it needs a lease that is not part of the stream.
            let lease = lease.clone();
            let error = match work(self, Some(&lease)) {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            self.fallback.handle_failure(lease.device_id(), error)?;
            self.leave_device();
        }
    }

    /// Takes a lease on the best device that has not been ruled out, or settles on software.
    fn next_place(&mut self) -> Result<Place> {
        // Checks need a named work. If the name is missing, say so before any frame is computed.
        self.checked_work()?;
        self.fallback.avoid_bars(&self.host)?;
        let mut leases = match self.host.acquire(&self.fallback.request, Cards::ONE) {
            Ok(leases) => leases,
            Err(refusal) => {
                self.fallback.handle_refusal(refusal)?;
                return Ok(Place::Software);
            }
        };
        // The host gives no lease if the user has chosen software.
        let Some(lease) = leases.pop() else { return Ok(Place::Software) };
        // If this is not the device that the user chose, `fell_back` will say why.
        self.fallback.note_detour(&lease);
        Ok(Place::Device(lease))
    }

    /// Gives up the current device, with its lease and the spare buffers that belong to it.
    ///
    /// The frames that are under way lose their outputs, so the next place computes them again.
    fn leave_device(&mut self) {
        for frame in &mut self.frames {
            frame.output = None;
        }
        // The next push would otherwise turn this frame's buffers into spares.
        self.popped = None;
        self.spare_inputs.clear();
        self.spare_outputs.clear();
        self.place = Place::Undecided;
    }
}

impl<I, O> std::fmt::Debug for Stream<'_, I, O> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Stream").field("frames", &self.frames.len()).finish_non_exhaustive()
    }
}
