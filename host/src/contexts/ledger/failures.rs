//! Which memory is spoiled, and by which failures.
//!
//! A command that fails spoils what it would have written, and a command that uses spoiled memory
//! spoils what it writes. So a failure reaches every caller that reads a result that depends on it.
//!
//! Spoiled memory becomes good again when it is written by a command that was queued after the
//! error had been returned to a caller. A command from before that was queued in ignorance of the
//! failure, so it cannot be a retry.
//!
//! A thread that cancels its own launches is an exception. It knows that their result is partial,
//! and may use it. Any other thread that reads that memory gets an error.
//!
//! The *causes* of a wrong result are the failures that it depends on. A failure is *returned* once
//! a caller has had its error. A *declared input* is memory that a kernel takes as a `const`
//! pointer. No compiler enforces that, so a failure spoils such memory too, but only until it is
//! returned.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use gpuhost_plugin_api::Error;
use gpuhost_plugin_api::backend::ResourceId;
use gpuhost_system::sync::Mutex;
use gpuhost_worker::protocol::{LeaseId, Ticket};

use super::queue::{Queued, Role};
use crate::caller::ThreadKey;

/// Memory that many failures spoil keeps only the first few, so that the work stays linear.
const MOST_CAUSES: usize = 16;

/// An error, shared by the command that met it and all the commands that depend on that one.
pub struct Failure {
    pub error: Error,
    /// The latest ticket at the time when the error was first returned to a caller.
    pub returned_at: OnceLock<Ticket>,
    /// The leases that the error has been returned to.
    pub returned_to: Mutex<BTreeSet<LeaseId>>,
    /// The thread that caused this failure by cancelling its own launches, if one did.
    pub own_canceller: Option<ThreadKey>,
}

/// The failures that make a result wrong. It is empty for a good result.
pub type Causes = Vec<Arc<Failure>>;

/// All the spoiled buffers and images of a context.
#[derive(Default)]
pub struct SpoiledMemory {
    damage: BTreeMap<ResourceId, Damage>,
}

/// Why one buffer or image is spoiled.
struct Damage {
    causes: Causes,
    /// Whether the failed commands all had it as a [`Role::DeclaredInput`], and none as an output.
    is_only_declared_input: bool,
}

impl Failure {
    fn new(error: Error) -> Self {
        Failure {
            error,
            returned_at: OnceLock::new(),
            returned_to: Mutex::default(),
            own_canceller: None,
        }
    }

    /// The failure of a launch that its own thread has cancelled. That thread knows of it already,
    /// so it counts as returned for every command after `up_to`, the last that was cancelled.
    fn cancelled_by(thread: ThreadKey, up_to: Ticket, error: Error) -> Self {
        Failure {
            error,
            returned_at: OnceLock::from(up_to),
            returned_to: Mutex::default(),
            own_canceller: Some(thread),
        }
    }

    pub fn was_returned(&self) -> bool {
        self.returned_at.get().is_some()
    }

    /// Whether a caller had the error by the time that `command` was queued.
    fn was_returned_before(&self, command: &Queued) -> bool {
        self.returned_at.get().is_some_and(|&latest| latest < command.ticket)
    }
}

impl Damage {
    /// The failures that still spoil this memory for `command`. Memory that was only a declared
    /// input is good again, without being rewritten, for commands queued after the error was
    /// returned.
    fn causes_for(&self, command: &Queued) -> impl Iterator<Item = &Arc<Failure>> {
        let has_expired =
            |cause: &Failure| self.is_only_declared_input && cause.was_returned_before(command);
        self.causes.iter().filter(move |cause| !has_expired(cause))
    }
}

impl SpoiledMemory {
    pub fn is_empty(&self) -> bool {
        self.damage.is_empty()
    }

    /// The failures that spoil any memory. One may appear several times.
    pub fn causes(&self) -> impl Iterator<Item = &Arc<Failure>> {
        self.damage.values().flat_map(|damage| &damage.causes)
    }

    /// Records a finished command's effect: it may make spoiled memory good again, and if its
    /// result is wrong, it spoils what it writes. Returns the failures that make its result wrong.
    ///
    /// A command that writes memory must be applied in order with the other users of that memory.
    pub fn apply(&mut self, command: &Queued) -> Causes {
        if self.is_empty() && command.error.is_none() {
            return Vec::new();
        }
        self.restore(command);
        let causes = self.causes_of(command);
        for cause in &causes {
            self.spoil(command, cause);
        }
        causes
    }

