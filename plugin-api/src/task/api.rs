//! The interfaces through which a host runs the work of tasks, from release 1.2 on.
//!
//! A [task](crate::Task) has no thread of its own. It wraps a closure as [`Work`] or
//! [`RequestWork`], and the host calls that on one of its threads. A closure cannot pass between
//! libraries, but an interface can.

use std::sync::{Arc, Mutex, PoisonError};

use crate::{Request, Result};

crate::interface! {
    name = "gpuhost.work", revision = 1;
    /// Something to do later. Any thread, once.
    pub trait Work {
        /// Does it.
        fn run(&self) -> Result<()>;
    }
}

crate::interface! {
    name = "gpuhost.receipt", revision = 1;
    /// Comes with an error that is on its way to a caller. Any thread.
    ///
    /// Memory that a failed command has spoiled stays spoiled until a caller has seen the error.
    /// Signing the receipt tells the host that this has happened.
    pub trait Receipt {
        /// Notes that the caller has the error.
        fn sign(&self) -> Result<()>;
    }
}

crate::interface! {
    name = "gpuhost.scheduler", revision = 1;
    /// Found by [`HostApi::lookup`](crate::wire::HostApi::lookup). Any thread.
    pub trait Scheduler {
        /// Queues work that makes `request`, and runs it on one of the host's threads when its turn
        /// has come. If `is_job` is false, the work only takes a lease and blocks on nothing else.
        fn enqueue(
            &self,
            request: &Request,
            is_job: bool,
            work: Arc<dyn RequestWork>,
        ) -> Result<Arc<dyn QueuedRequest>>;
    }
}

crate::interface! {
    name = "gpuhost.request-work", revision = 1;
    /// Work that starts with a request. Any thread, once.
    pub trait RequestWork {
        /// Does the work. `request` is the one that was queued, with its wait shortened by the time
        /// that it has spent in the queue.
        fn run(&self, request: &Request) -> Result<()>;
    }
}

crate::interface! {
    name = "gpuhost.queued-request", revision = 1;
    /// Tells the host which caller a queued request is for. That is the calling thread if `task` is
    /// `None`, and otherwise the executor's task with that id.
    pub trait QueuedRequest {
        /// The caller waits for the result, so the request may share a lease that the caller holds.
        fn awaited(&self, task: Option<u64>) -> Result<()>;
        /// The caller has the result, and so holds any lease that is in it.
        fn taken(&self, task: Option<u64>) -> Result<()>;
    }
}

/// Lets an `FnOnce` closure implement an interface.
///
/// Calling such a closure consumes it, but an interface's methods get only `&self`. So the first
/// call takes the closure out of the mutex, and any later call finds nothing to do.
struct CallOnce<F>(Mutex<Option<F>>);

impl<F> CallOnce<F> {
    /// The closure, or `None` if an earlier call has taken it.
    fn take_closure(&self) -> Option<F> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}

impl<F: FnOnce() + Send + 'static> Work for CallOnce<F> {
    /// Calls the closure, unless it has been called already.
    ///
    /// This always succeeds. The closure gives its own result, or its error, to its task.
    fn run(&self) -> Result<()> {
        if let Some(closure) = self.take_closure() {
            closure();
        }
        Ok(())
    }
}

impl<F: FnOnce(Request) + Send + 'static> RequestWork for CallOnce<F> {
    /// Calls the closure with the request whose turn has come, unless it has been called already.
    ///
    /// This always succeeds. The closure gives its own result, or its error, to its task.
    fn run(&self, request: &Request) -> Result<()> {
        if let Some(closure) = self.take_closure() {
            closure(request.clone());
        }
        Ok(())
    }
}

/// Wraps a closure as [`Work`] that a host can run.
pub fn work(body: impl FnOnce() + Send + 'static) -> Arc<dyn Work> {
    Arc::new(CallOnce(Mutex::new(Some(body))))
}

/// Wraps a closure as [`RequestWork`] that a host can queue.
pub fn request_work(body: impl FnOnce(Request) + Send + 'static) -> Arc<dyn RequestWork> {
    Arc::new(CallOnce(Mutex::new(Some(body))))
}
