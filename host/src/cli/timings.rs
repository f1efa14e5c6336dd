//! The command `timings`.

use std::process::ExitCode;
use std::time::Duration;

use gpuhost::{DeviceTimings, Host, Result, Standing, Status, WorkOutlook, WorkPlace, WorkTimings};
use serde_json::json;

use crate::arguments::TimingsAction;
use crate::listings::where_work_goes;
use crate::output::{Output, table, with_advice};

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
    let text = || {
        let learning = if status.learning { "on" } else { "off" };
        let mut parts = vec![format!("Learning is {learning}.")];
        parts.extend(status.work.iter().map(|outlook| work(outlook, &timings, &status)));
        if status.work.is_empty() {
            parts[0] += " So far no work has been timed.";
            parts.extend(where_work_goes(host, &status));
        }
        for barred in &status.barred_work {
            parts.push(with_advice(barred.reason.message(), barred.reason.advice()));
        }
        parts.join("\n\n")
    };
    out.report(json, text)
}

fn work(outlook: &WorkOutlook, all: &[WorkTimings], status: &Status) -> String {
    let own = all.iter().find(|it| it.work == outlook.work && it.owner == outlook.owner);
    let row = |place: &WorkPlace| {
        let device = status.devices.iter().find(|device| device.id == place.device);
        let name = device.map(|device| device.info.label()).unwrap_or_default();
        let mark = if place.device == outlook.device { '*' } else { ' ' };
        let timed = own.and_then(|own| own.devices.iter().find(|it| it.device == place.device));
        let start_up = timed.map(|timed| timed.start_up).filter(|time| !time.is_zero());
        vec![
            format!("{mark} {name}"),
            standing(place).into(),
            start_up.map_or("-".into(), time),
            timed.map_or("-".into(), |timed| smallest_and_largest(timed, outlook)),
        ]
    };
    let rows = table(&["  DEVICE", "STATE", "START-UP", "TIMES"], outlook.places.iter().map(row));
    let jobs = own.map_or(0, |own| own.jobs);
    let plural = if jobs == 1 { "" } else { "s" };
    format!("{} ({}), {jobs} job{plural}\n{outlook}\n{rows}", outlook.title, outlook.owner)
}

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

fn smallest_and_largest(timed: &DeviceTimings, outlook: &WorkOutlook) -> String {
    let mut ends: Vec<_> = timed.times.first().into_iter().chain(timed.times.last()).collect();
    ends.dedup();
    let point =
        |&(size, taken): &(u64, Duration)| format!("{} for {}", time(taken), outlook.amount(size));
    ends.into_iter().map(point).collect::<Vec<_>>().join(", ")
}

fn time(time: Duration) -> String {
    format!("{time:.1?}")
}
