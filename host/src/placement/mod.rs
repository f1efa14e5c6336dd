//! Sends named work where it will finish first: joins the policy to devices, leases and the clock.

mod curve;
mod forecast;
mod job;
mod learner;
mod policy;
mod reason;
#[cfg(test)]
mod simulation;
mod timings;

use std::sync::Arc;
use std::time::{Duration, Instant};

use gpuhost_plugin_api::wire::{Cards, Placed};
use gpuhost_plugin_api::{DeviceId, DeviceKind, Error, ErrorKind, Lease, Request, Result, Wait};
use gpuhost_settings::{Choice, Settings};

use self::curve::{Curve, Seconds};
use self::forecast::Candidate;
pub use self::job::SizedWork;
use self::job::{Booked, Job};
pub use self::learner::Learner;
use self::policy::{Basis, Decision, decide};
use self::reason::{Place, reason};
use self::timings::Profile;
pub use self::timings::{Timings, Work, WorkId};
use crate::cache::Key;
use crate::contexts::{DeviceContexts, Opening};
use crate::core::Core;
use crate::leases::{Plan, WaitLimit};
use crate::registry::Device;
use crate::text::clean;

/// What a device is taken to need until it has been seen to start.
const USUAL_START_UP: Seconds = 0.3;
/// A device that could not be warmed up is left alone for this long.
const WARM_UP_INTERVAL: Duration = Duration::from_secs(1);
/// One job in this many waits for detection, or short processes would never notice a new driver,
/// or try a device again.
const DETECTION_INTERVAL: u64 = 16;

/// Takes a lease for named work, or none where software is faster.
pub fn place(core: &Arc<Core>, owner: &str, request: &Request) -> Result<Placed> {
    let by_rank = || Ok((core.leases.acquire(request, Cards::ONE)?.pop(), None));
    let (needs, work) = (&request.needs, sized_work(owner, request)?);
    let published = core.state.published();
    let has_data = |serial| published.registry.contexts().any(|it| it.has(serial));
    let has_its_device = needs.device.is_some()
        || needs.preferred_device().is_some()
        || needs.context.is_some_and(has_data);
    if has_its_device || core.leases.is_bound() || request.is_cancelled() {
        return by_rank();
    }
    let placing = Placing { core, request, work };
    let mut wait = None;
    if published.is_detecting() || published.drivers().is_empty() {
        match placing.before_detection() {
            Some((_, Some(reason))) => return Ok(placing.in_software(reason)),
            Some((in_software, None)) => wait = shorter(needs.wait(), in_software),
            None => {}
        }
    }
    let mut limit = WaitLimit::new(wait.unwrap_or(needs.wait()));
    let plan = match core.leases.plan(request, needs, Cards::ONE, &mut limit) {
        Err(error) if error.kind() == ErrorKind::Busy && wait.is_some() => {
            let reason = "in software, since the drivers are still being verified";
            return Ok(placing.in_software(reason.into()));
        }
        plan => plan?,
    };
    if !learns(&plan.snapshot.inputs.loaded.settings) {
        return by_rank();
    }
    placing.among(&plan)
}

fn learns(settings: &Settings) -> bool {
    settings.learn_timings && settings.device == Choice::Auto
}

pub fn sized_work(owner: &str, request: &Request) -> Result<SizedWork> {
    let work = request.needs.work().ok_or_else(|| Error::invalid("the request names no work"))?;
    if !(1..=100).contains(&work.name.len()) || work.name.contains(char::is_control) {
        return Err(Error::invalid("a work's name is 1 to 100 bytes, with no control character"));
    }
    let no_size = || Error::invalid(format!("the size of the work {} is no u64", work.name));
    let (size, revision) = (work.size.ok_or_else(no_size)? as f64, work.revision.unwrap_or(0));
    Ok(SizedWork { id: (owner.into(), work.name.into()), revision, size })
}

struct Placing<'a> {
    core: &'a Arc<Core>,
    request: &'a Request,
    work: SizedWork,
}

