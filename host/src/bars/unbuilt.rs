//! A work whose program a device keeps failing to build. Each try would cost a run of the compiler.

use std::time::SystemTime;

use gpuhost_plugin_api::{ActionKind, Error, ErrorKind, phrase};
use gpuhost_system::files::Stamp;
use gpuhost_system::process::own_file;
use serde::{Deserialize, Serialize};

use super::policy::Failures;

/// How many characters of the compiler's log are kept.
const LOG_LENGTH: usize = 4000;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Unbuilt {
    failures: Failures,
    /// Of the last failure.
    message: String,
    log: String,
    /// An application that was rebuilt since may have mended its kernel.
    application: Option<Stamp>,
}

impl Unbuilt {
    /// What is known after one more failure.
    pub fn after(earlier: Option<&Unbuilt>, error: &Error) -> Self {
        let application = this_application();
        let earlier = earlier.filter(|earlier| earlier.application == application);
        let mut failures = earlier.map(|earlier| earlier.failures).unwrap_or_default();
        failures.add(SystemTime::now());
        let log = error.log().unwrap_or_default().chars().take(LOG_LENGTH).collect();
        Unbuilt { failures, message: error.message().into(), log, application }
    }

    /// Whether the work is kept off the device for now.
    pub fn bars(&self) -> bool {
        self.failures.bar_at(SystemTime::now()) && self.application == this_application()
    }

    /// The last error, for the jobs that no longer meet it themselves.
    pub fn reason(&self, work: &str) -> Error {
        let Unbuilt { failures, message, log, .. } = self;
        let message = phrase!(
            "work.never_builds",
            "{detail}, for the last {count} jobs of {name}",
            detail = message,
            count = failures.count,
            name = work
        );
        Error::phrased(ErrorKind::BuildFailed, message)
            .with_log(log)
            .advised([phrase!(
                "fix.work_retried",
                "It is tried again by itself, ever more rarely. Other work keeps the device."
            )])
            .with_action(ActionKind::ForgetTimings)
    }
}

fn this_application() -> Option<Stamp> {
    Stamp::of(&own_file().ok()?)
}
