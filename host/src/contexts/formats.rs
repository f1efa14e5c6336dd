//! Keeps the image formats that a driver gets wrong from being used.
//!
//! A driver may list a format and still return wrong pixels for it. So the back end checks each
//! format with known pixels, when it is first used or listed. The cache keeps the result until the
//! driver changes or there is a rescan.

use std::sync::Arc;

use gpuhost_plugin_api::backend::{Command, Reply};
use gpuhost_plugin_api::{Error, ErrorKind, Format, Result};
use gpuhost_system::sync::Mutex;
use serde::{Deserialize, Serialize};

use super::Target;
use super::link::Link;
use crate::cache::{Cache, Key, SMALL_SECTION, Section};
use crate::workers::unexpected_report;

/// The first `DeviceInfo::command_set` whose back ends can check formats.
const COMMAND_SET_WITH_CHECKS: u32 = 2;

pub struct Formats {
    cache: Cache,
    target: Arc<Target>,
    /// The results so far. `None` until they have been read from the cache.
    known: Mutex<Option<CheckedFormats>>,
}

#[derive(Default, Serialize, Deserialize)]
struct CheckedFormats {
    checked: Vec<Format>,
    /// Those of the checked formats that the device gets wrong.
    wrong: Vec<Format>,
}

impl Formats {
    pub fn new(cache: Cache, target: Arc<Target>) -> Self {
        Formats { cache, target, known: Mutex::default() }
    }

    /// Fails if the device gets this format wrong.
    pub fn require_right(&self, link: &dyn Link, format: Format) -> Result<()> {
        if self.right_among(link, vec![format])?.is_empty() {
            let message = "its driver lists the format, and got known pixels of it wrong";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        Ok(())
    }

    /// Returns `formats` without those that the device gets wrong. Any that have not been checked
    /// yet are checked now, on the device that `link` leads to.
    pub fn right_among(&self, link: &dyn Link, mut formats: Vec<Format>) -> Result<Vec<Format>> {
        // An older back end cannot check formats, so all are taken to be right.
        if self.target.raw.command_set < COMMAND_SET_WITH_CHECKS {
            return Ok(formats);
        }

        let mut known = self.known.lock();
        let read_from_cache = || self.cache.read(Section::Verdicts, self.key()).unwrap_or_default();
        let known = known.get_or_insert_with(read_from_cache);

        let mut unchecked = formats.clone();
        unchecked.retain(|format| !known.checked.contains(format));
        if !unchecked.is_empty() {
            let reply = link.call(&Command::CheckFormats(unchecked.clone()))?;
            let Reply::Formats(wrong) = reply else { return Err(unexpected_report()) };
            known.checked.extend(unchecked);
            known.wrong.extend(wrong);
            self.cache.write(Section::Verdicts, self.key(), known, SMALL_SECTION);
        }

        formats.retain(|format| !known.wrong.contains(format));
        Ok(formats)
    }

    /// The key of the results in the cache. It changes with the back end and with the driver.
    fn key(&self) -> Key {
        let Target { named, raw, .. } = &*self.target;
        Key::of(&("image formats", named.plugin.file.key(), self.target.driver_key(), &raw.name))
    }
}
