//! Keeps a crowd of this host's waiters out of the table, which all of the user's processes read.
//!
//! Of the requests that wait for the same thing, only the first few have an entry there. The others
//! wait here, in order.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use gpuhost_system::sync::{Condvar, Mutex};

use crate::pool::{Demand, Precedence};

/// More than one, so that the next is there when a lease ends, and so that `leases` shows a queue.
const MOST_IN_TABLE: usize = 8;

/// The devices and resources that are waited for, and the waiters' precedence.
type Wish = (Vec<String>, bool, bool);
type Lines = HashMap<Wish, VecDeque<Arc<Condvar>>>;

#[derive(Default)]
pub struct Gate(Mutex<Lines>);

/// A waiter's place, until this is dropped.
pub struct Place<'a> {
    gate: &'a Gate,
    wish: Wish,
    admitted: Arc<Condvar>,
}

impl Gate {
    pub fn join(&self, demand: &Demand, precedence: Precedence) -> Place<'_> {
        let devices = demand.offers.iter().map(|offer| offer.device.clone());
        let resources = demand.claims.iter().map(|claim| claim.resource.clone());
        let wish = (devices.chain(resources).collect(), precedence.background, precedence.nested);
        let place = Place { gate: self, wish, admitted: Arc::default() };
        self.0.lock().entry(place.wish.clone()).or_default().push_back(place.admitted.clone());
        place
    }

    /// Whether any of the host's requests is waiting, here or in the table.
    pub fn has_waiters(&self) -> bool {
        !self.0.lock().is_empty()
    }
}

impl Place<'_> {
    /// Whether it may have an entry in the table, after waiting for that for up to `timeout`.
    pub fn is_admitted_within(&self, timeout: Duration) -> bool {
        let is_admitted = |lines: &Lines| {
            lines[&self.wish].iter().take(MOST_IN_TABLE).any(|it| Arc::ptr_eq(it, &self.admitted))
        };
        is_admitted(&self.admitted.wait_while(self.gate.0.lock(), timeout, |it| !is_admitted(it)))
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut lines = self.gate.0.lock();
        let Some(line) = lines.get_mut(&self.wish) else { return };
        line.retain(|waiter| !Arc::ptr_eq(waiter, &self.admitted));
        if let Some(next) = line.get(MOST_IN_TABLE - 1) {
            next.notify_one();
        }
        if line.is_empty() {
            lines.remove(&self.wish);
        }
    }
}
