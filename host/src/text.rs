//! Text from drivers and plugins, made fit to show.

use std::fmt::Display;
use std::time::Duration;

/// The most characters that are shown of a name, an id or a version.
pub const NAME_LIMIT: usize = 64;
/// The most characters that are shown of a description or a reason.
pub const SENTENCE_LIMIT: usize = 300;

/// Makes a text into one line of at most `limit` characters. Each run of white space and control
/// characters becomes one space, or is dropped at either end. A longer text is cut, and ends with
/// an ellipsis.
pub fn clean(text: &str, limit: usize) -> String {
    let words: Vec<_> = text.split(is_separator).filter(|word| !word.is_empty()).collect();
    let line = words.join(" ");
    if line.chars().count() <= limit {
        return line;
    }

    let mut shortened: String = line.chars().take(limit - 1).collect();
    shortened.push('…');
    shortened
}

/// Whether [`clean`] treats a character as a gap between words.
fn is_separator(character: char) -> bool {
    // These set the direction of writing, and so could reorder the text around them.
    let is_bidirectional_control =
        matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    character.is_whitespace() || character.is_control() || is_bidirectional_control
}

/// A time as people write it, to the millisecond.
pub fn time(time: Duration) -> impl Display {
    // `humantime` would show microseconds and nanoseconds too, so they are dropped.
    let seconds = Duration::from_secs(time.as_secs());
    let milliseconds = Duration::from_millis(time.subsec_millis().into());
    humantime::format_duration(seconds + milliseconds)
}
