//! What a worker prints: a driver's messages, and its kernels' `printf`.

use std::sync::Arc;

use gpuhost_worker::protocol::LOG_MARK;

use crate::text::clean;

/// How much of what one worker prints reaches the log, and the longest line.
const LIMIT: usize = 64 << 10;

/// Takes each line, without its end.
pub type OutputSink = Arc<dyn Fn(&str) + Send + Sync>;

pub struct Output {
    name: String,
    sink: Option<OutputSink>,
    logged_bytes: usize,
    /// The start of a line, which a driver may print a word at a time.
    held: Vec<u8>,
    last_line: String,
}

impl Output {
    pub fn new(name: &str, sink: Option<OutputSink>) -> Self {
        let (logged_bytes, held, last_line) = Default::default();
        Output { name: name.into(), sink, logged_bytes, held, last_line }
    }

    pub fn take(&mut self, bytes: &[u8]) {
        self.held.extend(bytes);
        let lines = self.held.iter().rposition(|&byte| byte == b'\n').map(|end| end + 1);
        self.pass_on(lines.unwrap_or(if self.held.len() < LIMIT { 0 } else { self.held.len() }));
    }

    /// Passes on the rest, and returns the last line.
    pub fn finish(mut self) -> String {
        self.pass_on(self.held.len());
        clean(&self.last_line, 200)
    }

    fn pass_on(&mut self, len: usize) {
        let text = String::from_utf8_lossy(self.held.drain(..len).as_slice()).into_owned();
        for line in text.lines() {
            // A compiler's count of its messages. They are in the build's log, and explain no crash.
            if line.starts_with(|c: char| c.is_ascii_digit()) && line.ends_with(" generated.") {
                continue;
            }
            let own_event = line.strip_prefix(LOG_MARK);
            if let (Some(sink), None) = (&self.sink, own_event) {
                sink(line);
            }
            let line = own_event.unwrap_or(line);
            if line.trim().is_empty() {
                continue;
            }
            line.clone_into(&mut self.last_line);
            if self.logged_bytes < LIMIT {
                self.logged_bytes += line.len() + 1;
                let is_last = self.logged_bytes >= LIMIT;
                let line =
                    if is_last { "further output is dropped".into() } else { clean(line, 500) };
                tracing::info!(target: "gpuhost::driver", worker = self.name, "{line}");
            }
        }
    }
}
