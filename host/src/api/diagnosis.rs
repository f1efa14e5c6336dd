//! What the checks add up to: the list of problems, and a conclusion in one line.
//!
//! A problem is a check that failed.

use std::collections::HashSet;
use std::path::Path;

use gpuhost_plugin_api::backend::{Check, Severity};
use gpuhost_plugin_api::{ActionKind, DeviceId, Error, ErrorKind, Phrase, Remedy};
use serde::Serialize;

use super::{Host, Status};
use crate::registry::{Device, DeviceState};

/// Something that is wrong, and what to do about it.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Problem {
    /// What it is about, such as `driver nvidia` or `settings`.
    pub source: String,
    /// Its sort, which is a stable word in JSON.
    pub kind: ErrorKind,
    /// What happened.
    pub message: String,
    /// What to do about it.
    pub advice: String,
    /// The advice as data, from which an application can make buttons.
    pub remedy: Remedy,
    /// The parts of the message, as [`Error::phrases`] gives them.
    pub phrases: Vec<Phrase>,
}

/// The result of [`Host::diagnose`].
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Diagnosis {
    /// Every check, passed or not.
    pub checks: Vec<Check>,
    /// Whether a device other than software is ready.
    pub healthy: bool,
    /// The conclusion, in one line.
    pub verdict: String,
}

impl Host {
    /// Checks plugins, drivers, devices, the machine, the settings and the folders, once every
    /// driver has its verdict. Call [`Host::rescan`] first to trust no remembered verdict.
    ///
    /// ```no_run
    /// # let host = gpuhost::Host::start("photo-lab")?;
    /// let diagnosis = host.diagnose();
    /// for check in &diagnosis.checks {
    ///     println!("{check}");
    /// }
    /// println!("{}", diagnosis.verdict);
    /// # Ok::<(), gpuhost::Error>(())
    /// ```
    pub fn diagnose(&self) -> Diagnosis {
        let core = self.core();
        // Trouble with the cache folder or the lease folder is recorded only when the folder is
        // used. So use both now, for the sake of their checks.
        core.runtime.cache.probe();
        let _ = core.leases.pool.entries();

        let status = self.settled_status();
        let mut checks = status.checks.clone();
        checks.extend(core.folders.named_plugins.iter().filter_map(|path| check_plugin_path(path)));

        // A message may start with its subject, so that it can stand alone as a problem. Here each
        // message is shown after its subject, which would then be said twice.
        for check in &mut checks {
            if let Some(rest) = check.message.strip_prefix(&format!("the {}: ", check.subject)) {
                check.message = rest.into();
            }
        }

        let is_ready =
            |device: &&Device| device.state == DeviceState::Ready && !device.id.is_software();
        let ready_devices = status.devices.iter().filter(is_ready).count();
        let conclusion = conclusion(&status, ready_devices);
        Diagnosis { checks, healthy: ready_devices > 0, verdict: conclusion }
    }
}

/// The last line of a diagnosis: what is ready, how many problems there are, and where work goes.
fn conclusion(status: &Status, ready_devices: usize) -> String {
    if let Some(reason) = &status.no_device {
        return format!("No device is ready, so work runs in software: {}.", reason.message());
    }
    let devices = counted(ready_devices, "device");
    let problems = match status.problems.len() {
        0 => "no problems".into(),
        count => counted(count, "problem"),
    };

    let name_of = |id: &DeviceId| {
        let device = status.devices.iter().find(|device| device.id == *id);
        device.map(|device| device.info.label()).unwrap_or_default()
    };
    // Work that has been timed can go to another device than the rest, so list those too.
    let mut places = name_of(&status.next_device);
    for work in &status.work {
        if work.device != status.next_device {
            places += &format!(", and {} to {}", work.title, name_of(&work.device));
        }
    }
    format!("{devices} ready, {problems}. Work goes to {places}.")
}

/// Such as "1 device" or "2 devices".
fn counted(count: usize, noun: &str) -> String {
    let plural = if count == 1 { "" } else { "s" };
    format!("{count} {noun}{plural}")
}

/// The checks that failed, as problems.
pub(super) fn problems(checks: &[Check]) -> Vec<Problem> {
    let mut problems = Vec::new();
    let mut missing_libraries = HashSet::new();
    for check in checks.iter().filter(|check| check.severity == Severity::Failure) {
        // Without a GPU API's library, all of its drivers fail for the same reason. List it once.
        if check.kind == Some(ErrorKind::NoLibrary) && !missing_libraries.insert(&check.message) {
            continue;
        }
        problems.push(problem_of(check));
    }
    problems
}

/// Turns a failed check into a problem.
///
/// A problem always has advice, a remedy and phrases (its message in parts, for translation). A
/// check may lack any of them, so the missing ones are filled in.
fn problem_of(check: &Check) -> Problem {
    let (advice, remedy) = advice_and_remedy(check);
    // An error that is made from a plain text has that text as its one phrase.
    let phrases = if check.phrases.is_empty() {
        Error::invalid(&check.message).phrases()
    } else {
        check.phrases.clone()
    };
    Problem {
        source: check.subject.clone(),
        kind: check.kind.unwrap_or_default(),
        message: check.message.clone(),
        advice,
        remedy,
        phrases,
    }
}

/// What to do about a failed check: as text, and as a remedy, which is the same advice as data.
fn advice_and_remedy(check: &Check) -> (String, Remedy) {
    // `Error` has the code that makes a remedy, so an error with no message is used for that.
    let blank = Error::invalid("");
    match check.advice.clone() {
        // A back end from before there were remedies gives only the text.
        Some(advice) if check.remedy == Remedy::default() => {
            let remedy = blank.with_advice(advice.clone()).remedy();
            (advice, remedy)
        }
        Some(advice) => (advice, check.remedy.clone()),
        // With no advice at all, suggest running a diagnosis.
        None => {
            let suggestion = blank.with_action(ActionKind::Diagnose);
            (suggestion.advice().unwrap_or_default().into(), suggestion.remedy())
        }
    }
}

/// Returns a note if a path that was named for plugins cannot be reached. That is no failure, since
/// an application may name a folder that exists only once there are plugins for it.
fn check_plugin_path(path: &Path) -> Option<Check> {
    let Err(cause) = path.metadata() else { return None };
    let finding = Error::io(format_args!("search {}", path.display()), cause)
        .with_advice("If you expect plugins there, check the path's spelling and permissions.");
    Some(Check::note("plugin path", &finding))
}
