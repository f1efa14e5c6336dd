//! Cancelling requests from another thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::Result;

crate::interface! {
    name = "gpuhost.flag", revision = 1;
    /// A flag that is raised once and stays raised. Any thread.
    ///
    /// It is an interface so that the host and a plugin can see the same flag.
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
///
/// Give it to a request with [`Request::cancelled_by`](crate::Request::cancelled_by) or
/// [`Request::stopped_by`](crate::Request::stopped_by). To drop the queued launches of a lease and
/// then go on using that lease, call [`Context::cancel`](crate::Context::cancel) instead.
///
/// ```
/// # use gpuhost_plugin_api::{Cancel, ErrorKind, Request, Result, Services};
/// # fn example(host: &Services) -> Result<()> {
/// let cancel = Cancel::default();
/// let request = Request::any().cancelled_by(&cancel);
///
/// // A user interface would keep the clone, and cancel when its Stop button is pressed.
/// let stop_button = cancel.clone();
/// std::thread::spawn(move || stop_button.cancel());
///
/// match host.lease(request) {
///     Ok(gpu) => println!("got {} first", gpu.device_id()),
///     Err(error) if error.kind() == ErrorKind::Cancelled => println!("stopped waiting"),
///     Err(error) => return Err(error),
/// }
/// # Ok(())
/// # }
/// ```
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
    /// Cancels every request that has this `Cancel` or a clone of it. This cannot be undone, so
    /// later requests need a new one.
    ///
    /// ```
    /// let cancel = gpuhost_plugin_api::Cancel::default();
    /// let clone = cancel.clone();
    /// clone.cancel();
    /// assert!(cancel.is_cancelled());
    /// ```
    pub fn cancel(&self) {
        let _ = self.0.raise();
    }

    /// Whether [`Cancel::cancel`] has been called.
    pub fn is_cancelled(&self) -> bool {
        self.0.is_raised() == Ok(true)
    }
}
