//! Puts the user's own file names and line numbers into a compiler's log.
//!
//! The compiler sees neither. It gets one *whole text*, which joins the source's *parts*: the texts
//! and files that the application gave. It also reads some headers from temporary copies.

use std::cmp::Reverse;
use std::path::{MAIN_SEPARATOR, Path};

/// What NVIDIA's and Oclgrind's compilers call the text that they are given. They ignore `#line`,
/// so the line number after such a label counts from the start of the whole text.
const WHOLE_TEXT_LABELS: [&str; 2] = ["<kernel>:", "input.cl:"];

/// How the paths and lines that the compiler sees correspond to the user's.
#[derive(Default)]
pub struct Names {
    /// Each path that the compiler was given, with the user's name for it.
    paths: Vec<(String, String)>,
    parts: Vec<PartStart>,
}

/// Where one of the source's parts begins in the whole text.
struct PartStart {
    name: String,
    lines_before: usize,
}

impl Names {
    /// Notes that the user knows `path` as `name`. An empty path or a root is left out, since it
    /// would match all over the log.
    pub(super) fn add(&mut self, path: &Path, name: &str) {
        if path.is_absolute() && path.parent().is_some() {
            self.paths.push((path.to_string_lossy().into(), name.replace(MAIN_SEPARATOR, "/")));
        }
    }

    /// Appends a part to the whole `text`, after a `#line` directive that gives the compiler its
    /// name. Some compilers ignore `#line`, so the line at which the part starts is noted too.
    pub(super) fn append(&mut self, text: &mut Vec<u8>, name: &str, part: &[u8]) {
        // The name becomes a C string. `?` is escaped too, because `??` can start a trigraph.
        let escaped = name.replace('\\', "\\\\").replace('"', "\\\"").replace('?', "\\?");
        let escaped = escaped.replace(char::is_control, " ");
        text.extend(format!("#line 1 \"{escaped}\"\n").bytes());

        let lines_before = text.iter().filter(|&&byte| byte == b'\n').count();
        self.parts.push(PartStart { name: name.into(), lines_before });

        text.extend(part);
        // Two line ends, because a backslash at the end of the part would swallow the first.
        text.extend(b"\n\n");
    }

    /// Rewrites a compiler's log with the user's file names and line numbers. `prelude` is what the
    /// compiler got before the whole text, whose lines it has counted too.
    pub fn restore(&self, log: &str, prelude: &str) -> String {
        let prelude_lines = prelude.lines().count();
        let mut log = log.to_owned();

        // Compilers that ignore `#line` give positions in the whole text, as in `<kernel>:12`.
        for label in WHOLE_TEXT_LABELS {
            // If one of the user's parts has this very name, the log may be right as it is.
            let is_a_parts_name = self.parts.iter().any(|part| format!("{}:", part.name) == label);
            if !is_a_parts_name {
                log = self.restore_positions(&log, label, prelude_lines);
            }
        }

        // Headers get the user's names in place of their paths. The longest path goes first, since
        // a shorter one may be its beginning.
        let mut paths: Vec<_> = self.paths.iter().collect();
        paths.sort_by_key(|(path, _)| Reverse(path.len()));
        for (path, name) in paths {
            log = log.replace(path, name);
        }
        log
    }

    /// Replaces each position in the whole text by one in a part: `<kernel>:12` may become
    /// `a.cl:3`. `label` is the compiler's name for the whole text, here `<kernel>:`.
    fn restore_positions(&self, log: &str, label: &str, prelude_lines: usize) -> String {
        let mut pieces = log.split(label);
        let mut restored = pieces.next().unwrap_or_default().to_owned();
        for after_label in pieces {
            // The label may be only the end of another name, as in `my_input.cl:`.
            let is_in_longer_name = restored.ends_with(|c: char| !c.is_whitespace());
            match self.position_in_part(after_label, prelude_lines) {
                Some(position) if !is_in_longer_name => restored += &position,
                _ => {
                    restored += label;
                    restored += after_label;
                }
            }
        }
        restored
    }

    /// Turns `text`, which starts with a line number in the whole text, into `part:line` followed
    /// by the rest of `text`. Returns `None` if there is no number, or the line is in no part.
    fn position_in_part(&self, text: &str, prelude_lines: usize) -> Option<String> {
        let rest = text.trim_start_matches(|c: char| c.is_ascii_digit());
        let digits = &text[..text.len() - rest.len()];
        let line = digits.parse::<usize>().ok()?.checked_sub(prelude_lines)?;

        let part = self.parts.iter().rfind(|part| part.lines_before < line)?;
        Some(format!("{}:{}{rest}", part.name, line - part.lines_before))
    }
}
