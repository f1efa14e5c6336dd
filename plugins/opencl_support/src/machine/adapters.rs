//! What Windows records of its display adapters and OpenCL drivers, and advice for them.

use gpuhost_plugin_api::{Phrase, phrase};
use gpuhost_system::registry::{self, Hardware};

use super::{PciGpu, Vendor};

const DISPLAY_ADAPTERS: u128 = 0x4d36e968_e325_11ce_bfc1_08002be10318;
/// Intel's and AMD's packages keep their OpenCL driver in a part of their own.
const SOFTWARE_COMPONENTS: u128 = 0x5c4c3332_344d_483c_8739_259e934c9cc8;
const DRIVER_NAME: &str = "OpenCLDriverName";
pub const VENDORS_KEY: &str = r"SOFTWARE\Khronos\OpenCL\Vendors";

pub fn adapters() -> Vec<Hardware> {
    registry::hardware(DISPLAY_ADAPTERS, DRIVER_NAME)
}

/// The drivers' libraries, where the Khronos loader finds them. A value other than 0 disables one.
pub fn registered_drivers(adapters: &[Hardware]) -> Vec<String> {
    let components = registry::hardware(SOFTWARE_COMPONENTS, DRIVER_NAME);
    // Until the restart, a new library would meet the old kernel driver.
    let usable = adapters.iter().chain(&components).filter(|device| !device.awaits_restart);
    let of_devices = usable.flat_map(|device| device.texts.clone());
    let enabled = registry::numbers(VENDORS_KEY).into_iter().filter(|it| it.1 == 0);
    of_devices.chain(enabled.map(|it| it.0)).collect()
}

pub fn as_gpu(adapter: &Hardware) -> Option<PciGpu> {
    let id = adapter.id.to_uppercase();
    let number =
        |key| u32::from_str_radix(id.strip_prefix(r"PCI\")?.split_once(key)?.1.get(..4)?, 16).ok();
    let [bus, place] = adapter.address;
    Some(PciGpu {
        address: format!("0000:{bus:02x}:{:02x}.{:x}", place >> 16, place & 0xffff),
        vendor: Vendor::from_id(number("VEN_")?)?,
        model: number("DEV_"),
        has_basic_driver: adapter.service.eq_ignore_ascii_case("BasicDisplay"),
    })
}

/// After how many seconds Windows resets a GPU that does not answer, unless it never does.
pub fn watchdog_seconds() -> Option<u32> {
    let values = registry::numbers(r"SYSTEM\CurrentControlSet\Control\GraphicsDrivers");
    let value =
        |name: &str| values.iter().find(|it| it.0.eq_ignore_ascii_case(name)).map(|it| it.1);
    (value("TdrLevel") != Some(0)).then(|| value("TdrDelay").unwrap_or(2))
}

/// How to get a card going that no driver offers.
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
            "Its driver is installed: check in Device Manager that it is enabled and shows no error."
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
