//! What the machine's files and variables say, without loading any driver.
//!
//! - A *node* is a device file in `/dev`, through which a driver reaches a card.
//! - An *adapter* is Windows's record of a display device. On Linux there are none.
//! - A *stand-in* is a folder that a test has put in the place of the file system's root.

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

/// The node that exists wherever NVIDIA's kernel driver is loaded.
pub const NVIDIA_CONTROL: &str = "/dev/nvidiactl";

/// The class of PCI devices that GPUs belong to. It is the top byte of the three in a class code.
const DISPLAY_CLASS: u32 = 3;

/// The file system and environment of this process. Whatever is slow to find out is kept.
pub struct Machine {
    /// `/`, unless `GPUHOST_SYSROOT` names a folder that stands in for it in a test.
    root: PathBuf,
    /// Whether `root` is such a stand-in. The registry then counts as empty.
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
    /// The machine that this process runs on, or a test's stand-in. Nothing is read until it is
    /// asked for.
    pub fn current() -> Self {
        let stand_in = trusted_variable("GPUHOST_SYSROOT");
        // Linux's paths are tried on every system. On Windows any user may make a folder such as
        // `\etc` and name a driver in it, so there those paths must lead nowhere.
        let real_root = if cfg!(windows) { gpuhost_system::identity::NOWHERE } else { "/" };
        Machine {
            is_stand_in: stand_in.is_some(),
            root: stand_in.as_deref().unwrap_or(real_root).into(),
            adapters: OnceLock::new(),
            library_folders: OnceLock::new(),
            pci_gpus: OnceLock::new(),
            device_nodes: OnceLock::new(),
        }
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

    /// One text that names Windows's display adapters, each with its kernel driver, or `None` if
    /// there are none. When the text changes, the drivers are verified again.
    ///
    /// So an adapter counts only if it is on the PCI bus or names an OpenCL driver. That leaves out
    /// those of remote desktops and docks, which come and go, and compute nothing.
    pub fn adapter_ids(&self) -> Option<String> {
        let mut ids = Vec::new();
        for adapter in self.adapters() {
            // `texts` are the OpenCL libraries that the adapter's registry key names.
            let names_a_driver = !adapter.texts.is_empty();
            if adapter.id.starts_with(r"PCI\") || names_a_driver {
                ids.push(format!("{} {}", adapter.id, adapter.service));
            }
        }
        if ids.is_empty() { None } else { Some(ids.join(";")) }
    }

    /// The names of the display adapters that Windows cannot use until it has restarted.
    pub fn adapters_that_await_a_restart(&self) -> impl Iterator<Item = &str> {
        let waiting = self.adapters().iter().filter(|adapter| adapter.awaits_restart);
        waiting.map(|adapter| adapter.name.as_str())
    }

    /// The libraries that Windows's registry names.
    pub fn registered_drivers(&self) -> Vec<String> {
        if self.is_stand_in { Vec::new() } else { adapters::registered_drivers(self.adapters()) }
    }

    /// Where an absolute Linux path is on this machine, which may be a test's stand-in.
    pub fn path(&self, absolute: &str) -> PathBuf {
        self.root.join(absolute.trim_start_matches('/'))
    }

    /// The cards of the vendors that have OpenCL drivers.
    pub fn pci_gpus(&self) -> &[PciGpu] {
        self.pci_gpus.get_or_init(|| {
            // Linux lists them in sysfs and Windows in its registry. The other list is empty.
            let folders = entries(&self.path("/sys/bus/pci/devices"), |_| true);
            let mut gpus: Vec<_> = folders.iter().filter_map(|folder| read_gpu(folder)).collect();
            gpus.extend(self.adapters().iter().filter_map(adapters::as_gpu));
            gpus
        })
    }

    /// The vendors that have a card in this machine, each once.
    pub fn gpu_vendors(&self) -> Vec<Vendor> {
        let mut vendors: Vec<_> = self.pci_gpus().iter().map(|gpu| gpu.vendor).collect();
        // A container may have NVIDIA's node without seeing the card on the PCI bus.
        if self.path(NVIDIA_CONTROL).exists() {
            vendors.push(Vendor::Nvidia);
        }
        // WSL, Linux under Windows, does not say whose card it has. Only Intel's driver works
        // there.
        if self.is_wsl() {
            vendors.push(Vendor::Intel);
        }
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
        self.device_nodes.get_or_init(|| {
            let mut nodes = entries(&self.path("/dev/dri"), |name| is_numbered(name, "renderD"));

            // `/dev/kfd` is AMD's node for computing, and `/dev/dxg` is the GPU under WSL.
            let single_nodes = ["/dev/kfd", "/dev/dxg", NVIDIA_UVM].map(|node| self.path(node));
            nodes.extend(single_nodes.into_iter().filter(|node| node.exists()));

            // Finding NVIDIA's cards means listing all of `/dev`, which is only worth it if its
            // driver is loaded.
            let nvidia_control = self.path(NVIDIA_CONTROL);
            if nvidia_control.exists() {
                nodes.extend(entries(&self.path("/dev"), |name| is_numbered(name, "nvidia")));
                nodes.push(nvidia_control);
            }
            nodes
        })
    }

    /// The name of a group, or its number if it has no name.
    pub fn group_name(&self, id: u32) -> String {
        let id = id.to_string();
        let groups = fs::read_to_string(self.path("/etc/group")).unwrap_or_default();
        // Each line is `name:password:id:members`.
        let line = groups.lines().find(|line| line.split(':').nth(2) == Some(&id));
        let name = line.and_then(|line| line.split(':').next());
        name.unwrap_or(&id).into()
    }

    pub fn distribution(&self) -> Distribution {
        Distribution::from_os_release(&self.os_release())
    }

    fn os_release(&self) -> String {
        fs::read_to_string(self.path("/etc/os-release")).unwrap_or_default()
    }

    /// The file that the dynamic linker would most likely open for a library's name or path.
    pub fn find_library(&self, name: &str) -> Option<PathBuf> {
        if name.contains(std::path::is_separator) {
            return canonicalize(name).ok();
        }
        let folders = self.library_folders.get_or_init(library_folders);
        let path = folders.iter().map(|folder| folder.join(name)).find(|path| path.exists())?;
        canonicalize(path).ok()
    }
}

/// The GPU that a PCI device's `folder` in sysfs describes, if it is one of a known vendor.
fn read_gpu(folder: &Path) -> Option<PciGpu> {
    // A server has hundreds of devices, so one that is no GPU must cost only this one read.
    let class = read_hex(&folder.join("class"))?;
    if class >> 16 != DISPLAY_CLASS {
        return None;
    }

    let vendor_id = read_hex(&folder.join("vendor"))?;
    Some(PciGpu {
        address: file_name(folder),
        vendor: Vendor::from_id(vendor_id)?,
        model: read_hex(&folder.join("device")),
        has_basic_driver: false,
    })
}

/// The number in a file such as `0x10de`. It takes a single read, unlike `fs::read_to_string`.
fn read_hex(path: &Path) -> Option<u32> {
    let mut bytes = [0; 16];
    let len = File::open(path).ok()?.read(&mut bytes).ok()?;
    let text = str::from_utf8(&bytes[..len]).ok()?;
    let digits = text.trim().strip_prefix("0x")?;
    u32::from_str_radix(digits, 16).ok()
}

/// Whether `name` is `prefix` followed by a number.
fn is_numbered(name: &str, prefix: &str) -> bool {
    name.strip_prefix(prefix).is_some_and(|number| number.parse::<u32>().is_ok())
}

/// The folders in which the dynamic linker looks for libraries, in its order. Those of 32-bit
/// libraries are left out, since this process could not load what they hold.
fn library_folders() -> Vec<PathBuf> {
    if cfg!(windows) {
        return match variable("SystemRoot") {
            Some(root) => vec![Path::new(&root).join("System32")],
            None => Vec::new(),
        };
    }

    let search_path = variable("LD_LIBRARY_PATH").unwrap_or_default();
    let mut folders: Vec<_> = std::env::split_paths(&search_path).collect();
    folders.retain(|folder| !folder.as_os_str().is_empty());

    for file in entries(Path::new("/etc/ld.so.conf.d"), |_| true) {
        let text = fs::read_to_string(file).unwrap_or_default();
        for line in text.lines().map(str::trim) {
            if line.starts_with('/') && !is_for_32_bits(line) {
                folders.push(line.into());
            }
        }
    }

    folders.extend(["/usr/lib64", "/usr/lib"].map(PathBuf::from));
    folders
}

/// An environment variable, unless it is unset or empty.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Whether a folder's name says that it holds 32-bit libraries.
fn is_for_32_bits(folder: &str) -> bool {
    folder.split('/').any(|name| {
        ["32", "lib32", "libx32"].contains(&name)
            || name.contains("i386")
            || name.ends_with("gnux32")
    })
}

/// Reads a variable that chooses which code is loaded. In an elevated process it is always `None`.
///
/// A less privileged program may have set the variable, to get its own code run with this process's
/// rights. Khronos's OpenCL loader ignores its variables for the same reason.
pub fn trusted_variable(name: &str) -> Option<String> {
    let value = variable(name)?;
    if gpuhost_system::identity::is_elevated() {
        return None;
    }
    Some(value)
}

/// The sorted paths in a folder whose names are `wanted`. A folder that cannot be read has none.
pub fn entries(folder: &Path, wanted: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    let Ok(listing) = fs::read_dir(folder) else { return Vec::new() };
    let all_names = listing.flatten().map(|entry| entry.file_name());
    let mut names: Vec<_> = all_names.filter(|name| wanted(&name.to_string_lossy())).collect();
    names.sort();
    names.into_iter().map(|name| folder.join(name)).collect()
}

pub fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_number_does_not_make_a_folder_one_for_32_bits() {
        for folder in ["/usr/lib/i386-linux-gnu", "/usr/lib32/nvidia", "/libx32", "/opt/lib/32"] {
            assert!(is_for_32_bits(folder), "{folder}");
        }
        for folder in ["/usr/lib/x86_64-linux-gnu", "/opt/driver-1.32/lib"] {
            assert!(!is_for_32_bits(folder), "{folder}");
        }
    }
}
