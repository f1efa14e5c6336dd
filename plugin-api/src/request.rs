//! Asking for a device: what it must be able to do, how much of it, and how long to wait.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Context, DeviceId, DeviceKind, Result};

/// What to do when every suitable device is busy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Wait {
    /// Give up at once.
    Never,
    /// Give up after this long.
    For(Duration),
    /// Wait until one is free.
    Forever,
    /// Wait while a device works through this host's own queue, and otherwise give up after 2 s.
    /// This is how long `run` waits unless it is told.
    Usual,
}

/// How [`Wait::Usual`] crosses, as it did in version 1.0. A request that spells that time out says
/// so in a hint.
const USUAL_WAIT: Wait = Wait::For(Duration::from_secs(2));
const CHECKED: &str = "checked";
const EXPLICIT_WAIT: &str = "explicit_wait";
const HAS_FALLBACK: &str = "has_fallback";
const IN_THREAD_POOL: &str = "in_thread_pool";
const PREFERRED_DEVICE: &str = "preferred_device";
const SCOPED: &str = "scoped";
const STOPPABLE: &str = "stoppable";
const WORK: &str = "work";
const WORK_SIZE: &str = "work_size";
const WORK_REVISION: &str = "work_revision";
const WORK_TITLE: &str = "work_title";
const WORK_UNIT: &str = "work_unit";
const WORK_UNIT_SIZE: &str = "work_unit_size";

/// Who goes first among waiters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Priority {
    /// Work that can wait. It yields to interactive requests made up to five seconds after it.
    Background,
    /// Work that someone is waiting for.
    #[default]
    #[serde(other)]
    Interactive,
}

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
    pub context: Option<u64>,
    pub kind: Option<DeviceKind>,
    pub language: Option<String>,
    pub fp64: bool,
    pub images: bool,
    pub extensions: Vec<String>,
    pub memory_bytes: u64,
    pub buffer_bytes: u64,
    pub booking: Booking,
    pub resources: Vec<(String, u64)>,
    pub wait: Option<Wait>,
    pub priority: Priority,
    pub hang_timeout: Option<Duration>,
    pub separate: bool,
    /// What later releases ask for by name. An older plugin passes these on, which it would not do
    /// with a new field. A host ignores a hint that it does not know, and has no device for a
    /// requirement that it does not know.
    pub hints: BTreeMap<String, String>,
    pub requirements: BTreeMap<String, String>,
}

impl Needs {
    /// Those of a plain `run`.
    pub fn of_a_job() -> Self {
        Request::any().for_run().needs
    }

    /// How long the request waits.
    pub fn wait(&self) -> Wait {
        match self.wait {
            Some(USUAL_WAIT) if !self.hints.contains_key(EXPLICIT_WAIT) => Wait::Usual,
            wait => wait.unwrap_or(Wait::Forever),
        }
    }

    /// Whether the lease lasts for one call on the requesting thread, as that of `run` does.
    pub fn is_scoped(&self) -> bool {
        self.hints.contains_key(SCOPED)
    }

    /// Whether the caller has software to fall back on.
    pub fn has_fallback(&self) -> bool {
        self.is_scoped() || self.hints.contains_key(HAS_FALLBACK)
    }

    /// Whether it comes from a thread of a rayon pool, which the holder of a lease may be waiting for.
    pub fn is_from_thread_pool(&self) -> bool {
        self.hints.contains_key(IN_THREAD_POOL)
    }

    /// Whether its results are checked.
    pub fn is_checked(&self) -> bool {
        self.hints.contains_key(CHECKED)
    }

    /// See [`Request::stopped_by`].
    pub fn is_stoppable(&self) -> bool {
        self.hints.contains_key(STOPPABLE)
    }

    /// See [`Request::prefer_device`].
    pub fn preferred_device(&self) -> Option<&str> {
        self.hints.get(PREFERRED_DEVICE).map(String::as_str)
    }

    /// See [`Request::work`].
    pub fn work(&self) -> Option<NamedWork<'_>> {
        let text = |hint| self.hints.get(hint).map(String::as_str);
        let number = |hint| text(hint)?.parse().ok();
        Some(NamedWork {
            name: text(WORK)?,
            size: number(WORK_SIZE),
            revision: number(WORK_REVISION),
            title: text(WORK_TITLE),
            unit: text(WORK_UNIT),
            unit_size: number(WORK_UNIT_SIZE),
        })
    }
}

/// What [`Request::work`] and the methods beside it were given.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct NamedWork<'a> {
    pub name: &'a str,
    /// `None` if it is no `u64`.
    pub size: Option<u64>,
    pub revision: Option<u64>,
    pub title: Option<&'a str>,
    pub unit: Option<&'a str>,
    pub unit_size: Option<u64>,
}

/// A request for a device.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Request {
    #[doc(hidden)]
    pub needs: Needs,
    cancel: Option<Cancel>,
}

