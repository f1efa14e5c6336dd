//! Notices when queued commands have finished. It polls their events, because `clFinish` would
//! keep a core busy.
//!
//! An event costs about as much as a launch. So while many commands are waiting and they finish
//! quickly, launches are queued without events. Such launches form a *run*. The queue is in order,
//! so the next command that has an event *closes* the run: once it has finished, they all have.
//! Until there is such a command, the run is *open*.

use std::collections::VecDeque;
use std::ffi::c_void;
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use cl3::event::{self, CL_COMPLETE, CL_EVENT_COMMAND_EXECUTION_STATUS};
use cl3::types::{cl_command_queue, cl_event, cl_int};
use gpuhost_plugin_api::backend::Reply;
use gpuhost_plugin_api::{Error, ErrorKind, Result, phrase};

use super::codes;
use super::handle::Handle;

/// Launches go without events only while at least this many commands are unfinished.
const DEEP_QUEUE: usize = 4;
/// The most launches that share one event.
const LONGEST_RUN: usize = 16;
/// Launches go without events only while some command was seen to finish this recently.
const RECENTLY: Duration = Duration::from_millis(5);

/// Intel's driver never reports a reset to a poll, so a command that takes this long is also
/// waited for, on a thread of its own.
const SLOW: Duration = Duration::from_millis(250);

/// A callback ends a sleep early, so a sleep that waits for one is allowed at least this long.
const MIN_CALLBACK_TIMEOUT: Duration = Duration::from_millis(2);

/// How the end of a device's commands is noticed.
#[derive(Clone, Copy, PartialEq)]
pub enum Watching {
    /// A callback ends the sleep between polls. This suits a CPU, whose callbacks are prompt.
    Callbacks,
    /// Events are only polled. For a GPU's driver that is cheaper than callbacks.
    Polling,
    /// As `Polling`, but a command that is [`SLOW`] is also waited for.
    PollingAndWaiting,
}

/// How an error names a command.
#[derive(Clone)]
pub enum Label {
    Kernel(Arc<str>),
    /// An action, such as "uploading", and how many bytes it concerns.
    Bytes(&'static str, usize),
    Plain(&'static str),
}

impl std::fmt::Display for Label {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Label::Kernel(name) => write!(f, "the launch of `{name}`"),
            Label::Bytes(action, len) => write!(f, "{action} {len} bytes"),
            Label::Plain(action) => f.write_str(action),
        }
    }
}

/// An unfinished command that has an event.
struct Running {
    event: Handle,
    label: Label,
    /// How many launches just before it have no event of their own.
    unwatched: usize,
    /// Whether the driver has been asked to call [`on_complete`] for it.
    has_callback: bool,
    /// Since when it has been seen at the front of the queue, unfinished.
    watched_since: Option<Instant>,
    /// Receives the error code if the thread that waits for this command sees it fail.
    waiter: Option<Receiver<cl_int>>,
    /// What must outlive the command.
    _kept: Option<Box<dyn Send>>,
}

/// The unfinished commands of one queue, oldest first.
pub struct Events {
    running: VecDeque<Running>,
    /// How many commands are unfinished, including the launches that have no event.
    count: usize,
    open_run: Option<OpenRun>,
    /// When a command was last seen to finish.
    last_finish: Option<Instant>,
    /// Present only with [`Watching::Callbacks`].
    completion: Option<Arc<Completion>>,
    watching: Watching,
}

/// The launches that have been queued since the latest event.
#[derive(Clone)]
struct OpenRun {
    launches: usize,
    /// The label of the last of them.
    last_label: Label,
}

/// The flag with which a driver's callback wakes the thread that sleeps in [`Events::sleep`].
#[derive(Default)]
struct Completion {
    is_complete: Mutex<bool>,
    changed: Condvar,
}

impl Events {
    pub fn new(watching: Watching) -> Self {
        let completion = if watching == Watching::Callbacks { Some(Arc::default()) } else { None };
        Events {
            running: VecDeque::new(),
            count: 0,
            open_run: None,
            last_finish: None,
            completion,
            watching,
        }
    }

