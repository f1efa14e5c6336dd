//! Reads a plugin's manifest in a worker, because merely opening a library can crash or hang.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use gpuhost_plugin_api::{ActionKind, Error, ErrorKind, Field, Manifest, Result};
use gpuhost_system::Deadline;
use gpuhost_system::sync::Mutex;
use gpuhost_worker::protocol::{Report, Task};

use crate::cache::{Cache, Key, SMALL_SECTION, Section};
use crate::text::clean;
use crate::workers::{PluginFile, Workers, unexpected_report};

const SIDE_BY_SIDE: usize = 8;

pub struct Inspector<'a> {
    pub workers: &'a Workers,
    pub cache: &'a Cache,
    pub timeout: Duration,
    /// Whether to ignore what the cache remembers.
    pub afresh: bool,
}

impl Inspector<'_> {
    /// Each file's manifest, or why it has none.
    pub fn inspect_all(&self, files: &[PluginFile]) -> Vec<Result<Manifest>> {
        let mut results: Vec<_> = files.iter().map(|file| self.remembered(file)).collect();
        let unknown: Vec<_> =
            files.iter().zip(&mut results).filter(|(_, result)| result.is_none()).collect();
        let (helpers, unknown) = (unknown.len().clamp(1, SIDE_BY_SIDE) - 1, Mutex::new(unknown));
        let work = || {
            while let Some((file, result)) = { unknown.lock().pop() } {
                *result = Some(self.inspect(file));
            }
        };
        std::thread::scope(|scope| {
            (0..helpers).for_each(|_| drop(std::thread::Builder::new().spawn_scoped(scope, work)));
            work();
        });
        drop(unknown);
        results.into_iter().flatten().collect()
    }

    /// The manifest of a plugin that was built with this host, which is safe to open here.
    pub fn describe_own(&self, file: &PluginFile) -> Result<Manifest> {
        self.remembered(file).unwrap_or_else(|| {
            let manifest = Ok(super::load(file, self.workers)?.manifest()?);
            self.cache.write(Section::Plugins, file.key(), &manifest, SMALL_SECTION);
            manifest
        })
    }

    fn remembered(&self, file: &PluginFile) -> Option<Result<Manifest>> {
        let read = |key| self.cache.read(Section::Plugins, key);
        read(file.key()).or_else(|| read(self.failure_key(file))).filter(|_| !self.afresh)
    }

    /// A failure may be due to this process's limits, so only processes with the same believe it.
    fn failure_key(&self, file: &PluginFile) -> Key {
        Key::of(&(file.key(), gpuhost_system::identity::limits(), self.timeout))
    }

    fn inspect(&self, file: &PluginFile) -> Result<Manifest> {
        if matches!(file, PluginFile::Disk(path, _) if is_cut_short(path) == Some(true)) {
            return Err(Error::new(ErrorKind::Plugin, "the file is cut short")
                .with_advice("Install it again, or remove the file."));
        }
        let worker =
            self.workers.start("inspection", file, &BTreeMap::new(), Task::Inspect, |_| ())?;
        let result = match worker.receive(&mut Deadline::after(self.timeout), "being opened") {
            Ok(Report::Manifest(manifest)) => checked(manifest),
            // Quick to find out again, and installing a library that it lacks may fix it.
            Ok(Report::Finished(Some(refusal))) => return Err(refusal),
            Ok(_) => Err(unexpected_report()),
            Err(killed) if matches!(killed.kind(), ErrorKind::Busy | ErrorKind::Cancelled) => {
                return Err(killed);
            }
            Err(fault) => Err(fault
                .with_advice("Install it again, or remove the file.")
                .with_action(ActionKind::Rescan)),
        };
        let key = if result.is_ok() { file.key() } else { self.failure_key(file) };
        self.cache.remove(Section::Plugins, file.key());
        self.cache.write(Section::Plugins, key, &result, SMALL_SECTION);
        result
    }
}

/// Whether a 64-bit library ends before its table of sections, which linkers put last. Such a file
/// can survive being opened, and crash when a missing page is first touched.
fn is_cut_short(path: &Path) -> Option<bool> {
    let (mut file, mut header) = (File::open(path).ok()?, [0; 64]);
    file.read_exact(&mut header).ok().filter(|()| header.starts_with(b"\x7fELF\x02\x01"))?;
    let number = |at: usize, len: usize| {
        header[at..][..len].iter().rfold(0, |sum, &byte| sum << 8 | u64::from(byte))
    };
    let (table, entry_size, entries) = (number(40, 8), number(58, 2), number(60, 2));
    Some(file.metadata().ok()?.len() < table.saturating_add(entry_size * entries))
}

/// The manifest with its texts cleaned, if its names are fit for flags, keys and file names.
fn checked(mut manifest: Manifest) -> Result<Manifest> {
    let jobs = manifest.jobs.iter();
    distinct_names("id", [&manifest.id])?;
    distinct_names("job", jobs.clone().map(|job| &job.name))?;
    let names =
        |fields: &'_ [Field]| fields.iter().map(|field| field.name.clone()).collect::<Vec<_>>();
    distinct_names("setting", names(&manifest.settings).iter().chain([&"enabled".into()]))?;
    jobs.clone().try_for_each(|job| distinct_names("argument", &names(&job.arguments)))?;
    for version in manifest.dependencies.iter().map(|it| &it.min_version).chain([&manifest.version])
    {
        semver::Version::parse(version)
            .map_err(|_| bad(format!("{:?} is not a version such as 1.2.0", clean(version, 64))))?;
    }
    manifest.name = clean(&manifest.name, 64);
    manifest.description = clean(&manifest.description, 300);
    let mut fields: Vec<_> = manifest.settings.iter_mut().collect();
    for job in &mut manifest.jobs {
        job.about = clean(&job.about, 300);
        fields.extend(&mut job.arguments);
    }
    fields.into_iter().for_each(|field| field.help = clean(&field.help, 300));
    Ok(manifest)
}

fn distinct_names<'a>(what: &str, names: impl IntoIterator<Item = &'a String>) -> Result<()> {
    let mut seen = HashSet::new();
    for name in names {
        let is_plain =
            name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-'));
        if !is_plain || name.len() > 64 || !name.starts_with(char::is_alphanumeric) {
            return Err(bad(format!(
                "the {what} {:?} is not 1 to 64 lower-case letters, digits, `_` and `-`",
                clean(name, 80)
            )));
        } else if !seen.insert(name) {
            return Err(bad(format!("the {what} `{name}` is taken")));
        }
    }
    Ok(())
}

fn bad(cause: String) -> Error {
    Error::new(ErrorKind::Plugin, format!("its manifest is wrong: {cause}"))
        .with_advice("Report this to the plugin's author.")
}