crate::__record!("record"; Needs);
crate::__crosses_as!(
    [] Request, "Request",
    |request| (request.needs.clone(), request.cancel.clone()),
    |(needs, cancel)| Ok(Request { needs, cancel })
);

impl Request {
    /// Any device that the settings allow, the best first.
    pub fn any() -> Self {
        Self::default()
    }

    /// This device or an error, never another. `software` is a device.
    pub fn device(id: impl Into<DeviceId>) -> Self {
        Self::any().with(|needs| needs.device = Some(id.into()))
    }

    fn with(mut self, change: impl FnOnce(&mut Needs)) -> Self {
        change(&mut self.needs);
        self
    }

    /// Prefers the device of `context`, and lends that very context if it is still alive.
    pub fn prefer(self, context: &Context) -> Self {
        self.with(|needs| needs.context = Some(context.serial()))
    }

    /// Takes this device, which may be `software`, if it can serve. If not, another does, and
    /// [`Done::fell_back`](crate::Done::fell_back) says why.
    ///
    /// It is for a choice that the application keeps itself. One in gpuhost's settings comes first.
    pub fn prefer_device(self, id: impl Into<DeviceId>) -> Self {
        self.hint_of(PREFERRED_DEVICE, id.into().as_str().into())
    }

    /// Names the work, so that [`run`](crate::Services::run) learns what it takes on each device and
    /// in software, and sends it where it will finish first. That happens only under `auto`.
    ///
    /// `size` is any count that the cost grows with, best in proportion, such as pixels. The name
    /// is 1 to 100 bytes. Devices round differently, so results may differ from run to run.
    pub fn work(self, name: &str, size: impl TryInto<u64>) -> Self {
        let size = size.try_into().map(|size| size.to_string()).unwrap_or_default();
        self.hint_of(WORK, name.into()).hint_of(WORK_SIZE, size)
    }

    /// Drops what was learned of the [work](Request::work) under another revision. Raise it when a
    /// change to the kernel or the software changes their speed or their results.
    pub fn work_revision(self, revision: u32) -> Self {
        self.hint_of(WORK_REVISION, revision.to_string())
    }

    /// Names the [work](Request::work) for people, as the settings page shows it: `Gaussian blur`.
    pub fn work_title(self, title: &str) -> Self {
        self.hint_of(WORK_TITLE, title.into())
    }

    /// Gives the unit in which people are shown the [work](Request::work)'s sizes, and the size that
    /// makes one: `work_unit("megapixels", 1_000_000)`.
    pub fn work_unit(self, unit: &str, size: u64) -> Self {
        self.hint_of(WORK_UNIT, unit.into()).hint_of(WORK_UNIT_SIZE, size.to_string())
    }

    /// Passes over a device.
    pub fn except(self, id: impl Into<DeviceId>) -> Self {
        self.with(|needs| needs.except.push(id.into()))
    }

    /// Needs this sort of hardware.
    pub fn kind(self, kind: DeviceKind) -> Self {
        self.with(|needs| needs.kind = Some(kind))
    }

    /// Needs a device that takes this source language, such as `spir-v`. Unless it is set, a
    /// machine that has devices for `opencl-c` gives one of those.
    pub fn language(self, language: &str) -> Self {
        self.with(|needs| needs.language = Some(language.into()))
    }

    /// Needs double precision.
    pub fn fp64(self) -> Self {
        self.with(|needs| needs.fp64 = true)
    }

    /// Needs 2D images.
    pub fn images(self) -> Self {
        self.with(|needs| needs.images = true)
    }

    /// Needs an extension, such as `cl_khr_fp16`.
    pub fn extension(self, name: &str) -> Self {
        self.with(|needs| needs.extensions.push(name.into()))
    }

    /// Needs a device with at least this much memory. It books none.
    pub fn min_memory(self, bytes: u64) -> Self {
        self.with(|needs| needs.memory_bytes = bytes)
    }

    /// Needs a device that can hold a single buffer of this size.
    pub fn largest_buffer(self, bytes: u64) -> Self {
        self.with(|needs| needs.buffer_bytes = bytes)
    }

    /// Books memory among all of the user's applications. The context may not hold more than this.
    pub fn book_memory(self, bytes: u64) -> Self {
        self.with(|needs| needs.booking = Booking::Memory(bytes))
    }

    /// Books the whole card: none of the user's other applications gets a lease on it meanwhile.
    pub fn whole_card(self) -> Self {
        self.with(|needs| needs.booking = Booking::Whole)
    }

    /// Also takes some of a [registered resource](crate::Services::register_resource), in one step.
    pub fn resource(self, name: &str, amount: u64) -> Self {
        self.with(|needs| needs.resources.push((name.into(), amount)))
    }

