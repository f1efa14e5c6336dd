//! Frames or tiles in, results out in order, with transfers and kernels overlapping.

mod checks;

use std::collections::VecDeque;

use bytemuck::Pod;

use self::checks::FrameChecks;
use crate::compute::zeroed;
use crate::fallback::Fallback;
use crate::services::Cards;
use crate::{Buffer, DeviceId, Error, HostBuffer, Lease, Request, Result, Services};

/// One frame is uploaded, one computed and one downloaded, while the caller fills the fourth.
const USUAL_DEPTH: usize = 4;
const MOST_COPY_THREADS: usize = 8;
const BYTES_PER_COPY_THREAD: usize = 2 << 20;

type OnDevice<'a, I, O> = dyn FnMut(&Lease, &Buffer<I>, &Buffer<O>) -> Result<()> + Send + 'a;
type InSoftware<'a, I, O> = dyn FnMut(&[I], &mut [O]) -> Result<()> + Send + 'a;

/// Runs one job on frame after frame; see [`Services::stream`].
///
/// It holds a lease from its first frame until it is dropped. After an error that no other device
/// would avoid, every call returns that error.
pub struct Stream<'a, I, O> {
    host: Services,
    fallback: Fallback,
    on_device: Box<OnDevice<'a, I, O>>,
    in_software: Box<InSoftware<'a, I, O>>,
    checks: FrameChecks<'a, I, O>,
    depth: usize,
    copy_threads: usize,
    /// The oldest first.
    frames: VecDeque<Frame<I, O>>,
    /// The frame whose result was lent last.
    popped: Option<Frame<I, O>>,
    spare_inputs: Vec<HostBuffer<I>>,
    spare_outputs: Vec<HostBuffer<O>>,
    failure: Option<Error>,
    /// After the frames, so that its context is free for the next lease.
    place: Place,
}

enum Place {
    Undecided,
    Device(Lease),
    Software,
}

struct Frame<I, O> {
    /// Kept until the result is there, in case the frame has to be done again.
    input: Values<I>,
    output_len: usize,
    output: Option<Values<O>>,
}

enum Values<T> {
    Pinned(HostBuffer<T>),
    Plain(Vec<T>),
}

impl<T: Pod> Values<T> {
    fn as_slice(&mut self) -> Result<&[T]> {
        match self {
            Values::Pinned(buffer) => buffer.unsynchronized(),
            Values::Plain(values) => Ok(values),
        }
    }
}

