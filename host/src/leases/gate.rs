//! Keeps a crowd of this host's waiters out of the table, which all of the user's processes read.
//!
//! The host's requests that wait for the same thing form a *line*. Only the first few of a line are
//! *admitted*, which means that they may have an entry in the table. The others wait here, at the
//! *gate*, in order.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use gpuhost_system::sync::{Condvar, Mutex};

use crate::pool::{Demand, Precedence};

/// How many waiters of one line may have an entry in the table. It is more than one, so that the
/// next waiter is there when a lease ends, and so that `gpuhost leases` shows a queue.
const MOST_IN_TABLE: usize = 8;

/// What waiters must have in common to stand in one line.
#[derive(Clone, PartialEq, Eq, Hash)]
struct LineKey {
    /// The names of the devices and resources that they wait for.
    wanted: Vec<String>,
    background: bool,
    nested: bool,
}

/// The waiters of each line, in order. Each is represented by the condition variable that wakes it.
/// A line is removed with its last waiter, so none is empty.
type Lines = HashMap<LineKey, VecDeque<Arc<Condvar>>>;

#[derive(Default)]
pub struct Gate(Mutex<Lines>);

/// A waiter's place in its line, until this is dropped.
pub struct Place<'a> {
    gate: &'a Gate,
    key: LineKey,
    /// Notified when the waiter has moved far enough forward to enter the table.
    admitted: Arc<Condvar>,
}

impl Gate {
    /// Puts a waiter at the end of the line for the devices and resources in `demand`. Each
    /// `precedence` has its own line, so that a request which should go first is not held up here.
    pub fn join(&self, demand: &Demand, precedence: Precedence) -> Place<'_> {
        let devices = demand.offers.iter().map(|offer| offer.device.clone());
        let resources = demand.claims.iter().map(|claim| claim.resource.clone());
        let key = LineKey {
            wanted: devices.chain(resources).collect(),
            background: precedence.background,
            nested: precedence.nested,
        };
        let place = Place { gate: self, key, admitted: Arc::default() };

        let mut lines = self.0.lock();
        let line = lines.entry(place.key.clone()).or_default();
        line.push_back(place.admitted.clone());
        place
    }

    /// Whether any of the host's requests is waiting, here or in the table.
    pub fn has_waiters(&self) -> bool {
        !self.0.lock().is_empty()
    }
}

impl Place<'_> {
    /// Waits for up to `timeout` until this waiter may have an entry in the table. Returns whether
    /// it may.
    pub fn is_admitted_within(&self, timeout: Duration) -> bool {
        let lines = self.gate.0.lock();
        let lines = self.admitted.wait_while(lines, timeout, |lines| !self.is_admitted(lines));
        self.is_admitted(&lines)
    }

    fn is_admitted(&self, lines: &Lines) -> bool {
        let line = &lines[&self.key];
        line.iter().take(MOST_IN_TABLE).any(|waiter| Arc::ptr_eq(waiter, &self.admitted))
    }
}

impl Drop for Place<'_> {
    /// Leaves the line, and wakes the waiter that this makes room for.
    fn drop(&mut self) {
        let mut lines = self.gate.0.lock();
        let Some(line) = lines.get_mut(&self.key) else { return };
        line.retain(|waiter| !Arc::ptr_eq(waiter, &self.admitted));

        // Those behind have moved up by one. So the waiter in the last admitted position may have
        // just arrived there, and still be asleep.
        if let Some(last_admitted) = line.get(MOST_IN_TABLE - 1) {
            last_admitted.notify_one();
        }
        if line.is_empty() {
            lines.remove(&self.key);
        }
    }
}
