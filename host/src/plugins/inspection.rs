//! Reads a plugin's manifest in a worker, because merely opening a library can crash or hang.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use gpuhost_plugin_api::{ActionKind, Error, ErrorKind, Manifest, Result};
use gpuhost_system::Deadline;
use gpuhost_system::sync::Mutex;
use gpuhost_worker::protocol::{Report, Task};

use super::manifest;
use crate::cache::{Cache, Key, SMALL_SECTION, Section};
use crate::workers::{PluginFile, Workers, unexpected_report};

/// How many files are inspected at once.
const MAX_THREADS: usize = 8;
const REINSTALL_ADVICE: &str = "Install it again, or remove the file.";

/// Gets the manifests of plugin files, from the cache or from a worker.
pub struct Inspector<'a> {
    pub workers: &'a Workers,
    pub cache: &'a Cache,
    /// How long one file may take.
    pub timeout: Duration,
    /// Whether to ignore what the cache remembers.
    pub afresh: bool,
}

impl Inspector<'_> {
    /// Each file's manifest, or why it has none, in the order of `files`.
    ///
    /// Files that the cache does not know are inspected side by side, each in a worker of its own.
    pub fn inspect_all(&self, files: &[PluginFile]) -> Vec<Result<Manifest>> {
        let mut results: Vec<_> = files.iter().map(|file| self.remembered(file)).collect();

        // Each thread takes files from this list, and fills in their results.
        let uncached: Vec<_> =
            files.iter().zip(&mut results).filter(|(_, result)| result.is_none()).collect();
        let thread_count = uncached.len().min(MAX_THREADS);
        let uncached = Mutex::new(uncached);
        let take_next = || uncached.lock().pop();
        let inspect_remaining = || {
            while let Some((file, result)) = take_next() {
                *result = Some(self.inspect(file));
            }
        };
        std::thread::scope(|scope| {
            // This thread is one of them, so the work gets done even if no other can be started.
            for _ in 1..thread_count {
                let _ = std::thread::Builder::new().spawn_scoped(scope, inspect_remaining);
            }
            inspect_remaining();
        });
        // The list borrows `results`.
        drop(uncached);

        debug_assert!(results.iter().all(Option::is_some));
        results.into_iter().flatten().collect()
    }

    /// The manifest of a carried plugin, from the cache if it is there. Such a plugin was built
    /// with this host, so it is safe to open in this process, and needs no worker.
    pub fn describe_own(&self, file: &PluginFile) -> Result<Manifest> {
        if let Some(remembered) = self.remembered(file) {
            return remembered;
        }
        let manifest = super::load(file, self.workers)?.manifest()?;
        // The cache also remembers failures, so its record is a `Result`.
        let result = Ok(manifest);
        self.cache.write(Section::Plugins, file.key(), &result, SMALL_SECTION);
        result
    }

    /// The result of an earlier inspection, if the cache has one and `afresh` is not set. A success
    /// is looked for first, and then a failure, which has another key.
    fn remembered(&self, file: &PluginFile) -> Option<Result<Manifest>> {
        let read = |key| self.cache.read(Section::Plugins, key);
        let remembered = read(file.key()).or_else(|| read(self.failure_key(file)));
        if self.afresh { None } else { remembered }
    }

    /// The key under which a failure is cached. A failure may be due to this process's resource
    /// limits or timeout, so only processes with the same ones find it.
    fn failure_key(&self, file: &PluginFile) -> Key {
        Key::of(&(file.key(), gpuhost_system::identity::limits(), self.timeout))
    }

    /// Has a worker open a file and report its manifest. The result is cached, unless it is a
    /// failure that is cheap to find again or that says nothing about the file.
    fn inspect(&self, file: &PluginFile) -> Result<Manifest> {
        if let PluginFile::Disk(path, _) = file
            && is_cut_short(path)
        {
            let error = Error::new(ErrorKind::Plugin, "the file is cut short");
            return Err(error.with_advice(REINSTALL_ADVICE));
        }

        let worker =
            self.workers.start("inspection", file, &BTreeMap::new(), Task::Inspect, |_| ())?;
        let result = match worker.receive(&mut Deadline::after(self.timeout), "being opened") {
            Ok(Report::Manifest(found)) => manifest::checked(found),
            // The worker could not load the file. That is not cached: it is quick to find again,
            // and the user may fix it by installing a library that the plugin needs.
            Ok(Report::Finished(Some(refusal))) => return Err(refusal),
            Ok(_) => Err(unexpected_report()),
            // The worker was killed from outside, which says nothing about the file.
            Err(killed) if matches!(killed.kind(), ErrorKind::Busy | ErrorKind::Cancelled) => {
                return Err(killed);
            }
            // The file has crashed or hung the worker.
            Err(fault) => Err(fault.with_advice(REINSTALL_ADVICE).with_action(ActionKind::Rescan)),
        };

        // Remove any earlier success. `remembered` reads that first, so it would hide a new
        // failure.
        self.cache.remove(Section::Plugins, file.key());
        let key = if result.is_ok() { file.key() } else { self.failure_key(file) };
        self.cache.write(Section::Plugins, key, &result, SMALL_SECTION);
        result
    }
}

/// Whether the file is an ELF library that ends before its section table does. Linkers put that
/// table last. A truncated library can survive being opened, and then crash the process when a
/// missing page is first touched.
fn is_cut_short(path: &Path) -> bool {
    let Ok(mut file) = File::open(path) else { return false };
    let Some(expected_len) = end_of_section_table(&mut file) else { return false };
    file.metadata().is_ok_and(|metadata| metadata.len() < expected_len)
}

/// The offset at which the file's header says that its section table ends. `None` unless it is a
/// 64-bit little-endian ELF file.
fn end_of_section_table(file: &mut File) -> Option<u64> {
    const HEADER_LEN: usize = 64;
    const MAGIC: &[u8] = b"\x7fELF\x02\x01";
    // The offsets of the header's fields `e_shoff`, `e_shentsize` and `e_shnum`.
    const TABLE_START: usize = 40;
    const ENTRY_SIZE: usize = 58;
    const ENTRY_COUNT: usize = 60;

    let mut header = [0; HEADER_LEN];
    file.read_exact(&mut header).ok()?;
    if !header.starts_with(MAGIC) {
        return None;
    }

    let table_start = u64::from_le_bytes(*header[TABLE_START..].first_chunk()?);
    let entry_size = u16::from_le_bytes(*header[ENTRY_SIZE..].first_chunk()?);
    let entry_count = u16::from_le_bytes(*header[ENTRY_COUNT..].first_chunk()?);
    Some(table_start.saturating_add(u64::from(entry_size) * u64::from(entry_count)))
}
