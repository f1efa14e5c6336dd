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
    /// The size past which the least recently used go.
    pub limit_bytes: u64,
}

impl Host {
    /// What the kernel cache holds. All of a user's applications share it.
    pub fn kernel_cache(&self) -> CacheUsage {
        let cache = &self.core().runtime.cache;
        let (records, limit_bytes) = (
            cache.records(Section::Kernels),
            self.core().runtime.settings.latest().settings.kernel_cache_size,
        );
        CacheUsage {
            folder: cache.folder(Section::Kernels),
            entries: records.len(),
            bytes: records.iter().map(|it| it.1).sum(),
            limit_bytes,
        }
    }

    /// Empties the kernel cache. Programs that are built already stay usable.
    pub fn clear_kernel_cache(&self) -> Result<()> {
        self.core()
            .runtime
            .cache
            .trim(Section::Kernels, 0)
            .map_err(|cause| Error::io("clear the kernel cache", cause))
    }
}
