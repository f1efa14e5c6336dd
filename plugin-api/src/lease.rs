//! The right to use a device, and a share of any other resource.
//!
//! The error of a queued command comes with a *receipt*. *Signing* that tells the host that a
//! caller has seen the error, and only then can the spoiled memory be written again. A [`Promise`]
//! is the side of a [`Task`] that completes it.

use std::ops::Deref;
use std::sync::Arc;

use crate::compute::{ON_GENERAL_THREAD, Resource, WITH_EARLIER_COMMANDS};
use crate::task::{Promise, Receipts, work};
use crate::{Context, Error, Result, Task};

crate::interface! {
    name = "gpuhost.lease", revision = 1;
    /// A permit, which is given back when the last reference to it is dropped. Any thread.
    pub trait LeaseApi {
        /// See [`Lease::detour`].
        fn detour(&self) -> Result<Option<Error>>;
    }
}

/// The right to use a device: the semaphore's permit and the device's [`Context`], as one value.
///
/// A lease dereferences to its context, so it has all the methods that build, allocate and wait.
/// Several leases can share a context, but each has its own errors, cancellations and timeout.
/// Dropping a lease waits for its own queued work. It can be sent to another thread.
///
/// ```
/// # use gpuhost_plugin_api::{Lease, Request, Result, Services};
/// # fn example(host: &Services) -> Result<()> {
/// let gpu: Lease = host.lease(Request::any())?;
/// println!("running on {}", gpu.device().name);
///
/// let values = gpu.upload(&[1u32, 2, 3])?;
/// assert_eq!(values.download()?, [1, 2, 3]);
///
/// // Drop the lease as soon as the work is done, since other requests may be waiting for it.
/// drop(gpu);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Lease {
    /// Field order matters: the context must be dropped before the permit, so that the host can
    /// tell whether anyone else still uses the context.
    context: Context,
    permit: Arc<dyn LeaseApi>,
}

crate::__crosses_as!(
    [] Lease, "Lease",
    |lease| (lease.permit.clone(), lease.context.clone()),
    |(permit, context)| Ok(Lease::new(permit, context))
);

impl Lease {
    /// Joins a permit and its context.
    #[doc(hidden)]
    pub fn new(permit: Arc<dyn LeaseApi>, context: Context) -> Self {
        // A lease's holder launches the work, so a `cancel` through the lease counts as its own.
        context.mark_as_submitter();
        Lease { permit, context }
    }

    /// The device's context. A clone keeps programs and buffers on the device between leases.
    ///
    /// ```
    /// # use gpuhost_plugin_api::{Request, Result, Services};
    /// # fn example(host: &Services) -> Result<()> {
    /// let gpu = host.lease(Request::any())?;
    /// let context = gpu.context().clone();
    /// drop(gpu);
    ///
    /// // Later, ask for the same context again.
    /// let gpu = host.lease(Request::any().prefer(&context))?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// Drops the lease without waiting. The task ends when the queued work has ended, and returns
    /// that work's error if there is one.
    ///
    /// Use it in async code, where a plain drop would block the executor's thread.
    ///
    /// ```
    /// # use gpuhost_plugin_api::{Buffer, Lease, Result};
    /// # async fn example(gpu: Lease, values: &Buffer<f32>) -> Result<()> {
    /// values.fill(.., 0.0)?;
    /// gpu.release_async().await?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn release_async(self) -> Task<()> {
        let context = self.context.clone();
        Task::start(|promise| {
            let last_ticket = context.tasks().latest()?;
            let on_finished = self.into_release_callback(last_ticket, promise);
            context.tasks().when_finished(last_ticket, WITH_EARLIER_COMMANDS, work(on_finished))
        })
    }

    /// Makes the callback that [`Lease::release_async`] has the host call once the commands up to
    /// `last_ticket` have finished.
    ///
    /// Such a callback must be quick, but dropping a lease can block. So it only starts background
    /// work. That gets the commands' first error, drops the lease, and then completes `promise`.
    fn into_release_callback(
        self,
        last_ticket: u64,
        promise: Promise<()>,
    ) -> impl FnOnce() + Send + 'static {
        let context = self.context.clone();
        let release_promise = promise.clone();
        let release = work(move || {
            // The inner closure owns the lease, so the lease is dropped before the task completes.
            release_promise.complete_with(move |receipts| self.first_error(last_ticket, receipts));
        });

        move || {
            let started = context.tasks().in_background(ON_GENERAL_THREAD, release);
            promise.fail_on_error(started);
        }
    }

    /// As [`Context::finish`], and adds the error's receipt to `receipts`. The error counts as
    /// returned to a caller only once that receipt is signed.
    pub(crate) fn finish_collecting_receipts(&self, receipts: &mut Receipts) -> Result<()> {
        let last_ticket = self.tasks().latest()?;
        self.first_error(last_ticket, receipts)
    }

    /// Waits for the commands up to `last_ticket`. Returns this lease's first error among them, and
    /// adds that error's receipt to `receipts`.
    fn first_error(&self, last_ticket: u64, receipts: &mut Receipts) -> Result<()> {
        match self.tasks().outcome(last_ticket, WITH_EARLIER_COMMANDS)? {
            None => Ok(()),
            Some((error, receipt)) => {
                receipts.extend(receipt);
                Err(error)
            }
        }
    }

    /// Why this is not the device that the user chose, if it is not.
    ///
    /// After `run`, read [`Done::fell_back`](crate::Done::fell_back) instead. It also covers
    /// devices that were tried and failed.
    pub fn detour(&self) -> Option<Error> {
        self.permit.detour().ok().flatten()
    }
}

impl Deref for Lease {
    type Target = Context;

    fn deref(&self) -> &Context {
        &self.context
    }
}

impl std::fmt::Debug for Lease {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Lease").field(self.device_id()).finish()
    }
}

/// A share of a [registered resource](crate::Services::register_resource), given back on drop.
///
/// [`Services::take`](crate::Services::take) returns one. The right to use a device is a [`Lease`]
/// instead.
pub struct Permit(#[expect(dead_code, reason = "held for its drop")] pub(crate) Arc<dyn Resource>);

opaque_debug!(Permit);
