//! Follows queued commands to their end without keeping a core busy, as `clFinish` would.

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

/// An event costs about as much as a launch. So in a queue this deep, and while commands are seen
/// to finish quickly, a run of launches shares the event of its last.
const DEEP: usize = 4;
const LONGEST_RUN: usize = 16;
const QUICK: Duration = Duration::from_millis(5);

/// Intel's driver never reports a reset to a poll, so a command that takes this long is also
/// waited for, on a thread of its own.
const SLOW: Duration = Duration::from_millis(250);

/// How an error names a command.
#[derive(Clone)]
pub enum Label {
    Kernel(Arc<str>),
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

struct Running {
    event: Handle,
    label: Label,
    /// How many launches just before it have no event of their own.
    unwatched: usize,
    has_callback: bool,
    /// Since when it has been seen at the front of the queue, unfinished.
    watched_since: Option<Instant>,
    /// Gives the error of a blocking wait for it.
    waiter: Option<Receiver<cl_int>>,
    /// What must outlive the command.
    _kept: Option<Box<dyn Send>>,
}

/// The unfinished commands of one queue, oldest first.
pub struct Events {
    running: VecDeque<Running>,
    /// The commands in `running`, with their runs, and the run that is open.
    count: usize,
    /// The launches since the latest event, and the last of them.
    open_run: Option<(usize, Label)>,
    retired_at: Option<Instant>,
    /// For a CPU device, whose callbacks are prompt. A GPU's driver is cheaper to poll.
    completion: Option<Arc<Completion>>,
    waits_for_slow_commands: bool,
}

#[derive(Default)]
struct Completion {
    is_complete: Mutex<bool>,
    changed: Condvar,
}

impl Events {
    pub fn new(use_callbacks: bool, waits_for_slow_commands: bool) -> Self {
        Events {
            running: VecDeque::new(),
            count: 0,
            open_run: None,
            retired_at: None,
            completion: use_callbacks.then(Arc::default),
            waits_for_slow_commands,
        }
    }

    /// Follows the event that an enqueue returned.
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
        let unwatched = self.open_run.take().map_or(0, |(launches, _)| launches);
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

    /// Whether the next launch can go without an event.
    pub fn can_skip(&self) -> bool {
        self.count >= DEEP
            && self.retired_at.is_some_and(|at| at.elapsed() < QUICK)
            && self.open_run.as_ref().is_none_or(|(launches, _)| launches + 1 < LONGEST_RUN)
    }

    /// Counts a launch that has no event.
    pub fn skip(&mut self, label: Label) -> Reply {
        self.open_run = Some((self.open_run.take().map_or(1, |(launches, _)| launches + 1), label));
        self.count += 1;
        Reply::Queued
    }

    /// Has a marker in `queue` stand for the last launch of the open run, if there is one.
    fn close_run(&mut self, queue: cl_command_queue) -> Result<(), cl_int> {
        let Some((launches, label)) = self.open_run.clone() else { return Ok(()) };
        // SAFETY: there is no wait list, and the event is new.
        unsafe {
            let marker =
                cl3::command_queue::enqueue_marker_with_wait_list(queue, 0, std::ptr::null())?;
            (self.open_run, self.count) = (Some((launches - 1, label.clone())), self.count - 1);
            self.follow(marker, label, None);
        }
        cl3::command_queue::flush(queue)
    }

    /// Counts the unfinished commands, after sleeping for up to `timeout` if none has finished.
    pub fn unfinished(&mut self, queue: cl_command_queue, timeout: Duration) -> Result<usize> {
        if !self.retire()? {
            if let Some(oldest) = self.running.front_mut().filter(|_| self.waits_for_slow_commands)
            {
                oldest.wait_if_slow()?;
            }
            self.close_run(queue)
                .map_err(|code| codes::failed_as(ErrorKind::DeviceLost, "a queued launch", code))?;
            if !timeout.is_zero() && self.count > 0 {
                self.sleep(timeout);
                self.retire()?;
            }
        }
        Ok(self.count)
    }

