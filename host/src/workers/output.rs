//! What a worker prints: a driver's messages, and its kernels' `printf`.
//!
//! Each line goes to the host's log. It also goes to the *sink*, if the application has set that
//! callback to take the output.

use std::sync::Arc;

use gpuhost_worker::protocol::LOG_MARK;

use crate::text::clean;

/// How much of what one worker prints reaches the log.
const MOST_LOGGED_BYTES: usize = 64 << 10;
/// Text of this length is passed on even if its line has not ended.
const LONGEST_LINE_BYTES: usize = 64 << 10;
/// A line is cut to this length for the log.
const LOGGED_LINE_LENGTH: usize = 500;
/// The last line is cut to this length, since it becomes part of an error message.
const LAST_LINE_LENGTH: usize = 200;

/// Takes each line that a driver or a kernel prints, without its line break.
pub type OutputSink = Arc<dyn Fn(&str) + Send + Sync>;

/// Splits one worker's output into lines, and passes them to the log and to the sink.
pub struct Output {
    /// The worker's name in the log.
    name: String,
    sink: Option<OutputSink>,
    logged_bytes: usize,
    /// The start of a line, which a driver may print a word at a time.
    pending: Vec<u8>,
    /// The last line that was not blank. It often explains a crash.
    last_line: String,
}

impl Output {
    pub fn new(name: &str, sink: Option<OutputSink>) -> Self {
        Output {
            name: name.into(),
            sink,
            logged_bytes: 0,
            pending: Vec::new(),
            last_line: String::new(),
        }
    }

    /// Takes more output, and passes on the lines that it completes. A very long line is passed on
    /// before it has ended, so that a worker cannot fill the host's memory.
    pub fn take(&mut self, bytes: &[u8]) {
        self.pending.extend(bytes);
        if let Some(last_break) = self.pending.iter().rposition(|&byte| byte == b'\n') {
            self.pass_on(last_break + 1);
        } else if self.pending.len() >= LONGEST_LINE_BYTES {
            self.pass_on(self.pending.len());
        }
    }

    /// Passes on the rest. Returns the last line that was not blank, shortened for an error
    /// message.
    pub fn finish(mut self) -> String {
        self.pass_on(self.pending.len());
        clean(&self.last_line, LAST_LINE_LENGTH)
    }

    /// Passes on the first `len` pending bytes.
    fn pass_on(&mut self, len: usize) {
        let text = String::from_utf8_lossy(&self.pending[..len]).into_owned();
        self.pending.drain(..len);
        for line in text.lines() {
            self.pass_on_line(line);
        }
    }

    /// Gives one line to the sink and to the log, and remembers it, since the last line often
    /// explains a crash.
    fn pass_on_line(&mut self, line: &str) {
        if is_compiler_summary(line) {
            return;
        }

        // The plugin in the worker prints its log events too, after a mark. Those are only logged.
        let plugin_event = line.strip_prefix(LOG_MARK);
        if plugin_event.is_none()
            && let Some(sink) = &self.sink
        {
            sink(line);
        }

        let line = plugin_event.unwrap_or(line);
        if !line.trim().is_empty() {
            line.clone_into(&mut self.last_line);
            self.log(line);
        }
    }

    /// Logs a line, unless the worker has printed [`MOST_LOGGED_BYTES`] already, so that it cannot
    /// flood the log. The line that reaches the limit is replaced with a notice of that.
    fn log(&mut self, line: &str) {
        if self.logged_bytes >= MOST_LOGGED_BYTES {
            return;
        }
        self.logged_bytes += line.len() + 1;
        let line = if self.logged_bytes < MOST_LOGGED_BYTES {
            clean(line, LOGGED_LINE_LENGTH)
        } else {
            "further output is dropped".into()
        };
        tracing::info!(target: "gpuhost::driver", worker = self.name, "{line}");
    }
}

/// Whether a line is a compiler's count of its messages, such as "2 warnings generated.". The
/// messages are in the build's log, and the count explains no crash.
fn is_compiler_summary(line: &str) -> bool {
    line.starts_with(|first: char| first.is_ascii_digit()) && line.ends_with(" generated.")
}
