//! What Windows records of the machine. On any other system there is nothing in it.

/// A device that is plugged in.
#[derive(Clone, Debug, Default)]
pub struct Hardware {
    /// Such as `PCI\VEN_10DE&DEV_2330&SUBSYS_16C110DE&REV_A1\4&1`.
    pub id: String,
    /// Its name in Device Manager.
    pub name: String,
    /// The name of its kernel driver.
    pub service: String,
    /// Its bus, and its place on that.
    pub address: [u32; 2],
    /// Whether its driver has changed, and may not be used until Windows has restarted.
    pub awaits_restart: bool,
    /// The texts of the value that was asked for.
    pub texts: Vec<String>,
}

#[cfg(all(windows, not(feature = "other-system")))]
pub use crate::this_system::hardware::{hardware, numbers};

/// The devices of a setup class, each with the value of this name in its driver's key.
#[cfg(not(all(windows, not(feature = "other-system"))))]
pub fn hardware(_class: u128, _value: &str) -> Vec<Hardware> {
    Vec::new()
}

/// The names and numbers in a key under `HKEY_LOCAL_MACHINE`.
#[cfg(not(all(windows, not(feature = "other-system"))))]
pub fn numbers(_key: &str) -> Vec<(String, u32)> {
    Vec::new()
}
