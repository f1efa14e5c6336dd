//! What each driver is called on each Linux distribution, and which cards it serves.
//!
//! ROCm is AMD's own driver. Mesa's driver, rusticl, is an alternative for AMD and Intel cards, and
//! lists a card only if `RUSTICL_ENABLE` is set. A card's `model` is its PCI device id.

use gpuhost_plugin_api::{Phrase, phrase};

use super::Vendor;

/// Distributions that share their package names.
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
    /// The major number of its release. A derivative has none, since it numbers its own releases.
    release: Option<u32>,
}

/// What one package is called in each family.
#[derive(Clone, Copy)]
struct Package {
    debian: &'static str,
    ubuntu: &'static str,
    fedora: &'static str,
    arch: &'static str,
}

const LOADER: Package = Package {
    debian: "ocl-icd-libopencl1",
    ubuntu: "ocl-icd-libopencl1",
    fedora: "ocl-icd",
    arch: "ocl-icd",
};
const POCL: Package =
    Package { debian: "pocl-opencl-icd", ubuntu: "pocl-opencl-icd", fedora: "pocl", arch: "pocl" };
const MESA: Package = Package {
    debian: "mesa-opencl-icd",
    ubuntu: "mesa-opencl-icd",
    fedora: "mesa-libOpenCL",
    arch: "opencl-mesa",
};
const ROCM: Package = Package {
    debian: "rocm-opencl-icd",
    ubuntu: "rocm-opencl-icd",
    fedora: "rocm-opencl",
    arch: "rocm-opencl-runtime",
};
const INTEL: Package = Package {
    debian: "intel-opencl-icd",
    ubuntu: "intel-opencl-icd",
    fedora: "intel-opencl",
    arch: "intel-compute-runtime",
};
const NVIDIA: Package = Package {
    debian: "nvidia-opencl-icd",
    ubuntu: "libnvidia-compute-<driver version>",
    fedora: "xorg-x11-drv-nvidia-cuda",
    arch: "opencl-nvidia",
};

/// Which of Intel's packages serves a GPU.
#[derive(PartialEq)]
enum IntelSupport {
    Current,
    /// Broadwell to Ice Lake, which the packages dropped at version 24.35.
    Legacy,
    /// Older than Broadwell.
    None,
}

impl IntelSupport {
    /// Which packages serve the GPU with this PCI device id, whose high byte tells its generation.
    /// An unknown GPU is taken to be a current one.
    fn of(model: Option<u32>) -> Self {
        match model.map(|model| model >> 8) {
            Some(0x16 | 0x19 | 0x22 | 0x31 | 0x3e | 0x45 | 0x4e | 0x59 | 0x5a) => Self::Legacy,
            Some(0x87 | 0x8a | 0x98 | 0x9b) => Self::Legacy,
            Some(0x00 | 0x01 | 0x04 | 0x0a | 0x0c | 0x0d | 0x0f) => Self::None,
            _ => Self::Current,
        }
    }
}

impl Family {
    /// The family that an id in `/etc/os-release` stands for.
    fn from_id(id: &str) -> Option<Self> {
        match id {
            "debian" => Some(Family::Debian),
            "ubuntu" => Some(Family::Ubuntu),
            "fedora" | "rhel" => Some(Family::Fedora),
            "arch" => Some(Family::Arch),
            _ => None,
        }
    }
}

impl Distribution {
    /// Recognises the distribution from the text of `/etc/os-release`.
    pub fn from_os_release(text: &str) -> Self {
        // The words of a key's value. Dots split too, so `VERSION_ID="24.04"` starts with 24.
        let words = |key| {
            let values = text.lines().filter_map(move |line: &str| line.strip_prefix(key));
            values.flat_map(|value| value.split(['"', '\'', ' ', '.']))
        };

        if let Some(family) = words("ID=").find_map(Family::from_id) {
            let release = words("VERSION_ID=").find_map(|word| word.parse().ok());
            return Distribution { family, release };
        }
        // A derivative, such as Mint, names its parent here. Its release number is its own, and
        // says nothing about the parent's packages.
        let family = words("ID_LIKE=").find_map(Family::from_id).unwrap_or(Family::Other);
        Distribution { family, release: None }
    }

    /// How to install the OpenCL library.
    pub fn loader(self) -> String {
        self.install(LOADER)
    }

    /// How to install the driver that runs on any CPU.
    pub fn cpu_driver(self) -> String {
        self.install(POCL)
    }