/// A device that would do.
#[derive(Clone, Copy)]
struct Offer<'a> {
    device: &'a Device,
    contexts: &'a Arc<DeviceContexts>,
}

impl Placing<'_> {
    /// What the job takes in software, if that is known. With it comes a reason to run it there
    /// at once, if it is the host's first and no device has ever started in that time.
    fn before_detection(&self) -> Option<(Seconds, Option<String>)> {
        let loaded = self.core.runtime.settings.settled();
        let state = &mut *self.core.learner.state();
        let work = state.timings.work(&self.work.id, self.work.revision);
        let own = work.curves.get(&DeviceId::software())?.at_most(self.work.size);
        if !learns(&loaded.settings) || !loaded.settings.enabled {
            return None;
        }
        let Work { curves, account, .. } = &state.timings.works[&self.work.id];
        let soonest = state.timings.devices.iter().filter_map(|(id, profile)| {
            let least = curves.get(id).map_or(0.0, |it| it.bounds(self.work.size, f64::MAX).low);
            Some((profile, profile.start_up()?, least))
        });
        let soonest = soonest.min_by(|a, b| a.1.total_cmp(&b.1));
        let may_skip = state.last_job_at.is_none() && account.jobs % DETECTION_INTERVAL != 0;
        let too_late = soonest.filter(|it| it.1 > own && may_skip);
        let reason = too_late.map(|(profile, start_up, least)| {
            state.last_job_at = Some(Instant::now());
            let expected = vec![Some(start_up + least), Some(own)];
            let places = [Some(profile.name.as_str()), None].map(|device| Place {
                device,
                is_cold: device.is_some(),
                is_busy: false,
            });
            reason(&Decision { chosen: 1, basis: Basis::Fastest, expected }, &places)
        });
        Some((own, reason))
    }

    fn among(self, plan: &Plan) -> Result<Placed> {
        let contexts = &plan.snapshot.listing.contexts;
        let offers = plan.devices.iter();
        let offers =
            offers.filter_map(|device| Some(Offer { device, contexts: contexts.get(&device.id)? }));
        let offers: Vec<_> = offers.collect();
        let (decision, reason, booked) = self.choose(&offers, plan);
        let Some(chosen) = offers.get(decision.chosen) else {
            return Ok((None, self.job(decision.basis, reason).start()));
        };

        let mut began_at = Instant::now();
        let request = self.only(plan, &offers, |it| it == decision.chosen);
        let mut taken = take(self.core, request, Wait::Never);
        if taken.as_ref().is_err_and(|error| error.kind() == ErrorKind::Busy) {
            // Nobody knows when another holder will be done, so the wait is for what the device gains.
            let gain =
                |index: usize| Some(decision.expected[offers.len()]? - decision.expected[index]?);
            let patience =
                decision.expected[offers.len()].map(|_| gain(decision.chosen).unwrap_or(0.0));
            let wait = patience.and_then(|it| shorter(self.request.needs.wait(), it));
            let is_worthwhile =
                |it| it == decision.chosen || patience.is_none() || gain(it) > Some(0.0);
            let request = self.only(plan, &offers, is_worthwhile);
            taken = take(self.core, request, wait.unwrap_or(self.request.needs.wait()));
            if wait.is_some() && taken.as_ref().is_err_and(|it| it.kind() == ErrorKind::Busy) {
                let busy = chosen.device.info.label();
                return Ok(self
                    .in_software(format!("in software, which is faster than waiting for {busy}")));
            }
            began_at = Instant::now();
        }
        let lease = taken?;
        let Some((gpu, offer)) = lease.as_ref().and_then(|gpu| {
            Some((gpu, offers.iter().find(|it| it.device.id == *gpu.device_id())?))
        }) else {
            return Ok((lease, None));
        };
        let reason = match offer.device.id == chosen.device.id {
            true => reason,
            false => {
                format!("on {}, since {} is busy", gpu.device().label(), chosen.device.info.label())
            }
        };
        let (device, opening) = (offer.device.id.clone(), offer.contexts.opening(gpu.serial()));
        let job =
            Job { device, began_at, opening, _booked: booked, ..self.job(decision.basis, reason) };
        Ok((lease, job.start()))
    }

    /// Decides among `offers` and, last, software. A device that is chosen has the job in its load.
    fn choose(&self, offers: &[Offer<'_>], plan: &Plan) -> (Decision, String, Option<Booked>) {
        let (learner, software, now) =
            (&self.core.learner, plan.snapshot.software(), Instant::now());
        let is_warm: Vec<_> = offers.iter().map(|it| it.contexts.is_warm()).chain([true]).collect();
        let devices = || offers.iter().map(|it| it.device).chain([software]);
        let keys = offers.iter().map(|it| it.contexts.target.verdict.fingerprint);

        let state = &mut *learner.state();
        for (device, key) in devices().zip(keys.chain([Key::default()])) {
            let (info, timings) = (&device.info, &mut state.timings);
            // Software is far slower in a debug build.
            let key = key.with(info.compute_units).with(u32::from(cfg!(debug_assertions)));
            let name = || clean(&info.label(), 100);
            timings.introduce(&device.id, key, || Profile::new(key, name()));
        }
        state.timings.work(&self.work.id, self.work.revision);
        let (profiles, Work { curves, account, .. }) =
            (&state.timings.devices, &state.timings.works[&self.work.id]);
        let wait =
            |it: &Device| state.loads.get(&it.id).map_or(0.0, |load| load.wait(it.slots, now));
        let start_up = |it: &Device| profiles[&it.id].start_up().unwrap_or(USUAL_START_UP);
        let candidates = |counts_start_up: bool| -> Vec<_> {
            let candidate = |(device, &is_warm): (&Device, &bool)| Candidate {
                curve: curves.get(&device.id).unwrap_or(Curve::UNMEASURED),
                usual_speed: usual_speed(device),
                peak_speed: peak_speed(device),
                delay: wait(device)
                    + if counts_start_up && !is_warm { start_up(device) } else { 0.0 },
            };
            devices().zip(&is_warm).map(candidate).collect()
        };
        // A process that has had a job lately is likely to have more.
        let idle_timeout = plan.snapshot.inputs.loaded.settings.idle_timeout;
        let is_long_lived =
            state.last_job_at.replace(now).is_some_and(|it| now - it < idle_timeout);
        // No other thread may be inside a driver when the process exits, so there the job opens it.
        let job_warms_up = is_long_lived && self.core.runtime.in_process;
        let decision = decide(&candidates(!job_warms_up), self.work.size, account);
        let place = |(device, &is_warm): (&Device, &bool)| Place {
            device: (!device.id.is_software()).then(|| profiles[&device.id].name.as_str()),
            is_cold: !is_warm,
            is_busy: wait(device) > 0.0,
        };
        let reason = reason(&decision, &devices().zip(&is_warm).map(place).collect::<Vec<_>>());

        let if_warm = (is_long_lived && is_warm.contains(&false))
            .then(|| decide(&candidates(false), self.work.size, account).chosen);
        let worth_warming = if_warm.filter(|&it| it != decision.chosen && !is_warm[it]);
        let worth_warming = worth_warming.map(|it| (it, start_up(offers[it].device)));
        let own_time = offers.get(decision.chosen).map(|it| {
            (it.device, decision.expected[decision.chosen].map_or(0.0, |end| end - wait(it.device)))
        });

        if let Some((index, start_up)) = worth_warming {
            let (offer, id) = (offers[index], &offers[index].device.id);
            let load = state.loads.entry(id.clone()).or_default();
            let is_due = load.warmed_at.is_none_or(|it| now - it > WARM_UP_INTERVAL);
            // The worker of a card in exclusive mode would end with the lease.
            if is_due && load.jobs == 0 && !offer.contexts.target.raw.exclusive {
                load.warmed_at = Some(now);
                if self.warm_up(self.only(plan, offers, |it| it == index), offer) {
                    load.add(start_up, now);
                }
            }
        }
        let booked = own_time.map(|(device, time)| {
            state.loads.entry(device.id.clone()).or_default().add(time, now);
            Booked(learner.clone(), device.id.clone())
        });
        (decision, reason, booked)
    }

    /// The request, for those of the offers whose index is `wanted`. It also passes over what was
    /// not offered, or a card's second driver would stand in for its first.
    fn only(&self, plan: &Plan, offers: &[Offer<'_>], wanted: impl Fn(usize) -> bool) -> Request {
        let is_wanted =
            |it: &Device| offers.iter().position(|at| at.device.id == it.id).is_some_and(&wanted);
        let devices = plan.snapshot.listing.devices.iter();
        let others = devices.filter(|it| !it.id.is_software() && !is_wanted(it));
        others.fold(self.request.clone(), |request, other| request.except(&other.id))
    }

    /// Opens a device on another thread, and returns whether that has started.
    fn warm_up(&self, request: Request, offer: Offer<'_>) -> bool {
        let (core, contexts) = (self.core.clone(), offer.contexts.clone());
        let open = move || {
            let booked = Booked(core.learner.clone(), contexts.target.id().clone());
            let lease = take(&core, request, Wait::Never).ok().flatten();
            let opening = lease.as_ref().and_then(|gpu| contexts.opening(gpu.serial()));
            if let Some(time) = opening.as_ref().and_then(Opening::open) {
                core.learner.record(|timings| {
                    let profile = timings.devices.get_mut(&booked.1);
                    profile.into_iter().for_each(|it| it.add_start_up(time.as_secs_f64()));
                });
            }
        };
        std::thread::Builder::new().name("gpuhost-warm-up".into()).spawn(open).is_ok()
    }

    fn in_software(self, reason: String) -> Placed {
        (None, self.job(Basis::Fastest, reason).start())
    }

    fn job(self, basis: Basis, reason: String) -> Job {
        Job {
            learner: self.core.learner.clone(),
            work: self.work,
            device: DeviceId::software(),
            basis,
            reason,
            began_at: Instant::now(),
            opening: None,
            _booked: None,
        }
    }
}

/// How fast a device of this kind usually is, against software.
fn usual_speed(device: &Device) -> f64 {
    match device.info.kind {
        DeviceKind::Software => 1.0,
        DeviceKind::Cpu => 0.5,
        _ if device.info.integrated => 4.0,
        _ => 16.0,
    }
}

/// How many times as fast as software a device can be at most, unless it is software itself.
fn peak_speed(device: &Device) -> Option<f64> {
    const GFLOPS_OF_A_CORE: f64 = 50.0;
    let by_hardware = match device.info.estimated_gflops {
        0 => f64::INFINITY,
        gflops => gflops as f64 / GFLOPS_OF_A_CORE,
    };
    (!device.id.is_software()).then_some(by_hardware.max(usual_speed(device)))
}

/// A wait of `time`, unless the caller has set a shorter one.
fn shorter(allowed: Wait, time: Seconds) -> Option<Wait> {
    let time = Duration::try_from_secs_f64(time.max(0.0)).ok()?;
    match allowed {
        Wait::Never => None,
        Wait::For(limit) if limit < time => None,
        _ => Some(Wait::For(time)),
    }
}

fn take(core: &Core, request: Request, wait: Wait) -> Result<Option<Lease>> {
    Ok(core.leases.acquire(&request.wait(wait), Cards::ONE)?.pop())
}

/// The device that would be chosen by the timings alone.
pub fn fastest<'a>(
    timings: &'a Timings,
    work: &'a Work,
    size: f64,
    is_cold: bool,
) -> Option<&'a DeviceId> {
    let time = |id: &DeviceId, curve: &Curve| {
        let start_up = timings.devices.get(id).and_then(Profile::start_up).filter(|_| is_cold);
        curve.at_most(size) + start_up.unwrap_or(0.0)
    };
    work.curves.iter().min_by(|a, b| time(a.0, a.1).total_cmp(&time(b.0, b.1))).map(|it| it.0)
}
