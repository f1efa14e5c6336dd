//! Results on standard output, and everything else on standard error.

use std::io::{self, Write};
use std::process::ExitCode;

use comfy_table::{Table, presets};
use gpuhost::{DeviceId, Error, ErrorKind, Host, JobReport, Result};
use serde_json::{Value, json};

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    /// Prints a result in the form that was asked for.
    pub fn report(
        self,
        json: impl FnOnce() -> Value,
        text: impl FnOnce() -> String,
    ) -> Result<ExitCode> {
        let text = if self.json { format!("{:#}", json()) } else { text() };
        print(format!("{}\n", harmless(text.trim_end())).as_bytes())
    }

    /// As [`Output::report`], and exits with 1 unless `ok`.
    pub fn judge(
        self,
        ok: bool,
        json: impl FnOnce() -> Value,
        text: impl FnOnce() -> String,
    ) -> Result<ExitCode> {
        self.report(json, text).map(|code| if ok { code } else { ExitCode::FAILURE })
    }

    /// Prints why the command failed, and returns its exit code.
    pub fn failure(self, error: &Error) -> ExitCode {
        complain("error", error);
        if self.json {
            let _ = self.report(|| json!({"error": error}), String::new);
        }
        ExitCode::from(if error.kind() == ErrorKind::Invalid { 2 } else { 1 })
    }

    /// Prints where work ran and for how long, and on standard error why it ran there.
    pub fn work_done(self, host: &Host, report: &JobReport) -> Result<ExitCode> {
        let JobReport { summary, ran_on, fell_back, elapsed, choice, .. } = report;
        let fell_back = fell_back.as_ref();
        let place = |id: &DeviceId| match host.find_device(id.as_str()) {
            Ok(device) if !id.is_software() => format!("on {} ({id})", device.info.label()),
            _ if id.is_software() => "in software".into(),
            _ => format!("on {id}"),
        };
        if let Some(reason) = fell_back {
            complain(
                if ran_on.iter().all(DeviceId::is_software) {
                    "no GPU was used"
                } else {
                    "fell back"
                },
                reason,
            );
        }
        for device in ran_on.iter().filter_map(|id| host.find_device(id.as_str()).ok()) {
            if let Some(flaw) = device.unavoidable_flaw() {
                complain("warning", &flaw);
            }
        }
        choice.iter().for_each(|choice| note(&format!("ran {choice}")));
        let milliseconds = elapsed.as_secs_f64() * 1e3;
        self.report(
            || json!({
                "summary": summary, "ran_on": ran_on, "milliseconds": milliseconds,
                "fell_back": fell_back.map(Error::message), "fell_back_kind": fell_back.map(Error::kind),
                "choice": choice,
            }),
            || format!("{summary} {} in {milliseconds:.1} ms", ran_on.iter().map(place).collect::<Vec<_>>().join(" and ")),
        )
    }
}

/// A reader that has stopped reading, as `head` does, is no error.
pub fn print(bytes: &[u8]) -> Result<ExitCode> {
    match io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::io("write the result", cause))
        }
        _ => Ok(ExitCode::SUCCESS),
    }
}

/// Prints an error under a heading, then its advice.
pub fn complain(heading: &str, error: &Error) {
    note(&with_advice(&format!("{heading}: {error}"), error.advice()));
}

pub fn note(text: &str) {
    let _ = writeln!(io::stderr(), "{}", harmless(text));
}

pub fn with_advice(message: &str, advice: Option<&str>) -> String {
    advice.map_or_else(|| message.into(), |advice| format!("{message}\n  help: {advice}"))
}

/// Columns with no borders. A heading in capitals keeps it readable without colour.
pub fn table(heading: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .add_rows(Some(heading).filter(|it| !it.is_empty()))
        .add_rows(rows);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

/// Text from drivers, plugins and files must not steer the terminal.
fn harmless(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n' && c != '\t', "\u{fffd}")
}
