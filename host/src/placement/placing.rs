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
use crate::contexts::DeviceContexts;
use crate::leases::{Leases, Plan, WaitLimit};
use crate::registry::Device;

/// A device that could not be warmed up is left alone for this long.
const WARM_UP_INTERVAL: Duration = Duration::from_secs(1);

impl Placement {
    /// Takes a lease for named work, or none where software is faster.
    pub fn place(&self, owner: &str, request: &Request) -> Result<Placed> {
        // Takes the lease as for work with no name, and does not time the job.
        let by_rank = || Ok((self.leases.acquire(request, Cards::ONE)?.pop(), None));
        let needs = &request.needs;
        let work = SizedWork::of(owner, request)?;

        // There is nothing to choose if the request or its caller is tied to a device already.
        let published = self.state.published();
        let is_alive = |serial| published.registry.contexts().any(|contexts| contexts.has(serial));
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
                Detection::Skip(reason) => return Ok(placing.in_software(reason)),
                Detection::WaitFor(time) => shortened_wait = shorter(needs.wait(), time),
                Detection::Wait => {}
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
        placing.place_among(&plan)
    }
}

/// One job while its place is being chosen.
struct Placing<'a> {
    host: &'a Placement,
    request: &'a Request,
    work: SizedWork,
    moment: Moment,
}

/// What a job does about a detection that is not over.
enum Detection {
    /// It runs in software at once, for this reason.
    Skip(String),
    /// It waits for at most this long, which is what it takes in software.
    WaitFor(Seconds),
    /// It waits for as long as its request allows.
    Wait,
}

/// A device that would do for the job.
#[derive(Clone, Copy)]
struct DeviceOption<'a> {
    device: &'a Device,
    contexts: &'a Arc<DeviceContexts>,
}

/// A decision for one job. Its candidates are the device options in order, and then software.
struct Chosen {
    decision: Decision,
    reason: String,
    /// The job's part in the load of its device.
    booked: Option<Booked>,
}

