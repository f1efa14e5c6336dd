//! What the checks add up to. A problem is a check that failed.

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
    /// The same as data.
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
    pub fn diagnose(&self) -> Diagnosis {
        let core = self.core();
        core.runtime.cache.probe();
        let _ = core.leases.pool.entries();
        let status = self.settled_status();
        let mut checks = status.checks.clone();
        checks.extend(core.folders.named_plugins.iter().filter_map(|path| dead_end(path)));
        // A problem's message stands alone, but here each is shown after its subject.
        for check in &mut checks {
            if let Some(rest) = check.message.strip_prefix(&format!("the {}: ", check.subject)) {
                check.message = rest.into();
            }
        }
        let is_ready = |it: &&Device| it.state == DeviceState::Ready && !it.id.is_software();
        let ready = status.devices.iter().filter(is_ready).count();
        let verdict = verdict(&status, ready);
        Diagnosis { checks, healthy: ready > 0, verdict }
    }
}

fn verdict(status: &Status, ready: usize) -> String {
    if let Some(reason) = &status.no_device {
        return format!("No device is ready, so work runs in software: {}.", reason.message());
    }
    let problems = match status.problems.len() {
        0 => "no problems".into(),
        count => counted(count, "problem"),
    };
    let name = |id: &DeviceId| {
        let device = status.devices.iter().find(|device| device.id == *id);
        device.map(|device| device.info.label()).unwrap_or_default()
    };
    let mut places = name(&status.next_device);
    for work in status.work.iter().filter(|work| work.device != status.next_device) {
        places += &format!(", and {} to {}", work.title, name(&work.device));
    }
    format!("{} ready, {problems}. Work goes to {places}.", counted(ready, "device"))
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub(super) fn problems(checks: &[Check]) -> Vec<Problem> {
    let mut seen = std::collections::HashSet::new();
    // Without the library, every driver fails for that one reason.
    let is_new = |check: &&Check| {
        check.kind != Some(ErrorKind::NoLibrary) || seen.insert(check.message.clone())
    };
    let usual = Error::invalid("").with_action(ActionKind::Diagnose);
    let problem = |check: &Check| {
        let (advice, remedy) = match check.advice.clone() {
            // A back end from before there were remedies gives only advice.
            Some(text) if check.remedy == Remedy::default() => {
                (text.clone(), usual.clone().with_advice(text).remedy())
            }
            Some(text) => (text, check.remedy.clone()),
            None => (usual.advice().unwrap_or_default().into(), usual.remedy()),
        };
        let (source, message) = (check.subject.clone(), check.message.clone());
        let mut phrases = check.phrases.clone();
        if phrases.is_empty() {
            phrases = Error::invalid(&message).phrases();
        }
        Problem { source, kind: check.kind.unwrap_or_default(), message, advice, remedy, phrases }
    };
    checks
        .iter()
        .filter(|check| check.severity == Severity::Failure)
        .filter(is_new)
        .map(problem)
        .collect()
}

/// Only a note: an application may name a folder that exists once there are plugins for it.
fn dead_end(path: &Path) -> Option<Check> {
    let finding = Error::io(format_args!("search {}", path.display()), path.metadata().err()?)
        .with_advice("If you expect plugins there, check the path's spelling and permissions.");
    Some(Check::note("plugin path", &finding))
}
