//! Checks the folders that drivers compile in. A driver that cannot use its folder fails without
//! saying why.
//!
//! Two drivers are known to need one: PoCL, which runs on the CPU, and AMD's ROCm.

use std::fs;
use std::path::{Path, PathBuf};

use gpuhost_plugin_api::{Phrase, phrase};

use super::{Machine, variable};

impl Machine {
    /// What to do if a driver cannot use the folder that it compiles in, or `None` if it can.
    /// `library` is the name of the driver's library, without `lib` and the ending.
    pub fn folder_advice(&self, library: &str) -> Option<Phrase> {
        if cfg!(windows) {
            return None;
        }
        let (driver, folder, variable) = match library {
            "pocl" => ("PoCL", pocl_cache()?, "POCL_CACHE_DIR"),
            "amdocl64" => ("ROCm", std::env::temp_dir(), "TMPDIR"),
            _ => return None,
        };

        if !is_writable(&folder) {
            return Some(phrase!(
                "fix.folder_read_only",
                "{driver} compiles in {folder}, which cannot be written. Name another folder in \
                 {variable}.",
                driver,
                folder = folder.display(),
                variable
            ));
        }

        // PoCL also loads the compiled kernels from its folder, as libraries. `noexec` forbids
        // that.
        if library != "pocl" || !self.is_mounted_noexec(&folder) {
            return None;
        }
        Some(phrase!(
            "fix.folder_noexec",
            "{driver} compiles in {folder}, which is mounted `noexec`. Name another folder in \
             {variable}.",
            driver,
            folder = folder.display(),
            variable
        ))
    }

    /// Whether the mount that holds `folder` has the option `noexec`.
    fn is_mounted_noexec(&self, folder: &Path) -> bool {
        let mounts = fs::read_to_string(self.path("/proc/self/mounts")).unwrap_or_default();
        let above =
            mounts.lines().filter_map(Mount::parse).filter(|mount| folder.starts_with(mount.point));
        // Of all the mounts above the folder, the one with the longest path holds it.
        let Some(nearest) = above.max_by_key(|mount| mount.point.len()) else { return false };
        nearest.options.split(',').any(|option| option == "noexec")
    }
}

/// A line of `/proc/self/mounts`.
struct Mount<'a> {
    point: &'a str,
    options: &'a str,
}

impl<'a> Mount<'a> {
    /// Reads a line such as `tmpfs /tmp tmpfs rw,noexec 0 0`.
    fn parse(line: &'a str) -> Option<Self> {
        let mut fields = line.split(' ');
        let _device = fields.next()?;
        let point = fields.next()?;
        let _file_system = fields.next()?;
        let options = fields.next()?;
        Some(Mount { point, options })
    }
}

/// The folder that PoCL compiles in.
fn pocl_cache() -> Option<PathBuf> {
    if let Some(folder) = variable("POCL_CACHE_DIR") {
        return Some(folder.into());
    }
    let caches = match variable("XDG_CACHE_HOME") {
        Some(folder) => PathBuf::from(folder),
        None => Path::new(&variable("HOME")?).join(".cache"),
    };
    Some(caches.join("pocl"))
}

/// Whether a file can be made in `folder`, which is tested by making one. A folder that does not
/// exist yet is judged by the nearest one above it.
fn is_writable(folder: &Path) -> bool {
    let Some(nearest) = folder.ancestors().find(|path| path.exists()) else { return true };
    let trial = nearest.join(format!(".gpuhost-{:x}", gpuhost_system::unique()));
    fs::File::create_new(&trial).and_then(|_| fs::remove_file(&trial)).is_ok()
}
