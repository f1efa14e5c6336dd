//! What the Windows registry records about the machine. On other systems every query finds nothing.

/// A device that is plugged in.
#[derive(Clone, Debug, Default)]
pub struct Hardware {
    /// Such as `PCI\VEN_10DE&DEV_2330&SUBSYS_16C110DE&REV_A1\4&1`.
    pub id: String,
    /// Its name in Device Manager.
    pub name: String,
    /// The name of its kernel driver.
    pub service: String,
    /// The number of its bus, and its address on that bus.
    pub address: [u32; 2],
    /// Whether its driver has changed, and may not be used until Windows has restarted.
    pub awaits_restart: bool,
    /// The strings of the registry value that was passed to [`hardware`].
    pub texts: Vec<String>,
}

#[cfg(all(windows, not(feature = "other-system")))]
pub use crate::this_system::hardware::{hardware, numbers};

/// Lists the devices of a Windows setup class. This system has none.
#[cfg(not(all(windows, not(feature = "other-system"))))]
pub fn hardware(_class: u128, _value: &str) -> Vec<Hardware> {
    Vec::new()
}

/// Lists the numeric values of a key under `HKEY_LOCAL_MACHINE`. This system has none.
#[cfg(not(all(windows, not(feature = "other-system"))))]
pub fn numbers(_key: &str) -> Vec<(String, u32)> {
    Vec::new()
}
