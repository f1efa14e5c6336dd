//! Checksummed records on disk, shared by a user's applications and always safe to delete.
//!
//! The cache never makes anything fail. A record that is truncated or altered counts as missing. If
//! the folder cannot be written, the host warns once, and works things out again at each start.
//!
//! A record's file holds a checksum, and then the record as postcard encodes it.
//!
//! A record is first written to a *draft*, a temporary file that is then renamed.

mod lock;

use std::fs;
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use gpuhost_plugin_api::{Error, phrase};
use gpuhost_system::files::{check_size, create_private_folder, open_to_touch};
use gpuhost_system::paths;
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::lock::RecordLock;

/// The most bytes that are read of one record.
const MAX_RECORD: u64 = gpuhost_worker::protocol::MAX_MESSAGE as u64;
/// The size limit of a section with small records, such as verdicts or manifests. Thousands fit.
pub const SMALL_SECTION: u64 = 8 << 20;
const CHECKSUM_LEN: usize = blake3::OUT_LEN;
/// A record's file is named by this many hexadecimal digits of its key.
const FILE_NAME_LEN: usize = 32;
/// A draft or a lock file that is older than this was left behind by a killed process.
const ABANDONED_AFTER_SECONDS: u64 = 3600;

/// A folder of the cache.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Section {
    History,
    Plugins,
    Verdicts,
    Retries,
    Kernels,
    Timings,
    /// Unpacked copies of the carried files. They are not records.
    Programs,
}

impl Section {
    /// Whether its records are changed again and again under their locks. Such a lock's file is
    /// never removed: a process that waits for it and one that makes it anew would both get a lock.
    fn keeps_lock_files(self) -> bool {
        self == Section::History
    }
}

/// The file that holds one record.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct RecordFile {
    /// It is the first field, so that files sort by it.
    last_used: SystemTime,
    pub bytes: u64,
    pub path: PathBuf,
}

/// A hash of everything that a record depends on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, serde::Deserialize)]
pub struct Key([u8; 32]);

impl Key {
    /// The key of a record that depends on `inputs`, and that only this build of gpuhost reads.
    pub fn of(inputs: &impl Serialize) -> Self {
        // The version alone does not tell builds apart. The worker is built from the plugin API,
        // whose types the records contain, so its hash is added.
        let worker_hash = crate::carried::WORKER.contents().hash;
        let inputs = (env!("CARGO_PKG_VERSION"), worker_hash, inputs);
        // Only a path that is not UTF-8 fails to encode, and no such path is given.
        let encoded = postcard::to_stdvec(&inputs).unwrap_or_default();
        Key(blake3::hash(&encoded).into())
    }

