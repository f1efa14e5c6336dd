//! Checked work: a device's result is tested or compared with software's before it is returned.
//!
//! The host decides when a comparison is due, and remembers the work that a device gets wrong.

mod checker;
mod run;
mod work;

pub use self::checker::{Checker, Tolerance};
pub use self::work::CheckRecords;
pub(crate) use self::work::{CheckedWork, Finding};

/// How a result was checked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Checked {
    /// It was not checked. Software's own results never are.
    #[default]
    No,
    /// It passed the application's cheap test.
    Tested,
    /// It matched the software version's result, and passed the test if there is one.
    Compared,
}
