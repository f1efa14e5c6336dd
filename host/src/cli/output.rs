//! How the command prints: results on standard output, and everything else on standard error.
//!
//! Drivers, plugins and files supply much of the text. Its control characters are replaced, so that
//! it cannot send commands to the terminal.

use std::io::{self, Write};
use std::process::ExitCode;

use comfy_table::{Table, presets};
use gpuhost::{DeviceId, Error, ErrorKind, Host, JobReport, Result};
use serde_json::{Value, json};

/// The exit code for a mistake in what the user gave, as clap has it.
const USAGE_ERROR: u8 = 2;

/// Prints results as text, or as JSON if `--json` was given.
#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    /// Prints a result in the form that was asked for. Only that form's closure is called.
    pub fn report(
        self,
        json: impl FnOnce() -> Value,
        text: impl FnOnce() -> String,
    ) -> Result<ExitCode> {
        let text = if self.json { format!("{:#}", json()) } else { text() };
        print(format!("{}\n", without_controls(text.trim_end())).as_bytes())
    }

    /// As [`Output::report`], and exits with 1 unless `has_passed`.
    pub fn report_pass_or_fail(
        self,
        has_passed: bool,
        json: impl FnOnce() -> Value,
        text: impl FnOnce() -> String,
    ) -> Result<ExitCode> {
        let code = self.report(json, text)?;
        Ok(if has_passed { code } else { ExitCode::FAILURE })
    }

    /// Prints why the command failed, and returns its exit code: 2 for a mistake in what the user
    /// gave, and otherwise 1. With `--json`, the error also goes to standard output as JSON.
    pub fn failure(self, error: &Error) -> ExitCode {
        complain("error", error);
        if self.json {
            let _ = self.report(|| json!({"error": error}), String::new);
        }
        if error.kind() == ErrorKind::Invalid { USAGE_ERROR.into() } else { ExitCode::FAILURE }
    }

    /// Prints where work ran and for how long, and on standard error why it ran there.
    pub fn report_work(self, host: &Host, report: &JobReport) -> Result<ExitCode> {
        explain_placement(host, report);

        let JobReport { summary, ran_on, fell_back, elapsed, choice, .. } = report;
        let milliseconds = elapsed.as_secs_f64() * 1e3;
        let json = || {
            json!({
                "summary": summary,
                "ran_on": ran_on,
                "milliseconds": milliseconds,
                "fell_back": fell_back.as_ref().map(Error::message),
                "fell_back_kind": fell_back.as_ref().map(Error::kind),
                "choice": choice,
            })
        };
        let text = || {
            let places: Vec<_> = ran_on.iter().map(|id| describe_place(host, id)).collect();
            format!("{summary} {} in {milliseconds:.1} ms", places.join(" and "))
        };
        self.report(json, text)
    }
}

/// Says on standard error why work ran where it did, and warns of any flaw of those devices.
fn explain_placement(host: &Host, report: &JobReport) {
    if let Some(reason) = &report.fell_back {
        let is_all_software = report.ran_on.iter().all(DeviceId::is_software);
        let heading = if is_all_software { "no GPU was used" } else { "fell back" };
        complain(heading, reason);
    }
    // An unavoidable flaw is one that any kernel may meet, so the result may be wrong.
    for id in &report.ran_on {
        if let Ok(device) = host.find_device(id.as_str())
            && let Some(flaw) = device.unavoidable_flaw()
        {
            complain("warning", &flaw);
        }
    }
    if let Some(choice) = &report.choice {
        note(&format!("ran {choice}"));
    }
}

/// "in software", or "on" with the device's name and id.
fn describe_place(host: &Host, id: &DeviceId) -> String {
    if id.is_software() {
        return "in software".into();
    }
    match host.find_device(id.as_str()) {
        Ok(device) => format!("on {} ({id})", device.info.label()),
        Err(_) => format!("on {id}"),
    }
}

/// Writes to standard output. A reader that has stopped reading, as `head` does, is no error.
pub fn print(bytes: &[u8]) -> Result<ExitCode> {
    let mut stdout = io::stdout();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::io("write the result", cause))
        }
        _ => Ok(ExitCode::SUCCESS),
    }
}

/// Prints an error under a heading, then its advice, on standard error.
pub fn complain(heading: &str, error: &Error) {
    note(&with_advice(&format!("{heading}: {error}"), error.advice()));
}

/// Prints a line on standard error.
pub fn note(text: &str) {
    let _ = writeln!(io::stderr(), "{}", without_controls(text));
}

/// The message, with any advice on a `help:` line below it.
pub fn with_advice(message: &str, advice: Option<&str>) -> String {
    match advice {
        Some(advice) => format!("{message}\n  help: {advice}"),
        None => message.into(),
    }
}

/// Lays rows out in columns with no borders, two spaces apart. `heading` may be empty.
pub fn table(heading: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    if !heading.is_empty() {
        table.add_row(heading);
    }
    table.add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

/// Replaces the control characters that could send commands to the terminal. Line breaks and tabs
/// stay.
fn without_controls(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n' && c != '\t', "\u{fffd}")
}
