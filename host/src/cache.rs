//! Checksummed records on disk, shared by a user's applications and always safe to delete.
//!
//! A record that is missing, cut short or altered is simply not there, and a folder that cannot be
//! written costs one warning and the time to work things out again.

use std::fs;
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use gpuhost_plugin_api::{Error, phrase};
use gpuhost_settings::files::{self, Lock};
use gpuhost_system::files::{check_size, create_private_folder, open_to_touch};
use gpuhost_system::paths;
use serde::Serialize;
use serde::de::DeserializeOwned;

const MAX_RECORD: u64 = gpuhost_worker::protocol::MAX_MESSAGE as u64;
/// The room for verdicts, and for manifests: thousands of each.
pub const SMALL_SECTION: u64 = 8 << 20;

/// A lock's holder shows this often that it is running, and is given up on after this silence.
const HEARTBEAT: Duration = Duration::from_millis(200);
const SILENCE: Duration = Duration::from_secs(1);

/// A folder of the cache.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Section {
    History,
    Plugins,
    Verdicts,
    Retries,
    Kernels,
    Timings,
    /// Carried files, which are no records.
    Programs,
}

/// A hash of everything that a record depends on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, serde::Deserialize)]
pub struct Key([u8; 32]);

impl Key {
    /// The worker holds the code of the records' types, so its hash stands for their format.
    pub fn of(inputs: &impl Serialize) -> Self {
        let inputs = (env!("CARGO_PKG_VERSION"), crate::carried::WORKER.contents().hash, inputs);
        // Only a path that is not UTF-8 fails to encode, and no such path is given.
        Key(blake3::hash(&postcard::to_stdvec(&inputs).unwrap_or_default()).into())
    }

    /// A key that depends on a number too. It is cheaper than a hash, and no less distinct.
    #[must_use]
    pub fn with(mut self, number: u32) -> Self {
        self.0.rotate_left(4);
        self.0.iter_mut().zip(number.to_le_bytes()).for_each(|(byte, it)| *byte ^= it);
        self
    }

    pub fn to_hex(self) -> String {
        blake3::Hash::from(self.0).to_hex().to_string()
    }

    /// The key of a record that every release shares.
    pub fn named(name: &str) -> Self {
        Key(blake3::hash(name.as_bytes()).into())
    }
}

#[derive(Clone)]
pub struct Cache {
    folder: PathBuf,
    trouble: Arc<OnceLock<Error>>,
}

/// The right to make one record, so that racing processes make it once.
pub struct RecordLock {
    path: PathBuf,
    _lock: Arc<Lock>,
    /// The heartbeat goes on until this is dropped.
    _heartbeat: mpsc::Sender<()>,
}

impl Drop for RecordLock {
    fn drop(&mut self) {
        // Whoever comes later looks for the record before making it, so the file can go.
        let _ = fs::remove_file(&self.path);
    }
}

impl Cache {
    pub fn new(folder: PathBuf) -> Self {
        Cache { folder, trouble: Arc::default() }
    }

    pub fn folder(&self, section: Section) -> PathBuf {
        self.folder.join(format!("{section:?}").to_lowercase())
    }

    /// Why a record could not be saved, if one could not.
    pub fn trouble(&self) -> Option<&Error> {
        self.trouble.get()
    }

    pub fn read<T: DeserializeOwned>(&self, section: Section, key: Key) -> Option<T> {
        let file = open_to_touch(&self.path(section, key)).ok()?;
        let mut bytes =
            Vec::with_capacity(file.metadata().ok()?.len().min(MAX_RECORD) as usize + 1);
        (&file).take(MAX_RECORD).read_to_end(&mut bytes).ok()?;
        let record = decode(key, &bytes)?;
        // Trimming goes by this time, and running hosts take a new one for a change of the history.
        if section != Section::History {
            let _ = file.set_modified(SystemTime::now());
        }
        Some(record)
    }

