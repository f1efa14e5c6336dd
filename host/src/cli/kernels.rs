//! The commands `build` and `cache`.

use std::process::ExitCode;

use bytesize::ByteSize;
use gpuhost::{BuildReport, Error, ErrorKind, Host, Result, Source};
use serde_json::{Value, json};

use crate::arguments::Program;
use crate::output::Output;

pub fn source(program: &Program) -> Result<Source> {
    let source = program.files.iter().try_fold(Source::new(), Source::file)?;
    let source = program.include_folders.iter().fold(source, Source::include_folder);
    let defines =
        program.defines.iter().map(|define| define.split_once('=').unwrap_or((define, "1")));
    Ok(defines
        .fold(source, |source, (name, value)| source.define(name, value))
        .options(program.options.as_deref().unwrap_or("")))
}

pub fn build(host: &Host, program: &Program, out: Output) -> Result<ExitCode> {
    let source = source(program)?;
    let mut reports: Vec<_> = match program.placement.request(host)?.exact_device() {
        Some(device) => vec![host.build_on(device, source)],
        None => host.build_everywhere(source)?.collect(),
    };
    if reports.is_empty() {
        let disabled = || {
            Error::new(ErrorKind::NoDevice, "every device is disabled")
                .with_advice("Enable one with `gpuhost enable`.")
        };
        return Err(host
            .status()
            .no_device
            .unwrap_or_else(disabled)
            .about("there is no device to build on"));
    }
    reports.sort_by(|a, b| a.device.cmp(&b.device));
    let json = |it: &BuildReport| json!({"device": it.device, "ok": it.failure.is_none(), "cached": it.cached, "log": it.log});
    let text = |it: &BuildReport| match &it.failure {
        Some(failure) => format!("{}: failed: {failure:#}\n", it.device),
        None => {
            format!(
                "{}: {}\n{}",
                it.device,
                if it.cached { "ok, from the cache" } else { "ok" },
                it.log
            )
            .trim_end()
            .to_owned()
                + "\n"
        }
    };
    let ok = reports.iter().all(|report| report.failure.is_none());
    out.judge(
        ok,
        || json!({"builds": reports.iter().map(json).collect::<Value>()}),
        || reports.iter().map(text).collect(),
    )
}

pub fn cache(host: &Host, clear: bool, out: Output) -> Result<ExitCode> {
    if clear {
        host.clear_kernel_cache()?;
    }
    let usage = host.kernel_cache();
    let (size, limit, folder) =
        (ByteSize(usage.bytes), ByteSize(usage.limit_bytes), usage.folder.display().to_string());
    out.report(
        || json!({"folder": folder, "entries": usage.entries, "bytes": usage.bytes, "limit_bytes": usage.limit_bytes}),
        || format!("{} compiled program{}, {size} of {limit}, in {folder}", usage.entries, if usage.entries == 1 { "" } else { "s" }),
    )
}
