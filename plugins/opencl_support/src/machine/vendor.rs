//! The makers of GPUs, and their drivers' libraries.

use gpuhost_plugin_api::{DeviceInfo, DeviceKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Vendor {
    Nvidia,
    Amd,
    Intel,
}

impl Vendor {
    /// The vendor that has this id on the PCI bus. OpenCL reports the same ids.
    pub fn from_id(pci_id: u32) -> Option<Self> {
        match pci_id {
            0x10de => Some(Vendor::Nvidia),
            0x1002 => Some(Vendor::Amd),
            0x8086 => Some(Vendor::Intel),
            _ => None,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Vendor::Nvidia => "NVIDIA",
            Vendor::Amd => "AMD",
            Vendor::Intel => "Intel",
        }
    }

    /// Whether `device` is one of this vendor's cards, and not one of its CPUs.
    pub fn made(self, device: &DeviceInfo) -> bool {
        let vendor = device.vendor.to_lowercase().replace("advanced micro devices", "amd");
        device.kind != DeviceKind::Cpu && vendor.contains(&self.name().to_lowercase())
    }

    /// The names and paths that this vendor's driver usually has. They are tried when no file or
    /// registry value names the driver.
    pub fn libraries(self) -> &'static [&'static str] {
        match self {
            Vendor::Nvidia if cfg!(windows) => &["nvopencl64.dll"],
            Vendor::Amd if cfg!(windows) => &["amdocl64.dll"],
            Vendor::Intel if cfg!(windows) => &["IntelOpenCL64.dll", "igdrcl64.dll"],
            Vendor::Nvidia => &["libnvidia-opencl.so.1"],
            Vendor::Amd => &["libamdocl64.so", "/opt/rocm/lib/libamdocl64.so"],
            Vendor::Intel => &[
                "libigdrcl.so",
                "/usr/lib/x86_64-linux-gnu/intel-opencl/libigdrcl.so",
                "/usr/lib64/intel-opencl/libigdrcl.so",
                "/usr/lib/intel-opencl/libigdrcl.so",
            ],
        }
    }
}