    /// Takes the finished commands out, and returns whether there were any.
    fn retire(&mut self) -> Result<bool> {
        let mut finished = 0;
        while let Some(command) = self.running.get(finished)
            && command.is_complete()?
        {
            finished += 1;
        }
        let Some(latest) = finished.checked_sub(1).map(|index| &self.running[index]) else {
            return Ok(false);
        };
        // A poll is no synchronisation point: only a wait makes what the commands wrote visible to
        // the host and to other queues.
        event::wait_for_events(&[latest.event.raw()]).map_err(|code| latest.lost(code))?;
        for command in self.running.drain(..finished) {
            self.count -= 1 + command.unwatched;
        }
        self.retired_at = Some(Instant::now());
        Ok(true)
    }

    fn sleep(&mut self, timeout: Duration) {
        let (Some(completion), Some(oldest)) = (&self.completion, self.running.front_mut()) else {
            return std::thread::sleep(timeout);
        };
        if !std::mem::replace(&mut oldest.has_callback, true) {
            // If the driver refuses, one count leaks and the sleep simply runs its time.
            let completion = Arc::into_raw(completion.clone()).cast_mut().cast();
            let _ =
                event::set_event_callback(oldest.event.raw(), CL_COMPLETE, on_complete, completion);
        }
        let is_complete = completion.is_complete.lock().unwrap_or_else(PoisonError::into_inner);
        let woken = completion.changed.wait_timeout_while(
            is_complete,
            timeout.max(Duration::from_millis(2)),
            |is_complete| !*is_complete,
        );
        *woken.unwrap_or_else(PoisonError::into_inner).0 = false;
    }
}

impl Running {
    fn is_complete(&self) -> Result<bool> {
        let status = event::get_event_info(self.event.raw(), CL_EVENT_COMMAND_EXECUTION_STATUS);
        match status.map_err(|code| self.lost(code))?.to_int() {
            code @ ..0 => Err(self.lost(code)),
            status => Ok(status == CL_COMPLETE),
        }
    }

    fn lost(&self, code: cl_int) -> Error {
        let Running { label, unwatched, .. } = self;
        let doing = match unwatched {
            0 => label.to_string(),
            _ => format!("{label}, or one of the {unwatched} launches before it,"),
        };
        codes::failed_as(ErrorKind::DeviceLost, doing, code)
    }

    fn wait_if_slow(&mut self) -> Result<()> {
        if let Some(waiter) = &self.waiter {
            let advice = phrase!(
                "fix.gpu_was_reset",
                "The GPU was probably reset, as happens when one launch runs for several seconds. \
                 Split long kernels into shorter launches."
            );
            return waiter.try_recv().map_or(Ok(()), |code| Err(self.lost(code).advised([advice])));
        }
        // SAFETY: the event is alive, and the handle gets the reference that is added.
        let retained = || unsafe {
            let raw = self.event.raw();
            event::retain_event(raw).ok().map(|()| Handle::new(raw, event::release_event))
        };
        let is_slow = self.watched_since.get_or_insert_with(Instant::now).elapsed() > SLOW;
        if let Some(event) = is_slow.then(retained).flatten() {
            let (failed, waiter) = channel();
            let wait = move || event::wait_for_events(&[event.raw()]).map_err(|it| failed.send(it));
            self.waiter = std::thread::Builder::new().spawn(wait).ok().map(|_| waiter);
        }
        Ok(())
    }
}

extern "C" fn on_complete(_: cl_event, _: cl_int, completion: *mut c_void) {
    // SAFETY: `sleep` made this pointer with `Arc::into_raw`, and a callback is called once.
    let completion = unsafe { Arc::from_raw(completion.cast::<Completion>()) };
    *completion.is_complete.lock().unwrap_or_else(PoisonError::into_inner) = true;
    completion.changed.notify_one();
}