    /// Adds a command to the unfinished ones, given the event that its enqueue returned. That
    /// closes any open run. `kept` is anything that must live until the command has finished.
    ///
    /// # Safety
    ///
    /// The caller gives up a reference to the event.
    pub unsafe fn follow(
        &mut self,
        event: cl_event,
        label: Label,
        kept: Option<Box<dyn Send>>,
    ) -> Reply {
        // SAFETY: the caller's promise.
        let event = unsafe { Handle::new(event, event::release_event) };
        let unwatched = self.open_run.take().map_or(0, |run| run.launches);
        self.running.push_back(Running {
            event,
            label,
            unwatched,
            has_callback: false,
            watched_since: None,
            waiter: None,
            _kept: kept,
        });
        self.count += 1;
        Reply::Queued
    }

    /// Whether the next launch can go without an event. Its end is then seen only when its whole
    /// run has finished. So many commands must be waiting, they must be finishing quickly, and the
    /// run must still be short.
    pub fn can_omit_event(&self) -> bool {
        self.count >= DEEP_QUEUE
            && self.last_finish.is_some_and(|time| time.elapsed() < RECENTLY)
            && self.open_run.as_ref().is_none_or(|run| run.launches + 1 < LONGEST_RUN)
    }

    /// Adds a launch that has no event to the open run, or opens a run with it.
    pub fn count_launch_without_event(&mut self, label: Label) -> Reply {
        let earlier = self.open_run.take().map_or(0, |run| run.launches);
        self.open_run = Some(OpenRun { launches: earlier + 1, last_label: label });
        self.count += 1;
        Reply::Queued
    }

    /// Closes the open run, if there is one, so that its end can be seen. It queues a marker: a
    /// command that does nothing, but has an event.
    fn close_run(&mut self, queue: cl_command_queue) -> Result<(), cl_int> {
        let Some(OpenRun { launches, last_label }) = self.open_run.clone() else { return Ok(()) };
        // SAFETY: there is no wait list.
        let marker = unsafe {
            cl3::command_queue::enqueue_marker_with_wait_list(queue, 0, std::ptr::null())
        }?;

        // The host never asked for the marker, so it must not add to the count of commands. It
        // takes the place of the run's last launch: that is subtracted, and `follow` adds it back.
        self.open_run = Some(OpenRun { launches: launches - 1, last_label: last_label.clone() });
        self.count -= 1;
        // SAFETY: the event is new.
        unsafe { self.follow(marker, last_label, None) };

        cl3::command_queue::flush(queue)
    }

    /// Counts the unfinished commands. If none has finished since the last call, it first sleeps
    /// for up to `timeout`. It fails if a command has failed.
    pub fn unfinished(&mut self, queue: cl_command_queue, timeout: Duration) -> Result<usize> {
        let has_progressed = self.remove_finished()?;
        if has_progressed {
            return Ok(self.count);
        }

        // The lack of progress may be a reset of the GPU, which some drivers hide from a poll.
        if self.watching == Watching::PollingAndWaiting
            && let Some(oldest) = self.running.front_mut()
        {
            oldest.wait_if_slow()?;
        }

        // Without an event, the end of the open run would never be seen.
        self.close_run(queue)
            .map_err(|code| codes::failed_as(ErrorKind::DeviceLost, "a queued launch", code))?;

        if !timeout.is_zero() && self.count > 0 {
            self.sleep(timeout);
            self.remove_finished()?;
        }
        Ok(self.count)
    }

    /// Removes the finished commands from the front of the queue. Returns whether there were any.
    fn remove_finished(&mut self) -> Result<bool> {
        let mut finished = 0;
        while let Some(command) = self.running.get(finished)
            && command.is_complete()?
        {
            finished += 1;
        }
        if finished == 0 {
            return Ok(false);
        }

        // In OpenCL, only a wait makes what the commands wrote visible to the host and to other
        // queues. A poll does not. The commands have finished, so this wait is short.
        let latest = &self.running[finished - 1];
        event::wait_for_events(&[latest.event.raw()]).map_err(|code| latest.lost_error(code))?;

        for command in self.running.drain(..finished) {
            self.count -= 1 + command.unwatched;
        }
        self.last_finish = Some(Instant::now());
        Ok(true)
    }

