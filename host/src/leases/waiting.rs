//! Waiting in the pool for as long as a request allows.

use std::time::Duration;

use gpuhost_plugin_api::wire::Needs;
use gpuhost_plugin_api::{ActionKind, Error, ErrorKind, Priority, Result, phrase};

use super::limit::{Progress, WaitLimit};
use super::plan::Plan;
use super::{Held, Leases, claims};
use crate::pool::{Demand, Entry, PoolRequest, Precedence, Reach};

/// How a wait has ended, unless it has failed.
pub(super) enum Waited {
    Granted(PoolRequest, Plan),
    /// Software is chosen.
    NothingWanted,
    /// These leases would never end while the request waits.
    Deadlocked(Held),
}

/// Whom a request is for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Taker<'a> {
    Caller,
    /// The caller, which has been found to be in a deadlock and is not looked at again.
    NestedCaller,
    /// A process that will inherit it.
    Program(&'a str),
}

impl Leases {
    /// Waits for whatever `wanted` says, asking it again after each sleep, so that a waiter follows
    /// the settings and is never given a device that was disabled meanwhile.
    pub(super) fn wait(
        &self,
        needs: &Needs,
        taker: Taker<'_>,
        wanted: impl Fn(&mut WaitLimit) -> Result<Option<(Demand, Plan)>>,
    ) -> Result<Waited> {
        let precedence = Precedence {
            background: needs.priority == Priority::Background,
            nested: self.inherited().is_some() || self.holdings.has_any(),
        };
        let mut limit = WaitLimit::new(needs.wait());
        let mut queued = None::<(PoolRequest, Demand)>;
        let (mut place, mut is_admitted) = (None, true);
        loop {
            let Some((demand, plan)) = wanted(&mut limit)? else {
                return Ok(Waited::NothingWanted);
            };
            let stated = match &mut queued {
                None if !is_admitted => Ok(()),
                None => self
                    .enter(needs, taker, precedence, &demand)
                    .map(|it| queued = Some((it, demand.clone()))),
                Some((_, asked)) if *asked == demand => Ok(()),
                Some((request, asked)) => request.revise(&demand).map(|()| *asked = demand.clone()),
            };
            if let Some((request, _)) = queued.take_if(|(it, _)| it.granted().is_some()) {
                return Ok(Waited::Granted(request, plan));
            }

            let progress = Progress::of(&plan);
            if taker == Taker::Caller
                && let Some(held) = self.holders_in_the_way(needs, &plan, &progress)
            {
                return Ok(Waited::Deadlocked(held));
            }
            let Some(step) = limit.for_queue(&progress) else {
                return Err(stated.err().unwrap_or_else(|| busy(&demand)));
            };
            let place = place.get_or_insert_with(|| self.gate.join(&demand, precedence));
            is_admitted = place.is_admitted_within(Duration::ZERO);
            if !is_admitted {
                queued = None;
                is_admitted = place.is_admitted_within(step);
            }
            let sleep = |()| queued.as_mut().map_or(Ok(()), |(request, _)| request.wait(step));
            match stated.and_then(sleep) {
                // A table that a stopped process has locked is waited for like anything else.
                Err(error) if error.kind() != ErrorKind::Busy => return Err(error),
                _ => {}
            }
        }
    }

    fn enter(
        &self,
        needs: &Needs,
        taker: Taker<'_>,
        precedence: Precedence,
        demand: &Demand,
    ) -> Result<PoolRequest> {
        let mut entry = Entry {
            pid: std::process::id(),
            application: self.runtime.application.clone(),
            precedence,
            demand: demand.clone(),
            ..Entry::default()
        };
        let Taker::Program(name) = taker else {
            return self.pool.request(&entry, claims::reach(needs, demand));
        };
        entry.extra.push((claims::PROGRAM.into(), name.into()));
        self.pool.request(&entry, Reach::User)
    }
}

fn busy(demand: &Demand) -> Error {
    let what = match (&demand.offers[..], demand.claims.is_empty()) {
        ([], _) => "the resource is".into(),
        (_, false) => "a device or a resource that the request needs is".into(),
        ([only], _) => format!("{} is", only.device),
        _ if demand.count > 1 => "too many devices are".into(),
        _ => "every suitable device is".to_owned(),
    };
    Error::phrased(ErrorKind::Busy, phrase!("device.busy", "{detail} busy", detail = what))
        .with_action(ActionKind::ShowLeases)
}
