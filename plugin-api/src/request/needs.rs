//! A request as plain data, which crosses between libraries as JSON and which the host reads.
//!
//! An older plugin that passes a request on would drop any field that it does not know. So the
//! fields of [`Needs`] are frozen, and every later option is a *hint*: a named entry in
//! [`Needs::hints`].
//!
//! The variants of a field are frozen too. [`Wait::Usual`] came after release 1.0, so it is stored
//! as the wait of two seconds that 1.0 used in its place. A request that really asks for two
//! seconds is told apart by the hint [`hint::EXPLICIT_WAIT`].

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Priority, Request, Wait};
use crate::{DeviceId, DeviceKind};

/// The keys of [`Needs::hints`].
pub(super) mod hint {
    pub const CHECKED: &str = "checked";
    pub const EXPLICIT_WAIT: &str = "explicit_wait";
    pub const HAS_FALLBACK: &str = "has_fallback";
    pub const IN_THREAD_POOL: &str = "in_thread_pool";
    pub const PREFERRED_DEVICE: &str = "preferred_device";
    pub const SCOPED: &str = "scoped";
    pub const STOPPABLE: &str = "stoppable";
    pub const WORK: &str = "work";
    pub const WORK_SIZE: &str = "work_size";
    pub const WORK_REVISION: &str = "work_revision";
    pub const WORK_TITLE: &str = "work_title";
    pub const WORK_UNIT: &str = "work_unit";
    pub const WORK_UNIT_SIZE: &str = "work_unit_size";
}

/// How [`Wait::Usual`] is stored in [`Needs`]. Version 1.0 has no such variant, and sends this.
const ENCODED_USUAL_WAIT: Wait = Wait::For(Duration::from_secs(2));

/// How much of a card a lease takes from the user's other applications.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Booking {
    /// Nothing: the card stays open to them.
    #[default]
    Shared,
    /// This many bytes of its memory.
    Memory(u64),
    /// All of it.
    Whole,
}

/// The data of a [`Request`], whose methods explain the fields. The fields and their variants are
/// frozen.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[allow(missing_docs)]
pub struct Needs {
    pub device: Option<DeviceId>,
    pub except: Vec<DeviceId>,
    /// The serial number of the context given to [`Request::prefer`].
    pub context: Option<u64>,
    pub kind: Option<DeviceKind>,
    pub language: Option<String>,
    pub fp64: bool,
    pub images: bool,
    pub extensions: Vec<String>,
    pub memory_bytes: u64,
    pub buffer_bytes: u64,
    pub booking: Booking,
    /// The name of each registered resource, and how much of it to take.
    pub resources: Vec<(String, u64)>,
    /// The wait in its encoded form. The method of the same name decodes it.
    pub wait: Option<Wait>,
    pub priority: Priority,
    pub hang_timeout: Option<Duration>,
    pub separate: bool,
    /// Options that later releases add by name. A host ignores a hint that it does not know.
    pub hints: BTreeMap<String, String>,
    /// Demands that later releases add by name. A host has no device for a requirement that it does
    /// not know.
    pub requirements: BTreeMap<String, String>,
}

crate::__record!("record"; Needs);

impl Needs {
    /// The needs of `run` when it is given [`Request::any`].
    pub fn of_a_job() -> Self {
        Request::any().for_run().needs
    }

    /// How long the request waits. This decodes what `set_wait` has stored.
    pub fn wait(&self) -> Wait {
        match self.wait {
            Some(ENCODED_USUAL_WAIT) if !self.has_hint(hint::EXPLICIT_WAIT) => Wait::Usual,
            Some(wait) => wait,
            None => Wait::Forever,
        }
    }

    /// Stores `wait` in a form that version 1.0 understands, which has no [`Wait::Usual`].
    pub(super) fn set_wait(&mut self, wait: Wait) {
        self.wait = Some(if wait == Wait::Usual { ENCODED_USUAL_WAIT } else { wait });

        // A real wait of two seconds now looks like the usual wait, so a hint tells them apart.
        if wait == ENCODED_USUAL_WAIT {
            self.set_flag(hint::EXPLICIT_WAIT);
        } else {
            self.hints.remove(hint::EXPLICIT_WAIT);
        }
    }

    /// Whether the lease lasts for one call on the requesting thread, as the lease of `run` does.
    pub fn is_scoped(&self) -> bool {
        self.has_hint(hint::SCOPED)
    }

    /// Whether the caller has software to fall back on.
    pub fn has_fallback(&self) -> bool {
        self.is_scoped() || self.has_hint(hint::HAS_FALLBACK)
    }

    /// Whether the request comes from a thread of a rayon pool. That matters because the holder of
    /// a lease may be waiting for that very thread.
    pub fn is_from_thread_pool(&self) -> bool {
        self.has_hint(hint::IN_THREAD_POOL)
    }

    /// Whether the results of the work are checked.
    pub fn is_checked(&self) -> bool {
        self.has_hint(hint::CHECKED)
    }

    /// See [`Request::stopped_by`].
    pub fn is_stoppable(&self) -> bool {
        self.has_hint(hint::STOPPABLE)
    }

    /// See [`Request::prefer_device`].
    pub fn preferred_device(&self) -> Option<&str> {
        self.hint_text(hint::PREFERRED_DEVICE)
    }

    /// Gathers what [`Request::work`] and its companions have stored. `None` if the request does
    /// not name its work.
    pub fn work(&self) -> Option<NamedWork<'_>> {
        Some(NamedWork {
            name: self.hint_text(hint::WORK)?,
            size: self.hint_number(hint::WORK_SIZE),
            revision: self.hint_number(hint::WORK_REVISION),
            title: self.hint_text(hint::WORK_TITLE),
            unit: self.hint_text(hint::WORK_UNIT),
            unit_size: self.hint_number(hint::WORK_UNIT_SIZE),
        })
    }

    pub(super) fn set_hint(&mut self, key: &str, value: String) {
        self.hints.insert(key.into(), value);
    }

    /// Sets a hint that has no value: only its presence counts.
    pub(super) fn set_flag(&mut self, key: &str) {
        self.set_hint(key, String::new());
    }

    fn has_hint(&self, key: &str) -> bool {
        self.hints.contains_key(key)
    }

    fn hint_text(&self, key: &str) -> Option<&str> {
        self.hints.get(key).map(String::as_str)
    }

    fn hint_number(&self, key: &str) -> Option<u64> {
        self.hint_text(key)?.parse().ok()
    }
}

/// What [`Request::work`] and the `work_` methods beside it were given.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct NamedWork<'a> {
    pub name: &'a str,
    /// `None` if the size that was given does not fit a `u64`.
    pub size: Option<u64>,
    pub revision: Option<u64>,
    pub title: Option<&'a str>,
    pub unit: Option<&'a str>,
    pub unit_size: Option<u64>,
}
