//! Looking at the kernel cache, and emptying it.

use std::path::PathBuf;

use gpuhost_plugin_api::{Error, Result};

use super::Host;
use crate::cache::Section;

/// What the kernel cache holds.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct CacheUsage {
    /// Where it is.
    pub folder: PathBuf,
    /// How many compiled programs it holds.
    pub entries: usize,
    /// Their size.
    pub bytes: u64,
    /// The size past which the least recently used programs are deleted.
    pub limit_bytes: u64,
}

impl Host {
    /// What the kernel cache holds. All of a user's applications share it.
    ///
    /// ```no_run
    /// # let host = gpuhost::Host::start("photo-lab")?;
    /// let usage = host.kernel_cache();
    /// println!("{} programs take {} bytes", usage.entries, usage.bytes);
    /// # Ok::<(), gpuhost::Error>(())
    /// ```
    pub fn kernel_cache(&self) -> CacheUsage {
        let cache = &self.core().runtime.cache;
        let records = cache.records(Section::Kernels);
        let limit_bytes = self.core().runtime.settings.latest().settings.kernel_cache_size;
        CacheUsage {
            folder: cache.folder(Section::Kernels),
            entries: records.len(),
            bytes: records.iter().map(|record| record.bytes).sum(),
            limit_bytes,
        }
    }

    /// Empties the kernel cache. Programs that are built already stay usable.
    pub fn clear_kernel_cache(&self) -> Result<()> {
        let cache = &self.core().runtime.cache;
        cache.trim(Section::Kernels, 0).map_err(|cause| Error::io("clear the kernel cache", cause))
    }
}
