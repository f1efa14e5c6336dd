//! How `run` asks the host where named work is fastest, and tells it what the work took.

use std::sync::Arc;

use crate::{Lease, Request};

/// Where work is to run. The lease is `None` for software. The stopwatch is there if the host's
/// timings made the choice.
pub type Placed = (Option<Lease>, Option<Arc<dyn Stopwatch>>);

crate::interface! {
    name = "gpuhost.placer", revision = 1;
    /// Found by [`HostApi::lookup`](crate::wire::HostApi::lookup), from release 1.1 on. Any thread.
    pub trait Placer {
        /// Takes a lease as `acquire` does, or none where software is faster.
        fn place(&self, request: &Request) -> Result<Placed>;
    }
}

crate::interface! {
    name = "gpuhost.stopwatch", revision = 1;
    /// Times one job. If it is dropped without a stop, nothing is learned. Any thread.
    pub trait Stopwatch {
        /// Records the job as done where it was placed, and returns why it was placed there.
        fn stop(&self) -> Result<String>;
    }
}
