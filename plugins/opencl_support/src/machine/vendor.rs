//! The makers of GPUs, and what their drivers are called on each distribution.

use gpuhost_plugin_api::{DeviceInfo, DeviceKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Vendor {
    Nvidia,
    Amd,
    Intel,
}

impl Vendor {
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

    /// Where its own driver is usually installed, for when no `.icd` file names it.
    pub fn libraries(self) -> &'static [&'static str] {
        match self {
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distribution {
    Debian,
    Ubuntu,
    Fedora,
    Arch,
    Other,
}

impl Distribution {
    pub fn from_os_release(text: &str) -> Self {
        let value = |key| text.lines().filter_map(move |line: &str| line.strip_prefix(key));
        let family = |word: &str| match word {
            "debian" => Some(Distribution::Debian),
            "ubuntu" => Some(Distribution::Ubuntu),
            "fedora" | "rhel" => Some(Distribution::Fedora),
            "arch" => Some(Distribution::Arch),
            _ => None,
        };
        let mut words =
            value("ID=").chain(value("ID_LIKE=")).flat_map(|it| it.split(['"', '\'', ' ']));
        words.find_map(family).unwrap_or(Distribution::Other)
    }

    /// How to install the OpenCL library.
    pub fn loader(self) -> String {
        let debian = "ocl-icd-libopencl1";
        self.install([debian, debian, "ocl-icd", "ocl-icd"])
    }

    /// How to install a vendor's driver, or with `None` the one that runs on any CPU.
    pub fn driver(self, vendor: Option<Vendor>) -> String {
        use Distribution::{Debian, Fedora, Ubuntu};
        let (rocm, intel) = ("rocm-opencl-icd", "intel-opencl-icd");
        let command = self.install(match vendor {
            Some(Vendor::Nvidia) => [
                "nvidia-opencl-icd",
                "libnvidia-compute-<driver version>",
                "xorg-x11-drv-nvidia-cuda",
                "opencl-nvidia",
            ],
            Some(Vendor::Amd) => [rocm, rocm, "rocm-opencl", "rocm-opencl-runtime"],
            Some(Vendor::Intel) => [intel, intel, "intel-opencl", "intel-compute-runtime"],
            None => ["pocl-opencl-icd", "pocl-opencl-icd", "pocl", "pocl"],
        });
        let or_mesa = |name| {
            format!(" or, on a release without it, mesa-opencl-icd and RUSTICL_ENABLE={name}")
        };
        match (vendor, self) {
            (Some(Vendor::Nvidia), Debian) => command + ", from non-free",
            (Some(Vendor::Nvidia), Fedora) => command + ", from RPM Fusion",
            (Some(Vendor::Amd), Debian | Ubuntu) => command + &or_mesa("radeonsi"),
            (Some(Vendor::Intel), Debian) => command + &or_mesa("iris"),
            _ => command,
        }
    }

    fn install(self, [debian, ubuntu, fedora, arch]: [&str; 4]) -> String {
        match self {
            Distribution::Debian => format!("`sudo apt install {debian}`"),
            Distribution::Ubuntu => format!("`sudo apt install {ubuntu}`"),
            Distribution::Fedora => format!("`sudo dnf install {fedora}`"),
            Distribution::Arch => format!("`sudo pacman -S {arch}`"),
            Distribution::Other => format!("the package that Debian calls {debian}"),
        }
    }
}
