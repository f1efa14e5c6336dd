//! Takes the lease for one named job, on the device that is chosen for it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use gpuhost_plugin_api::wire::{Cards, Placed};
use gpuhost_plugin_api::{DeviceId, ErrorKind, Lease, Request, Result, Wait};

use super::choice::{Contender, Contest, reason_to_skip_detection};
use super::curve::Seconds;
use super::job::{Booked, Job, SizedWork};
use super::learner::{Learned, Load};
use super::policy::{Basis, Decision};
use super::timings::{LastJob, Moment};
use super::{Placement, learns};
use crate::contexts::{DeviceContexts, Opening};
use crate::leases::{Leases, Plan, WaitLimit};
use crate::registry::Device;

/// A device that could not be warmed up is left alone for this long.
const WARM_UP_INTERVAL: Duration = Duration::from_secs(1);

impl Placement {
    /// Takes a lease for named work, or none where software is faster.
    pub fn place(&self, owner: &str, request: &Request) -> Result<Placed> {
        let by_rank = || Ok((self.leases.acquire(request, Cards::ONE)?.pop(), None));
        let needs = &request.needs;
        let work = SizedWork::of(owner, request)?;
        let published = self.state.published();
        let is_alive = |serial| published.registry.contexts().any(|it| it.has(serial));
        let has_its_device = needs.device.is_some()
            || needs.preferred_device().is_some()
            || needs.context.is_some_and(is_alive);
        if has_its_device || self.leases.is_bound() || request.is_cancelled() {
            return by_rank();
        }

        let mut placing = Placing { host: self, request, work, moment: Moment::Alone };
        // Waiting for detection is not worth more time than the job takes in software.
        let mut shortened_wait = None;
        if published.is_detecting() || published.drivers().is_empty() {
            placing.moment = Moment::BeforeDetection;
            match placing.before_detection() {
                Early::Skip(reason) => return Ok(placing.in_software(reason)),
                Early::WaitFor(time) => shortened_wait = shorter(needs.wait(), time),
                Early::Wait => {}
            }
        }
        let mut limit = WaitLimit::new(shortened_wait.unwrap_or(needs.wait()));
        let plan = self.leases.plan(request, needs, Cards::ONE, &mut limit);
        if shortened_wait.is_some() && is_busy(&plan) {
            let reason = "in software, since the drivers are still being verified";
            return Ok(placing.in_software(reason.into()));
        }
        let plan = plan?;
        if !learns(&plan.snapshot.inputs.loaded.settings) {
            return by_rank();
        }
        placing.among(&plan)
    }
}

struct Placing<'a> {
    host: &'a Placement,
    request: &'a Request,
    work: SizedWork,
    moment: Moment,
}

/// What a job does about a detection that is not over.
enum Early {
    /// It runs in software at once, for this reason.
    Skip(String),
    WaitFor(Seconds),
    Wait,
}

/// A device that would do.
#[derive(Clone, Copy)]
struct Offer<'a> {
    device: &'a Device,
    contexts: &'a Arc<DeviceContexts>,
}

/// A decision among the offers and, last, software.
struct Chosen {
    decision: Decision,
    reason: String,
    /// The job's part in the load of its device.
    booked: Option<Booked>,
}