    /// Makes the memory that `command` rewrites good again, and forgets the memory that it frees.
    ///
    /// Only the failures that had been returned before the command was queued are cleared, since
    /// only for those can it be a retry. Memory that was only a declared input need not be
    /// rewritten.
    fn restore(&mut self, command: &Queued) {
        for &(id, role) in &command.memory {
            // Commands that only read a buffer are applied in any order, so they must change
            // nothing.
            if role == Role::Input {
                continue;
            }
            let Some(damage) = self.damage.get_mut(&id) else { continue };
            if damage.is_only_declared_input || role.writes() {
                damage.causes.retain(|cause| !cause.was_returned_before(command));
            }
            if damage.causes.is_empty() || role == Role::Freed {
                self.damage.remove(&id);
            }
        }
    }

    /// The failures that make the result of `command` wrong. Those are the ones that it inherits
    /// from spoiled memory, and perhaps a new one, which then comes first.
    ///
    /// A command has an error of its own if it did not run, or if it used memory whose failure it
    /// cannot inherit. That error becomes a new failure only if no inherited one stands for it.
    fn causes_of(&self, command: &Queued) -> Causes {
        let (mut causes, renewed_error) = self.inherited_by(command);
        let Some(error) = command.error.clone().or(renewed_error) else { return causes };

        // A cancellation matters only if the command really was dropped.
        let own_cancel = if command.error.is_some() { command.own_cancel } else { None };
        // An inherited failure stands for the command's error, so that a caller who has had that
        // one failure can retry the whole chain of commands. But a thread is never told of its own
        // cancellation, so that can stand only for another cancellation of its own.
        let stands_for_error =
            |cause: &Arc<Failure>| cause.own_canceller.is_none() || own_cancel.is_some();
        if causes.iter().any(stands_for_error) {
            return causes;
        }

        let failure = match own_cancel {
            Some(up_to) => Failure::cancelled_by(command.owner.thread, up_to, error),
            None => Failure::new(error),
        };
        causes.insert(0, Arc::new(failure));
        causes
    }

    /// The failures that `command` inherits from the spoiled memory that it uses, and perhaps an
    /// error that has to become a new failure.
    ///
    /// A failure is not inherited if it was returned before the command was queued, or if it is
    /// another thread's cancellation. Both count as returned already, yet nobody has been told that
    /// this command's result is wrong. So the first such error is given back as the second value.
    fn inherited_by(&self, command: &Queued) -> (Causes, Option<Error>) {
        let mut causes = Vec::new();
        let mut renewed_error = None;
        for &(id, role) in &command.memory {
            // The old contents of an output matter only if the command failed to replace them.
            if role == Role::Output && command.error.is_none() {
                continue;
            }
            let Some(damage) = self.damage.get(&id) else { continue };

            for cause in damage.causes_for(command) {
                let is_own_cancel = cause.own_canceller == Some(command.owner.thread);
                let is_anothers_cancel = cause.own_canceller.is_some() && !is_own_cancel;
                // Neither branch is taken for the thread's own earlier cancellation, since a thread
                // may use the partial result of that.
                if !cause.was_returned_before(command) && !is_anothers_cancel {
                    add_cause(&mut causes, cause);
                } else if !is_own_cancel && renewed_error.is_none() {
                    renewed_error = Some(cause.error.clone());
                }
            }
        }
        (causes, renewed_error)
    }

    /// Marks all that `command` may have written as spoiled by `cause`.
    fn spoil(&mut self, command: &Queued, cause: &Arc<Failure>) {
        // A thread's cancellation of its own launches spoils only their outputs.
        let spoils_declared_inputs = cause.own_canceller.is_none();
        for &(id, role) in &command.memory {
            let is_spoiled =
                role.writes() || (role == Role::DeclaredInput && spoils_declared_inputs);
            if !is_spoiled {
                continue;
            }

            // A new entry starts as the mildest damage, and the next lines correct that for an
            // output.
            let undamaged = Damage { causes: Vec::new(), is_only_declared_input: true };
            let damage = self.damage.entry(id).or_insert(undamaged);
            if role.writes() {
                damage.is_only_declared_input = false;
            }
            add_cause(&mut damage.causes, cause);
        }
    }
}

/// Adds a cause, unless it is listed already or the list has [`MOST_CAUSES`] like it.
fn add_cause(causes: &mut Causes, cause: &Arc<Failure>) {
    // A thread may ignore its own cancellations, so they must not crowd out other failures. The
    // limit therefore counts separately for each canceller, and for the failures without one.
    let alike = causes.iter().filter(|listed| listed.own_canceller == cause.own_canceller).count();
    let is_listed = causes.iter().any(|listed| Arc::ptr_eq(listed, cause));
    if alike < MOST_CAUSES && !is_listed {
        causes.push(cause.clone());
    }
}
