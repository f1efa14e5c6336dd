//! Waiting in the pool for as long as a request allows.

use std::time::{Duration, Instant};

use gpuhost_plugin_api::wire::Needs;
use gpuhost_plugin_api::{Error, ErrorKind, Priority, Result, Wait};

use crate::pool::{Demand, Place, Standing};
use crate::state::Core;

/// How often a waiter looks up, to see whether it is cancelled or the settings have changed.
pub const TICK: Duration = Duration::from_millis(50);

/// Waits for whatever `wanted` says, asking it again after each sleep, so that a waiter follows
/// the settings and is never given a device that was disabled meanwhile.
pub fn wait<T>(
    core: &Core,
    needs: &Needs,
    nested: bool,
    wanted: impl Fn() -> Result<Option<(Demand, T)>>,
) -> Result<Option<(Place, T)>> {
    let standing = Standing { background: needs.priority == Priority::Background, nested };
    let mut queued: Option<(Place, Demand)> = None;
    let mut start = None;
    loop {
        let Some((demand, extra)) = wanted()? else { return Ok(None) };
        let start = *start.get_or_insert_with(Instant::now);
        let stated = match &mut queued {
            Some((_, asked)) if *asked == demand => Ok(()),
            Some((place, asked)) => place.revise(&demand).map(|()| *asked = demand.clone()),
            None => {
                let place = core.pool.request(&core.application, standing, &demand);
                place.map(|place| queued = Some((place, demand.clone())))
            }
        };
        if let Some((place, _)) = queued.take_if(|(place, _)| place.granted().is_some()) {
            return Ok(Some((place, extra)));
        }
        let left = match needs.wait {
            Some(Wait::Never) => Duration::ZERO,
            Some(Wait::For(limit)) => limit.saturating_sub(start.elapsed()),
            _ => Duration::MAX,
        };
        if left.is_zero() {
            return Err(stated.err().unwrap_or_else(|| busy(&demand)));
        }
        let sleep = |()| queued.as_mut().map_or(Ok(()), |(place, _)| place.wait(left.min(TICK)));
        match stated.and_then(sleep) {
            // A table that a stopped process has locked is waited for like anything else.
            Err(error) if error.kind() != ErrorKind::Busy => return Err(error),
            _ => {}
        }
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
    Error::new(ErrorKind::Busy, format!("{what} busy"))
        .with_advice("`gpuhost leases` shows who holds and who waits.")
}
