//! Waiting in the pool for as long as a request allows.

use std::time::Duration;

use gpuhost_plugin_api::wire::Needs;
use gpuhost_plugin_api::{ActionKind, Error, ErrorKind, Priority, Result};

use super::limit::WaitLimit;
use super::plan::Plan;
use super::{Leases, claims};
use crate::contexts::Activity;
use crate::pool::{Demand, Entry, PoolRequest, Precedence, Reach};

impl Leases {
    /// Waits for whatever `wanted` says, asking it again after each sleep, so that a waiter follows
    /// the settings and is never given a device that was disabled meanwhile. `program` names the
    /// process that will inherit the request, if one will.
    pub(super) fn wait(
        &self,
        needs: &Needs,
        program: Option<&str>,
        wanted: impl Fn(&mut WaitLimit) -> Result<Option<(Demand, Plan)>>,
    ) -> Result<Option<(PoolRequest, Plan)>> {
        let (mut limit, mut queued) = (WaitLimit::new(needs.wait()), None::<(PoolRequest, Demand)>);
        loop {
            let Some((demand, plan)) = wanted(&mut limit)? else { return Ok(None) };
            let stated = match &mut queued {
                Some((_, asked)) if *asked == demand => Ok(()),
                Some((request, asked)) => request.revise(&demand).map(|()| *asked = demand.clone()),
                None => self
                    .enter(needs, program, &demand)
                    .map(|it| queued = Some((it, demand.clone()))),
            };
            if let Some((request, _)) = queued.take_if(|(it, _)| it.granted().is_some()) {
                return Ok(Some((request, plan)));
            }
            let Some(step) = limit.for_queue(|| activity(&plan)) else {
                return Err(stated.err().unwrap_or_else(|| busy(&demand)));
            };
            let sleep = |()| queued.as_mut().map_or(Ok(()), |(request, _)| request.wait(step));
            match stated.and_then(sleep) {
                // A table that a stopped process has locked is waited for like anything else.
                Err(error) if error.kind() != ErrorKind::Busy => return Err(error),
                _ => {}
            }
        }
    }

    fn enter(&self, needs: &Needs, program: Option<&str>, demand: &Demand) -> Result<PoolRequest> {
        let nested = self.inherited().is_some() || self.holdings.has_any();
        let entry = Entry {
            pid: std::process::id(),
            application: self.runtime.application.clone(),
            precedence: Precedence { background: needs.priority == Priority::Background, nested },
            demand: demand.clone(),
            extra: program.map(|name| (claims::PROGRAM.into(), name.into())).into_iter().collect(),
            ..Entry::default()
        };
        self.pool.request(
            &entry,
            if program.is_some() { Reach::User } else { claims::reach(needs, demand) },
        )
    }
}

/// What the plan's devices have done together, and the usual `hang_timeout`.
fn activity(Plan { snapshot, devices, .. }: &Plan) -> (Activity, Duration) {
    let each =
        devices.iter().filter_map(|it| Some(snapshot.listing.contexts.get(&it.id)?.activity()));
    let sum = each.fold(Activity::default(), |sum, it| Activity {
        leases_ended: sum.leases_ended + it.leases_ended,
        commands: sum.commands + it.commands,
        is_working: sum.is_working || it.is_working,
    });
    (sum, snapshot.inputs.loaded.settings.hang_timeout)
}

fn busy(demand: &Demand) -> Error {
    let what = match (&demand.offers[..], demand.claims.is_empty()) {
        ([], _) => "the resource is".into(),
        (_, false) => "a device or a resource that the request needs is".into(),
        ([only], _) => format!("{} is", only.device),
        _ if demand.count > 1 => "too many devices are".into(),
        _ => "every suitable device is".to_owned(),
    };
    Error::new(ErrorKind::Busy, format!("{what} busy")).with_action(ActionKind::ShowLeases)
}
