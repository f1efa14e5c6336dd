//! Rules that keep drivers and devices from being used.

use regex_lite::{Regex, RegexBuilder};

/// The keys of a rule that ask about a device, in the order of [`Candidate::device`].
pub(crate) const DEVICE_KEYS: [&str; 4] = ["platform", "vendor", "name", "driver_version"];
/// The `reason` of the rule that gpuhost writes when the user switches a driver off.
pub(crate) const SWITCHED_OFF: &str = "switched off";
/// The most bytes that one compiled regular expression may take.
const REGEX_SIZE_LIMIT: usize = 256 << 10;

/// One `[[deny]]` entry: patterns, all of which must match.
#[derive(Clone, Debug, PartialEq)]
pub struct DenyRule {
    /// Each key of the entry, with its pattern.
    pub(crate) patterns: Vec<(String, Pattern)>,
    /// The reason that the rule's author gave.
    pub reason: Option<String>,
}

/// A driver, or one of its devices, that rules are matched against.
#[derive(Clone, Copy, Debug, Default)]
pub struct Candidate<'a> {
    /// The driver's name and its library. A `driver` pattern may match either.
    pub driver: [&'a str; 2],
    /// The device's platform, vendor, name and driver version; `None` before the driver is loaded.
    pub device: Option<[&'a str; 4]>,
}

/// A pattern of a rule. It ignores letter case.
///
/// Users paste names such as `Intel(R) Arc`, which do not match themselves as regular expressions.
/// So a pattern matches either as a regular expression or as literal text.
#[derive(Clone, Debug)]
pub(crate) struct Pattern {
    text: String,
    /// `None` if the text is no valid regular expression.
    regex: Option<Regex>,
}

impl Pattern {
    /// Compiles a pattern. Text that is no valid regular expression is kept as literal text, if it
    /// looks like a name or a Windows path. Otherwise it is taken to be a mistake, and this fails.
    pub fn new(text: &str) -> Result<Self, String> {
        let compiled =
            RegexBuilder::new(text).case_insensitive(true).size_limit(REGEX_SIZE_LIMIT).build();
        let regex = match compiled {
            Ok(regex) => Some(regex),
            Err(_) if may_be_a_name(text) || is_a_windows_path(text) => None,
            Err(cause) => return Err(format!("is not a regular expression: {cause}")),
        };
        Ok(Pattern { text: text.into(), regex })
    }

    /// Whether the pattern is found in `text`, as a regular expression or else as literal text.
    fn matches(&self, text: &str) -> bool {
        if self.regex.as_ref().is_some_and(|regex| regex.is_match(text)) {
            return true;
        }
        // The literal comparison ignores spacing. It would turn the pattern "Arc " into "Arc",
        // which matches more than was asked for. So such a pattern counts only as a regular
        // expression.
        let has_outer_spaces = self.text.trim() != self.text;
        !has_outer_spaces && normalized(text).contains(&normalized(&self.text))
    }
}

/// The text in lower case, with one space between words.
fn normalized(text: &str) -> String {
    let words: Vec<_> = text.split_whitespace().collect();
    words.join(" ").to_lowercase()
}

/// Whether the text could be a pasted name: its brackets pair up, and it has none of the characters
/// that only regular expressions use.
fn may_be_a_name(text: &str) -> bool {
    let count = |bracket| text.matches(bracket).count();
    count('(') == count(')')
        && count('[') == count(']')
        && !text.contains(['\\', '^', '$', '*', '|'])
}

/// Whether the text is a path such as `C:\Windows\acme.dll`, or the end of one, and has no
/// character that points to a regular expression. Its backslashes can make it an invalid regular
/// expression, though the user has made no mistake.
fn is_a_windows_path(text: &str) -> bool {
    let lower = text.to_lowercase();
    let has_a_drive = lower.get(1..3) == Some(":\\");
    let is_on_a_server = lower.starts_with(r"\\");
    let looks_like_a_path = has_a_drive || is_on_a_server || lower.ends_with(".dll");
    looks_like_a_path && !text.contains(['^', '*', '|'])
}

impl Candidate<'_> {
    /// Whether `pattern` matches the property that a rule's `key` names. The key is one of
    /// [`DEVICE_KEYS`], or else `driver`.
    fn matches(&self, key: &str, pattern: &Pattern) -> bool {
        match DEVICE_KEYS.iter().position(|&device_key| device_key == key) {
            Some(index) => self.device.is_some_and(|properties| pattern.matches(properties[index])),
            None => self.driver.iter().any(|text| pattern.matches(text)),
        }
    }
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
        !self.patterns.is_empty()
            && self.patterns.iter().all(|(key, pattern)| candidate.matches(key, pattern))
    }

    /// The rule's `driver` pattern, if that is its only pattern. Such a rule denies a whole driver.
    pub fn driver_pattern(&self) -> Option<&str> {
        match &self.patterns[..] {
            [(key, pattern)] if key == "driver" => Some(&pattern.text),
            _ => None,
        }
    }

    /// Whether gpuhost wrote this rule because the user switched a driver off.
    pub fn is_switch(&self) -> bool {
        self.driver_pattern().is_some() && self.reason.as_deref() == Some(SWITCHED_OFF)
    }
}
