//! Puts a decision into words for people: where a job runs, and why.
//!
//! A *place* is one of the decision's candidates: a device, or software.

use super::curve::Seconds;
use super::policy::{Basis, Decision};

/// A candidate as a reason names it.
pub struct Place<'a> {
    /// The device's name. `None` for software.
    pub device: Option<&'a str>,
    /// Whether its time includes a start-up.
    pub is_cold: bool,
    /// Whether its time includes a wait for other jobs.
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

/// Says where the job runs and why, as in "on NVIDIA H100, since this work has not been timed yet".
/// `places` has one item for each of the decision's candidates.
pub fn reason(decision: &Decision, places: &[Place<'_>]) -> String {
    let place = &places[decision.chosen];
    match decision.basis {
        Basis::Unmeasured => format!("{place}, since this work has not been timed yet"),
        Basis::Trial(_) => format!("{place}, to learn how fast that is at this size"),
        Basis::Fastest => match comparison(decision, places) {
            Some(comparison) => format!("{place}, which is faster at this size: {comparison}"),
            None => format!("{place}, since a trial elsewhere might take long"),
        },
    }
}

/// Sets the chosen place's time against that of the next fastest, as in "64 ms against about 430 ms
/// on NVIDIA H100, with its start-up". `None` unless both have been timed.
fn comparison(decision: &Decision, places: &[Place<'_>]) -> Option<String> {
    let own_time = decision.expected[decision.chosen]?;
    let (other, other_time) = runner_up(decision, places)?;
    let included = if other.is_busy {
        ", with the wait for it"
    } else if other.is_cold {
        ", with its start-up"
    } else {
        ""
    };

    // The runner-up's time is only a guess, and may be below the chosen place's. Showing that would
    // contradict the sentence, which calls the chosen place faster.
    let other_time = other_time.max(own_time);
    Some(format!("{} against about {} {other}{included}", Rounded(own_time), Rounded(other_time)))
}

/// The fastest of the timed places that were not chosen, and its time.
fn runner_up<'a>(decision: &Decision, places: &'a [Place<'a>]) -> Option<(&'a Place<'a>, Seconds)> {
    (0..places.len())
        .filter(|&index| index != decision.chosen)
        .filter_map(|index| Some((&places[index], decision.expected[index]?)))
        .min_by(|(_, one), (_, other)| one.total_cmp(other))
}

/// Displays a time with two significant digits. From 1000 s on, it is rounded to tens of seconds.
struct Rounded(Seconds);

impl std::fmt::Display for Rounded {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        // A time that would be rounded up to 1000 of one unit is shown in the next.
        let seconds = self.0;
        let (value, unit) = match seconds {
            ..0.000_995 => (seconds * 1e6, "µs"),
            ..0.995 => (seconds * 1e3, "ms"),
            _ => (seconds, "s"),
        };

        // Show one decimal below 10, a whole number below 100, and whole tens from there on.
        let tenths = (value * 10.0).round() as u64;
        match tenths {
            ..100 => write!(f, "{}.{} {unit}", tenths / 10, tenths % 10),
            100..1000 => write!(f, "{} {unit}", value.round() as u64),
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
