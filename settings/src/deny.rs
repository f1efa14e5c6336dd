//! Rules that keep drivers and devices from being used.

use regex_lite::{Regex, RegexBuilder};

/// One `[[deny]]` entry: regular expressions, all of which must match, in any letter case.
#[derive(Clone, Debug)]
pub struct DenyRule {
    pub(crate) patterns: Vec<(String, Regex)>,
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

pub(crate) fn compile(pattern: &str) -> Result<Regex, String> {
    let regex = RegexBuilder::new(pattern).case_insensitive(true).size_limit(1 << 18).build();
    regex.map_err(|cause| format!("is not a regular expression: {cause}"))
}

impl DenyRule {
    /// Whether the rule forbids the candidate. A rule without a pattern forbids nothing, and one
    /// that asks about a device cannot forbid a driver that has not listed any.
    pub fn matches(&self, candidate: Candidate<'_>) -> bool {
        let matches = |(key, regex): &(String, Regex)| match (key.as_str(), candidate.device) {
            ("driver", _) => candidate.driver.iter().any(|text| regex.is_match(text)),
            ("platform", Some([text, ..]))
            | ("vendor", Some([_, text, ..]))
            | ("name", Some([_, _, text, _]))
            | ("driver_version", Some([.., text])) => regex.is_match(text),
            _ => false,
        };
        !self.patterns.is_empty() && self.patterns.iter().all(matches)
    }
}

impl PartialEq for DenyRule {
    fn eq(&self, other: &Self) -> bool {
        fn texts(rule: &DenyRule) -> impl Iterator<Item = (&str, &str)> {
            rule.patterns.iter().map(|(key, regex)| (key.as_str(), regex.as_str()))
        }
        self.reason == other.reason && texts(self).eq(texts(other))
    }
}
