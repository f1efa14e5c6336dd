//! Puts the user's own file names and line numbers into a log whose compiler ignores `#line`.

/// What NVIDIA's and Oclgrind's compilers call the text that they were given.
const WHOLE_TEXT: [&str; 2] = ["<kernel>", "input.cl"];

/// `log`, with each position in `text` replaced by the one that the `#line` above it gives.
pub fn with_own_positions(log: &str, text: &str) -> String {
    // Where one of the user's files has such a name, the log may be right as it is.
    let is_used = |name: &&&str| log.contains(**name) && !text.contains(&format!("{name}\"\n"));
    let Some(name) = WHOLE_TEXT.iter().find(is_used) else { return log.into() };
    let label = format!("{name}:");
    let mut parts = log.split(&label);
    let mut result = parts.next().unwrap_or_default().to_owned();
    let marks: Vec<_> = (1..).zip(text.lines()).filter_map(mark).collect();
    for part in parts {
        let (digits, rest) =
            part.split_at(part.find(|c: char| !c.is_ascii_digit()).unwrap_or(part.len()));
        let own = digits.parse::<usize>().ok().and_then(|line| {
            let (at, first, name) = marks[..marks.partition_point(|(at, ..)| *at < line)].last()?;
            Some(format!("{name}:{}", first.saturating_add(line - at - 1)))
        });
        result.extend([&own.unwrap_or_else(|| format!("{label}{digits}")), rest]);
    }
    result
}

/// Where a `#line` stands, the number that it gives the next line, and its file.
fn mark((at, line): (usize, &str)) -> Option<(usize, usize, String)> {
    let (first, name) = line.strip_prefix("#line ")?.split_once(" \"")?;
    let name =
        name.strip_suffix('"')?.replace("\\\"", "\"").replace("\\?", "?").replace("\\\\", "\\");
    Some((at, first.parse().ok()?, name))
}

#[cfg(test)]
mod tests {
    use gpuhost_plugin_api::Source;

    #[test]
    fn positions_in_the_flattened_text_become_the_users_own() {
        let source = Source::new()
            .text("main.cl", "\n#include \"a b.h\"\n\nsecond")
            .header("a b.h", "\nfirst")
            .define("A", 1);
        let text = crate::includes::flatten(&source).unwrap().text;
        let line = |word| 1 + text.lines().position(|line| line == word).unwrap();
        let log = format!(
            "<kernel>:{}:3: error\nx.h:9: note\n<kernel>:{}:1: <kernel>:?",
            line("first"),
            line("second")
        );
        assert_eq!(
            super::with_own_positions(&log, &text),
            "a b.h:2:3: error\nx.h:9: note\nmain.cl:4:1: <kernel>:?"
        );
    }
}
