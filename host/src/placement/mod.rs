//! Sends each job of a named work to where it will finish first: to a device, or to software.
//!
//! A *work* is a kind of computation that its caller has named, such as "blur", and a *job* is one
//! run of it. *Software* is the caller's own version of the job, which needs no device.
//!
//! `policy` and `forecast` are plain functions of the timings. `placing` joins them to devices,
//! leases and the clock, and `outlook` tells people what the next job will meet. A job is never run
//! twice to time it, and placement changes only where a job runs, never whether it succeeds.

mod choice;
mod curve;
mod forecast;
mod job;
mod learner;
mod outlook;
mod placing;
mod policy;
mod reason;
#[cfg(test)]
mod simulation;
mod timings;

use std::sync::Arc;

use gpuhost_settings::{Choice, Settings};

pub use self::choice::fastest;
pub use self::job::SizedWork;
pub use self::learner::Learner;
pub use self::outlook::{Standing, WorkOutlook, WorkPlace};
pub use self::timings::{Timings, Work, WorkId};
use crate::leases::Leases;
use crate::runtime::Runtime;
use crate::state::State;

/// The parts of a host that placement uses.
pub struct Placement {
    runtime: Arc<Runtime>,
    state: Arc<State>,
    leases: Arc<Leases>,
    pub learner: Arc<Learner>,
}

impl Placement {
    pub fn new(runtime: Arc<Runtime>, state: Arc<State>, leases: Arc<Leases>) -> Self {
        let learner = Learner::new(runtime.cache.clone(), &runtime.application);
        Placement { runtime, state, leases, learner }
    }
}

/// Whether named work is placed by its timings. A user's choice of a device is never overridden.
fn learns(settings: &Settings) -> bool {
    settings.learn_timings && settings.device == Choice::Auto
}
