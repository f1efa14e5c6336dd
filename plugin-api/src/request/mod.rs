//! Asking for a device: what it must be able to do, how much of it, and how long to wait.
//!
//! A request's data is in [`Needs`], whose fields are frozen. Options that came after release 1.0
//! are stored there as *hints*: named texts, which a host ignores if it does not know them. A
//! *flag* is a hint with no text.

mod needs;
mod waiting;

use std::borrow::Cow;
use std::time::Duration;

use self::needs::hint;
pub use self::needs::{Booking, NamedWork, Needs};
pub use self::waiting::{Priority, Wait};
use crate::{Cancel, Context, DeviceId, DeviceKind};

/// A request for a device.
///
/// Start with [`Request::any`], add what the work needs, and pass the request to
/// [`Services::run`](crate::Services::run) or [`Services::lease`](crate::Services::lease).
///
/// ```
/// # use gpuhost_plugin_api::{Request, Result, Services, Wait};
/// # fn example(host: &Services) -> Result<()> {
/// let request = Request::any().fp64().min_memory(2 << 30).wait(Wait::Never);
/// let gpu = host.lease(request)?;
/// assert!(gpu.device().fp64);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Request {
    #[doc(hidden)]
    pub needs: Needs,
    cancel: Option<Cancel>,
}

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

    /// This device or an error, never another. `software` counts as a device.
    ///
    /// Use it where a fallback would hide a mistake, as in a test. To let another device step in,
    /// use [`Request::prefer_device`].
    ///
    /// ```
    /// # use gpuhost_plugin_api::{Request, Result, Services};
    /// # fn example(host: &Services) -> Result<()> {
    /// let done = host.run(Request::device("software"), |_gpu| Ok("device"), || "software")?;
    /// assert_eq!(done.value, "software");
    /// # Ok(())
    /// # }
    /// ```
    pub fn device(id: impl Into<DeviceId>) -> Self {
        let mut request = Self::any();
        request.needs.device = Some(id.into());
        request
    }

    /// Prefers the device of `context`, and lends that very context if it is still alive.
    ///
    /// Use it to get back to data that is already on a device. To prefer a device by its id, use
    /// [`Request::prefer_device`].
    ///
    /// ```
    /// # use gpuhost_plugin_api::{Buffer, Request, Result, Services};
    /// # fn example(host: &Services, picture: &Buffer<f32>) -> Result<()> {
    /// let gpu = host.lease(Request::any().prefer(picture.context()))?;
    /// if gpu.context() != picture.context() {
    ///     println!("this is another context, so the picture must be uploaded again");
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub fn prefer(mut self, context: &Context) -> Self {
        self.needs.context = Some(context.serial());
        self
    }

    /// Takes this device, which may be `software`, if it can serve. If not, another does, and
    /// [`Done::fell_back`](crate::Done::fell_back) says why.
    ///
    /// Use it for a choice that the application stores itself. A choice in gpuhost's settings comes
    /// first. To allow no other device, use [`Request::device`]. To get back to data that is
    /// already on a device, use [`Request::prefer`].
    pub fn prefer_device(mut self, id: impl Into<DeviceId>) -> Self {
        let id: DeviceId = id.into();
        self.needs.set_hint(hint::PREFERRED_DEVICE, id.as_str().into());
        self
    }

    /// Names the work, so that [`run`](crate::Services::run) learns how long it takes on each
    /// device and in software, and sends it where it will finish first. That happens only while the
    /// chosen device is `auto`.
    ///
    /// `size` is any count that the cost grows with, best in proportion, such as pixels. The name
    /// is 1 to 100 bytes. Devices round differently, so results may differ from run to run.
    ///
    /// ```
    /// # use gpuhost_plugin_api::Request;
    /// let pixels = 1920 * 1080;
    /// let request = Request::any()
    ///     .work("blur", pixels)
    ///     .work_title("Gaussian blur")
    ///     .work_unit("megapixels", 1_000_000);
    /// ```
    pub fn work(mut self, name: &str, size: impl TryInto<u64>) -> Self {
        let size = match size.try_into() {
            Ok(size) => size.to_string(),
            // The size is negative or too large. A builder cannot fail, so it sends an empty text,
            // which the host reads as a size that is not valid.
            Err(_) => String::new(),
        };
        self.needs.set_hint(hint::WORK, name.into());
        self.needs.set_hint(hint::WORK_SIZE, size);
        self
    }

    /// Drops what was learned of the [work](Request::work) under another revision. Raise it when a
    /// change to the kernel or the software changes their speed or their results.
    pub fn work_revision(mut self, revision: u32) -> Self {
        self.needs.set_hint(hint::WORK_REVISION, revision.to_string());
        self
    }

    /// Names the [work](Request::work) for people, as the settings page shows it: `Gaussian blur`.
    pub fn work_title(mut self, title: &str) -> Self {
        self.needs.set_hint(hint::WORK_TITLE, title.into());
        self
    }

    /// Gives the unit in which people are shown the [work](Request::work)'s sizes, and the size
    /// that makes one unit: `work_unit("megapixels", 1_000_000)`.
    pub fn work_unit(mut self, unit: &str, size: u64) -> Self {
        self.needs.set_hint(hint::WORK_UNIT, unit.into());
        self.needs.set_hint(hint::WORK_UNIT_SIZE, size.to_string());
        self
    }

    /// Rules out a device.
    pub fn except(mut self, id: impl Into<DeviceId>) -> Self {
        self.needs.except.push(id.into());
        self
    }

    /// Needs this sort of hardware.
    pub fn kind(mut self, kind: DeviceKind) -> Self {
        self.needs.kind = Some(kind);
        self
    }

    /// Needs a device that takes this source language, such as `spir-v`. Unless it is set, a
    /// machine that has devices for `opencl-c` gives one of those.
    pub fn language(mut self, language: &str) -> Self {
        self.needs.language = Some(language.into());
        self
    }

    /// Needs double precision.
    pub fn fp64(mut self) -> Self {
        self.needs.fp64 = true;
        self
    }

    /// Needs 2D images.
    pub fn images(mut self) -> Self {
        self.needs.images = true;
        self
    }

    /// Needs an extension, such as `cl_khr_fp16`.
    pub fn extension(mut self, name: &str) -> Self {
        self.needs.extensions.push(name.into());
        self
    }

    /// Needs a device with at least this much memory in all.
    ///
    /// This only selects devices. To reserve memory, use [`Request::book_memory`]. If the data must
    /// fit into one allocation, use [`Request::largest_buffer`].
    pub fn min_memory(mut self, bytes: u64) -> Self {
        self.needs.memory_bytes = bytes;
        self
    }

    /// Needs a device that can hold a single buffer of this size.
    ///
    /// Many devices limit one buffer to a fraction of their memory, so [`Request::min_memory`] does
    /// not ensure this.
    pub fn largest_buffer(mut self, bytes: u64) -> Self {
        self.needs.buffer_bytes = bytes;
        self
    }

    /// Books memory among all of the user's applications. The context may not hold more than this.
    ///
    /// To ask for a large device without reserving any of it, use [`Request::min_memory`].
    pub fn book_memory(mut self, bytes: u64) -> Self {
        self.needs.booking = Booking::Memory(bytes);
        self
    }

    /// Books the whole card: none of the user's other applications gets a lease on it meanwhile.
    pub fn whole_card(mut self) -> Self {
        self.needs.booking = Booking::Whole;
        self
    }

    /// Also takes some of a [registered resource](crate::Services::register_resource), in the same
    /// step as the device.
    ///
    /// To take a resource without a device, use [`Services::take`](crate::Services::take).
    pub fn resource(mut self, name: &str, amount: u64) -> Self {
        self.needs.resources.push((name.into(), amount));
        self
    }

    /// Sets how long to wait for a device that is busy or is still being detected. Unless set,
    /// `run` waits for [the usual time](Wait::Usual) and `lease` for ever.
    ///
    /// This limits only the wait for a device. [`Request::hang_timeout`] limits the work on it.
    ///
    /// ```
    /// # use gpuhost_plugin_api::{Request, Wait};
    /// # use std::time::Duration;
    /// let request = Request::any().wait(Wait::For(Duration::from_millis(100)));
    /// ```
    pub fn wait(mut self, wait: Wait) -> Self {
        self.needs.set_wait(wait);
        self
    }

    /// Sets which request goes first when several wait for a device.
    pub fn priority(mut self, priority: Priority) -> Self {
        self.needs.priority = priority;
        self
    }

    /// Sets how long this lease's work may make no progress before the device counts as hung. It
    /// replaces the `hang_timeout` setting, and `Duration::MAX` lifts the limit.
    ///
    /// To limit the wait for a device instead, use [`Request::wait`].
    pub fn hang_timeout(mut self, timeout: Duration) -> Self {
        self.needs.hang_timeout = Some(timeout);
        self
    }

    /// Takes a permit of its own even if this thread already holds a suitable lease.
    pub fn separate(mut self) -> Self {
        self.needs.separate = true;
        self
    }

    /// Stops waiting for a device, within 50 ms, when `cancel` is cancelled. [`Cancel`] has an
    /// example.
    ///
    /// Work that already has its device goes on. To stop that too, use [`Request::stopped_by`].
    pub fn cancelled_by(mut self, cancel: &Cancel) -> Self {
        self.cancel = Some(cancel.clone());
        self
    }

    /// As [`Request::cancelled_by`], and stops the lease's work too: no further launch starts, and
    /// a kernel or build that is still running a second later is ended.
    ///
    /// Ending a kernel or a build loses its context. So the lease gets a context that holds nobody
    /// else's data, unless the request [prefers](Request::prefer) one.
    pub fn stopped_by(mut self, cancel: &Cancel) -> Self {
        self.needs.set_flag(hint::STOPPABLE);
        self.cancelled_by(cancel)
    }

    /// Whether the request's [`Cancel`] has been cancelled. A long job should check now and then.
    pub fn is_cancelled(&self) -> bool {
        self.cancel.as_ref().is_some_and(Cancel::is_cancelled)
    }

    /// The one device that this request allows, if it was made by [`Request::device`].
    pub fn exact_device(&self) -> Option<&DeviceId> {
        self.needs.device.as_ref()
    }
}