impl Services {
    /// A stream that computes an output from each input, as [`Services::run`] does for one.
    ///
    /// `on_device` only queues the frame's launches; the stream moves the data, and overlaps that
    /// with other frames' kernels. Each output starts as zeroes. If a device fails, the frames
    /// whose results are not out yet are done again on the next, and last by `in_software`.
    pub fn stream<'a, I: Pod, O: Pod>(
        &self,
        request: Request,
        on_device: impl FnMut(&Lease, &Buffer<I>, &Buffer<O>) -> Result<()> + Send + 'a,
        in_software: impl FnMut(&[I], &mut [O]) -> Result<()> + Send + 'a,
    ) -> Stream<'a, I, O> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Stream {
            host: self.clone(),
            fallback: Fallback::new(request.for_stream()),
            on_device: Box::new(on_device),
            in_software: Box::new(in_software),
            checks: FrameChecks::default(),
            depth: USUAL_DEPTH,
            copy_threads: (cores / 2).clamp(1, MOST_COPY_THREADS),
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
        self.guarded(|stream| stream.await_oldest(false)).unwrap_or(true)
    }

    /// Where frames go now. `None` before the first.
    pub fn device(&self) -> Option<DeviceId> {
        match &self.place {
            Place::Undecided => None,
            Place::Device(lease) => Some(lease.device_id().clone()),
            Place::Software => Some(DeviceId::software()),
        }
    }

    /// Why that is not where they would go on a healthy, idle machine.
    pub fn fell_back(&self) -> Option<&Error> {
        self.fallback.reason.as_ref()
    }

    /// Adds a frame whose result has `output_len` values. In software it is computed at once.
    pub fn push(&mut self, input: &[I], output_len: usize) -> Result<()> {
        let threads = self.copy_threads;
        self.push_with(input.len(), output_len, |values| copy(values, input, threads))
    }

    /// As [`Stream::push`], without its copy: `fill` writes all `input_len` values in place.
    pub fn push_with(
        &mut self,
        input_len: usize,
        output_len: usize,
        fill: impl FnOnce(&mut [I]),
    ) -> Result<()> {
        if self.is_full() && self.failure.is_none() {
            return Err(Error::invalid("the stream is full").with_advice("Pop a result first."));
        }
        self.guarded(|stream| {
            stream.recycle();
            let mut input = stream.with_fallback(|stream, lease| match lease {
                Some(lease) => {
                    pinned(&mut stream.spare_inputs, input_len, |len| lease.host_buffer(len))
                        .map(Values::Pinned)
                }
                None => zeroed(input_len).map(Values::Plain),
            })?;
            match &mut input {
                Values::Pinned(buffer) => fill(buffer.slice_to_fill()?),
                Values::Plain(values) => fill(values),
            }
            stream.frames.push_back(Frame { input, output_len, output: None });
            stream.with_fallback(Self::start_frames)
        })
    }

    /// Waits for the oldest frame's result, and lends it. `None` if no frame is under way.
    pub fn pop(&mut self) -> Result<Option<&[O]>> {
        self.recycle();
        self.guarded(Self::await_checked_oldest)?;
        self.popped = self.frames.pop_front();
        self.popped
            .as_mut()
            .and_then(|frame| frame.output.as_mut())
            .map(Values::as_slice)
            .transpose()
    }

    /// As [`Stream::pop`], into a slice of the result's length. Returns whether there was a frame.
    pub fn pop_into(&mut self, output: &mut [O]) -> Result<bool> {
        if let Some(len) =
            self.frames.front().map(|it| it.output_len).filter(|&it| it != output.len())
        {
            return Err(Error::invalid(format!(
                "the result has {len} values, and the slice {}",
                output.len()
            )));
        }
        let threads = self.copy_threads;
        Ok(self.pop()?.map(|result| copy(output, result, threads)).is_some())
    }

    /// After an error a frame may be half started, so the stream goes no further.
    fn guarded<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.failure.clone().map_or(Ok(()), Err)?;
        work(self).inspect_err(|error| self.failure = Some(error.clone()))
    }

    /// Does `work` on the device, or on the next ones until it succeeds, and last in software.
    fn with_fallback<T>(
        &mut self,
        work: impl Fn(&mut Self, Option<&Lease>) -> Result<T>,
    ) -> Result<T> {
        loop {
            if let Place::Undecided = self.place {
                self.place = self.next_place()?;
            }
            let Place::Device(lease) = &self.place else { return work(self, None) };
            let lease = lease.clone();
            let error = match work(self, Some(&lease)) {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            self.fallback.after_failure(lease.device_id(), error)?;
            self.leave_device();
        }
    }

    fn next_place(&mut self) -> Result<Place> {
        if self.checked_work()?.is_some() {
            self.fallback.avoid_bars(&self.host)?;
        }
        match self.host.acquire(&self.fallback.request, Cards::ONE).map(|mut leases| leases.pop()) {
            Ok(Some(lease)) => {
                self.fallback.note_detour(&lease);
                Ok(Place::Device(lease))
            }
            Ok(None) => Ok(Place::Software),
            Err(error) => {
                self.fallback.after_refusal(error)?;
                Ok(Place::Software)
            }
        }
    }

    /// The frames that are not out yet will be done again.
    fn leave_device(&mut self) {
        for frame in &mut self.frames {
            frame.output = None;
        }
        self.spare_inputs.clear();
        self.spare_outputs.clear();
        self.place = Place::Undecided;
    }

    /// Starts every frame that has no output yet.
    fn start_frames(&mut self, lease: Option<&Lease>) -> Result<()> {
        for Frame { input, output_len, output } in
            self.frames.iter_mut().filter(|it| it.output.is_none())
        {
            let Some(lease) = lease else {
                let mut values = zeroed(*output_len)?;
                (self.in_software)(input.as_slice()?, &mut values)?;
                *output = Some(Values::Plain(values));
                continue;
            };
            if !matches!(input, Values::Pinned(buffer) if buffer.context() == lease.context()) {
                let values = input.as_slice()?;
                let mut moved = lease.host_buffer(values.len())?;
                copy(moved.slice_to_fill()?, values, self.copy_threads);
                *input = Values::Pinned(moved);
            }
            let mut result =
                pinned(&mut self.spare_outputs, *output_len, |len| lease.shared_buffer(len))?;
            if let Values::Pinned(input) = input {
                input.fill_with(|_| ())?;
                result.cast::<u8>()?.fill(.., 0)?;
                (self.on_device)(lease, input, &result)?;
            }
            if result.is_exposed() {
                // The closure has kept it, as a filter over time does, and may change it later.
                let snapshot = lease.shared_buffer(*output_len)?;
                snapshot.copy_from(0, &result, ..)?;
                result = snapshot;
            }
            result.fetch()?;
            *output = Some(Values::Pinned(result));
        }
        Ok(())
    }

    /// Whether the oldest frame's result is there, after waiting for that if `block` is set.
    fn await_oldest(&mut self, block: bool) -> Result<bool> {
        if self.frames.is_empty() {
            return Ok(false);
        }
        self.with_fallback(|stream, lease| {
            stream.start_frames(lease)?;
            match &stream.frames[0].output {
                Some(Values::Pinned(result)) if block => result.transfer.wait().map(|()| true),
                Some(Values::Pinned(result)) => result.transfer.is_done(),
                _ => Ok(true),
            }
        })
    }

    fn recycle(&mut self) {
        let Some(Frame { input, output, .. }) = self.popped.take() else { return };
        if let (Values::Pinned(input), Some(Values::Pinned(output))) = (input, output) {
            self.spare_inputs.push(input);
            self.spare_outputs.push(output);
        }
    }
}

