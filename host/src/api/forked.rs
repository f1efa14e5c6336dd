//! What a forked child finds behind a [`Host`](crate::Host) of its parent's.
//!
//! The parent's core has lost its threads there, and any of its locks may be held for good. So the
//! child gets a core of its own, which starts nothing and says why.

use std::sync::{Arc, OnceLock};

use gpuhost_system::fork::ProcessLocal;

use crate::core::{Core, Setup};
use crate::services::inherited_host;
use crate::state::State;

/// A host's core, and those that stand in for it after each fork.
pub struct CoreOfProcess {
    core: ProcessLocal<Arc<Core>>,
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

    pub fn get(&self, setup: &Setup) -> &Arc<Core> {
        let stand_in = || {
            let core = Core::new(setup.clone(), |runtime| State::ended(runtime, inherited_host()));
            Box::new(CoreOfProcess::new(core))
        };
        self.core.get().unwrap_or_else(|| self.after_fork.get_or_init(stand_in).get(setup))
    }
}
