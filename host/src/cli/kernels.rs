//! The commands `build` and `cache`.

use std::process::ExitCode;

use bytesize::ByteSize;
use gpuhost::{BuildReport, Error, ErrorKind, Host, Result, Source};
use serde_json::{Value, json};

use crate::arguments::{CacheAction, Program};
use crate::output::Output;

/// Reads the program's files, and adds what `-I`, `-D` and `--options` say.
pub fn source(program: &Program) -> Result<Source> {
    let mut source = Source::new();
    for file in &program.files {
        source = source.file(file)?;
    }
    for folder in &program.include_folders {
        source = source.include_folder(folder);
    }
    for define in &program.defines {
        // A macro without a value is 1, as it is for a C compiler.
        let (name, value) = define.split_once('=').unwrap_or((define, "1"));
        source = source.define(name, value);
    }
    Ok(source.options(program.options.as_deref().unwrap_or("")))
}

/// Builds on the device that is named, or else on every enabled one. Exits with 1 if any fails.
pub fn build(host: &Host, program: &Program, out: Output) -> Result<ExitCode> {
    let source = source(program)?;
    let request = program.placement.request(host)?;
    let mut reports: Vec<_> = match request.exact_device() {
        Some(device) => vec![host.build_on(device, source)],
        None => host.build_everywhere(source)?.collect(),
    };
    if reports.is_empty() {
        return Err(why_no_device(host).about("there is no device to build on"));
    }
    // The reports come in the order in which the builds end, which varies.
    reports.sort_by(|a, b| a.device.cmp(&b.device));

    let all_built = reports.iter().all(|report| report.failure.is_none());
    out.report_pass_or_fail(
        all_built,
        || json!({"builds": reports.iter().map(build_json).collect::<Value>()}),
        || reports.iter().map(build_text).collect(),
    )
}

/// Why there was no device to build on: either none is ready, or the ready ones are disabled.
fn why_no_device(host: &Host) -> Error {
    match host.status().no_device {
        Some(reason) => reason,
        None => Error::new(ErrorKind::NoDevice, "every device is disabled")
            .with_advice("Enable one with `gpuhost enable`."),
    }
}

fn build_json(report: &BuildReport) -> Value {
    json!({
        "device": report.device,
        "ok": report.failure.is_none(),
        "cached": report.cached,
        "log": report.log,
    })
}

/// A line on how the build went, then the compiler's log. It ends with a line break.
fn build_text(report: &BuildReport) -> String {
    let BuildReport { device, log, .. } = report;
    if let Some(failure) = &report.failure {
        return format!("{device}: failed: {failure:#}\n");
    }
    let outcome = if report.cached { "ok, from the cache" } else { "ok" };
    let text = format!("{device}: {outcome}\n{log}");
    format!("{}\n", text.trim_end())
}

/// Shows what the kernel cache holds, after clearing it if that is asked for.
pub fn cache(host: &Host, action: Option<CacheAction>, out: Output) -> Result<ExitCode> {
    if action == Some(CacheAction::Clear) {
        host.clear_kernel_cache()?;
    }

    let usage = host.kernel_cache();
    let folder = usage.folder.display().to_string();
    let json = || {
        json!({
            "folder": folder,
            "entries": usage.entries,
            "bytes": usage.bytes,
            "limit_bytes": usage.limit_bytes,
        })
    };
    let text = || {
        let plural = if usage.entries == 1 { "" } else { "s" };
        let size = ByteSize(usage.bytes);
        let limit = ByteSize(usage.limit_bytes);
        format!("{} compiled program{plural}, {size} of {limit}, in {folder}", usage.entries)
    };
    out.report(json, text)
}
