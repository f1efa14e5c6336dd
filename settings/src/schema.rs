//! The keys that each table has, and how their values are read.
//!
//! Values are checked here, where their place is known, because `config` coerces without a word.

use std::time::Duration;

use config::ValueKind;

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

pub(crate) type Keys = &'static [(&'static str, Type)];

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

pub(crate) const DEVICE: Keys =
    &[("id", Type::Text), ("name", Type::Text), ("enabled", Type::Switch), ("slots", Type::Count)];

pub(crate) const DENY: Keys = &[
    ("driver", Type::Pattern),
    ("platform", Type::Pattern),
    ("vendor", Type::Pattern),
    ("name", Type::Pattern),
    ("driver_version", Type::Pattern),
    ("reason", Type::Text),
];

impl Type {
    /// Reads a value. Times become milliseconds and sizes bytes. The error follows the key's name.
    pub(crate) fn read(self, text: &str) -> Result<ValueKind, String> {
        let word = text.trim().to_lowercase();
        let wrong = |wanted: &str| format!("must be {wanted}, not {text:?}");
        Ok(match self {
            Type::Text => ValueKind::String(text.into()),
            Type::Pattern => {
                crate::deny::Pattern::new(text).map(|_| ValueKind::String(text.into()))?
            }
            Type::Switch => match word.as_str() {
                "true" | "yes" | "on" | "1" => ValueKind::Boolean(true),
                "false" | "no" | "off" | "0" => ValueKind::Boolean(false),
                _ => return Err(wrong("true or false")),
            },
            Type::Count => {
                let count = word.parse().ok().filter(|count| (1..=1024).contains(count));
                ValueKind::U64(count.ok_or_else(|| wrong("a whole number from 1 to 1024"))?)
            }
            Type::Time if word == "never" => ValueKind::U64(u64::MAX),
            Type::Time => {
                let time = humantime::parse_duration(&word).ok();
                let time = time.filter(|&time| time >= Duration::from_millis(1));
                let time =
                    time.ok_or_else(|| wrong("a time such as \"30s\" or \"2m\", or \"never\""))?;
                ValueKind::U64(time.as_millis().try_into().unwrap_or(u64::MAX))
            }
            Type::Size => {
                let size = word.parse::<bytesize::ByteSize>();
                ValueKind::U64(size.map_err(|_| wrong("a size such as \"512 MiB\""))?.0)
            }
        })
    }
}

/// The known word that `word` was most likely meant to be, if there is any.
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word: String = word.to_lowercase().chars().take(64).collect();
    let likeness = |known: &str| strsim::jaro_winkler(&word, known);
    known.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}
