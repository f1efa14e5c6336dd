//! The right to use a device, and a share of any other resource.

use std::ops::Deref;
use std::sync::Arc;

use crate::compute::Resource;
use crate::task::{Receipts, work};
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
/// Its commands' errors, its cancellations and its timeout are its own, also where it shares a
/// context. Dropping it waits for its own queued work. It can be sent to another thread.
#[derive(Clone)]
pub struct Lease {
    /// Before the permit, so that the host can tell whether anyone else still uses the context.
    context: Context,
    permit: Arc<dyn LeaseApi>,
}

crate::__crosses_as!(
    [] Lease, "Lease",
    |lease| (lease.permit.clone(), lease.context.clone()),
    |(permit, context)| Ok(Lease::new(permit, context))
);

impl Lease {
    #[doc(hidden)]
    pub fn new(permit: Arc<dyn LeaseApi>, context: Context) -> Self {
        context.note_that_it_gives_work();
        Lease { permit, context }
    }

    /// The device's context. A clone keeps programs and buffers on the device between leases.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// Drops the lease without waiting. The task ends when the queued work has, with its error.
    pub fn release_async(self) -> Task<()> {
        let context = self.context.clone();
        Task::start(|promise| {
            let latest = context.tasks().latest()?;
            let (own, failing) = (context.clone(), promise.clone());
            let release = work(move || {
                promise.complete_with(move |receipts| self.first_error(latest, receipts));
            });
            let finished = move || failing.fail_unless(own.tasks().in_background(false, release));
            context.tasks().when_finished(latest, true, work(finished))
        })
    }

    /// As [`Context::finish`], but the error counts as returned only once its receipt is signed.
    pub(crate) fn finish_unsigned(&self, receipts: &mut Receipts) -> Result<()> {
        self.first_error(self.tasks().latest()?, receipts)
    }

    fn first_error(&self, up_to: u64, receipts: &mut Receipts) -> Result<()> {
        let Some((error, receipt)) = self.tasks().outcome(up_to, true)? else { return Ok(()) };
        receipts.extend(receipt);
        Err(error)
    }

    /// Why this is not the device that the user chose, if it is not.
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
pub struct Permit(#[expect(dead_code, reason = "held for its drop")] pub(crate) Arc<dyn Resource>);

opaque_debug!(Permit);
