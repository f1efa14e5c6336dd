//! What the simulated driver plays, and the files through which a test and the driver talk.
//!
//! Tests use these types through `gpuhost-simulated-driver`, which also builds the library.

mod calls;
mod device;
mod fault;
mod files;
mod installed;
mod scenario;

pub use calls::{CALLS, EXIT, LOAD, matches};
pub use device::{Device, PciAddress, Text};
pub use fault::{Action, Fault};
pub use files::{Files, Record};
pub use installed::Installed;
pub use scenario::{Platform, Scenario};

/// Writes one builder method for each named field.
macro_rules! setters {
    ($($field:ident: $kind:ty),* $(,)?) => {$(
        #[doc = concat!("Sets [`", stringify!($field), "`](field@Self::", stringify!($field), ").")]
        #[must_use]
        pub fn $field(mut self, value: $kind) -> Self {
            self.$field = value.into();
            self
        }
    )*};
}
use setters;