impl Placing<'_> {
    /// Decides how long the job should wait for a detection that is not over.
    fn before_detection(&self) -> Detection {
        let settings = &self.host.runtime.settings.settled().settings;
        if !learns(settings) || !settings.enabled {
            return Detection::Wait;
        }
        let SizedWork { id, revision, size } = &self.work;
        let learned = &mut *self.host.learner.learned();
        let Some(in_software) = learned.timings.work(id, *revision).time_in_software(*size) else {
            return Detection::Wait;
        };

        // Only a host's first job may skip detection.
        if learned.last_job_at.is_none()
            && let Some(reason) =
                reason_to_skip_detection(&learned.timings, &learned.timings.works[id], *size)
        {
            learned.last_job_at = Some(Instant::now());
            return Detection::Skip(reason);
        }
        Detection::WaitFor(in_software)
    }

    /// Chooses between the plan's devices and software, and takes the lease if a device is chosen.
    fn place_among(mut self, plan: &Plan) -> Result<Placed> {
        let options = device_options(plan);
        let Chosen { decision, mut reason, booked } = self.choose(&options, plan);
        let Some(chosen) = options.get(decision.chosen) else {
            // The index past the last device stands for software.
            return Ok((None, self.job(decision.basis, reason).start()));
        };

        let mut began_at = Instant::now();
        let request = self.only(plan, &options, |index| index == decision.chosen);
        let mut taken = take(&self.host.leases, request, Wait::Never);
        if is_busy(&taken) {
            let Some(later) = self.wait_while_worthwhile(plan, &options, &decision) else {
                let busy = chosen.device.info.label();
                let reason = format!("in software, which is faster than waiting for {busy}");
                return Ok(self.in_software(reason));
            };
            taken = later;
            // The wait is no part of the job's time.
            began_at = Instant::now();
        }

        // The settings or the devices may have changed since the plan was made. A job that ends up
        // outside the plan is not timed.
        let Some(gpu) = taken? else { return Ok((None, None)) };
        let Some(option) = options.iter().find(|option| option.device.id == *gpu.device_id())
        else {
            return Ok((Some(gpu), None));
        };
        if option.device.id != chosen.device.id {
            let busy = chosen.device.info.label();
            reason = format!("on {}, since {busy} is busy", gpu.device().label());
        }
        let job = Job {
            device: option.device.id.clone(),
            began_at,
            opening: option.contexts.opening(gpu.serial()),
            _booked: booked,
            ..self.job(decision.basis, reason)
        };
        Ok((Some(gpu), job.start()))
    }

    /// Waits for any device that is faster than software.
    ///
    /// Nobody knows when another holder will be done, so the wait lasts as long as the chosen
    /// device would gain over software. Returns `None` if that time runs out.
    fn wait_while_worthwhile(
        &self,
        plan: &Plan,
        options: &[DeviceOption<'_>],
        decision: &Decision,
    ) -> Option<Result<Option<Lease>>> {
        let leases = &self.host.leases;
        let allowed = self.request.needs.wait();
        let Some(in_software) = decision.expected[options.len()] else {
            // Software has not been timed, so any device is worth the request's whole wait.
            let request = self.only(plan, options, |_| true);
            return Some(take(leases, request, allowed));
        };

        let gain = |index: usize| decision.expected[index].map_or(0.0, |time| in_software - time);
        let request =
            self.only(plan, options, |index| index == decision.chosen || gain(index) > 0.0);
        let shortened = shorter(allowed, gain(decision.chosen));
        let taken = take(leases, request, shortened.unwrap_or(allowed));
        if shortened.is_some() && is_busy(&taken) {
            return None;
        }
        Some(taken)
    }

    /// Decides where the job goes, and adds it to the load of that device. It may also start to
    /// open a better device for later jobs.
    fn choose<'a>(&mut self, options: &[DeviceOption<'a>], plan: &'a Plan) -> Chosen {
        let now = Instant::now();
        let contender =
            |option: &DeviceOption<'a>| Contender::device(option.device, option.contexts);
        let mut contenders: Vec<_> = options.iter().map(contender).collect();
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
        let previous_job_at = last_job_at.replace(now);
        if previous_job_at.is_some_and(|time| now - time < idle_timeout) {
            self.moment = Moment::InSeries;
        }
        let is_in_series = self.moment == Moment::InSeries;

        // This call adds the work if it is new, and marks it as used.
        timings.work(&self.work.id, self.work.revision);
        let work = &timings.works[&self.work.id];
        let contest = Contest { timings, work, size: self.work.size, contenders: &contenders };

        // In in-process mode no other thread may be inside a driver when the process exits. So
        // there a device is opened by the job itself, and not in the background.
        let job_warms_up = is_in_series && self.host.runtime.in_process;
        let decision = if job_warms_up { contest.decide_if_warm() } else { contest.decide() };

        // The later jobs of the series gain from a device that is opened for them now.
        if is_in_series && let Some(best) = lost_for_its_start_up(&contest, &decision) {
            let load = loads.entry(options[best].device.id.clone()).or_default();
            let request = || self.only(plan, options, |index| index == best);
            if self.warm_up(options[best], load, request) {
                load.add(contest.start_up(&contenders[best]), now);
            }
        }

        let mut booked = None;
        if let Some(DeviceOption { device, .. }) = options.get(decision.chosen) {
            let wait = contenders[decision.chosen].wait;
            let time = decision.expected[decision.chosen].map_or(0.0, |end| end - wait);
            loads.entry(device.id.clone()).or_default().add(time, now);
            booked = Some(Booked::new(&self.host.learner, &device.id));
        }
        Chosen { reason: contest.reason(&decision), decision, booked }
    }

    /// A copy of the request that allows only the options whose index is `wanted`.
    ///
    /// It also passes over the devices that are no option at all. Otherwise a card's second driver
    /// would stand in for its first.
    fn only(
        &self,
        plan: &Plan,
        options: &[DeviceOption<'_>],
        wanted: impl Fn(usize) -> bool,
    ) -> Request {
        let mut request = self.request.clone();
        for device in &plan.snapshot.listing.devices {
            let index = options.iter().position(|option| option.device.id == device.id);
            let is_wanted = index.is_some_and(&wanted);
            if !is_wanted && !device.id.is_software() {
                request = request.except(&device.id);
            }
        }
        request
    }

    /// Opens a device on another thread, if that is due. Returns whether the thread has started.
    ///
    /// The caller must then add the warm-up to `load` as a job. The thread removes it again.
    fn warm_up(
        &self,
        option: DeviceOption<'_>,
        load: &mut Load,
        request: impl Fn() -> Request,
    ) -> bool {
        let is_due = load.warmed_at.is_none_or(|time| time.elapsed() > WARM_UP_INTERVAL);
        // The worker of a card in exclusive mode would end with the lease.
        if !is_due || load.jobs > 0 || option.contexts.target.raw.exclusive {
            return false;
        }
        load.warmed_at = Some(Instant::now());

        let leases = self.host.leases.clone();
        let learner = self.host.learner.clone();
        let contexts = option.contexts.clone();
        let request = request();
        let open = move || {
            let id = contexts.target.id();
            let _booked = Booked::new(&learner, id);
            let Ok(Some(gpu)) = take(&leases, request, Wait::Never) else { return };
            let Some(opening) = contexts.opening(gpu.serial()) else { return };
            if let Some(time) = opening.open() {
                learner.record(|timings| timings.add_start_up(id, time.as_secs_f64()));
            }
        };
        std::thread::Builder::new().name("gpuhost-warm-up".into()).spawn(open).is_ok()
    }

    /// Places the job in software, for this reason, and starts its stopwatch.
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

/// The plan's devices, each with its contexts.
fn device_options(plan: &Plan) -> Vec<DeviceOption<'_>> {
    let mut options = Vec::new();
    for device in &plan.devices {
        if let Some(contexts) = plan.snapshot.listing.contexts.get(&device.id) {
            options.push(DeviceOption { device, contexts });
        }
    }
    options
}

/// The index of a device that was not chosen, but would have been if it were open.
fn lost_for_its_start_up(contest: &Contest<'_>, decision: &Decision) -> Option<usize> {
    if contest.contenders.iter().all(|contender| contender.is_warm) {
        return None;
    }
    let best = contest.decide_if_warm().chosen;
    if best == decision.chosen || contest.contenders[best].is_warm {
        return None;
    }
    Some(best)
}

/// A wait of `time`. `None` if the caller's own wait is shorter, or if `time` is infinite.
fn shorter(allowed: Wait, time: Seconds) -> Option<Wait> {
    let time = Duration::try_from_secs_f64(time.max(0.0)).ok()?;
    match allowed {
        Wait::Never => None,
        Wait::For(limit) if limit < time => None,
        _ => Some(Wait::For(time)),
    }
}

/// Takes one lease under this wait. `None` if software is chosen.
fn take(leases: &Leases, request: Request, wait: Wait) -> Result<Option<Lease>> {
    Ok(leases.acquire(&request.wait(wait), Cards::ONE)?.pop())
}

fn is_busy<T>(result: &Result<T>) -> bool {
    result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Busy)
}
