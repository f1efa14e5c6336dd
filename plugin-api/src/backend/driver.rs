//! A driver as a back end names it, and the checks that it makes of the machine.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{Error, Remedy};

/// Vendor code that is verified, and later run, in a process of its own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Driver {
    /// A short name, unique within the back end, by which users rule it out.
    pub name: String,
    /// The library behind it.
    pub library: String,
    /// The variables to set, or with `None` to remove, so that a process sees this driver only.
    pub environment: BTreeMap<String, Option<String>>,
    /// The variables with which a program sees neither this driver nor its cards.
    pub hiding_environment: BTreeMap<String, String>,
    /// Files whose appearance or change makes a remembered verdict void. The host adds the
    /// libraries that the worker had mapped.
    pub watched_files: Vec<PathBuf>,
    /// Prefixes of environment variables whose change voids a remembered verdict, and compiled
    /// programs too. The host also watches any variable whose name occurs in the driver's
    /// libraries.
    pub watched_variables: Vec<String>,
    /// Prefixes of the variables that only choose among cards. They void no compiled program.
    pub mask_variables: Vec<String>,
    /// Whether its devices answer [`Command::Describe`](super::Command::Describe).
    pub describes_programs: bool,
    /// Whether it is only a guess, so that its absence is no problem.
    pub unregistered: bool,
    /// Why it cannot work, if files alone show that. It is then listed and never loaded.
    pub defect: Option<Error>,
}

impl Driver {
    /// A driver that needs no environment and watches nothing.
    pub fn new(name: &str, library: &str) -> Self {
        Driver { name: name.into(), library: library.into(), ..Self::default() }
    }
}

/// How a [`Check`] came out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Severity {
    /// All is well.
    #[default]
    Ok,
    /// Something keeps a device from being used.
    Failure,
    /// Worth knowing.
    #[serde(other)]
    Note,
}

/// One line of a diagnosis.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Check {
    /// What was checked.
    pub subject: String,
    /// How it came out.
    pub severity: Severity,
    /// The kind of trouble, unless all is well.
    pub kind: Option<crate::ErrorKind>,
    /// What was found.
    pub message: String,
    /// What to do about it.
    pub advice: Option<String>,
    /// The advice as data.
    pub remedy: Remedy,
    /// The parts of the message of a check that has not passed, as [`Error::phrases`] gives them.
    pub phrases: Vec<crate::Phrase>,
}

crate::__record!("record"; Driver, Check);

impl Check {
    /// A check that passed.
    pub fn ok(subject: impl Into<String>, message: impl Into<String>) -> Self {
        Check { subject: subject.into(), message: message.into(), ..Self::default() }
    }

    /// Something worth knowing, which stops nothing by itself.
    pub fn note(subject: impl Into<String>, finding: &Error) -> Self {
        Check { severity: Severity::Note, ..Self::failure(subject, finding) }
    }

    /// A check that failed.
    pub fn failure(subject: impl Into<String>, finding: &Error) -> Self {
        Check {
            severity: Severity::Failure,
            kind: Some(finding.kind()),
            advice: finding.advice().map(str::to_owned),
            remedy: finding.remedy(),
            phrases: finding.phrases(),
            ..Self::ok(subject, finding.message())
        }
    }
}

/// Its line in a diagnosis, with any advice on a second line.
impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mark = match self.severity {
            Severity::Ok => "ok",
            Severity::Failure => "FAIL",
            Severity::Note => "note",
        };
        write!(f, "{mark:<4}  {}: {}", self.subject, self.message)?;
        if let Some(advice) = &self.advice {
            write!(f, "\n      help: {advice}")?;
        }
        Ok(())
    }
}
