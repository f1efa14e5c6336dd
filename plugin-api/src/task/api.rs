//! The interfaces through which a host runs the work of tasks, from release 1.2 on.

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
    pub trait Receipt {
        /// Notes that the caller has the error.
        fn sign(&self) -> Result<()>;
    }
}

crate::interface! {
    name = "gpuhost.scheduler", revision = 1;
    /// Found by [`HostApi::lookup`](crate::wire::HostApi::lookup). Any thread.
    pub trait Scheduler {
        /// Queues work that makes `request`, and runs it on a thread of the host's when its turn
        /// has come. Unless it `is_job`, it only takes a lease, and does not block otherwise.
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
        /// Does it. This is the request that was queued, less the time that it has waited since.
        fn run(&self, request: &Request) -> Result<()>;
    }
}

crate::interface! {
    name = "gpuhost.queued-request", revision = 1;
    /// Tells the host whom a queued request is for: the calling thread, or with `task` one of an
    /// executor's tasks.
    pub trait QueuedRequest {
        /// The caller waits for the result, so the request may share a lease that the caller holds.
        fn awaited(&self, task: Option<u64>) -> Result<()>;
        /// The caller has the result, and so holds any lease that is in it.
        fn taken(&self, task: Option<u64>) -> Result<()>;
    }
}

struct CallOnce<F>(Mutex<Option<F>>);

impl<F> CallOnce<F> {
    fn take(&self) -> Option<F> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}

impl<F: FnOnce() + Send + 'static> Work for CallOnce<F> {
    fn run(&self) -> Result<()> {
        if let Some(body) = self.take() {
            body();
        }
        Ok(())
    }
}

impl<F: FnOnce(Request) + Send + 'static> RequestWork for CallOnce<F> {
    fn run(&self, request: &Request) -> Result<()> {
        if let Some(body) = self.take() {
            body(request.clone());
        }
        Ok(())
    }
}

pub fn work(body: impl FnOnce() + Send + 'static) -> Arc<dyn Work> {
    Arc::new(CallOnce(Mutex::new(Some(body))))
}

pub fn request_work(body: impl FnOnce(Request) + Send + 'static) -> Arc<dyn RequestWork> {
    Arc::new(CallOnce(Mutex::new(Some(body))))
}