    /// Saves a record whole or not at all, then trims the section to `limit` bytes.
    pub fn write(&self, section: Section, key: Key, record: &impl Serialize, limit: u64) {
        let save = || {
            let body = postcard::to_stdvec(record).map_err(io::Error::other)?;
            check_size(body.len() as u64 + 32)?;
            let mut draft =
                tempfile::Builder::new().suffix(".new").tempfile_in(self.make(section)?)?;
            draft.write_all(blake3::keyed_hash(&key.0, &body).as_bytes())?;
            draft.write_all(&body)?;
            paths::persist(draft.into_temp_path(), &self.path(section, key))?;
            self.trim(section, limit)
        };
        if let Err(cause) = save() {
            self.complain(&cause);
        }
    }

    pub fn remove(&self, section: Section, key: Key) {
        let _ = fs::remove_file(self.path(section, key));
    }

    /// Waits while another process makes the record: for at most `timeout`, and only while that
    /// process runs. Without the lock, the caller makes the record too.
    pub fn lock(&self, section: Section, key: Key, timeout: Duration) -> Option<RecordLock> {
        let path = self.path(section, key).with_extension("lock");
        self.make(section).ok()?;
        let mut waited = Duration::ZERO;
        let lock = loop {
            let note = files::note(&path);
            match files::lock(&path, SILENCE.min(timeout)) {
                Err(cause) if cause.kind() == io::ErrorKind::TimedOut => {
                    waited += SILENCE;
                    if files::note(&path) == note || waited >= timeout {
                        tracing::warn!("going on without the lock {}: {cause}", path.display());
                        return None;
                    }
                }
                lock => break Arc::new(lock.ok()?),
            }
        };
        let ((heartbeat, ended), held) = (mpsc::channel(), Arc::downgrade(&lock));
        let beat = move || {
            while ended.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) {
                let _ = held.upgrade().map(|it| it.leave_note(gpuhost_system::unique()));
            }
        };
        let _ = std::thread::Builder::new().name("gpuhost-lock".into()).spawn(beat);
        Some(RecordLock { path, _lock: lock, _heartbeat: heartbeat })
    }

    /// Tries whether records can be saved, so that [`Cache::trouble`] knows.
    pub fn probe(&self) {
        let written = self
            .make(Section::Verdicts)
            .and_then(tempfile::tempfile_in)
            .and_then(|mut file| check_size(1).and_then(|()| file.write_all(b"?")));
        written.unwrap_or_else(|cause| self.complain(&cause));
    }

    /// Each record's time of last use, size and path, the most recent first.
    pub fn records(&self, section: Section) -> Vec<(SystemTime, u64, PathBuf)> {
        let mut records = Vec::new();
        for entry in fs::read_dir(self.folder(section)).into_iter().flatten().flatten() {
            let Ok((used, len)) =
                entry.metadata().and_then(|file| Ok((file.modified()?, file.len())))
            else {
                continue;
            };
            match entry.path() {
                path if path.extension().is_none() => records.push((used, len, path)),
                // A draft or a lock that a killed process left.
                path if used.elapsed().is_ok_and(|age| age.as_secs() > 3600) => {
                    drop(fs::remove_file(path))
                }
                _ => {}
            }
        }
        records.sort_by(|a, b| b.cmp(a));
        records
    }

    /// Removes the least recently used records until the rest take at most `limit` bytes.
    pub fn trim(&self, section: Section, limit: u64) -> io::Result<()> {
        let mut total = 0;
        for (_, len, path) in self.records(section) {
            total += len.max(1);
            match (total > limit).then(|| fs::remove_file(path)) {
                Some(Err(cause)) if cause.kind() != io::ErrorKind::NotFound => return Err(cause),
                _ => {}
            }
        }
        Ok(())
    }

    pub fn path(&self, section: Section, key: Key) -> PathBuf {
        self.folder(section).join(&key.to_hex()[..32])
    }

    /// Private, since its compiled kernels are run.
    fn make(&self, section: Section) -> io::Result<PathBuf> {
        let folder = self.folder(section);
        create_private_folder(&folder).map(|()| folder)
    }

    fn complain(&self, cause: &io::Error) {
        self.trouble.get_or_init(|| {
            let error = Error::io(format_args!("write to the cache in {}", self.folder.display()), cause);
            tracing::warn!("{error}");
            error.advised([phrase!("fix.cache_folder", "Work goes on, but starts and builds are slower. Check its permissions and free space.")])
        });
    }
}

