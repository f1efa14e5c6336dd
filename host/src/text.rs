//! Text from drivers and plugins, made fit to show.

/// One line of at most `limit` characters, with no control character and no padding.
pub fn clean(text: &str, limit: usize) -> String {
    let reorders = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let words = text.split(|c: char| c.is_whitespace() || c.is_control() || reorders(c));
    let line = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
    match line.char_indices().nth(limit) {
        Some(_) => line.chars().take(limit - 1).chain(['…']).collect(),
        None => line,
    }
}

/// A time as people write it, to the millisecond.
pub fn time(time: std::time::Duration) -> impl std::fmt::Display {
    humantime::format_duration(std::time::Duration::new(
        time.as_secs(),
        time.subsec_millis() * 1_000_000,
    ))
}
