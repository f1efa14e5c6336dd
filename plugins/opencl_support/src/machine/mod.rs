//! What the machine's files and variables say, without loading any driver.

pub mod adapters;
mod folders;
mod packages;
mod quirks;
mod sandbox;
mod vendor;

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use gpuhost_system::paths::canonicalize;
use gpuhost_system::registry::Hardware;

pub use self::packages::Distribution;
pub use self::quirks::{MASKS, NO_CARD, correct};
pub use self::vendor::Vendor;

/// The node without which NVIDIA's driver computes nothing, although it draws the desktop.
pub const NVIDIA_UVM: &str = "/dev/nvidia-uvm";

/// The class of PCI devices that GPUs belong to.
const DISPLAY: u32 = 3;

/// The file system and environment of this process. What takes many calls is looked at once.
pub struct Machine {
    /// `/`, unless `GPUHOST_SYSROOT` names a folder that stands in for it in a test.
    root: PathBuf,
    /// Whether it is that test's machine, whose registry is empty.
    is_stand_in: bool,
    adapters: OnceLock<Vec<Hardware>>,
    library_folders: OnceLock<Vec<PathBuf>>,
    pci_gpus: OnceLock<Vec<PciGpu>>,
    device_nodes: OnceLock<Vec<PathBuf>>,
}

/// A graphics card on the PCI bus.
pub struct PciGpu {
    pub address: String,
    pub vendor: Vendor,
    /// The number of its model on the bus.
    pub model: Option<u32>,
    /// Whether Windows drives it with its own stand-in for the vendor's driver.
    pub has_basic_driver: bool,
}

impl Machine {
    pub fn current() -> Self {
        let stand_in = trusted_variable("GPUHOST_SYSROOT");
        // On Windows, any user may make such a folder as `\etc`.
        let real = if cfg!(windows) { gpuhost_system::identity::NOWHERE } else { "/" };
        let (is_stand_in, root) = (stand_in.is_some(), stand_in.unwrap_or(real.into()).into());
        let (adapters, library_folders, pci_gpus, device_nodes) = Default::default();
        Machine { root, is_stand_in, adapters, library_folders, pci_gpus, device_nodes }
    }

    /// A machine that has nothing but display adapters with these ids.
    #[cfg(test)]
    pub fn with_adapters(ids: &[&str]) -> Self {
        let adapter = |id: &&str| Hardware { id: id.to_string(), ..Hardware::default() };
        let adapters = ids.iter().map(adapter).collect::<Vec<_>>().into();
        Machine { root: gpuhost_system::identity::NOWHERE.into(), adapters, ..Machine::current() }
    }

    fn adapters(&self) -> &[Hardware] {
        self.adapters
            .get_or_init(|| if self.is_stand_in { Vec::new() } else { adapters::adapters() })
    }

