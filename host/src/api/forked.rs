//! What a forked child finds behind a [`Host`](crate::Host) of its parent's.
//!
//! A host's *core* holds all of its parts. A fork copies only the calling thread. So in the child
//! the parent's core has no threads, and any of its locks may stay locked for ever. The child
//! therefore never touches that core. It gets a *stand-in*: a core of its own, which starts nothing
//! and says why.

use std::sync::{Arc, OnceLock};

use gpuhost_system::fork::ProcessLocal;

use crate::core::{Core, Setup};
use crate::services::inherited_host;
use crate::state::State;

/// A host's core, and those that stand in for it after each fork.
pub struct CoreOfProcess {
    core: ProcessLocal<Arc<Core>>,
    /// The stand-in, which a child makes at first use. The child may fork again, so this nests.
    after_fork: OnceLock<Box<CoreOfProcess>>,
}

impl CoreOfProcess {
    pub fn new(core: Arc<Core>) -> Self {
        CoreOfProcess { core: ProcessLocal::new(core), after_fork: OnceLock::new() }
    }

    /// The core that was started, unless this is a forked child.
    pub fn original(&self) -> Option<&Arc<Core>> {
        self.core.get()
    }

    /// The core that belongs to this process. In a forked child that is a stand-in, which the first
    /// call makes from `setup`.
    pub fn get(&self, setup: &Setup) -> &Arc<Core> {
        if let Some(core) = self.core.get() {
            return core;
        }
        let stand_in = self.after_fork.get_or_init(|| {
            let core = Core::new(setup.clone(), |runtime| State::ended(runtime, inherited_host()));
            Box::new(CoreOfProcess::new(core))
        });
        // The stand-in may itself have been inherited through a later fork, so ask it in turn.
        stand_in.get(setup)
    }
}
