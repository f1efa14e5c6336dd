//! Setting a kernel's arguments, queuing it, and timing it.

use std::collections::hash_map::Entry;
use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::time::Duration;

use cl3::command_queue::{self as queue, CL_QUEUE_PROFILING_ENABLE};
use cl3::error_codes::{
    CL_INVALID_GLOBAL_WORK_SIZE, CL_OUT_OF_RESOURCES, CL_SUCCESS, DLOPEN_FUNCTION_NOT_AVAILABLE,
    DLOPEN_RUNTIME_LOAD_FAILED,
};
use cl3::event::{self, CL_PROFILING_COMMAND_END, CL_PROFILING_COMMAND_START};
use cl3::types::{cl_command_queue, cl_event, cl_int, cl_kernel};
use gpuhost_plugin_api::backend::{Argument, Launch, Reply, ResourceId};
use gpuhost_plugin_api::{Error, ErrorKind, Result, Sampler};

use super::context::{Kernel, OpenDevice, unknown};
use super::events::Label;
use super::grid::Part;
use super::handle::Handle;
use super::signature::work_group_limit;
use super::{codes, formats};
use crate::machine::Vendor;

/// The log names a kernel that runs in this many times as many work-groups as it needs.
const WORTH_ADVICE: usize = 8;

/// A kernel whose arguments are set, and the parts of its grid.
struct Run {
    kernel: cl_kernel,
    dimensions: u32,
    first: Option<Part>,
    last: Part,
}

impl Run {
    /// Queues every part. The queue is in order, so the last part's event stands for all.
    fn enqueue(&self, queue: cl_command_queue, wants_event: bool) -> Result<cl_event, cl_int> {
        if let Some(first) = &self.first {
            self.enqueue_part(queue, first, &[], false)?;
        }
        self.enqueue_part(queue, &self.last, &[], wants_event)
    }

    /// `cl3`'s own function always makes an event.
    fn enqueue_part(
        &self,
        queue: cl_command_queue,
        part: &Part,
        after: &[cl_event],
        wants_event: bool,
    ) -> Result<cl_event, cl_int> {
        let library = cl3::load_library().as_ref().map_err(|_| DLOPEN_RUNTIME_LOAD_FAILED)?;
        let mut event = null_mut();
        let code = library.clEnqueueNDRangeKernel(
            queue,
            self.kernel,
            self.dimensions,
            part.offset.as_ptr(),
            part.global.as_ptr(),
            part.local.as_ref().map_or(null(), |local| local.as_ptr()),
            after.len() as u32,
            after.first().map_or(null(), std::ptr::from_ref),
            if wants_event { &raw mut event } else { null_mut() },
        );
        if code == Some(CL_SUCCESS) {
            return Ok(event);
        }
        if self.first.is_some() {
            // The launch counts as over once it has failed, so no part of it may still be running.
            let _ = queue::finish(queue);
        }
        Err(code.unwrap_or(DLOPEN_FUNCTION_NOT_AVAILABLE))
    }
}

impl OpenDevice {
    pub fn launch(&mut self, launch: &Launch) -> Result<Reply> {
        let (label, kernel) = self.with_arguments(launch)?;
        // ROCm would cut such a size to 32 bits, and report success.
        let is_huge = launch.global.iter().any(|&items| items > u32::MAX as usize);
        if is_huge && self.vendor == Some(Vendor::Amd) {
            return Err(codes::failed(label, CL_INVALID_GLOBAL_WORK_SIZE));
        }
        let (first, last) = self.parts(launch)?;
        let run = Run { kernel, dimensions: launch.dimensions.min(3) as u32, first, last };
        let event = match launch.timer {
            Some(timer) => self.timed(timer, &run),
            None if !self.events().can_skip() => run.enqueue(self.queue(), true),
            None => match run.enqueue(self.queue(), false) {
                Ok(_) => return Ok(self.events().skip(label)),
                failure => failure,
            },
        };
        // After a fault the code means that the device is lost, and otherwise only this.
        if event == Err(CL_OUT_OF_RESOURCES) && self.takes_commands() {
            return Err(codes::too_large(ErrorKind::Unsupported, label));
        }
        // SAFETY: the event is new.
        let reply = unsafe { self.queued(event, label) }?;
        // Other drivers hold launches back until a flush, and report all of one flush together.
        if self.vendor != Some(Vendor::Nvidia) {
            self.flush()?;
        }
        Ok(reply)
    }

    /// The parts in which a launch is queued: the first, if it has two, and the last.
    fn parts(&mut self, launch: &Launch) -> Result<(Option<Part>, Part)> {
        let whole = Part { global: launch.global, offset: launch.offset, local: launch.local };
        // Oclgrind is a simulator, in which speed is of no concern.
        if whole.is_plainly_good() || self.info.platform == "Oclgrind" {
            return Ok((None, whole));
        }
        let program =
            self.programs.get_mut(&launch.program).ok_or_else(|| unknown(launch.program))?;
        let kernel = &mut program.kernels[launch.kernel];
        let ask_the_driver = || work_group_limit(kernel.handle.raw(), self.device.id());
        let group_limit = *kernel.group_limit.get_or_insert_with(ask_the_driver);
        let Some(split) = whole.split(group_limit, &self.info.max_work_item_sizes) else {
            return Ok((None, whole));
        };
        if program.ignores_the_grid {
            let [bulk, rest] = split.parts;
            return Ok((Some(bulk), rest));
        }
        if split.gain >= WORTH_ADVICE && !kernel.was_advised_on {
            kernel.was_advised_on = true;
            tracing::info!(
                "no good work-group divides the grid {:?}, so `{}` may run many times as long as \
                 it needs to. Have it skip the items past its data, and launch it on a padded grid.",
                &launch.global[..launch.dimensions.min(3)],
                kernel.name,
            );
        }
        Ok((None, whole))
    }

