//! What a driver's description of a device leaves out, or gets wrong.
//!
//! - A *mask* is an environment variable that limits which cards a program sees.
//! - A *MIG slice* is one of the separate devices into which an NVIDIA card can be divided.
//! - ROCm is AMD's driver, and rusticl and Clover are Mesa's. Oclgrind is a simulator.

use gpuhost_plugin_api::{DeviceInfo, DeviceKind};

use super::{Vendor, variable};

/// AMD's integrated GPUs, which ROCm before 6.2 describes as discrete.
const AMD_INTEGRATED: [&str; 16] = [
    "gfx700", "gfx703", "gfx801", "gfx810", "gfx902", "gfx909", "gfx90c", "gfx1033", "gfx1035",
    "gfx1036", "gfx1037", "gfx1103", "gfx1150", "gfx1151", "gfx1152", "gfx1153",
];

/// The variables that hide a vendor's cards from its other APIs, which ignore the OpenCL loader.
pub const MASKS: [(&str, Vendor); 2] =
    [("CUDA_VISIBLE_DEVICES", Vendor::Nvidia), ("ROCR_VISIBLE_DEVICES", Vendor::Amd)];

/// The value of a mask that hides every card. On Windows an empty variable can read as unset.
pub const NO_CARD: &str = if cfg!(windows) { "-1" } else { "" };

/// Corrects the driver's description of a device, and adds what no driver reports: its estimated
/// speed, how it shares memory, and its masks. Returns `vendor`, or `None` if the device turns out
/// to be a CPU.
pub fn correct(info: &mut DeviceInfo, mut vendor: Option<Vendor>) -> Option<Vendor> {
    // Intel's FPGA emulator lists itself as an accelerator, and is slower than the CPU it runs on.
    // So it counts as a CPU, and its speed stays at zero.
    let is_emulator = info.kind == DeviceKind::Accelerator && info.name.contains("Emulation");
    if is_emulator {
        info.kind = DeviceKind::Cpu;
        vendor = None;
    } else {
        info.estimated_gflops = gflops(info, vendor);
    }

    // The MIG slices of a card all have its PCI address, which would make them count as one card.
    // They are leased one by one, so the address is dropped.
    if info.name.contains(" MIG ") {
        info.pci_address = None;
    }

    describe_memory(info, vendor);
    fill_in_mask(info, vendor);
    vendor
}

/// Fills in how the device's memory relates to the host's. Each of these goes further than the
/// last:
///
/// - `integrated`: the device has no memory of its own.
/// - `shares_memory`: its buffers can use the application's memory in place, without a copy.
/// - `coherent`: each side sees the other's writes without a transfer.
fn describe_memory(info: &mut DeviceInfo, vendor: Option<Vendor>) {
    if AMD_INTEGRATED.contains(&architecture(info)) {
        info.integrated = true;
    }

    // Intel documents that its GPUs use the host's memory in place. Arm's and AMD's drivers copy
    // it, as does rusticl. Oclgrind is left out too, since it is there to check a buffer's bounds.
    let is_cpu = info.kind == DeviceKind::Cpu;
    let device_can_share = is_cpu || vendor == Some(Vendor::Intel);
    let platform_can_share = info.platform != "Oclgrind" && info.platform != "rusticl";
    info.shares_memory = info.integrated && device_can_share && platform_can_share;

    // That is the name of PoCL's platform.
    info.coherent = is_cpu && info.platform == "Portable Computing Language";
}

/// Fills in the masks for a program that is to use only this device. They hide other vendors' cards
/// and, on NVIDIA, the vendor's other cards too.
fn fill_in_mask(info: &mut DeviceInfo, vendor: Option<Vendor>) {
    // AMD's HIP obeys NVIDIA's mask too, unless that is empty. So for an AMD card it must be empty,
    // even on Windows, or it would hide this very card.
    let no_card = if vendor == Some(Vendor::Amd) { "" } else { NO_CARD };
    for (name, masked_vendor) in MASKS {
        if Some(masked_vendor) != vendor {
            info.mask.insert(name.into(), no_card.into());
        }
    }

    // If this process is itself limited to a MIG slice, its mask is left alone. Naming the whole
    // card would let the program see more than this process may.
    let is_sliced = variable("CUDA_VISIBLE_DEVICES").is_some_and(|mask| mask.contains("MIG-"));
    if vendor == Some(Vendor::Nvidia)
        && !is_sliced
        && let Some(uuid) = &info.uuid
    {
        info.mask.insert("CUDA_VISIBLE_DEVICES".into(), format!("GPU-{uuid}"));
    }
}

/// ROCm's name for a card, such as `gfx1030`, without the features that follow it.
fn architecture(info: &DeviceInfo) -> &str {
    info.name.split(':').next().unwrap_or_default().trim()
}

/// Estimates the device's peak speed in GFLOP/s, by which devices are ranked. OpenCL reports the
/// compute units and the clock, but not how many arithmetic *lanes* work side by side in a unit.
/// So each vendor's usual number is assumed.
fn gflops(info: &DeviceInfo, vendor: Option<Vendor>) -> u64 {
    let generation = architecture(info).strip_prefix("gfx");
    let lanes_per_unit = match vendor {
        Some(Vendor::Nvidia) => 128,
        // From gfx10 on, whose names have four digits as in `gfx1030`, ROCm counts pairs of units.
        Some(Vendor::Amd) if generation.is_some_and(|digits| digits.len() >= 4) => 128,
        Some(Vendor::Amd) => 64,
        Some(Vendor::Intel) => 8,
        None => 16,
    };

    // Each lane does two operations in a cycle: a multiplication and an addition.
    let units_times_mhz = u64::from(info.compute_units) * u64::from(info.clock_mhz);
    let peak = units_times_mhz.saturating_mul(2 * lanes_per_unit) / 1000;

    // A vendor's own driver has more of OpenCL than Mesa's. Mesa is rated lower, so that the
    // vendor's driver comes first when both offer the same card.
    let is_mesa = ["rusticl", "Clover"].contains(&info.platform.trim());
    if is_mesa && vendor.is_some() { peak / 4 * 3 } else { peak }
}
