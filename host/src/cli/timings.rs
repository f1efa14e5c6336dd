//! The command `timings`.
//!
//! *Named work* is work that an application has given a name, such as "blur". Each run of it is a
//! *job*, and has a *size*, such as a number of pixels. While *learning* is on, the host times the
//! jobs, and sends each to the device that has proved fastest. A work's *outlook* says where its
//! next job will go. It lists a *place* for each device that is present, and for software.

use std::process::ExitCode;
use std::time::Duration;

use gpuhost::{DeviceTimings, Host, Result, Standing, Status, WorkOutlook, WorkPlace, WorkTimings};
use serde_json::json;

use crate::arguments::TimingsAction;
use crate::listings::where_work_goes;
use crate::output::{Output, table, with_advice};

/// Carries out the action, if there is one, and then shows what has been learned of each work.
pub fn timings(host: &Host, action: Option<TimingsAction>, out: Output) -> Result<ExitCode> {
    match action {
        Some(TimingsAction::Forget) => host.forget_timings(),
        Some(TimingsAction::On) => host.set_learning(true)?,
        Some(TimingsAction::Off) => host.set_learning(false)?,
        None => {}
    }

    let status = host.settled_status();
    let timings = host.timings();
    let json = || {
        json!({
            "learning": status.learning,
            "work": status.work,
            "timings": timings,
            "barred_work": status.barred_work,
        })
    };
    out.report(json, || all_text(host, &status, &timings))
}

/// Whether learning is on, then a paragraph for each named work and for each bar.
fn all_text(host: &Host, status: &Status, timings: &[WorkTimings]) -> String {
    let learning = if status.learning { "on" } else { "off" };
    let mut paragraphs = Vec::new();
    if status.work.is_empty() {
        paragraphs.push(format!("Learning is {learning}. So far no work has been timed."));
        paragraphs.extend(where_work_goes(host, status));
    } else {
        paragraphs.push(format!("Learning is {learning}."));
        paragraphs.extend(status.work.iter().map(|outlook| work_text(outlook, timings, status)));
    }
    for barred in &status.barred_work {
        paragraphs.push(with_advice(barred.reason.message(), barred.reason.advice()));
    }
    paragraphs.join("\n\n")
}

/// One work's title, where its next job goes, and a table of what it takes on each device.
fn work_text(outlook: &WorkOutlook, all_timings: &[WorkTimings], status: &Status) -> String {
    let timings = all_timings
        .iter()
        .find(|timings| timings.work == outlook.work && timings.owner == outlook.owner);
    let rows = outlook.places.iter().map(|place| row(place, outlook, timings, status));
    let table = table(&["  DEVICE", "STATE", "START-UP", "TIMES"], rows);

    let jobs = timings.map_or(0, |timings| timings.jobs);
    let plural = if jobs == 1 { "" } else { "s" };
    format!("{} ({}), {jobs} job{plural}\n{outlook}\n{table}", outlook.title, outlook.owner)
}

/// One device's line in a work's table. A `*` marks the device to which the next job goes.
fn row(
    place: &WorkPlace,
    outlook: &WorkOutlook,
    timings: Option<&WorkTimings>,
    status: &Status,
) -> Vec<String> {
    let device = status.devices.iter().find(|device| device.id == place.device);
    let name = device.map(|device| device.info.label()).unwrap_or_default();
    let mark = if place.device == outlook.device { '*' } else { ' ' };

    let on_device = timings
        .and_then(|timings| timings.devices.iter().find(|timed| timed.device == place.device));
    let start_up = match on_device {
        Some(timed) if !timed.start_up.is_zero() => time_text(timed.start_up),
        _ => "-".into(),
    };
    let times = match on_device {
        Some(timed) => smallest_and_largest(timed, outlook),
        None => "-".into(),
    };
    vec![format!("{mark} {name}"), standing(place).into(), start_up, times]
}

/// The words for a device in the column STATE: whether it has been timed on this work, or why not.
/// "Checked" means that the work has a check of its results, which has passed on this device.
fn standing(place: &WorkPlace) -> &'static str {
    match place.standing {
        Standing::Timed if place.device.is_software() => "timed",
        Standing::Timed if place.is_checked => "timed, results checked",
        Standing::Timed => "timed, results unchecked",
        Standing::Untried => "not tried yet",
        Standing::SwitchedOff => "switched off",
        Standing::Barred => "barred",
        _ => "cannot run it",
    }
}

/// The times of the smallest and of the largest size that the device has run, each as "TIME for
/// SIZE". If it has run only one size, that is shown once.
fn smallest_and_largest(timed: &DeviceTimings, outlook: &WorkOutlook) -> String {
    let describe = |&(size, time): &(u64, Duration)| {
        format!("{} for {}", time_text(time), outlook.amount(size))
    };
    match &timed.times[..] {
        [] => String::new(),
        [smallest, .., largest] if smallest != largest => {
            format!("{}, {}", describe(smallest), describe(largest))
        }
        [only, ..] => describe(only),
    }
}

fn time_text(time: Duration) -> String {
    format!("{time:.1?}")
}
