//! Waiting in the pool for as long as a request allows.
//!
//! A *demand* is the permits that a request asks of the pool. It lists the devices that would do as
//! *offers*, and any other resources as *claims*. A *plan* is the selection of devices from which
//! the demand was made.
//!
//! A request waits as an entry in the pool's table. To keep the table short, only the first few of
//! this host's requests for the same thing are *admitted* to it. The others wait at the *gate*,
//! which is a queue inside the host.

use std::time::Duration;

use gpuhost_plugin_api::wire::Needs;
use gpuhost_plugin_api::{ActionKind, Error, ErrorKind, Priority, Result, phrase};

use super::limit::{Progress, WaitLimit};
use super::nesting::HeldLeases;
use super::plan::Plan;
use super::{Leases, claims};
use crate::pool::{Demand, Entry, PoolRequest, Precedence, Reach};

/// How a wait has ended, unless it has failed.
pub(super) enum Waited {
    Granted(PoolRequest, Plan),
    /// Software is chosen.
    NothingWanted,
    /// These leases would never end while the request waits.
    Deadlocked(HeldLeases),
}

/// Whom a request is for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Taker<'a> {
    Caller,
    /// The caller, when it is already nested in other leases. It is not checked for deadlocks.
    NestedCaller,
    /// The program with this name, which will inherit the lease.
    Program(&'a str),
}

/// A request that has an entry in the pool's table.
struct InTable {
    request: PoolRequest,
    /// What the entry asks for.
    demand: Demand,
}

impl InTable {
    /// Makes the entry ask for `demand`, unless it does already.
    fn revise(&mut self, demand: &Demand) -> Result<()> {
        if self.demand != *demand {
            self.request.revise(demand)?;
            self.demand = demand.clone();
        }
        Ok(())
    }

    fn is_granted(&self) -> bool {
        self.request.granted().is_some()
    }
}

impl Leases {
    /// Waits until the pool grants a demand. Fails with `Busy` if the request's time runs out
    /// first.
    ///
    /// `wanted` makes the demand, or returns `None` if software is chosen. It is called again after
    /// each sleep. A waiter therefore follows the settings, and is never given a device that was
    /// disabled meanwhile.
    pub(super) fn wait(
        &self,
        needs: &Needs,
        taker: Taker<'_>,
        wanted: impl Fn(&mut WaitLimit) -> Result<Option<(Demand, Plan)>>,
    ) -> Result<Waited> {
        // A caller that holds something already goes first, since earlier waiters may be waiting
        // for what it holds.
        let precedence = Precedence {
            background: needs.priority == Priority::Background,
            nested: self.inherited().is_some() || self.holdings.has_any(),
        };
        let mut limit = WaitLimit::new(needs.wait());
        let mut in_table: Option<InTable> = None;
        // A request joins the gate only once it has to wait. Its first try needs no admission.
        let mut place_at_gate = None;
        let mut is_admitted = true;

        loop {
            let Some((demand, plan)) = wanted(&mut limit)? else {
                return Ok(Waited::NothingWanted);
            };

            // Make the request's entry, or bring it up to date. An error is kept for the end of
            // this round, since a table that is only locked is waited for like a busy device.
            let mut table_result = Ok(());
            if let Some(entry) = &mut in_table {
                table_result = entry.revise(&demand);
            } else if is_admitted {
                match self.enter_table(needs, taker, precedence, &demand) {
                    Ok(entry) => in_table = Some(entry),
                    Err(error) => table_result = Err(error),
                }
            }
            if let Some(entry) = in_table.take_if(|entry| entry.is_granted()) {
                return Ok(Waited::Granted(entry.request, plan));
            }

            // Stop if the wait would never end, or if its time is up.
            let progress = Progress::of(&plan);
            if taker == Taker::Caller
                && let Some(held) = self.holders_in_the_way(needs, &plan, &progress)
            {
                return Ok(Waited::Deadlocked(held));
            }
            let Some(step) = limit.for_queue(&progress) else {
                table_result?;
                return Err(busy(&demand));
            };

            // Sleep at the gate if too many waiters are ahead, and otherwise in the table.
            let place = place_at_gate.get_or_insert_with(|| self.gate.join(&demand, precedence));
            is_admitted = place.is_admitted_within(Duration::ZERO);
            if !is_admitted {
                // Give up the entry that was made for the first try.
                in_table = None;
                is_admitted = place.is_admitted_within(step);
            }
            if table_result.is_ok()
                && let Some(entry) = &mut in_table
            {
                table_result = entry.request.wait(step);
            }

            // `Busy` means that a suspended process has the table locked, so try again. Any other
            // error ends the wait.
            if let Err(error) = table_result
                && error.kind() != ErrorKind::Busy
            {
                return Err(error);
            }
        }
    }

    /// Adds an entry for the request to the pool's table, where it may be granted at once.
    fn enter_table(
        &self,
        needs: &Needs,
        taker: Taker<'_>,
        precedence: Precedence,
        demand: &Demand,
    ) -> Result<InTable> {
        let mut entry = Entry {
            pid: std::process::id(),
            application: self.runtime.application.clone(),
            precedence,
            demand: demand.clone(),
            ..Entry::default()
        };
        // `reach` says whether other processes must be able to see the entry. They must for a lease
        // that another program inherits, which is listed under that program's name.
        let reach = match taker {
            Taker::Caller | Taker::NestedCaller => claims::reach(needs, demand),
            Taker::Program(name) => {
                entry.extra.push((claims::PROGRAM.into(), name.into()));
                Reach::User
            }
        };

        let request = self.pool.request(&entry, reach)?;
        Ok(InTable { request, demand: entry.demand })
    }
}

/// The error for a demand that was not granted in time. It names the device if only one would do.
/// The pool does not tell which part was busy, so the message is vaguer for larger demands.
fn busy(demand: &Demand) -> Error {
    let subject = if demand.offers.is_empty() {
        "the resource is".to_owned()
    } else if !demand.claims.is_empty() {
        "a device or a resource that the request needs is".to_owned()
    } else if let [only] = &demand.offers[..] {
        format!("{} is", only.device)
    } else if demand.count > 1 {
        "too many devices are".to_owned()
    } else {
        "every suitable device is".to_owned()
    };
    Error::phrased(ErrorKind::Busy, phrase!("device.busy", "{detail} busy", detail = subject))
        .with_action(ActionKind::ShowLeases)
}