    /// What to do about a card whose vendor's driver is not installed: how to install that, and
    /// Mesa's as an alternative where it serves the card.
    ///
    /// `has_idle_rusticl` says that Mesa's is installed already, but not enabled. Enabling it is
    /// then suggested first.
    pub fn without_driver(
        self,
        vendor: Vendor,
        model: Option<u32>,
        has_idle_rusticl: bool,
    ) -> Vec<Phrase> {
        let support = IntelSupport::of(model);
        // Intel's package dropped the "legacy" GPUs, but these releases still have an older
        // version.
        let packages_serve_legacy =
            self.is_up_to(Family::Debian, 12) || self.is_up_to(Family::Ubuntu, 24);

        // An arm that returns at once leaves out the suggestion to use Mesa.
        let vendors_driver = match vendor {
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
            Vendor::Amd => self.install_driver(ROCM),
            Vendor::Intel if support == IntelSupport::None => return vec![intel_too_old_advice()],
            Vendor::Intel if support == IntelSupport::Legacy && !packages_serve_legacy => {
                intel_legacy_advice()
            }
            Vendor::Intel => self.intel_driver(),
        };

        let mesa_driver = if vendor == Vendor::Amd { "radeonsi" } else { "iris" };
        let variable = format!("RUSTICL_ENABLE={mesa_driver}");
        if has_idle_rusticl {
            let enable = phrase!(
                "fix.enable_rusticl",
                "Mesa's rusticl is installed, and offers it only with {variable} set. Or:",
                variable
            );
            return vec![enable, vendors_driver];
        }
        let command = self.install(MESA);
        let mesa = phrase!(
            "fix.or_mesa",
            "Or use Mesa's: {command}, and set {variable}.",
            command,
            variable
        );
        vec![vendors_driver, mesa]
    }

    /// How to install NVIDIA's driver, which some distributions keep in a repository of its own.
    fn nvidia_driver(self) -> Phrase {
        let repository = match self.family {
            Family::Debian => "non-free",
            Family::Fedora => "RPM Fusion",
            _ => return self.install_driver(NVIDIA),
        };
        phrase!(
            "fix.install_driver_from",
            "Install its driver with {command}, from {repository}.",
            command = self.install(NVIDIA),
            repository
        )
    }

    /// How to install Intel's current driver. Debian 13 has no package of it.
    pub fn intel_driver(self) -> Phrase {
        if self.family == Family::Debian && self.release == Some(13) {
            return phrase!(
                "fix.debian_lacks_intel",
                "This Debian has no driver for it. Install intel-opencl-icd from Intel's releases."
            );
        }
        self.install_driver(INTEL)
    }

    /// What to do about a card that its vendor's driver does not list, although that is installed.
    /// An Intel GPU may simply be too old for it.
    pub fn despite_driver(self, vendor: Vendor, model: Option<u32>) -> Phrase {
        match (vendor, IntelSupport::of(model)) {
            (Vendor::Intel, IntelSupport::None) => intel_too_old_advice(),
            (Vendor::Intel, IntelSupport::Legacy) => intel_legacy_advice(),
            _ => phrase!(
                "fix.check_installed_driver",
                "Its driver is installed. Check that the kernel module is loaded and of the same \
                 version, and that this release of the driver supports the card."
            ),
        }
    }

    fn install_driver(self, package: Package) -> Phrase {
        phrase!(
            "fix.install_driver",
            "Install its driver with {command}.",
            command = self.install(package)
        )
    }

    /// Whether this is `family` itself, in `release` or an earlier one.
    fn is_up_to(self, family: Family, release: u32) -> bool {
        self.family == family && self.release.is_some_and(|own| own <= release)
    }

    /// The command that installs `package`, or on an unknown distribution a way to find it.
    fn install(self, package: Package) -> String {
        let Package { debian, ubuntu, fedora, arch } = package;
        match self.family {
            Family::Debian => format!("`sudo apt install {debian}`"),
            Family::Ubuntu => format!("`sudo apt install {ubuntu}`"),
            Family::Fedora => format!("`sudo dnf install {fedora}`"),
            Family::Arch => format!("`sudo pacman -S {arch}`"),
            Family::Other => format!("the package that Debian calls {debian}"),
        }
    }
}

fn intel_legacy_advice() -> Phrase {
    phrase!(
        "fix.intel_legacy",
        "Intel's packages since version 24.35 leave out Broadwell to Ice Lake. Install \
         intel-opencl-icd-legacy1 from Intel's compute-runtime releases."
    )
}

fn intel_too_old_advice() -> Phrase {
    phrase!(
        "fix.intel_too_old",
        "No maintained OpenCL driver serves Intel's GPUs from before Broadwell."
    )
}