/// The checksum is keyed, so a record that was copied over another is refused too.
fn decode<T: DeserializeOwned>(key: Key, bytes: &[u8]) -> Option<T> {
    let (sum, body) = bytes.split_first_chunk::<32>()?;
    (blake3::keyed_hash(&key.0, body) == *sum).then(|| postcard::from_bytes(body).ok())?
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_least_recently_used_record_goes_first() {
        let folder = tempfile::tempdir().unwrap();
        let (cache, record) = (Cache::new(folder.path().into()), vec![7u8; 1000]);
        for n in 0..3u64 {
            cache.write(Section::Kernels, Key::of(&n), &record, 3500);
            let file = open_to_touch(&cache.path(Section::Kernels, Key::of(&n))).unwrap();
            file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(n)).unwrap();
        }
        let has = |n: u64| cache.read::<Vec<u8>>(Section::Kernels, Key::of(&n)).is_some();
        assert!(has(0));
        cache.write(Section::Kernels, Key::of(&3u64), &record, 3500);
        assert_eq!([0, 1, 2, 3].map(has), [true, false, true, true]);
    }

    proptest! {
        /// The checksum is made anew, so that the decoder behind it meets the damage.
        #[test]
        fn a_mutated_record_is_refused_or_survives_another_round(
            edits in prop::collection::vec(any::<(prop::sample::Index, u8, bool)>(), 1..6),
        ) {
            use gpuhost_plugin_api::backend::{Built, Verdict};
            use gpuhost_plugin_api::{Job, Manifest};
            fn mutate<T: Serialize + DeserializeOwned>(record: T, edits: &[(prop::sample::Index, u8, bool)]) {
                let encoded = |record: &T| postcard::to_stdvec(record).unwrap();
                let decoded = |body: &[u8]| {
                    decode::<T>(Key::default(), &[blake3::keyed_hash(&[0; 32], body).as_bytes(), body].concat())
                };
                let mut body = encoded(&record);
                for &(at, byte, replace) in edits {
                    let at = at.index(body.len());
                    body.splice(at..at + usize::from(replace), [byte]);
                }
                if let Some(again) = decoded(&body).as_ref().map(encoded) {
                    assert_eq!(decoded(&again).as_ref().map(encoded), Some(again));
                }
            }
            mutate((Some(Error::invalid("no").with_log("log")), vec![Verdict::default()]), &edits);
            mutate(Ok::<_, Error>(Manifest::new("a", "1.0.0").job(Job::new("b", "c"))), &edits);
            mutate(Built { binary: vec![7; 9], log: "log".into(), kernels: Vec::new() }, &edits);
        }

        #[test]
        fn no_damaged_record_is_believed(record: Vec<u8>, at: prop::sample::Index, flip in 1..=255u8) {
            let (key, body) = (Key::of(&1), postcard::to_stdvec(&record).unwrap());
            let mut bytes = [blake3::keyed_hash(&key.0, &body).as_bytes(), &body[..]].concat();
            prop_assert_eq!(decode(key, &bytes), Some(record));
            prop_assert_eq!(decode::<Vec<u8>>(Key::of(&2), &bytes), None);
            let at = at.index(bytes.len());
            prop_assert_eq!(decode::<Vec<u8>>(key, &bytes[..at]), None);
            bytes[at] ^= flip;
            prop_assert_eq!(decode::<Vec<u8>>(key, &bytes), None);
        }
    }
}
