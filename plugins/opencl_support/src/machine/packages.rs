//! What each driver is called on each distribution, and which cards it serves.

use gpuhost_plugin_api::{Phrase, phrase};

use super::Vendor;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Family {
    Debian,
    Ubuntu,
    Fedora,
    Arch,
    Other,
}

#[derive(Clone, Copy, Debug)]
pub struct Distribution {
    family: Family,
    /// The number of its release, if it is the family's own.
    release: Option<u32>,
}

/// Which of Intel's packages serves a GPU.
#[derive(PartialEq)]
enum IntelSupport {
    Current,
    /// Broadwell to Ice Lake, which the packages dropped at version 24.35.
    Legacy,
    None,
}

impl IntelSupport {
    fn of(model: Option<u32>) -> Self {
        match model.map(|model| model >> 8) {
            Some(0x16 | 0x19 | 0x22 | 0x31 | 0x3e | 0x45 | 0x4e | 0x59 | 0x5a) => Self::Legacy,
            Some(0x87 | 0x8a | 0x98 | 0x9b) => Self::Legacy,
            Some(0x00 | 0x01 | 0x04 | 0x0a | 0x0c | 0x0d | 0x0f) => Self::None,
            _ => Self::Current,
        }
    }
}

impl Distribution {
    pub fn from_os_release(text: &str) -> Self {
        let words = |key| {
            let values = text.lines().filter_map(move |line: &str| line.strip_prefix(key));
            values.flat_map(|value| value.split(['"', '\'', ' ', '.']))
        };
        let family = |word: &str| match word {
            "debian" => Some(Family::Debian),
            "ubuntu" => Some(Family::Ubuntu),
            "fedora" | "rhel" => Some(Family::Fedora),
            "arch" => Some(Family::Arch),
            _ => None,
        };
        let own = words("ID=").find_map(family);
        Distribution {
            family: own.or_else(|| words("ID_LIKE=").find_map(family)).unwrap_or(Family::Other),
            release: own.and_then(|_| words("VERSION_ID=").find_map(|word| word.parse().ok())),
        }
    }

    /// How to install the OpenCL library.
    pub fn loader(self) -> String {
        let debian = "ocl-icd-libopencl1";
        self.install([debian, debian, "ocl-icd", "ocl-icd"])
    }

    /// How to install the driver that runs on any CPU.
    pub fn cpu_driver(self) -> String {
        self.install(["pocl-opencl-icd", "pocl-opencl-icd", "pocl", "pocl"])
    }

    /// How to get a card going for which no driver of its vendor's is installed.
    pub fn without_driver(
        self,
        vendor: Vendor,
        model: Option<u32>,
        has_rusticl: bool,
    ) -> Vec<Phrase> {
        let support = IntelSupport::of(model);
        let has_old_intel = self.is_up_to(Family::Debian, 12) || self.is_up_to(Family::Ubuntu, 24);
        let own = match vendor {
            Vendor::Nvidia => return vec![self.nvidia_driver()],
            Vendor::Amd if self.is_up_to(Family::Debian, 12) => {
                return vec![phrase!(
                    "fix.debian_lacks_rocm",
                    "This Debian has no ROCm OpenCL package, and its Mesa has no OpenCL for Radeon \
                     cards. Install ROCm from AMD's own repository, or move to Debian 13."
                )];
            }
            Vendor::Amd if self.is_up_to(Family::Ubuntu, 23) => {
                phrase!("fix.install_rocm", "Install ROCm from AMD's own repository.")
            }
            Vendor::Amd => {
                let rocm = "rocm-opencl-icd";
                self.install_driver([rocm, rocm, "rocm-opencl", "rocm-opencl-runtime"])
            }
            Vendor::Intel if support == IntelSupport::None => return vec![too_old()],
            Vendor::Intel if support == IntelSupport::Legacy && !has_old_intel => legacy(),
            Vendor::Intel => self.intel_driver(),
        };
        let variable =
            format!("RUSTICL_ENABLE={}", if vendor == Vendor::Amd { "radeonsi" } else { "iris" });
        if has_rusticl {
            let enable = phrase!(
                "fix.enable_rusticl",
                "Mesa's rusticl is installed, and offers it only with {variable} set. Or:",
                variable
            );
            return vec![enable, own];
        }
        let command =
            self.install(["mesa-opencl-icd", "mesa-opencl-icd", "mesa-libOpenCL", "opencl-mesa"]);
        let mesa = phrase!(
            "fix.or_mesa",
            "Or use Mesa's: {command}, and set {variable}.",
            command,
            variable
        );
        vec![own, mesa]
    }

    fn nvidia_driver(self) -> Phrase {
        let ubuntu = "libnvidia-compute-<driver version>";
        let names = ["nvidia-opencl-icd", ubuntu, "xorg-x11-drv-nvidia-cuda", "opencl-nvidia"];
        let repository = match self.family {
            Family::Debian => "non-free",
            Family::Fedora => "RPM Fusion",
            _ => return self.install_driver(names),
        };
        phrase!(
            "fix.install_driver_from",
            "Install its driver with {command}, from {repository}.",
            command = self.install(names),
            repository
        )
    }

    /// How to install Intel's current driver.
    pub fn intel_driver(self) -> Phrase {
        if self.family == Family::Debian && self.release == Some(13) {
            return phrase!(
                "fix.debian_lacks_intel",
                "This Debian has no driver for it. Install intel-opencl-icd from Intel's releases."
            );
        }
        let intel = "intel-opencl-icd";
        self.install_driver([intel, intel, "intel-opencl", "intel-compute-runtime"])
    }

    /// What to do about a card that its vendor's installed driver does not offer.
    pub fn despite_driver(self, vendor: Vendor, model: Option<u32>) -> Phrase {
        match (vendor, IntelSupport::of(model)) {
            (Vendor::Intel, IntelSupport::None) => too_old(),
            (Vendor::Intel, IntelSupport::Legacy) => legacy(),
            _ => phrase!(
                "fix.check_installed_driver",
                "Its driver is installed. Check that the kernel module is loaded and of the same \
                 version, and that this release of the driver supports the card."
            ),
        }
    }

    fn install_driver(self, names: [&str; 4]) -> Phrase {
        phrase!(
            "fix.install_driver",
            "Install its driver with {command}.",
            command = self.install(names)
        )
    }

    fn is_up_to(self, family: Family, release: u32) -> bool {
        self.family == family && self.release.is_some_and(|own| own <= release)
    }

    fn install(self, [debian, ubuntu, fedora, arch]: [&str; 4]) -> String {
        match self.family {
            Family::Debian => format!("`sudo apt install {debian}`"),
            Family::Ubuntu => format!("`sudo apt install {ubuntu}`"),
            Family::Fedora => format!("`sudo dnf install {fedora}`"),
            Family::Arch => format!("`sudo pacman -S {arch}`"),
            Family::Other => format!("the package that Debian calls {debian}"),
        }
    }
}

fn legacy() -> Phrase {
    phrase!(
        "fix.intel_legacy",
        "Intel's packages since version 24.35 leave out Broadwell to Ice Lake. Install \
         intel-opencl-icd-legacy1 from Intel's compute-runtime releases."
    )
}

fn too_old() -> Phrase {
    phrase!(
        "fix.intel_too_old",
        "No maintained OpenCL driver serves Intel's GPUs from before Broadwell."
    )
}
