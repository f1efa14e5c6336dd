//! What each driver is called on each distribution, and which cards it serves.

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
    pub fn without_driver(self, vendor: Vendor, model: Option<u32>, has_rusticl: bool) -> String {
        let install = |names| format!("Install its driver with {}", self.install(names));
        let rocm = "rocm-opencl-icd";
        let support = IntelSupport::of(model);
        let has_old_intel = self.is_up_to(Family::Debian, 12) || self.is_up_to(Family::Ubuntu, 24);
        let own = match (vendor, self.family) {
            (Vendor::Nvidia, family) => {
                let ubuntu = "libnvidia-compute-<driver version>";
                let names =
                    ["nvidia-opencl-icd", ubuntu, "xorg-x11-drv-nvidia-cuda", "opencl-nvidia"];
                let from = match family {
                    Family::Debian => ", from non-free",
                    Family::Fedora => ", from RPM Fusion",
                    _ => "",
                };
                return format!("{}{from}.", install(names));
            }
            (Vendor::Amd, _) if self.is_up_to(Family::Debian, 12) => {
                return "This Debian has no ROCm OpenCL package, and its Mesa has no OpenCL for \
                    Radeon cards. Install ROCm from AMD's own repository, or move to Debian 13."
                    .into();
            }
            (Vendor::Amd, Family::Ubuntu) if self.is_up_to(Family::Ubuntu, 23) => {
                "Install ROCm from AMD's own repository".into()
            }
            (Vendor::Amd, _) => install([rocm, rocm, "rocm-opencl", "rocm-opencl-runtime"]),
            (Vendor::Intel, _) if support == IntelSupport::None => return TOO_OLD.into(),
            (Vendor::Intel, _) if support == IntelSupport::Legacy && !has_old_intel => {
                LEGACY.into()
            }
            (Vendor::Intel, _) => self.intel_driver(),
        };
        let enable =
            format!("RUSTICL_ENABLE={}", if vendor == Vendor::Amd { "radeonsi" } else { "iris" });
        if has_rusticl {
            return format!(
                "Mesa's rusticl is installed, and offers it only with {enable} set. Or: {own}."
            );
        }
        let mesa = ["mesa-opencl-icd", "mesa-opencl-icd", "mesa-libOpenCL", "opencl-mesa"];
        format!("{own}. Or use Mesa's: {}, and set {enable}.", self.install(mesa))
    }

    /// How to install Intel's current driver.
    pub fn intel_driver(self) -> String {
        let intel = "intel-opencl-icd";
        if self.family == Family::Debian && self.release == Some(13) {
            return format!(
                "This Debian has no driver for it. Install {intel} from Intel's releases"
            );
        }
        let names = [intel, intel, "intel-opencl", "intel-compute-runtime"];
        format!("Install its driver with {}", self.install(names))
    }

    /// What to do about a card that its vendor's installed driver does not offer.
    pub fn despite_driver(self, vendor: Vendor, model: Option<u32>) -> String {
        match (vendor, IntelSupport::of(model)) {
            (Vendor::Intel, IntelSupport::None) => TOO_OLD.into(),
            (Vendor::Intel, IntelSupport::Legacy) => format!("{LEGACY}."),
            _ => "Its driver is installed. Check that the kernel module is loaded and of the same \
                version, and that this release of the driver supports the card."
                .into(),
        }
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

const LEGACY: &str = "Intel's packages since version 24.35 leave out Broadwell to Ice Lake. Install \
    intel-opencl-icd-legacy1 from Intel's compute-runtime releases";
const TOO_OLD: &str = "No maintained OpenCL driver serves Intel's GPUs from before Broadwell.";
