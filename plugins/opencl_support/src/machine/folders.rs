//! The folders that drivers compile in. A driver that cannot use its folder does not say so.

use std::fs;
use std::path::{Path, PathBuf};

use gpuhost_plugin_api::{Phrase, phrase};

use super::{Machine, variable};

impl Machine {
    /// What to do if the driver with this library's name cannot use its folder.
    pub fn folder_advice(&self, library: &str) -> Option<Phrase> {
        let (driver, folder, variable) = match library {
            _ if cfg!(windows) => return None,
            "pocl" => ("PoCL", pocl_cache()?, "POCL_CACHE_DIR"),
            "amdocl64" => ("ROCm", std::env::temp_dir(), "TMPDIR"),
            _ => return None,
        };
        if !is_writable(&folder) {
            return Some(phrase!(
                "fix.folder_read_only",
                "{driver} compiles in {folder}, which cannot be written. Name another folder in {variable}.",
                driver,
                folder = folder.display(),
                variable
            ));
        }
        if library != "pocl" || !self.is_mounted_noexec(&folder) {
            return None;
        }
        Some(phrase!(
            "fix.folder_noexec",
            "{driver} compiles in {folder}, which is mounted `noexec`. Name another folder in {variable}.",
            driver,
            folder = folder.display(),
            variable
        ))
    }

    fn is_mounted_noexec(&self, folder: &Path) -> bool {
        let mounts = fs::read_to_string(self.path("/proc/self/mounts")).unwrap_or_default();
        let place_and_options = |line| {
            let mut fields = str::split(line, ' ');
            Some((fields.nth(1)?, fields.nth(1)?))
        };
        let above =
            mounts.lines().filter_map(place_and_options).filter(|it| folder.starts_with(it.0));
        let nearest = above.max_by_key(|(place, _)| place.len());
        nearest.is_some_and(|(_, options)| options.split(',').any(|option| option == "noexec"))
    }
}

fn pocl_cache() -> Option<PathBuf> {
    if let Some(folder) = variable("POCL_CACHE_DIR") {
        return Some(folder.into());
    }
    let in_home = || Some(Path::new(&variable("HOME")?).join(".cache"));
    Some(variable("XDG_CACHE_HOME").map(PathBuf::from).or_else(in_home)?.join("pocl"))
}

/// A folder that does not exist yet is judged by the nearest one above it.
fn is_writable(folder: &Path) -> bool {
    let Some(nearest) = folder.ancestors().find(|path| path.exists()) else { return true };
    let trial = nearest.join(format!(".gpuhost-{:x}", gpuhost_system::unique()));
    fs::File::create_new(&trial).and_then(|_| fs::remove_file(&trial)).is_ok()
}