// What this crate adds to a caller's request before the host sees it.
impl Request {
    pub(crate) fn has_cancel(&self) -> bool {
        self.cancel.is_some()
    }

    /// Adapts a caller's request for `run`. It tells the host that the lease lasts for one call,
    /// and that software can step in.
    pub(crate) fn for_run(mut self) -> Self {
        self.default_to_usual_wait();
        self.needs.set_flag(hint::SCOPED);
        self
    }

    /// As [`Request::for_run`], and tells the host that the results will be checked.
    pub(crate) fn for_checked_run(mut self) -> Self {
        self.needs.set_flag(hint::CHECKED);
        self.for_run()
    }

    /// Adapts a caller's request for a stream. It tells the host that software can step in. Unlike
    /// `run`, a stream keeps its lease from call to call.
    pub(crate) fn for_stream(mut self) -> Self {
        self.default_to_usual_wait();
        self.needs.set_flag(hint::HAS_FALLBACK);
        self
    }

    /// Allows this device and no other.
    pub(crate) fn restricted_to(mut self, id: &DeviceId) -> Self {
        self.needs.device = Some(id.clone());
        self
    }

    /// Returns the request with a flag added if the calling thread belongs to a rayon thread pool.
    ///
    /// The host needs that to detect a deadlock: a lease's holder may be waiting for this very
    /// thread. It cannot ask rayon itself, because each plugin has its own copy of rayon.
    pub(crate) fn with_thread_pool_hint(&self) -> Cow<'_, Self> {
        if rayon_core::current_thread_index().is_none() {
            return Cow::Borrowed(self);
        }
        let mut request = self.clone();
        request.needs.set_flag(hint::IN_THREAD_POOL);
        Cow::Owned(request)
    }

    /// Limits the wait, unless the caller has set one. A request would otherwise wait for ever,
    /// which makes no sense where software can do the work.
    fn default_to_usual_wait(&mut self) {
        if self.needs.wait.is_none() {
            self.needs.set_wait(Wait::Usual);
        }
    }
}
