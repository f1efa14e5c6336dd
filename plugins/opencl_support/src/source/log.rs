//! Puts the user's own file names and line numbers into a compiler's log.

use std::path::{MAIN_SEPARATOR, Path};

/// What NVIDIA's and Oclgrind's compilers, which ignore `#line`, call the text that they are given.
const WHOLE_TEXT: [&str; 2] = ["<kernel>:", "input.cl:"];

#[derive(Default)]
pub struct Names {
    /// Each path that the compiler was given, with the user's name for it.
    paths: Vec<(String, String)>,
    /// Each part's name, after the number of lines that stand before it in the text.
    parts: Vec<(usize, String)>,
}

impl Names {
    pub(super) fn add(&mut self, path: &Path, name: &str) {
        if path.is_absolute() && path.parent().is_some() {
            self.paths.push((path.to_string_lossy().into(), name.replace(MAIN_SEPARATOR, "/")));
        }
    }

    /// Adds a part to `text`, under its own name.
    pub(super) fn append(&mut self, text: &mut Vec<u8>, name: &str, part: &[u8]) {
        // `?` is escaped because OpenCL C has trigraphs.
        let escaped = name.replace('\\', "\\\\").replace('"', "\\\"").replace('?', "\\?");
        text.extend(format!("#line 1 \"{}\"\n", escaped.replace(char::is_control, " ")).bytes());
        self.parts.push((text.iter().filter(|&&byte| byte == b'\n').count(), name.into()));
        // The second line end is for a last line that a backslash continues.
        text.extend(part.iter().chain(b"\n\n"));
    }

    /// `prelude` is what the compiler was given before the text.
    pub fn restore(&self, log: &str, prelude: &str) -> String {
        let prelude_lines = prelude.lines().count();
        let mut log = log.to_owned();
        // Where one of the user's parts has such a name, the log may be right as it is.
        let is_free = |label: &&str| !self.parts.iter().any(|(_, it)| format!("{it}:") == *label);
        for label in WHOLE_TEXT.into_iter().filter(is_free) {
            let mut pieces = log.split(label);
            let first = pieces.next().unwrap_or_default().to_owned();
            log = pieces.fold(first, |done, piece| {
                let is_longer_name = done.ends_with(|c: char| !c.is_whitespace());
                let own = self.position(piece, prelude_lines).filter(|_| !is_longer_name);
                done + &own.unwrap_or_else(|| format!("{label}{piece}"))
            });
        }
        let mut paths: Vec<_> = self.paths.iter().collect();
        paths.sort_by_key(|(path, _)| std::cmp::Reverse(path.len()));
        paths.into_iter().fold(log, |log, (path, name)| log.replace(path, name))
    }

    /// `text`, which starts with a line number in the whole text, from the part's name on.
    fn position(&self, text: &str, prelude_lines: usize) -> Option<String> {
        let rest = text.trim_start_matches(|c: char| c.is_ascii_digit());
        let line: usize = text[..text.len() - rest.len()].parse().ok()?;
        let line = line.checked_sub(prelude_lines)?;
        let (before, name) = self.parts.iter().rfind(|(before, _)| *before < line)?;
        Some(format!("{name}:{}{rest}", line - before))
    }
}
