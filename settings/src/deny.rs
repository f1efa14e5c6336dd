//! Rules that keep drivers and devices from being used.

use regex_lite::{Regex, RegexBuilder};

/// The keys of a rule that ask about a device, in the order of [`Candidate::device`].
pub(crate) const DEVICE_KEYS: [&str; 4] = ["platform", "vendor", "name", "driver_version"];
/// The reason in the rule that a driver's switch writes.
pub(crate) const SWITCHED_OFF: &str = "switched off";

/// One `[[deny]]` entry: patterns, all of which must match.
#[derive(Clone, Debug, PartialEq)]
pub struct DenyRule {
    pub(crate) patterns: Vec<(String, Pattern)>,
    /// Why, in the words of whoever wrote it.
    pub reason: Option<String>,
}

/// What rules are held against.
#[derive(Clone, Copy, Debug, Default)]
pub struct Candidate<'a> {
    /// The driver's name and its library. A `driver` pattern may match either.
    pub driver: [&'a str; 2],
    /// The device's platform, vendor, name and driver version; `None` before the driver is loaded.
    pub device: Option<[&'a str; 4]>,
}

/// Matches as a regular expression or as the text itself, so that a pasted name does, in any case.
#[derive(Clone, Debug)]
pub(crate) struct Pattern {
    text: String,
    regex: Option<Regex>,
}

impl Pattern {
    pub fn new(text: &str) -> Result<Self, String> {
        match RegexBuilder::new(text).case_insensitive(true).size_limit(1 << 18).build() {
            Ok(regex) => Ok(Pattern { text: text.into(), regex: Some(regex) }),
            Err(_) if may_be_a_name(text) || is_a_windows_path(text) => {
                Ok(Pattern { text: text.into(), regex: None })
            }
            Err(cause) => Err(format!("is not a regular expression: {cause}")),
        }
    }

    fn matches(&self, text: &str) -> bool {
        let plain =
            |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase();
        self.regex.as_ref().is_some_and(|regex| regex.is_match(text))
            || (self.text.trim() == self.text && plain(text).contains(&plain(&self.text)))
    }
}

fn may_be_a_name(text: &str) -> bool {
    let count = |bracket| text.matches(bracket).count();
    count('(') == count(')')
        && count('[') == count(']')
        && !text.contains(['\\', '^', '$', '*', '|'])
}

/// Such as `C:\Windows\acme.dll`, or its end.
fn is_a_windows_path(text: &str) -> bool {
    let lower = text.to_lowercase();
    let has_a_drive = lower.get(1..3) == Some(":\\");
    (has_a_drive || lower.starts_with(r"\\") || lower.ends_with(".dll"))
        && !text.contains(['^', '*', '|'])
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl DenyRule {
    /// Whether the rule forbids the candidate. A rule without a pattern forbids nothing, and one
    /// that asks about a device cannot forbid a driver that has not listed any.
    pub fn matches(&self, candidate: Candidate<'_>) -> bool {
        let matches = |(key, pattern): &(String, Pattern)| match DEVICE_KEYS
            .iter()
            .position(|known| known == key)
        {
            Some(place) => candidate.device.is_some_and(|texts| pattern.matches(texts[place])),
            None => candidate.driver.iter().any(|text| pattern.matches(text)),
        };
        !self.patterns.is_empty() && self.patterns.iter().all(matches)
    }

    /// Its pattern, if it asks about the driver alone.
    pub fn driver_pattern(&self) -> Option<&str> {
        match &self.patterns[..] {
            [(key, pattern)] if key == "driver" => Some(&pattern.text),
            _ => None,
        }
    }

    /// Whether a driver's switch wrote it.
    pub fn is_switch(&self) -> bool {
        self.driver_pattern().is_some() && self.reason.as_deref() == Some(SWITCHED_OFF)
    }
}
