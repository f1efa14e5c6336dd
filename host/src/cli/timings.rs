//! The command `timings`.

use std::ops::RangeInclusive;
use std::process::ExitCode;
use std::time::Duration;

use gpuhost::{DeviceTimings, Host, Result, WorkTimings};
use serde_json::json;

use crate::output::{Output, table, with_advice};

pub fn timings(host: &Host, forget: bool, out: Output) -> Result<ExitCode> {
    if forget {
        host.forget_timings();
    }
    let (works, barred) = (host.timings(), host.barred_work());
    let text = || {
        let mut parts: Vec<_> = works.iter().map(work).collect();
        if parts.is_empty() {
            parts.push("no work has been timed".into());
        }
        parts.extend(barred.iter().map(|it| with_advice(it.reason.message(), it.reason.advice())));
        parts.join("\n\n")
    };
    out.report(|| json!({"timings": works, "barred_work": barred}), text)
}

fn work(timings: &WorkTimings) -> String {
    let WorkTimings { work, owner, jobs, devices, .. } = timings;
    let heading = ["DEVICE", "START-UP", "TIMES", "FASTEST AT", "WITH START-UP"];
    let plural = if *jobs == 1 { "" } else { "s" };
    format!("{work} ({owner}), {jobs} job{plural}\n{}", table(&heading, devices.iter().map(row)))
}

fn row(device: &DeviceTimings) -> Vec<String> {
    let mut ends: Vec<_> = device.times.first().into_iter().chain(device.times.last()).collect();
    ends.dedup();
    let times: Vec<_> = ends.iter().map(|it| format!("{} at {}", time(it.1), size(it.0))).collect();
    vec![
        device.name.clone(),
        if device.start_up.is_zero() { "-".into() } else { time(device.start_up) },
        times.join(", "),
        sizes(&device.fastest_at),
        sizes(&device.fastest_cold_at),
    ]
}

fn sizes(ranges: &[RangeInclusive<u64>]) -> String {
    let range = |it: &RangeInclusive<u64>| match [it.start(), it.end()].map(|it| size(*it)) {
        [start, end] if start == end => start,
        [start, end] => format!("{start} to {end}"),
    };
    if ranges.is_empty() {
        "-".into()
    } else {
        ranges.iter().map(range).collect::<Vec<_>>().join(", ")
    }
}

fn size(size: u64) -> String {
    if size < 100_000 { size.to_string() } else { format!("{:.1e}", size as f64) }
}

fn time(time: Duration) -> String {
    format!("{time:.1?}")
}
