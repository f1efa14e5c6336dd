//! Which memory is spoiled, and by what.
//!
//! A command that fails spoils what it would have written, and a command that uses spoiled memory
//! spoils what it writes. Memory is good again when a command writes it that was queued after the
//! error had been returned to a caller.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use gpuhost_plugin_api::Error;
use gpuhost_plugin_api::backend::ResourceId;
use gpuhost_system::sync::Mutex;
use gpuhost_worker::protocol::{LeaseId, Ticket};

use super::queue::{Queued, Role};
use crate::caller::ThreadKey;

/// Memory that many failures spoil keeps the first few, so that the work stays linear.
const MOST_CAUSES: usize = 16;

/// An error, for the command that met it and all that depend on that one.
pub struct Failure {
    pub error: Error,
    /// The latest ticket when it was first returned to a caller.
    pub returned_at: OnceLock<Ticket>,
    /// The leases that it has been returned to.
    pub told: Mutex<BTreeSet<LeaseId>>,
    /// The thread that cancelled its own launches, and so may use their partial result.
    pub own_canceller: Option<ThreadKey>,
}

/// Why something is not to be believed.
pub type Causes = Vec<Arc<Failure>>;

#[derive(Default)]
pub struct Spoiled(pub BTreeMap<ResourceId, Spoil>);

pub struct Spoil {
    pub causes: Causes,
    is_only_declared_input: bool,
}

impl Failure {
    fn was_returned_before(&self, command: &Queued) -> bool {
        self.returned_at.get().is_some_and(|&latest| latest < command.ticket)
    }
}

impl Spoil {
    fn causes_for(&self, command: &Queued) -> impl Iterator<Item = &Arc<Failure>> {
        let has_expired =
            |cause: &Failure| self.is_only_declared_input && cause.was_returned_before(command);
        self.causes.iter().filter(move |cause| !has_expired(cause))
    }
}

impl Spoiled {
    /// Applies a finished command. One that writes memory comes here in order with its other users.
    pub fn apply(&mut self, command: &Queued) -> Causes {
        if self.0.is_empty() && command.error.is_none() {
            return Vec::new();
        }
        self.restore(command);
        let causes = self.causes_of(command);
        for cause in &causes {
            self.spoil(command, cause);
        }
        causes
    }

    /// Commands that only read a buffer come here in any order, so they must not change its record.
    fn restore(&mut self, command: &Queued) {
        for &(id, role) in command.memory.iter().filter(|(_, role)| *role != Role::Input) {
            let Some(spoil) = self.0.get_mut(&id) else { continue };
            if spoil.is_only_declared_input || role.writes() {
                spoil.causes.retain(|cause| !cause.was_returned_before(command));
            }
            if spoil.causes.is_empty() || role == Role::Freed {
                self.0.remove(&id);
            }
        }
    }

    fn causes_of(&self, command: &Queued) -> Causes {
        let (mut causes, mut news) = (Vec::new(), command.error.clone());
        let used =
            command.memory.iter().filter(|(_, role)| *role != Role::Output || news.is_some());
        let inherited: Vec<_> = used.filter_map(|(id, _)| self.0.get(id)).collect();
        for cause in inherited.into_iter().flat_map(|spoil| spoil.causes_for(command)) {
            let is_own = cause.own_canceller == Some(command.owner.thread);
            let is_anothers = cause.own_canceller.is_some() && !is_own;
            if !cause.was_returned_before(command) && !is_anothers {
                add(&mut causes, cause);
            } else if !is_own {
                news.get_or_insert_with(|| cause.error.clone());
            }
        }
        // One failure stands for all that follow it, so that returning it once allows a retry.
        let own_cancel = command.own_cancel.filter(|_| command.error.is_some());
        let covers = |cause: &Arc<Failure>| cause.own_canceller.is_none() || own_cancel.is_some();
        if let Some(error) = news.filter(|_| !causes.iter().any(covers)) {
            let returned_at = own_cancel.map_or_else(OnceLock::new, OnceLock::from);
            let own_canceller = own_cancel.map(|_| command.owner.thread);
            causes.insert(
                0,
                Arc::new(Failure { error, returned_at, told: Mutex::default(), own_canceller }),
            );
        }
        causes
    }

    fn spoil(&mut self, command: &Queued, cause: &Arc<Failure>) {
        for &(id, role) in &command.memory {
            if role.writes() || (role == Role::DeclaredInput && cause.own_canceller.is_none()) {
                let fresh = Spoil { causes: Vec::new(), is_only_declared_input: true };
                let spoil = self.0.entry(id).or_insert(fresh);
                spoil.is_only_declared_input &= !role.writes();
                add(&mut spoil.causes, cause);
            }
        }
    }
}

fn add(causes: &mut Causes, cause: &Arc<Failure>) {
    // A thread may pass over its own cancellations, so they must not crowd out the others.
    let alike = causes.iter().filter(|it| it.own_canceller == cause.own_canceller);
    if alike.count() < MOST_CAUSES && !causes.iter().any(|known| Arc::ptr_eq(known, cause)) {
        causes.push(cause.clone());
    }
}