    /// Sets how long to wait for a device that is busy or is still being detected. Unless set, `run`
    /// waits for [the usual time](Wait::Usual) and `lease` for ever.
    pub fn wait(mut self, wait: Wait) -> Self {
        self.needs.wait = Some(if wait == Wait::Usual { USUAL_WAIT } else { wait });
        self.needs.hints.remove(EXPLICIT_WAIT);
        if wait == USUAL_WAIT { self.hint(EXPLICIT_WAIT) } else { self }
    }

    /// The request as `run` makes it.
    pub(crate) fn for_run(self) -> Self {
        self.with_usual_wait().hint(SCOPED)
    }

    /// The request, for work whose results are checked.
    pub(crate) fn checked(self) -> Self {
        self.hint(CHECKED)
    }

    /// The request as a stream makes it.
    pub(crate) fn for_stream(self) -> Self {
        self.with_usual_wait().hint(HAS_FALLBACK)
    }

    fn with_usual_wait(self) -> Self {
        if self.needs.wait.is_none() { self.wait(Wait::Usual) } else { self }
    }

    /// The request, for this device alone.
    pub(crate) fn only(self, id: &DeviceId) -> Self {
        self.with(|needs| needs.device = Some(id.clone()))
    }

    /// The request, with what the host must know of the calling thread. Only this library can tell,
    /// since a plugin has a rayon of its own.
    pub(crate) fn as_made_here(&self) -> Cow<'_, Self> {
        match rayon_core::current_thread_index() {
            Some(_) => Cow::Owned(self.clone().hint(IN_THREAD_POOL)),
            None => Cow::Borrowed(self),
        }
    }

    fn hint(self, name: &str) -> Self {
        self.hint_of(name, String::new())
    }

    fn hint_of(self, name: &str, value: String) -> Self {
        self.with(|needs| drop(needs.hints.insert(name.into(), value)))
    }

    /// Sets who goes first among waiters.
    pub fn priority(self, priority: Priority) -> Self {
        self.with(|needs| needs.priority = priority)
    }

    /// Replaces the `hang_timeout` setting for this lease. `Duration::MAX` lifts it.
    pub fn hang_timeout(self, timeout: Duration) -> Self {
        self.with(|needs| needs.hang_timeout = Some(timeout))
    }

    /// Takes a permit of its own even if this thread already holds a suitable lease.
    pub fn separate(self) -> Self {
        self.with(|needs| needs.separate = true)
    }

    /// Stops waiting for a device, within 50 ms, when `cancel` is cancelled.
    pub fn cancelled_by(self, cancel: &Cancel) -> Self {
        Request { cancel: Some(cancel.clone()), ..self }
    }

    /// As [`Request::cancelled_by`], and stops the lease's work too: no further launch starts, and a
    /// kernel or build that is still running a second later is ended.
    ///
    /// Ending one loses its context. So the lease gets a context that holds nobody else's data,
    /// unless the request [prefers](Request::prefer) one.
    pub fn stopped_by(self, cancel: &Cancel) -> Self {
        self.cancelled_by(cancel).hint(STOPPABLE)
    }

    /// Whether the request's [`Cancel`] has been cancelled. A long job should look now and then.
    pub fn is_cancelled(&self) -> bool {
        self.cancel.as_ref().is_some_and(Cancel::is_cancelled)
    }

    pub(crate) fn has_cancel(&self) -> bool {
        self.cancel.is_some()
    }

    /// The one device that this request allows, if it was made by [`Request::device`].
    pub fn exact_device(&self) -> Option<&DeviceId> {
        self.needs.device.as_ref()
    }
}

crate::interface! {
    name = "gpuhost.flag", revision = 1;
    /// A flag that is raised once. Any thread.
    trait Flag {
        fn raise(&self) -> Result<()>;
        fn is_raised(&self) -> Result<bool>;
    }
}

impl Flag for AtomicBool {
    fn raise(&self) -> Result<()> {
        self.store(true, Ordering::Relaxed);
        Ok(())
    }

    fn is_raised(&self) -> Result<bool> {
        Ok(self.load(Ordering::Relaxed))
    }
}

/// Cancels requests from another thread. Clones share one state.
#[derive(Clone)]
pub struct Cancel(Arc<dyn Flag>);

crate::__crosses_as!([] Cancel, "Cancel", |cancel| cancel.0, |flag| Ok(Cancel(flag)));

impl std::fmt::Debug for Cancel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Cancel").field(&self.is_cancelled()).finish()
    }
}

impl Default for Cancel {
    fn default() -> Self {
        Cancel(Arc::new(AtomicBool::new(false)))
    }
}

impl Cancel {
    /// Cancels, for good.
    pub fn cancel(&self) {
        let _ = self.0.raise();
    }

    /// Whether [`Cancel::cancel`] has been called.
    pub fn is_cancelled(&self) -> bool {
        self.0.is_raised() == Ok(true)
    }
}
