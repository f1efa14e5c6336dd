//! What a driver's description of a device leaves out, or gets wrong.

use gpuhost_plugin_api::{DeviceInfo, DeviceKind};

use super::{Vendor, variable};

/// AMD's integrated GPUs, which ROCm before 6.2 describes as discrete.
const AMD_INTEGRATED: [&str; 16] = [
    "gfx700", "gfx703", "gfx801", "gfx810", "gfx902", "gfx909", "gfx90c", "gfx1033", "gfx1035",
    "gfx1036", "gfx1037", "gfx1103", "gfx1150", "gfx1151", "gfx1152", "gfx1153",
];

/// The variables with which each vendor's other APIs, which ignore the OpenCL loader, hide cards.
pub const MASKS: [(&str, Vendor); 2] =
    [("CUDA_VISIBLE_DEVICES", Vendor::Nvidia), ("ROCR_VISIBLE_DEVICES", Vendor::Amd)];

/// A mask that leaves no card. On Windows an empty variable can read as none.
pub const NO_CARD: &str = if cfg!(windows) { "-1" } else { "" };

/// Corrects `info`, fills in its speed and mask, and returns who made it, unless it is a CPU.
pub fn correct(info: &mut DeviceInfo, vendor: Option<Vendor>) -> Option<Vendor> {
    // Intel's FPGA emulator lists itself as an accelerator, and is slower than the CPU it runs on.
    let is_emulator = info.kind == DeviceKind::Accelerator && info.name.contains("Emulation");
    let vendor = vendor.filter(|_| !is_emulator);
    if is_emulator {
        info.kind = DeviceKind::Cpu;
    } else {
        info.estimated_gflops = gflops(info, vendor);
    }
    info.integrated |= AMD_INTEGRATED.contains(&architecture(info));
    // Intel documents that its GPUs use the host's memory in place. Arm's and AMD's drivers copy it,
    // as does rusticl, and Oclgrind checks bounds.
    let uses_it_in_place = info.kind == DeviceKind::Cpu || vendor == Some(Vendor::Intel);
    info.shares_memory =
        info.integrated && uses_it_in_place && !["Oclgrind", "rusticl"].contains(&&*info.platform);
    info.coherent = info.kind == DeviceKind::Cpu && info.platform == "Portable Computing Language";

    // The slices of a card have one address, and are leased one by one.
    if info.name.contains(" MIG ") {
        info.pci_address = None;
    }

    let of_others = MASKS.iter().filter(|(_, of)| Some(*of) != vendor);
    // AMD's HIP reads NVIDIA's variable too, unless that is empty.
    let no_card = if vendor == Some(Vendor::Amd) { "" } else { NO_CARD };
    info.mask.extend(of_others.map(|&(name, _)| (name.into(), no_card.into())));
    // Naming the whole card would widen a mask that grants a slice of it.
    let sliced = variable("CUDA_VISIBLE_DEVICES").is_some_and(|mask| mask.contains("MIG-"));
    if let (Some(Vendor::Nvidia), Some(uuid), false) = (vendor, &info.uuid, sliced) {
        info.mask.insert("CUDA_VISIBLE_DEVICES".into(), format!("GPU-{uuid}"));
    }
    vendor
}

/// ROCm's name for a card, such as `gfx1030`, without the features that follow it.
fn architecture(info: &DeviceInfo) -> &str {
    info.name.split(':').next().unwrap_or_default().trim()
}

fn gflops(info: &DeviceInfo, vendor: Option<Vendor>) -> u64 {
    let generation = architecture(info).strip_prefix("gfx");
    let lanes = match vendor {
        Some(Vendor::Nvidia) => 128,
        // From gfx10 on, ROCm counts pairs of compute units.
        Some(Vendor::Amd) if generation.is_some_and(|digits| digits.len() >= 4) => 128,
        Some(Vendor::Amd) => 64,
        Some(Vendor::Intel) => 8,
        None => 16,
    };
    let units_times_mhz = u64::from(info.compute_units) * u64::from(info.clock_mhz);
    let peak = units_times_mhz.saturating_mul(2 * lanes) / 1000;
    // So that on one card its maker's driver, which has more of OpenCL, comes before Mesa's.
    let is_mesa = ["rusticl", "Clover"].contains(&info.platform.trim());
    if is_mesa && vendor.is_some() { peak / 4 * 3 } else { peak }
}
