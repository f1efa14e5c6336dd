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

/// The library of the driver that does the real work: PoCL, or on Windows Intel's for the CPU.
pub fn cpu_driver() -> Option<String> {
    let registered = gpuhost_system::registry::numbers(r"SOFTWARE\Khronos\OpenCL\Vendors");
    let intels = registered.into_iter().map(|it| it.0).find(|it| it.ends_with("intelocl64.dll"));
    if cfg!(windows) { intels } else { Some("libpocl.so.2".into()) }
}
