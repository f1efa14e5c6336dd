//! What Windows records of its display adapters and OpenCL drivers, and advice for them.

use gpuhost_plugin_api::{Phrase, phrase};
use gpuhost_system::registry::{self, Hardware};

use super::{PciGpu, Vendor};

/// The setup class of display adapters.
const DISPLAY_ADAPTERS: u128 = 0x4d36e968_e325_11ce_bfc1_08002be10318;
/// The setup class in which Intel's and AMD's packages keep their OpenCL driver.
const SOFTWARE_COMPONENTS: u128 = 0x5c4c3332_344d_483c_8739_259e934c9cc8;
/// The value in a device's key that names its OpenCL library.
const DRIVER_NAME: &str = "OpenCLDriverName";
/// The key that has one value for each library that is registered without a device.
pub const VENDORS_KEY: &str = r"SOFTWARE\Khronos\OpenCL\Vendors";

/// Windows's timeout for a GPU, unless the registry sets another.
const DEFAULT_WATCHDOG_SECONDS: u32 = 2;

/// Windows's display adapters. Each one's `texts` are the OpenCL libraries that its key names.
pub fn adapters() -> Vec<Hardware> {
    registry::hardware(DISPLAY_ADAPTERS, DRIVER_NAME)
}

/// The drivers' libraries, from the places where Khronos's OpenCL loader finds them: the registry
/// keys of display adapters and of software components, and then [`VENDORS_KEY`].
pub fn registered_drivers(adapters: &[Hardware]) -> Vec<String> {
    let components = registry::hardware(SOFTWARE_COMPONENTS, DRIVER_NAME);
    let mut libraries = Vec::new();
    for device in adapters.iter().chain(&components) {
        // A device that awaits a restart names its new library, but still runs its old kernel
        // driver. The two need not work together.
        if !device.awaits_restart {
            libraries.extend_from_slice(&device.texts);
        }
    }

    for (library, value) in registry::numbers(VENDORS_KEY) {
        // Each value is named after a library. Zero enables that driver, and all else disables it.
        if value == 0 {
            libraries.push(library);
        }
    }
    libraries
}

/// The card behind an adapter, if it is a PCI device of a known vendor.
pub fn as_gpu(adapter: &Hardware) -> Option<PciGpu> {
    // An id looks like `PCI\VEN_10DE&DEV_2330&…`.
    let id = adapter.id.to_uppercase();
    let fields = id.strip_prefix(r"PCI\")?;
    let hex_after = |key| {
        let (_, rest) = fields.split_once(key)?;
        u32::from_str_radix(rest.get(..4)?, 16).ok()
    };

    // Windows packs the device and the function into one number. The address is spelled as on
    // Linux.
    let [bus, device_and_function] = adapter.address;
    let device = device_and_function >> 16;
    let function = device_and_function & 0xffff;
    Some(PciGpu {
        address: format!("0000:{bus:02x}:{device:02x}.{function:x}"),
        vendor: Vendor::from_id(hex_after("VEN_")?)?,
        model: hex_after("DEV_"),
        has_basic_driver: adapter.service.eq_ignore_ascii_case("BasicDisplay"),
    })
}

/// After how many seconds Windows resets a GPU that does not answer, or `None` if it never does.
pub fn watchdog_seconds() -> Option<u32> {
    let values = registry::numbers(r"SYSTEM\CurrentControlSet\Control\GraphicsDrivers");
    let value = |wanted: &str| {
        let (_, number) = values.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted))?;
        Some(*number)
    };

    // Windows calls this watchdog TDR, for "timeout detection and recovery".
    let is_switched_off = value("TdrLevel") == Some(0);
    if is_switched_off {
        return None;
    }
    Some(value("TdrDelay").unwrap_or(DEFAULT_WATCHDOG_SECONDS))
}

/// What to do on Windows about a card that no driver lists: the likely cause, and then where to get
/// the vendor's driver.
///
/// `has_basic_driver` says that Windows runs the card with its own fallback driver.
/// `has_own_driver` says that the vendor's OpenCL driver is installed.
pub fn advice(vendor: Vendor, has_basic_driver: bool, has_own_driver: bool) -> Vec<Phrase> {
    let (vendor, site) = match vendor {
        Vendor::Nvidia => ("NVIDIA", "nvidia.com/drivers"),
        Vendor::Amd => ("AMD", "amd.com/support"),
        Vendor::Intel => ("Intel", "intel.com/support"),
    };
    let state = if has_basic_driver {
        phrase!(
            "fix.basic_adapter",
            "It runs as Microsoft Basic Display Adapter, which has no OpenCL."
        )
    } else if has_own_driver {
        phrase!(
            "fix.check_adapter",
            "Its driver is installed: check in Device Manager that it is enabled and shows no \
             error."
        )
    } else {
        phrase!(
            "fix.windows_update_driver",
            "A graphics driver from Windows Update can lack OpenCL."
        )
    };
    let install = phrase!(
        "fix.install_from_vendor",
        "Install {vendor}'s own latest driver from {site}, and restart.",
        vendor,
        site
    );
    vec![state, install]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_driver_of_an_adapter_that_awaits_a_restart_is_left_out() {
        let adapter = |library: &str, awaits_restart| Hardware {
            texts: vec![library.into()],
            awaits_restart,
            ..Hardware::default()
        };
        let drivers = registered_drivers(&[adapter("new.dll", true), adapter("old.dll", false)]);
        assert!(drivers.contains(&"old.dll".into()) && !drivers.contains(&"new.dll".into()));
    }
}
