//! Setting a kernel's arguments, queuing it, and timing it.
//!
//! A launch's *grid* is all of its work-items. If no good work-group size divides the grid, the
//! launch may be *split* into two *parts*: the bulk in good work-groups, and the rest (see
//! `grid.rs`). The *active* queue is the one through which the launch came.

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
use super::grid::{Part, Regrouped};
use super::handle::Handle;
use super::signature::work_group_limit;
use super::{codes, formats};
use crate::machine::Vendor;

/// A kernel that runs in this many times as many work-groups as it needs gets advice in the log.
const GAIN_WORTH_ADVICE: usize = 8;

/// A kernel whose arguments are set, and the one or two parts in which its grid is queued.
struct PreparedLaunch {
    kernel: cl_kernel,
    dimensions: u32,
    /// Present only if the launch is split.
    first: Option<Part>,
    last: Part,
}

/// Whether the driver is asked for an event for a launch.
#[derive(Clone, Copy)]
enum Event {
    Wanted,
    /// The enqueue returns null in the event's place.
    Skipped,
}

impl PreparedLaunch {
    /// Queues every part. The queue is in order, so the last part's event stands for all.
    fn enqueue(&self, queue: cl_command_queue, event: Event) -> Result<cl_event, cl_int> {
        if let Some(first) = &self.first {
            self.enqueue_part(queue, first, &[], Event::Skipped)?;
        }
        self.enqueue_part(queue, &self.last, &[], event)
    }

    /// Queues one part, to start after the events in `wait_list`. Returns its event, or null if the
    /// event is skipped. It calls the driver directly, because `cl3`'s own function always makes an
    /// event.
    fn enqueue_part(
        &self,
        queue: cl_command_queue,
        part: &Part,
        wait_list: &[cl_event],
        event: Event,
    ) -> Result<cl_event, cl_int> {
        let library = cl3::load_library().as_ref().map_err(|_| DLOPEN_RUNTIME_LOAD_FAILED)?;
        let mut new_event = null_mut();
        let event_out = match event {
            Event::Wanted => &raw mut new_event,
            Event::Skipped => null_mut(),
        };
        let code = library.clEnqueueNDRangeKernel(
            queue,
            self.kernel,
            self.dimensions,
            part.offset.as_ptr(),
            part.global.as_ptr(),
            part.local.as_ref().map_or(null(), |local| local.as_ptr()),
            wait_list.len() as u32,
            if wait_list.is_empty() { null() } else { wait_list.as_ptr() },
            event_out,
        );
        if code == Some(CL_SUCCESS) {
            return Ok(new_event);
        }

        if self.first.is_some() {
            // The launch is split, so its first part may be running. The host takes a failed launch
            // to be over, so wait for that part.
            let _ = queue::finish(queue);
        }
        Err(code.unwrap_or(DLOPEN_FUNCTION_NOT_AVAILABLE))
    }
}

impl OpenDevice {
    /// Sets a kernel's arguments, and queues it.
    pub fn launch(&mut self, launch: &Launch) -> Result<Reply> {
        let (label, kernel) = self.set_arguments(launch)?;

        // ROCm would cut a grid's size down to 32 bits, and report success.
        let is_huge = launch.global.iter().any(|&items| items > u32::MAX as usize);
        if is_huge && self.vendor == Some(Vendor::Amd) {
            return Err(codes::failed(label, CL_INVALID_GLOBAL_WORK_SIZE));
        }

        let (first, last) = self.parts(launch)?;
        let dimensions = launch.dimensions.min(3) as u32;
        let prepared = PreparedLaunch { kernel, dimensions, first, last };

        // An event costs about as much as the launch, so a quick series of launches shares one.
        let event = if let Some(timer) = launch.timer {
            self.enqueue_timed(timer, &prepared)
        } else if self.events().can_omit_event() {
            match prepared.enqueue(self.queue(), Event::Skipped) {
                Ok(_) => return Ok(self.events().count_launch_without_event(label)),
                Err(code) => Err(code),
            }
        } else {
            prepared.enqueue(self.queue(), Event::Wanted)
        };

        // A lost device returns this code too. If the device still works, the kernel is too large.
        if event == Err(CL_OUT_OF_RESOURCES) && self.takes_commands() {
            return Err(codes::too_large(ErrorKind::Unsupported, label));
        }
        // SAFETY: the event is new.
        let reply = unsafe { self.queued(event, label) }?;

        // All drivers but NVIDIA's hold launches back until a flush, and report the launches of one
        // flush as finished together. Flushing now starts this one, and lets it finish on its own.
        if self.vendor != Some(Vendor::Nvidia) {
            self.flush()?;
        }
        Ok(reply)
    }

