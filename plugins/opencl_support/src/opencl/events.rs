//! Follows queued commands to their end without keeping a core busy, as `clFinish` would.

use std::collections::VecDeque;
use std::ffi::c_void;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use cl3::event::{self, CL_COMPLETE, CL_EVENT_COMMAND_EXECUTION_STATUS};
use cl3::types::{cl_event, cl_int};
use gpuhost_plugin_api::backend::Reply;
use gpuhost_plugin_api::{ErrorKind, Result};

use super::codes;
use super::handle::Handle;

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
    has_callback: bool,
    /// What must outlive the command.
    _kept: Option<Box<dyn Send>>,
}

/// The unfinished commands of one device, oldest first.
pub struct Events {
    running: VecDeque<Running>,
    /// For a CPU device, whose callbacks are prompt. A GPU's driver is cheaper to poll.
    alarm: Option<Arc<Alarm>>,
}

#[derive(Default)]
struct Alarm {
    rung: Mutex<bool>,
    bell: Condvar,
}

impl Events {
    pub fn new(use_callbacks: bool) -> Self {
        Events { running: VecDeque::new(), alarm: use_callbacks.then(Arc::default) }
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
        self.running.push_back(Running { event, label, has_callback: false, _kept: kept });
        Reply::Queued
    }

    /// The event of the latest unfinished command.
    pub fn last(&self) -> Option<cl_event> {
        self.running.back().map(|running| running.event.raw())
    }

    /// Counts the unfinished commands, after sleeping for up to `patience` if none has finished.
    pub fn unfinished(&mut self, patience: Duration) -> Result<usize> {
        if !self.retire()? && !patience.is_zero() && !self.running.is_empty() {
            self.sleep(patience);
            self.retire()?;
        }
        Ok(self.running.len())
    }

    fn retire(&mut self) -> Result<bool> {
        let before = self.running.len();
        while let Some(Running { event, label, .. }) = self.running.front() {
            let lost = |code| codes::failed_as(ErrorKind::DeviceLost, label, code);
            match event::get_event_info(event.raw(), CL_EVENT_COMMAND_EXECUTION_STATUS)
                .map_err(lost)?
                .to_int()
            {
                // Only a wait makes what the command wrote visible; after completion it returns at once.
                CL_COMPLETE => event::wait_for_events(&[event.raw()]).map_err(lost)?,
                code @ ..0 => return Err(lost(code)),
                _ => break,
            }
            self.running.pop_front();
        }
        Ok(self.running.len() < before)
    }

    fn sleep(&mut self, patience: Duration) {
        let (Some(alarm), Some(oldest)) = (&self.alarm, self.running.front_mut()) else {
            return std::thread::sleep(patience);
        };
        if !std::mem::replace(&mut oldest.has_callback, true) {
            // If the driver refuses, one count leaks and the sleep simply runs its time.
            let alarm = Arc::into_raw(alarm.clone()).cast_mut().cast();
            let _ = event::set_event_callback(oldest.event.raw(), CL_COMPLETE, ring, alarm);
        }
        let rung = alarm.rung.lock().unwrap_or_else(PoisonError::into_inner);
        let woken =
            alarm
                .bell
                .wait_timeout_while(rung, patience.max(Duration::from_millis(2)), |rung| !*rung);
        *woken.unwrap_or_else(PoisonError::into_inner).0 = false;
    }
}

extern "C" fn ring(_: cl_event, _: cl_int, alarm: *mut c_void) {
    // SAFETY: `sleep` made this pointer with `Arc::into_raw`, and a callback is called once.
    let alarm = unsafe { Arc::from_raw(alarm.cast::<Alarm>()) };
    *alarm.rung.lock().unwrap_or_else(PoisonError::into_inner) = true;
    alarm.bell.notify_one();
}
