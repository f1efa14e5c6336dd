//! A decision in words.

use super::curve::Seconds;
use super::policy::{Basis, Decision};

/// A candidate as a reason names it.
pub struct Place<'a> {
    /// `None` for software.
    pub device: Option<&'a str>,
    pub is_cold: bool,
    pub is_busy: bool,
}

impl std::fmt::Display for Place<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.device {
            Some(name) => write!(f, "on {name}"),
            None => f.write_str("in software"),
        }
    }
}

pub fn reason(decision: &Decision, places: &[Place<'_>]) -> String {
    let place = &places[decision.chosen];
    let others = places.iter().zip(&decision.expected).enumerate();
    let others =
        others.filter(|it| it.0 != decision.chosen).filter_map(|it| Some((it.1.0, (*it.1.1)?)));
    let next = others.min_by(|a, b| a.1.total_cmp(&b.1));
    match (decision.basis, decision.expected[decision.chosen].zip(next)) {
        (Basis::Unmeasured, _) => format!("{place}, since this work has not been timed yet"),
        (Basis::Trial(_), _) => format!("{place}, to learn how fast that is at this size"),
        (_, None) => format!("{place}, since a trial elsewhere might take long"),
        (_, Some((own, (other, theirs)))) => {
            let with = match other {
                Place { is_busy: true, .. } => ", with the wait for it",
                Place { is_cold: true, .. } => ", with its start-up",
                _ => "",
            };
            let (own, theirs) = (Rounded(own), Rounded(theirs.max(own)));
            format!(
                "{place}, which is faster at this size: {own} against about {theirs} {other}{with}"
            )
        }
    }
}

/// A time with two significant digits, or whole seconds.
struct Rounded(Seconds);

impl std::fmt::Display for Rounded {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (value, unit) = match self.0 {
            ..0.000_995 => (self.0 * 1e6, "µs"),
            ..0.995 => (self.0 * 1e3, "ms"),
            _ => (self.0, "s"),
        };
        match (value * 10.0).round() as u64 {
            tenths @ ..100 => write!(f, "{}.{} {unit}", tenths / 10, tenths % 10),
            ..1000 => write!(f, "{} {unit}", value.round() as u64),
            _ => write!(f, "{} {unit}", (value / 10.0).round() as u64 * 10),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_choice_gives_both_times_and_what_the_slower_includes() {
        let places = [Some("NVIDIA H100"), None].map(|device| Place {
            device,
            is_cold: device.is_some(),
            is_busy: false,
        });
        let say = |expected: [f64; 2]| {
            let expected = expected.map(Some).into();
            reason(&Decision { chosen: 1, basis: Basis::Fastest, expected }, &places)
        };
        assert_eq!(
            say([0.4349, 0.0641]),
            "in software, which is faster at this size: 64 ms against about 430 ms on NVIDIA H100, with its start-up"
        );
        assert!(say([0.9999, 0.000_002_26]).contains(" 2.3 µs against about 1.0 s "));
    }
}