    /// Sleeps for `timeout`. On a device that is watched by callbacks, it has the driver wake it as
    /// soon as the oldest command has finished.
    fn sleep(&mut self, timeout: Duration) {
        let (Some(completion), Some(oldest)) = (&self.completion, self.running.front_mut()) else {
            std::thread::sleep(timeout);
            return;
        };

        if !oldest.has_callback {
            oldest.has_callback = true;
            // The callback takes this reference to the `Arc` back. If the driver refuses the
            // callback, the reference leaks and the sleep lasts its full time.
            let user_data = Arc::into_raw(completion.clone()).cast_mut().cast();
            let _ =
                event::set_event_callback(oldest.event.raw(), CL_COMPLETE, on_complete, user_data);
        }

        // A longer timeout delays nothing here, since the callback ends the sleep.
        let timeout = timeout.max(MIN_CALLBACK_TIMEOUT);
        let is_complete = completion.is_complete.lock().unwrap_or_else(PoisonError::into_inner);
        let (mut is_complete, _) = completion
            .changed
            .wait_timeout_while(is_complete, timeout, |is_complete| !*is_complete)
            .unwrap_or_else(PoisonError::into_inner);
        *is_complete = false;
    }
}

impl Running {
    /// Asks the driver whether the command has finished, without waiting. It fails if the command
    /// has.
    fn is_complete(&self) -> Result<bool> {
        let reply = event::get_event_info(self.event.raw(), CL_EVENT_COMMAND_EXECUTION_STATUS);
        let status = reply.map_err(|code| self.lost_error(code))?.to_int();
        // A negative status is the error code with which the command failed.
        if status < 0 {
            return Err(self.lost_error(status));
        }
        Ok(status == CL_COMPLETE)
    }

    /// The error for this command's failure, which counts as the loss of the device. If the command
    /// closes a run, any launch of the run may be to blame, and the message says so.
    fn lost_error(&self, code: cl_int) -> Error {
        let Running { label, unwatched, .. } = self;
        let doing = match unwatched {
            0 => label.to_string(),
            _ => format!("{label}, or one of the {unwatched} launches before it,"),
        };
        codes::failed_as(ErrorKind::DeviceLost, doing, code)
    }

    /// Checks whether a slow command is stuck because the GPU was reset. It never blocks.
    ///
    /// Intel's driver reports a reset only to a blocking wait, and never to a poll. So once the
    /// command has taken [`SLOW`], this starts a thread that waits for it. Later calls return the
    /// error of that wait, if it has failed.
    fn wait_if_slow(&mut self) -> Result<()> {
        if let Some(waiter) = &self.waiter {
            let Ok(code) = waiter.try_recv() else { return Ok(()) };
            let advice = phrase!(
                "fix.gpu_was_reset",
                "The GPU was probably reset, as happens when one launch runs for several seconds. \
                 Split long kernels into shorter launches."
            );
            return Err(self.lost_error(code).advised([advice]));
        }

        let watched_since = self.watched_since.get_or_insert_with(Instant::now);
        if watched_since.elapsed() > SLOW {
            self.waiter = self.start_waiter();
        }
        Ok(())
    }

    /// Starts a thread that blocks on the command's event, and sends the error code if that wait
    /// fails. Returns `None` if the thread cannot be started.
    fn start_waiter(&self) -> Option<Receiver<cl_int>> {
        // SAFETY: the event is alive, and the handle gets the reference that is added.
        let retained = unsafe {
            event::retain_event(self.event.raw()).ok()?;
            Handle::new(self.event.raw(), event::release_event)
        };

        let (sender, receiver) = channel();
        let wait = move || {
            if let Err(code) = event::wait_for_events(&[retained.raw()]) {
                let _ = sender.send(code);
            }
        };
        std::thread::Builder::new().spawn(wait).ok()?;
        Some(receiver)
    }
}

/// The driver's callback for a finished command, which ends [`Events::sleep`].
extern "C" fn on_complete(_: cl_event, _: cl_int, completion: *mut c_void) {
    // SAFETY: `sleep` made this pointer with `Arc::into_raw`, and a callback is called once.
    let completion = unsafe { Arc::from_raw(completion.cast::<Completion>()) };
    *completion.is_complete.lock().unwrap_or_else(PoisonError::into_inner) = true;
    completion.changed.notify_one();
}
