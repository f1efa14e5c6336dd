//! The keys that each table has, and how their values are read.
//!
//! The `config` crate converts between types silently, and does not know a value's line. So every
//! value is checked before `config` sees it.

use std::time::Duration;

use config::ValueKind;

/// The largest value of a [`Type::Count`].
const MAX_COUNT: u64 = 1024;
/// [`nearest`] compares only this many characters of a word, which bounds its time.
const MAX_COMPARED_CHARS: usize = 64;

/// What a key takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Type {
    Switch,
    Text,
    Time,
    Size,
    Count,
    Pattern,
}

/// The keys of one table, each with its type.
pub(crate) type Keys = &'static [(&'static str, Type)];

/// The single values at the top of a file.
pub(crate) const TOP: Keys = &[
    ("version", Type::Count),
    ("enabled", Type::Switch),
    ("device", Type::Text),
    ("learn_timings", Type::Switch),
    ("check_every_job", Type::Switch),
    ("verify_timeout", Type::Time),
    ("hang_timeout", Type::Time),
    ("build_timeout", Type::Time),
    ("idle_timeout", Type::Time),
    ("memory_headroom", Type::Size),
    ("kernel_cache_size", Type::Size),
];

/// A `[[devices]]` entry.
pub(crate) const DEVICE: Keys =
    &[("id", Type::Text), ("name", Type::Text), ("enabled", Type::Switch), ("slots", Type::Count)];

/// A `[[deny]]` entry.
pub(crate) const DENY: Keys = &[
    ("driver", Type::Pattern),
    ("platform", Type::Pattern),
    ("vendor", Type::Pattern),
    ("name", Type::Pattern),
    ("driver_version", Type::Pattern),
    ("reason", Type::Text),
];

/// The type of `key`, if it is among `keys`.
pub(crate) fn type_of(key: &str, keys: Keys) -> Option<Type> {
    keys.iter().find(|(known, _)| *known == key).map(|&(_, kind)| kind)
}

impl Type {
    /// Reads a value. Times become milliseconds, and sizes become bytes.
    ///
    /// The error is worded to follow the key's name, as in "must be true or false".
    pub(crate) fn read(self, text: &str) -> Result<ValueKind, String> {
        let word = text.trim().to_lowercase();
        let must_be = |wanted: &str| Err(format!("must be {wanted}, not {text:?}"));
        match self {
            Type::Text => Ok(ValueKind::String(text.into())),
            Type::Pattern => {
                crate::deny::Pattern::new(text)?;
                Ok(ValueKind::String(text.into()))
            }
            Type::Switch => match word.as_str() {
                "true" | "yes" | "on" | "1" => Ok(ValueKind::Boolean(true)),
                "false" | "no" | "off" | "0" => Ok(ValueKind::Boolean(false)),
                _ => must_be("true or false"),
            },
            Type::Count => match word.parse() {
                Ok(count @ 1..=MAX_COUNT) => Ok(ValueKind::U64(count)),
                _ => must_be(&format!("a whole number from 1 to {MAX_COUNT}")),
            },
            Type::Time if word == "never" => Ok(ValueKind::U64(u64::MAX)),
            Type::Time => match humantime::parse_duration(&word) {
                Ok(time) if time >= Duration::from_millis(1) => {
                    Ok(ValueKind::U64(time.as_millis().try_into().unwrap_or(u64::MAX)))
                }
                _ => must_be("a time such as \"30s\" or \"2m\", or \"never\""),
            },
            Type::Size => match word.parse::<bytesize::ByteSize>() {
                Ok(size) => Ok(ValueKind::U64(size.as_u64())),
                Err(_) => must_be("a size such as \"512 MiB\""),
            },
        }
    }
}

/// The word in `known` that is most like `word`, for a "Did you mean" hint. It may be quite unlike
/// it: the result is `None` only if `known` is empty.
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word: String = word.to_lowercase().chars().take(MAX_COMPARED_CHARS).collect();
    let likeness = |known: &str| strsim::jaro_winkler(&word, known);
    known.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}