impl Placing<'_> {
    fn before_detection(&self) -> Early {
        let settings = &self.host.runtime.settings.settled().settings;
        if !learns(settings) || !settings.enabled {
            return Early::Wait;
        }
        let SizedWork { id, revision, size } = &self.work;
        let learned = &mut *self.host.learner.learned();
        let Some(in_software) = learned.timings.work(id, *revision).time_in_software(*size) else {
            return Early::Wait;
        };
        if learned.last_job_at.is_none()
            && let Some(reason) =
                reason_to_skip_detection(&learned.timings, &learned.timings.works[id], *size)
        {
            learned.last_job_at = Some(Instant::now());
            return Early::Skip(reason);
        }
        Early::WaitFor(in_software)
    }

    fn among(mut self, plan: &Plan) -> Result<Placed> {
        let contexts = &plan.snapshot.listing.contexts;
        let offers = plan.devices.iter();
        let offers =
            offers.filter_map(|device| Some(Offer { device, contexts: contexts.get(&device.id)? }));
        let offers: Vec<_> = offers.collect();
        let Chosen { decision, mut reason, booked } = self.choose(&offers, plan);
        let Some(chosen) = offers.get(decision.chosen) else {
            return Ok((None, self.job(decision.basis, reason).start()));
        };

        let mut began_at = Instant::now();
        let request = self.only(plan, &offers, |index| index == decision.chosen);
        let mut taken = take(&self.host.leases, request, Wait::Never);
        if is_busy(&taken) {
            let Some(later) = self.wait_while_worthwhile(plan, &offers, &decision) else {
                let busy = chosen.device.info.label();
                let reason = format!("in software, which is faster than waiting for {busy}");
                return Ok(self.in_software(reason));
            };
            taken = later;
            began_at = Instant::now();
        }

        let Some(gpu) = taken? else { return Ok((None, None)) };
        let Some(offer) = offers.iter().find(|offer| offer.device.id == *gpu.device_id()) else {
            return Ok((Some(gpu), None));
        };
        if offer.device.id != chosen.device.id {
            let busy = chosen.device.info.label();
            reason = format!("on {}, since {busy} is busy", gpu.device().label());
        }
        let job = Job {
            device: offer.device.id.clone(),
            began_at,
            opening: offer.contexts.opening(gpu.serial()),
            _booked: booked,
            ..self.job(decision.basis, reason)
        };
        Ok((Some(gpu), job.start()))
    }

    /// Waits for any device that is faster than software. Nobody knows when another holder will be
    /// done, so the wait lasts as long as the chosen device would gain. `None` if that runs out.
    fn wait_while_worthwhile(
        &self,
        plan: &Plan,
        offers: &[Offer<'_>],
        decision: &Decision,
    ) -> Option<Result<Option<Lease>>> {
        let leases = &self.host.leases;
        let allowed = self.request.needs.wait();
        let Some(in_software) = decision.expected[offers.len()] else {
            return Some(take(leases, self.only(plan, offers, |_| true), allowed));
        };
        let gain = |index: usize| decision.expected[index].map_or(0.0, |time| in_software - time);
        let request =
            self.only(plan, offers, |index| index == decision.chosen || gain(index) > 0.0);
        let shortened = shorter(allowed, gain(decision.chosen));
        let taken = take(leases, request, shortened.unwrap_or(allowed));
        if shortened.is_some() && is_busy(&taken) {
            return None;
        }
        Some(taken)
    }

    fn choose<'a>(&mut self, offers: &[Offer<'a>], plan: &'a Plan) -> Chosen {
        let now = Instant::now();
        let contender = |offer: &Offer<'a>| Contender::device(offer.device, offer.contexts);
        let mut contenders: Vec<_> = offers.iter().map(contender).collect();
        contenders.push(Contender::software(plan.snapshot.software()));

        let mut learned = self.host.learner.learned();
        let Learned { timings, loads, last_job_at, .. } = &mut *learned;
        for contender in &mut contenders {
            let Device { id, slots, .. } = contender.device;
            contender.introduce_to(timings);
            contender.wait = loads.get(id).map_or(0.0, |load| load.wait(*slots, now));
        }
        // A process that has had a job lately is likely to have more.
        let idle_timeout = plan.snapshot.inputs.loaded.settings.idle_timeout;
        if last_job_at.replace(now).is_some_and(|time| now - time < idle_timeout) {
            self.moment = Moment::InSeries;
        }
        let is_in_series = self.moment == Moment::InSeries;

        timings.work(&self.work.id, self.work.revision);
        let work = &timings.works[&self.work.id];
        let contest = Contest { timings, work, size: self.work.size, contenders: &contenders };
        // No other thread may be inside a driver when the process exits, so there the job opens it.
        let job_warms_up = is_in_series && self.host.runtime.in_process;
        let decision = if job_warms_up { contest.decide_if_warm() } else { contest.decide() };

        if is_in_series && contenders.iter().any(|contender| !contender.is_warm) {
            let best = contest.decide_if_warm().chosen;
            if best != decision.chosen && !contenders[best].is_warm {
                let load = loads.entry(offers[best].device.id.clone()).or_default();
                let request = || self.only(plan, offers, |index| index == best);
                if self.warm_up(offers[best], load, request) {
                    load.add(contest.start_up(&contenders[best]), now);
                }
            }
        }

        let mut booked = None;
        if let Some(Offer { device, .. }) = offers.get(decision.chosen) {
            let wait = contenders[decision.chosen].wait;
            let time = decision.expected[decision.chosen].map_or(0.0, |end| end - wait);
            loads.entry(device.id.clone()).or_default().add(time, now);
            booked = Some(Booked::new(&self.host.learner, &device.id));
        }
        Chosen { reason: contest.reason(&decision), decision, booked }
    }

    /// The request, for those of the offers whose index is `wanted`. It also passes over what was
    /// not offered, or a card's second driver would stand in for its first.
    fn only(&self, plan: &Plan, offers: &[Offer<'_>], wanted: impl Fn(usize) -> bool) -> Request {
        let mut request = self.request.clone();
        for device in &plan.snapshot.listing.devices {
            let index = offers.iter().position(|offer| offer.device.id == device.id);
            if !device.id.is_software() && !index.is_some_and(&wanted) {
                request = request.except(&device.id);
            }
        }
        request
    }

    /// Opens a device on another thread, if that is due. Returns whether it has begun.
    fn warm_up(&self, offer: Offer<'_>, load: &mut Load, request: impl Fn() -> Request) -> bool {
        let is_due = load.warmed_at.is_none_or(|time| time.elapsed() > WARM_UP_INTERVAL);
        // The worker of a card in exclusive mode would end with the lease.
        if !is_due || load.jobs > 0 || offer.contexts.target.raw.exclusive {
            return false;
        }
        load.warmed_at = Some(Instant::now());

        let leases = self.host.leases.clone();
        let learner = self.host.learner.clone();
        let contexts = offer.contexts.clone();
        let request = request();
        let open = move || {
            let id = contexts.target.id();
            let _booked = Booked::new(&learner, id);
            let lease = take(&leases, request, Wait::Never).ok().flatten();
            let opening = lease.as_ref().and_then(|gpu| contexts.opening(gpu.serial()));
            if let Some(time) = opening.as_ref().and_then(Opening::open) {
                learner.record(|timings| timings.add_start_up(id, time.as_secs_f64()));
            }
        };
        std::thread::Builder::new().name("gpuhost-warm-up".into()).spawn(open).is_ok()
    }

    fn in_software(self, reason: String) -> Placed {
        (None, self.job(Basis::Fastest, reason).start())
    }

    /// The job, as it runs in software.
    fn job(self, basis: Basis, reason: String) -> Job {
        Job {
            learner: self.host.learner.clone(),
            work: self.work,
            last: LastJob::new(&self.request.needs, self.moment),
            device: DeviceId::software(),
            basis,
            reason,
            began_at: Instant::now(),
            opening: None,
            _booked: None,
        }
    }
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

fn take(leases: &Leases, request: Request, wait: Wait) -> Result<Option<Lease>> {
    Ok(leases.acquire(&request.wait(wait), Cards::ONE)?.pop())
}

fn is_busy<T>(result: &Result<T>) -> bool {
    result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Busy)
}