    /// Decides how a launch goes to the driver. Returns the bulk and the rest if it is split, and
    /// otherwise `None` and the whole launch.
    ///
    /// A launch is regrouped only if that gives it much better work-groups, and the compiler has
    /// shown that the program's kernels cannot notice.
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
        let regrouped = whole.regroup(group_limit, &self.info.max_work_item_sizes);
        let Some(Regrouped { bulk, rest, gain }) = regrouped else { return Ok((None, whole)) };

        if program.ignores_the_grid {
            return Ok(match rest {
                Some(rest) => (Some(bulk), rest),
                None => (None, bulk),
            });
        }

        // The kernel might notice other work-groups, so it runs as it was launched. Only its author
        // can make it faster, so the log says how, once for each kernel.
        if gain >= GAIN_WORTH_ADVICE && !kernel.was_advised_on {
            kernel.was_advised_on = true;
            tracing::info!(
                "the driver may find no good work-group for the grid {:?}, so `{}` may run many \
                 times as long as it needs to. Have it skip the items past its data, and launch it \
                 on a padded grid.",
                &launch.global[..launch.dimensions.min(3)],
                kernel.name,
            );
        }
        Ok((None, whole))
    }

    /// Sets the launch's arguments in the driver. Returns the label that names the launch in
    /// errors, and the driver's kernel.
    ///
    /// A kernel keeps its arguments from one launch to the next, so only those that differ from the
    /// previous launch's are set.
    fn set_arguments(&mut self, launch: &Launch) -> Result<(Label, cl_kernel)> {
        let kernel = self.kernel(launch)?;
        let label = Label::Kernel(kernel.name.clone());
        let raw = kernel.handle.raw();
        // The list is put back only on success. After a failure the next launch sets them all.
        let mut remembered = std::mem::take(&mut kernel.arguments);

        let mut is_changed = false;
        for (index, argument) in launch.arguments.iter().enumerate() {
            if remembered.get(index) != Some(argument) {
                self.set_argument(raw, index as u32, argument)
                    .map_err(|error| error.about(&label))?;
                is_changed = true;
            }
        }

        if is_changed {
            remembered.clone_from(&launch.arguments);
        }
        self.kernel(launch)?.arguments = remembered;
        Ok((label, raw))
    }

    /// The kernel that a launch names.
    fn kernel(&mut self, launch: &Launch) -> Result<&mut Kernel> {
        let missing = || unknown(launch.program);
        let program = self.programs.get_mut(&launch.program).ok_or_else(missing)?;
        program.kernels.get_mut(launch.kernel).ok_or_else(missing)
    }

    /// Queues a launch whose time is to be measured, and keeps its events under `timer`.
    ///
    /// Profiling slows every command, so only a separate timing queue has it, and the launch goes
    /// there. It must still keep its place among the commands of the active queue. So it waits for
    /// a marker in the active queue, and a barrier there waits for it. Returns the barrier's event.
    fn enqueue_timed(
        &mut self,
        timer: ResourceId,
        launch: &PreparedLaunch,
    ) -> Result<cl_event, cl_int> {
        let active_queue = self.queue();
        let timing_queue = self.timing_queue()?;

        // The marker finishes after all earlier commands, even those that the application's own
        // OpenCL code has queued.
        // SAFETY: there is no wait list, and the event is new.
        let marker = unsafe {
            let event = queue::enqueue_marker_with_wait_list(active_queue, 0, null())?;
            Handle::new(event, event::release_event)
        };
        // A queue must be flushed before another waits for its events.
        queue::flush(active_queue)?;

        let mut events = Vec::new();
        for part in launch.first.iter().chain([&launch.last]) {
            let event = launch.enqueue_part(timing_queue, part, &[marker.raw()], Event::Wanted)?;
            // SAFETY: the event is new.
            events.push(unsafe { Handle::new(event, event::release_event) });
        }
        let last_event = events[events.len() - 1].raw();
        self.timers.insert(timer, events);
        queue::flush(timing_queue)?;

        // SAFETY: the wait list is one event, which `timers` keeps alive.
        unsafe { queue::enqueue_barrier_with_wait_list(active_queue, 1, &last_event) }
    }

    /// The queue with profiling on which timed launches run. It is made at its first use.
    fn timing_queue(&mut self) -> Result<cl_command_queue, cl_int> {
        if let Some(existing) = &self.timing_queue {
            return Ok(existing.raw());
        }
        let context = self.context.raw();
        // SAFETY: the device is the context's, and the queue is new.
        let handle = unsafe {
            let made =
                queue::create_command_queue(context, self.device.id(), CL_QUEUE_PROFILING_ENABLE)?;
            Handle::new(made, queue::release_command_queue)
        };
        Ok(self.timing_queue.insert(handle).raw())
    }

    /// How long a finished timed launch took by the device's clock, over all of its parts.
    pub fn elapsed(&self, timer: ResourceId) -> Result<Duration> {
        let events = self.timers.get(&timer).map_or(&[][..], Vec::as_slice);
        let (Some(first), Some(last)) = (events.first(), events.last()) else {
            return Err(Error::invalid("the timed launch did not run"));
        };
        let failed = |code| codes::failed("reading a launch's time", code);

        // Only the barrier behind the launch was seen to finish. It is on another queue, and queues
        // may report separately, so the launch itself is waited for too.
        event::wait_for_events(&[last.raw()]).map_err(failed)?;

        let time = |event: &Handle, query| event::get_event_profiling_info(event.raw(), query);
        let start = time(first, CL_PROFILING_COMMAND_START).map_err(failed)?.to_ulong();
        let end = time(last, CL_PROFILING_COMMAND_END).map_err(failed)?.to_ulong();
        Ok(Duration::from_nanos(end.saturating_sub(start)))
    }

    /// Passes one argument of a kernel to the driver, as the size and the address that OpenCL
    /// wants.
    fn set_argument(&mut self, kernel: cl_kernel, index: u32, argument: &Argument) -> Result<()> {
        // The driver takes an object by the address of its handle, so the handle needs a variable.
        // For a null pointer, that handle is null.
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
            // Local memory has a size, and no contents.
            Argument::Local(bytes) => (*bytes, null()),
            _ => {
                let message = "opencl_support does not know this sort of argument";
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
        };

        // SAFETY: `value` is null or points to `size` bytes, which are copied during the call.
        unsafe { cl3::kernel::set_kernel_arg(kernel, index, size, value) }.map_err(|code| {
            codes::failed(format_args!("setting argument {} ({size} bytes)", index + 1), code)
        })
    }

    /// The driver's object for `sampler`, which is made at its first use.
    fn sampler(&mut self, sampler: Sampler) -> Result<*mut c_void> {
        let vacancy = match self.samplers.entry(sampler) {
            Entry::Occupied(known) => return Ok(known.get().raw()),
            Entry::Vacant(vacancy) => vacancy,
        };

        let made = cl3::sampler::create_sampler(
            self.context.raw(),
            sampler.normalized.into(),
            formats::addressing_mode(sampler),
            formats::filter_mode(sampler),
        );
        let made = made.map_err(|code| codes::failed("making a sampler", code))?;
        // SAFETY: the sampler is new.
        let handle = unsafe { Handle::new(made, cl3::sampler::release_sampler) };
        Ok(vacancy.insert(handle).raw())
    }
}