/// A spare buffer with room for `len` values, else a new one. No transfer of it is under way.
fn pinned<T: Pod>(
    spares: &mut Vec<HostBuffer<T>>,
    len: usize,
    new: impl FnOnce(usize) -> Result<HostBuffer<T>>,
) -> Result<HostBuffer<T>> {
    let mut buffer =
        spares.pop().and_then(|spare| spare.resized(len)).map_or_else(|| new(len), Ok)?;
    buffer.slice_to_fill()?;
    Ok(buffer)
}

/// One core copies at a fraction of the speed of a card's link.
fn copy<T: Pod>(to: &mut [T], from: &[T], most_threads: usize) {
    let (to, from) = (bytemuck::cast_slice_mut::<T, u8>(to), bytemuck::cast_slice::<T, u8>(from));
    let threads = (from.len() / BYTES_PER_COPY_THREAD).clamp(1, most_threads);
    let parts = std::sync::Mutex::new(to.chunks_mut(1 << 20).zip(from.chunks(1 << 20)));
    let work = || {
        while let Some((to, from)) = parts.lock().ok().and_then(|mut parts| parts.next()) {
            to.copy_from_slice(from);
        }
    };
    std::thread::scope(|scope| {
        (1..threads).for_each(|_| drop(std::thread::Builder::new().spawn_scoped(scope, work)));
        work();
    });
}

impl<I, O> std::fmt::Debug for Stream<'_, I, O> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Stream").field("frames", &self.frames.len()).finish_non_exhaustive()
    }
}
