//! Works whose programs keep failing to build on a device. A *work* is a named kind of computation,
//! and a *job* is one run of it.
//!
//! Each try costs a run of the compiler. So after several failures in a row the work is barred from
//! the device, and is only retried now and then.

use std::time::SystemTime;

use gpuhost_plugin_api::{ActionKind, Error, ErrorKind, phrase};
use gpuhost_system::files::Stamp;
use gpuhost_system::process::own_file;
use serde::{Deserialize, Serialize};

use super::policy::Failures;

/// How many characters of the compiler's log are kept.
const LOG_LENGTH: usize = 4000;

/// A row of failed builds of one work on one device.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Unbuilt {
    failures: Failures,
    /// The message of the last failure.
    message: String,
    /// The start of the compiler's log for the last failure.
    log: String,
    /// Identifies the application's executable. A rebuilt application may have mended its kernel,
    /// so the failures count only for this one.
    application: Option<Stamp>,
}

impl Unbuilt {
    /// Adds one more failed build to the `earlier` ones, and keeps its error. The count starts over
    /// if the application's executable has changed, since a rebuild may have mended the kernel.
    pub fn after(earlier: Option<&Unbuilt>, error: &Error) -> Self {
        let application = this_application();
        let mut failures = match earlier {
            Some(earlier) if earlier.application == application => earlier.failures,
            _ => Failures::default(),
        };
        failures.add(SystemTime::now());

        let log = error.log().unwrap_or_default().chars().take(LOG_LENGTH).collect();
        Unbuilt { failures, message: error.message().into(), log, application }
    }

    /// Whether the work is kept off the device for now. A rebuilt application may have mended its
    /// kernel, so the bar holds only for the executable that had the failures.
    pub fn is_barred(&self) -> bool {
        self.failures.is_barred(SystemTime::now()) && self.application == this_application()
    }

    /// The error that explains the bar on `work`. Its jobs no longer build anything, so this
    /// repeats the message and the compiler's log of the last build that failed.
    pub fn reason(&self, work: &str) -> Error {
        let Unbuilt { failures, message, log, .. } = self;
        let message = phrase!(
            "work.never_builds",
            "{detail}, for the last {count} jobs of {name}",
            detail = message,
            count = failures.count,
            name = work
        );
        let advice = phrase!(
            "fix.work_retried",
            "It is tried again by itself, ever more rarely. Other work keeps the device."
        );
        Error::phrased(ErrorKind::BuildFailed, message)
            .with_log(log)
            .advised([advice])
            .with_action(ActionKind::ForgetTimings)
    }
}

/// The stamp of this process's executable, which changes when it is rebuilt.
fn this_application() -> Option<Stamp> {
    Stamp::of(&own_file().ok()?)
}