    /// The launch's kernel, after setting the arguments that differ from those of its last.
    fn with_arguments(&mut self, launch: &Launch) -> Result<(Label, cl_kernel)> {
        let kernel = self.kernel(launch)?;
        let (label, raw) = (Label::Kernel(kernel.name.clone()), kernel.handle.raw());
        let (mut set, mut is_changed) = (std::mem::take(&mut kernel.arguments), false);
        for (index, argument) in launch.arguments.iter().enumerate() {
            if set.get(index) != Some(argument) {
                self.set_argument(raw, index as u32, argument).map_err(|it| it.about(&label))?;
                is_changed = true;
            }
        }
        if is_changed {
            set.clone_from(&launch.arguments);
        }
        self.kernel(launch)?.arguments = set;
        Ok((label, raw))
    }

    fn kernel(&mut self, launch: &Launch) -> Result<&mut Kernel> {
        let program = self.programs.get_mut(&launch.program);
        program
            .and_then(|it| it.kernels.get_mut(launch.kernel))
            .ok_or_else(|| unknown(launch.program))
    }

    /// Runs a launch on the timing queue, in its place among the commands of the main one.
    fn timed(&mut self, timer: ResourceId, run: &Run) -> Result<cl_event, cl_int> {
        let (context, device, main) = (self.context.raw(), self.device.id(), self.queue());
        // SAFETY: the device is the context's, each object is new, and `timers` keeps the events.
        unsafe {
            if self.timing_queue.is_none() {
                let made = queue::create_command_queue(context, device, CL_QUEUE_PROFILING_ENABLE)?;
                self.timing_queue = Some(Handle::new(made, queue::release_command_queue));
            }
            let timing = self.timing_queue.as_ref().map_or(main, Handle::raw);
            // A marker also covers what the application has queued through the native handles.
            let before = queue::enqueue_marker_with_wait_list(main, 0, null())?;
            let before = Handle::new(before, event::release_event);
            // A queue must be flushed before another waits for its events.
            queue::flush(main)?;
            let mut events = Vec::new();
            for part in run.first.iter().chain([&run.last]) {
                let event = run.enqueue_part(timing, part, &[before.raw()], true)?;
                events.push(Handle::new(event, event::release_event));
            }
            let last = events[events.len() - 1].raw();
            self.timers.insert(timer, events);
            queue::flush(timing)?;
            queue::enqueue_barrier_with_wait_list(main, 1, &last)
        }
    }

    pub fn elapsed(&self, timer: ResourceId) -> Result<Duration> {
        let events = self.timers.get(&timer).map_or(&[][..], Vec::as_slice);
        let (Some(first), Some(last)) = (events.first(), events.last()) else {
            return Err(Error::invalid("the timed launch did not run"));
        };
        let failed = |code| codes::failed("reading a launch's time", code);
        // Only the barrier behind it was seen to finish, and queues may report separately.
        event::wait_for_events(&[last.raw()]).map_err(failed)?;
        let time = |event: &Handle, what| event::get_event_profiling_info(event.raw(), what);
        let start = time(first, CL_PROFILING_COMMAND_START).map_err(failed)?.to_ulong();
        let end = time(last, CL_PROFILING_COMMAND_END).map_err(failed)?.to_ulong();
        Ok(Duration::from_nanos(end.saturating_sub(start)))
    }

    fn set_argument(&mut self, kernel: cl_kernel, index: u32, argument: &Argument) -> Result<()> {
        let object = match argument {
            Argument::Memory(id) => self.mem(*id)?,
            Argument::Sampler(sampler) => self.sampler(*sampler)?,
            _ => null_mut(),
        };
        let (size, value): (_, *const c_void) = match argument {
            Argument::Memory(_) | Argument::Sampler(_) | Argument::Null => {
                (size_of_val(&object), (&raw const object).cast())
            }
            Argument::Bytes(bytes) => (bytes.len(), bytes.as_ptr().cast()),
            Argument::Local(bytes) => (*bytes, null()),
            _ => {
                return Err(Error::new(
                    ErrorKind::Unsupported,
                    "opencl_support does not know this sort of argument",
                ));
            }
        };
        // SAFETY: `value` is null or points to `size` bytes, which are copied during the call.
        unsafe { cl3::kernel::set_kernel_arg(kernel, index, size, value) }.map_err(|code| {
            codes::failed(format_args!("setting argument {} ({size} bytes)", index + 1), code)
        })
    }

    fn sampler(&mut self, sampler: Sampler) -> Result<*mut c_void> {
        let new = match self.samplers.entry(sampler) {
            Entry::Occupied(known) => return Ok(known.get().raw()),
            Entry::Vacant(new) => new,
        };
        let (addressing, filter) = formats::modes(sampler);
        let made = cl3::sampler::create_sampler(
            self.context.raw(),
            sampler.normalized.into(),
            addressing,
            filter,
        );
        let made = made.map_err(|code| codes::failed("making a sampler", code))?;
        // SAFETY: the sampler is new.
        Ok(new.insert(unsafe { Handle::new(made, cl3::sampler::release_sampler) }).raw())
    }
}