    /// The display adapters that Windows has now, each with its kernel driver. Those of remote
    /// desktops and docks come and go, and compute nothing.
    pub fn adapter_ids(&self) -> Option<String> {
        let is_card = |it: &&Hardware| it.id.starts_with(r"PCI\") || !it.texts.is_empty();
        let ids =
            self.adapters().iter().filter(is_card).map(|it| format!("{} {}", it.id, it.service));
        ids.reduce(|all, next| format!("{all};{next}"))
    }

    /// The names of the display adapters that Windows cannot use until it has restarted.
    pub fn adapters_that_await_a_restart(&self) -> impl Iterator<Item = &str> {
        self.adapters().iter().filter(|it| it.awaits_restart).map(|it| it.name.as_str())
    }

    /// The libraries that Windows's registry names.
    pub fn registered_drivers(&self) -> Vec<String> {
        if self.is_stand_in { Vec::new() } else { adapters::registered_drivers(self.adapters()) }
    }

    pub fn path(&self, absolute: &str) -> PathBuf {
        self.root.join(absolute.trim_start_matches('/'))
    }

    /// The cards of the vendors that have OpenCL drivers.
    pub fn pci_gpus(&self) -> &[PciGpu] {
        let gpu = |folder: PathBuf| {
            // A server has hundreds of devices, so each costs one read.
            let number = |name| {
                let mut text = [0; 16];
                let len =
                    File::open(folder.join(name)).and_then(|mut it| it.read(&mut text)).ok()?;
                u32::from_str_radix(
                    str::from_utf8(&text[..len]).ok()?.trim().strip_prefix("0x")?,
                    16,
                )
                .ok()
            };
            let id = number("class")
                .filter(|class| class >> 16 == DISPLAY)
                .and_then(|_| number("vendor"))?;
            Some(PciGpu {
                address: file_name(&folder),
                vendor: Vendor::from_id(id)?,
                model: number("device"),
                has_basic_driver: false,
            })
        };
        let devices = || entries(&self.path("/sys/bus/pci/devices"), |_| true);
        let adapters = || self.adapters().iter().filter_map(adapters::as_gpu);
        self.pci_gpus
            .get_or_init(|| devices().into_iter().filter_map(gpu).chain(adapters()).collect())
    }

    /// The vendors whose cards are here. A container may have a card's node and not its bus.
    pub fn gpu_vendors(&self) -> Vec<Vendor> {
        let mut vendors: Vec<_> = self.pci_gpus().iter().map(|gpu| gpu.vendor).collect();
        vendors.extend(self.path("/dev/nvidiactl").exists().then_some(Vendor::Nvidia));
        // WSL does not say whose card it has, and only Intel's driver works there.
        vendors.extend(self.is_wsl().then_some(Vendor::Intel));
        vendors.sort();
        vendors.dedup();
        vendors
    }

    /// Whether this is Linux under Windows, where every GPU is behind one node.
    pub fn is_wsl(&self) -> bool {
        self.path("/dev/dxg").exists()
    }

    /// The nodes through which drivers reach cards.
    pub fn device_nodes(&self) -> &[PathBuf] {
        let numbered = |prefix: &'static str| {
            move |name: &str| name.strip_prefix(prefix).is_some_and(|n| n.parse::<u32>().is_ok())
        };
        self.device_nodes.get_or_init(|| {
            let (amd, nvidia) = (self.path("/dev/kfd"), self.path("/dev/nvidiactl"));
            let mut nodes = entries(&self.path("/dev/dri"), numbered("renderD"));
            let others = [amd, self.path("/dev/dxg"), self.path(NVIDIA_UVM)];
            nodes.extend(others.into_iter().filter(|node| node.exists()));
            // Only then is it worth listing all of `/dev`.
            if nvidia.exists() {
                nodes.extend(entries(&self.path("/dev"), numbered("nvidia")));
                nodes.push(nvidia);
            }
            nodes
        })
    }

    /// The name of a group, or its number.
    pub fn group_name(&self, id: u32) -> String {
        let (groups, id) =
            (fs::read_to_string(self.path("/etc/group")).unwrap_or_default(), id.to_string());
        let line = groups.lines().find(|line| line.split(':').nth(2) == Some(&id));
        line.and_then(|line| line.split(':').next()).unwrap_or(&id).into()
    }

    pub fn distribution(&self) -> Distribution {
        Distribution::from_os_release(
            &fs::read_to_string(self.path("/etc/os-release")).unwrap_or_default(),
        )
    }

    /// The file that the dynamic linker would most likely open for a library's name or path.
    pub fn find_library(&self, name: &str) -> Option<PathBuf> {
        if name.contains(std::path::is_separator) {
            return canonicalize(name).ok();
        }
        let folders = self.library_folders.get_or_init(|| self.library_folders());
        let path = folders.iter().map(|folder| folder.join(name)).find(|path| path.exists())?;
        canonicalize(path).ok()
    }

    fn library_folders(&self) -> Vec<PathBuf> {
        if cfg!(windows) {
            return variable("SystemRoot")
                .map(|it| Path::new(&it).join("System32"))
                .into_iter()
                .collect();
        }
        let mut folders: Vec<_> =
            std::env::split_paths(&variable("LD_LIBRARY_PATH").unwrap_or_default()).collect();
        folders.retain(|folder| !folder.as_os_str().is_empty());
        for file in entries(Path::new("/etc/ld.so.conf.d"), |_| true) {
            let text = fs::read_to_string(file).unwrap_or_default();
            let ours = |line: &&str| {
                line.starts_with('/') && !line.contains("i386") && !line.contains("32")
            };
            folders.extend(text.lines().map(str::trim).filter(ours).map(PathBuf::from));
        }
        folders.extend(["/usr/lib64", "/usr/lib"].map(PathBuf::from));
        folders
    }
}

/// An environment variable, unless it is unset or empty.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// A variable that chooses which code is loaded. An elevated process has none, as in Khronos's
/// loader, since a program without those rights may have set it.
pub fn trusted_variable(name: &str) -> Option<String> {
    variable(name).filter(|_| !gpuhost_system::identity::is_elevated())
}

/// What a folder holds under the names that are `wanted`, sorted; nothing if it cannot be read.
pub fn entries(folder: &Path, wanted: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    let all = fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.file_name());
    let mut names: Vec<_> = all.filter(|name| wanted(&name.to_string_lossy())).collect();
    names.sort();
    names.into_iter().map(|name| folder.join(name)).collect()
}

pub fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