    /// A key that also depends on `number`. This is cheaper than hashing again.
    #[must_use]
    pub fn with(mut self, number: u32) -> Self {
        // The number is XORed into the first four bytes. Rotating first gives each call other
        // bytes. Without that, `key.with(1).with(1)` would equal `key`.
        self.0.rotate_left(size_of::<u32>());
        for (key_byte, number_byte) in self.0.iter_mut().zip(number.to_le_bytes()) {
            *key_byte ^= number_byte;
        }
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

/// The cache's folder. Clones share the warning that it cannot be written.
#[derive(Clone)]
pub struct Cache {
    folder: PathBuf,
    /// The first failure to write.
    trouble: Arc<OnceLock<Error>>,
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

    /// Reads a record, and marks it as recently used. Returns `None` if it is missing or damaged.
    pub fn read<T: DeserializeOwned>(&self, section: Section, key: Key) -> Option<T> {
        let file = open_to_touch(&self.path(section, key)).ok()?;
        let len = file.metadata().ok()?.len().min(MAX_RECORD);
        // The spare byte lets the read find the file's end without growing the buffer.
        let mut bytes = Vec::with_capacity(len as usize + 1);
        (&file).take(MAX_RECORD).read_to_end(&mut bytes).ok()?;
        let record = decode(key, &bytes)?;

        // `trim` takes the modification time as the time of last use. The history section is
        // exempt, because running hosts watch its files, and would take a new time for a change.
        if section != Section::History {
            let _ = file.set_modified(SystemTime::now());
        }
        Some(record)
    }

    /// Saves a record whole or not at all, then trims the section to `limit` bytes.
    pub fn write(&self, section: Section, key: Key, record: &impl Serialize, limit: u64) {
        let written = self.save(section, key, record).and_then(|()| self.trim(section, limit));
        if let Err(cause) = written {
            self.warn_once(&cause);
        }
    }

    /// Writes the record's checksum and body to a draft, and renames that. So a reader finds either
    /// the old record or the whole new one.
    fn save(&self, section: Section, key: Key, record: &impl Serialize) -> io::Result<()> {
        let body = postcard::to_stdvec(record).map_err(io::Error::other)?;
        // A write beyond `ulimit -f` would kill the process.
        check_size((CHECKSUM_LEN + body.len()) as u64)?;

        let folder = self.make_folder(section)?;
        let mut draft = tempfile::Builder::new().suffix(".new").tempfile_in(folder)?;
        draft.write_all(blake3::keyed_hash(&key.0, &body).as_bytes())?;
        draft.write_all(&body)?;
        paths::persist(draft.into_temp_path(), &self.path(section, key))?;
        Ok(())
    }

    pub fn remove(&self, section: Section, key: Key) {
        let _ = fs::remove_file(self.path(section, key));
    }

    /// Locks a record, waiting while another process works it out. The wait ends after `timeout`,
    /// or as soon as that process seems to be suspended.
    ///
    /// `None` is no error: the caller goes on without the lock, and at worst repeats some work.
    pub fn lock(&self, section: Section, key: Key, timeout: Duration) -> Option<RecordLock> {
        let path = self.path(section, key).with_extension("lock");
        self.make_folder(section).ok()?;
        RecordLock::take(section, path, timeout)
    }

    /// Tests whether records can be saved, so that [`Cache::trouble`] can tell.
    pub fn probe(&self) {
        if let Err(cause) = self.write_test_file() {
            self.warn_once(&cause);
        }
    }

    /// Writes one byte to a temporary file in the cache, which fails where saving a record would.
    fn write_test_file(&self) -> io::Result<()> {
        let mut file = tempfile::tempfile_in(self.make_folder(Section::Verdicts)?)?;
        // A write beyond `ulimit -f` would kill the process.
        check_size(1)?;
        file.write_all(b"?")
    }

    /// The section's records, the most recently used first.
    ///
    /// This also removes the drafts and lock files that killed processes have left behind.
    pub fn records(&self, section: Section) -> Vec<RecordFile> {
        let Ok(entries) = fs::read_dir(self.folder(section)) else { return Vec::new() };
        let mut records = Vec::new();
        for entry in entries.flatten() {
            let Ok(metadata) = entry.metadata() else { continue };
            let Ok(last_used) = metadata.modified() else { continue };
            let path = entry.path();

            // Drafts and lock files have an extension. Records have none.
            let Some(extension) = path.extension() else {
                records.push(RecordFile { last_used, bytes: metadata.len(), path });
                continue;
            };
            let is_kept = extension == "lock" && section.keeps_lock_files();
            let age = last_used.elapsed().unwrap_or_default();
            if !is_kept && age.as_secs() > ABANDONED_AFTER_SECONDS {
                let _ = fs::remove_file(path);
            }
        }
        records.sort_by(|a, b| b.cmp(a));
        records
    }

    /// Removes the least recently used records until the rest take at most `limit` bytes.
    pub fn trim(&self, section: Section, limit: u64) -> io::Result<()> {
        let mut total = 0;
        for RecordFile { bytes, path, .. } in self.records(section) {
            // An empty file counts as a byte, so that a limit of zero removes it too.
            total += bytes.max(1);
            if total <= limit {
                continue;
            }
            // Another process may have removed it first.
            if let Err(cause) = fs::remove_file(path)
                && cause.kind() != io::ErrorKind::NotFound
            {
                return Err(cause);
            }
        }
        Ok(())
    }

    pub fn path(&self, section: Section, key: Key) -> PathBuf {
        self.folder(section).join(&key.to_hex()[..FILE_NAME_LEN])
    }

    /// Makes a section's folder. The cache holds code that is run, so only the user gets access.
    fn make_folder(&self, section: Section) -> io::Result<PathBuf> {
        let folder = self.folder(section);
        create_private_folder(&folder)?;
        Ok(folder)
    }

    /// Logs the first failure to write, and keeps it for [`Cache::trouble`].
    fn warn_once(&self, cause: &io::Error) {
        self.trouble.get_or_init(|| {
            let folder = self.folder.display();
            let error = Error::io(format_args!("write to the cache in {folder}"), cause);
            tracing::warn!("{error}");
            error.advised([phrase!(
                "fix.cache_folder",
                "Work goes on, but starts and builds are slower. \
                 Check its permissions and free space."
            )])
        });
    }
}

/// The record in a file's bytes, if its checksum is right. The checksum depends on the key, so a
/// record that was copied over another is refused too.
fn decode<T: DeserializeOwned>(key: Key, bytes: &[u8]) -> Option<T> {
    let (checksum, body) = bytes.split_first_chunk::<CHECKSUM_LEN>()?;
    if blake3::keyed_hash(&key.0, body) != *checksum {
        return None;
    }
    postcard::from_bytes(body).ok()
}

#[cfg(test)]
mod tests {
    use gpuhost_plugin_api::backend::{Built, Verdict};
    use gpuhost_plugin_api::{Job, Manifest};
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_least_recently_used_record_goes_first() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::new(folder.path().into());
        let record = vec![7u8; 1000];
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

    /// Where to damage a record, the byte to put there, and whether it replaces the old one.
    type Edit = (prop::sample::Index, u8, bool);

    /// Damages a record's bytes. Decoding them must not panic. If they still decode, encoding and
    /// decoding that result must give it back.
    fn mutate<T: Serialize + DeserializeOwned>(record: T, edits: &[Edit]) {
        let encoded = |record: &T| postcard::to_stdvec(record).unwrap();
        // The checksum is made anew, so that the decoder behind it meets the damage.
        let decoded = |body: &[u8]| {
            let checksum = blake3::keyed_hash(&[0; 32], body);
            decode::<T>(Key::default(), &[checksum.as_bytes(), body].concat())
        };

        let mut body = encoded(&record);
        for &(position, byte, replaces) in edits {
            let position = position.index(body.len());
            if replaces {
                body[position] = byte;
            } else {
                body.insert(position, byte);
            }
        }
        if let Some(again) = decoded(&body).as_ref().map(encoded) {
            assert_eq!(decoded(&again).as_ref().map(encoded), Some(again));
        }
    }

    proptest! {
        #[test]
        fn a_mutated_record_is_refused_or_survives_another_round(
            edits in prop::collection::vec(any::<Edit>(), 1..6),
        ) {
            mutate((Some(Error::invalid("no").with_log("log")), vec![Verdict::default()]), &edits);
            mutate(Ok::<_, Error>(Manifest::new("a", "1.0.0").job(Job::new("b", "c"))), &edits);
            mutate(Built { binary: vec![7; 9], log: "log".into(), kernels: Vec::new() }, &edits);
        }

        #[test]
        fn no_damaged_record_is_believed(
            record: Vec<u8>,
            at: prop::sample::Index,
            flip in 1..=255u8,
        ) {
            let key = Key::of(&1);
            let body = postcard::to_stdvec(&record).unwrap();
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
