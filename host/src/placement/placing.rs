//! Chooses a device or software for one job of a named work, and takes the lease for it.
//!
//! A *work* is a kind of computation that its caller has named, such as "blur", and a *job* is one
//! run of it. *Software* is the caller's own version of the job, which needs no device.
//!
//! - *Detection* is the finding and verifying of drivers when a host starts.
//! - A *plan* lists the devices that would do for the request. Each of them is an *option*.
//! - A device's *load* is the jobs that this host has placed on it and that have not ended.
//! - A device is *warm* once it is open. A *warm-up* opens it in the background, for later jobs.
//! - A job is in a *series* if it follows another closely, so that more are likely to come.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gpuhost_plugin_api::wire::{Cards, Placed};
use gpuhost_plugin_api::{DeviceId, ErrorKind, Lease, Request, Result, Wait};

use super::choice::{Contender, Contest, must_await_detection, reason_to_skip_detection};
use super::curve::Seconds;
use super::job::{Job, LoadGuard, SizedWork};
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
    /// Chooses where a job of named work runs, and takes the lease if that is a device. `owner` is
    /// the plugin that makes the request, or the application.
    ///
    /// Returns the lease, which is `None` for software, and a stopwatch that records the job's
    /// time. There is no stopwatch if the timings had no say in the choice.
    pub fn place(&self, owner: &str, request: &Request) -> Result<Placed> {
        // Takes the lease as for work with no name, and does not time the job.
        let lease_without_timing = || Ok((self.leases.acquire(request, Cards::ONE)?.pop(), None));
        let needs = &request.needs;
        let work = SizedWork::of(owner, request)?;

        // There is nothing to choose if the request or its caller is tied to a device already, or
        // if the request is cancelled.
        let published = self.state.published();
        let is_context_alive =
            |serial| published.registry.contexts().any(|contexts| contexts.has(serial));
        let has_its_device = needs.device.is_some()
            || needs.preferred_device().is_some()
            || needs.context.is_some_and(is_context_alive);
        if has_its_device || self.leases.is_bound() || request.is_cancelled() {
            return lease_without_timing();
        }

        let mut placing = Placing { host: self, request, work, moment: Moment::Alone };
        // While detection is under way or has not begun, waiting for it is worth no more time than
        // the job takes in software.
        let mut shortened_wait = None;
        if published.is_detecting() || published.drivers().is_empty() {
            placing.moment = Moment::BeforeDetection;
            match placing.before_detection() {
                Detection::Skip(reason) => return Ok(placing.in_software(reason)),
                Detection::WaitFor(time) => shortened_wait = shorten_wait(needs.wait(), time),
                Detection::Wait => {}
            }
        }

        let mut limit = WaitLimit::new(shortened_wait.unwrap_or(needs.wait()));
        let plan = self.leases.plan(request, needs, Cards::ONE, &mut limit);
        // `Busy` means that the wait ran out. If it was shortened here, that is no error of the
        // request's: software is simply faster.
        if shortened_wait.is_some() && is_busy(&plan) {
            let reason = "in software, since the drivers are still being verified";
            return Ok(placing.in_software(reason.into()));
        }

        let plan = plan?;
        if !learns(&plan.snapshot.inputs.loaded.settings) {
            return lease_without_timing();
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
    /// For each candidate that has been measured, how long the job takes once it is its turn.
    times: Vec<Option<Seconds>>,
    /// Keeps the job counted in the load of its device. `None` for software.
    load_guard: Option<LoadGuard>,
}

impl Placing<'_> {
    /// Decides how long the job should wait for a detection that is not over. It waits as its
    /// request allows, unless the timings tell how long the job takes in software.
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

        // Only a host's first job may skip detection, or be made to wait for all of it.
        if learned.last_job_at.is_none() {
            let work = &learned.timings.works[id];
            if must_await_detection(work) {
                return Detection::Wait;
            }
            if let Some(reason) = reason_to_skip_detection(&learned.timings, work, *size) {
                learned.last_job_at = Some(Instant::now());
                return Detection::Skip(reason);
            }
        }
        Detection::WaitFor(in_software)
    }

    /// Chooses between the plan's devices and software, and takes the lease if a device is chosen.
    ///
    /// If that device is busy, the job waits only while that is worthwhile. It may then end up on
    /// another device, or in software.
    fn place_among(mut self, plan: &Plan) -> Result<Placed> {
        let options = device_options(plan);
        let Chosen { decision, mut reason, times, mut load_guard } = self.choose(&options, plan);
        let Some(chosen) = options.get(decision.chosen) else {
            // The index past the last device stands for software.
            return Ok((None, self.software_job(decision.basis, reason).start()));
        };

        // Try the chosen device first, without waiting.
        let mut began_at = Instant::now();
        let request = self.request_limited_to(plan, &options, |index| index == decision.chosen);
        let mut taken = take_lease(&self.host.leases, request, Wait::Never);
        if is_busy(&taken) {
            let Some(later) = self.wait_while_worthwhile(plan, &options, decision.chosen, &times)
            else {
                let busy = chosen.device.info.label();
                let reason = format!("in software, which is faster than waiting for {busy}");
                return Ok(self.in_software(reason));
            };
            taken = later;
            // The wait is no part of the job's time.
            began_at = Instant::now();
        }

        // The settings or the devices may have changed since the plan was made. So the request may
        // have got software, or a device that is no option. Such a job is not timed.
        let Some(gpu) = taken? else { return Ok((None, None)) };
        let Some(index) = options.iter().position(|option| option.device.id == *gpu.device_id())
        else {
            return Ok((Some(gpu), None));
        };
        let option = options[index];

        // On another device than the chosen one, the job adds to that one's load, and is no trial.
        let mut basis = decision.basis;
        if index != decision.chosen {
            let busy = chosen.device.info.label();
            reason = format!("on {}, since {busy} is busy", gpu.device().label());
            basis = Basis::Fastest;
            drop(load_guard);
            let loads = &mut self.host.learner.learned().loads;
            load_guard = Some(self.add_to_load(loads, option.device, times[index]));
        }
        let job = Job {
            device: option.device.id.clone(),
            began_at,
            opening: option.contexts.opening(gpu.serial()),
            _load_guard: load_guard,
            ..self.software_job(basis, reason)
        };
        Ok((Some(gpu), job.start()))
    }

    /// Waits for a lease after the chosen device has turned out to be busy. Any other device that
    /// is faster than software will do too.
    ///
    /// Nobody knows when the holder will be done. So the wait lasts as long as the chosen device
    /// would save over software. Returns `None` if that time runs out, and the job should run in
    /// software. Otherwise it returns the result of asking for the lease.
    fn wait_while_worthwhile(
        &self,
        plan: &Plan,
        options: &[DeviceOption<'_>],
        chosen: usize,
        times: &[Option<Seconds>],
    ) -> Option<Result<Option<Lease>>> {
        let leases = &self.host.leases;
        let allowed = self.request.needs.wait();
        // Software is listed after the last device.
        let Some(in_software) = times[options.len()] else {
            // Software has not been timed, so any device is worth the request's whole wait.
            let request = self.request_limited_to(plan, options, |_| true);
            return Some(take_lease(leases, request, allowed));
        };

        // How much less time than software a device takes. Zero if it has not been timed.
        let gain = |index: usize| times[index].map_or(0.0, |time| in_software - time);
        let request =
            self.request_limited_to(plan, options, |index| index == chosen || gain(index) > 0.0);
        let shortened = shorten_wait(allowed, gain(chosen));
        let taken = take_lease(leases, request, shortened.unwrap_or(allowed));
        // If the request's own limit has run out instead, the caller gets the `Busy` error.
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

        // Give each contender a profile in the timings, and work out how long the job would wait
        // behind this host's other jobs there.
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

        // A device that loses only by its start-up time would never be opened. So open it in the
        // background, for the later jobs of the series.
        if is_in_series && let Some(best) = lost_for_its_start_up(&contest, &decision) {
            let load = loads.entry(options[best].device.id.clone()).or_default();
            let request = || self.request_limited_to(plan, options, |index| index == best);
            if self.warm_up(options[best], load, request) {
                load.add(contest.start_up(&contenders[best]), now);
            }
        }

        // An expected end includes the wait behind this host's other jobs.
        let mut times = Vec::new();
        for (end, contender) in decision.expected.iter().zip(&contenders) {
            times.push(end.map(|end| end - contender.wait));
        }

        let mut load_guard = None;
        if let Some(option) = options.get(decision.chosen) {
            load_guard = Some(self.add_to_load(loads, option.device, times[decision.chosen]));
        }
        Chosen { reason: contest.reason(&decision), decision, times, load_guard }
    }

    /// Counts the job in a device's load, so that other jobs know how long they would wait.
    fn add_to_load(
        &self,
        loads: &mut BTreeMap<DeviceId, Load>,
        device: &Device,
        time: Option<Seconds>,
    ) -> LoadGuard {
        loads.entry(device.id.clone()).or_default().add(time.unwrap_or(0.0), Instant::now());
        LoadGuard::new(&self.host.learner, &device.id)
    }

    /// A copy of the request that excludes every listed device, except the options whose index is
    /// `wanted`.
    ///
    /// Devices that are no option at all are excluded too. The options have only one device for
    /// each card, so an unwanted card could otherwise be leased through its second driver.
    fn request_limited_to(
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

    /// Starts a thread that opens a device, by taking a lease with `request`, and records how long
    /// that took. Returns whether the thread has started.
    ///
    /// If it has, the caller must add the warm-up to `load` as a job. The thread removes it again.
    fn warm_up(
        &self,
        option: DeviceOption<'_>,
        load: &mut Load,
        request: impl Fn() -> Request,
    ) -> bool {
        let is_due = load.warmed_at.is_none_or(|time| time.elapsed() > WARM_UP_INTERVAL);
        // Do nothing if a warm-up was tried a moment ago, or if a job is opening the device anyway.
        // Nor is a card in exclusive mode warmed up, since its worker would end with the lease.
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
            let _load_guard = LoadGuard::new(&learner, id);
            let Ok(Some(gpu)) = take_lease(&leases, request, Wait::Never) else { return };
            // There is nothing to do if the context has opened its device meanwhile.
            let Some(opening) = contexts.opening(gpu.serial()) else { return };
            if let Some(time) = opening.open() {
                learner.record(|timings| timings.add_start_up(id, time.as_secs_f64()));
            }
        };
        std::thread::Builder::new().name("gpuhost-warm-up".into()).spawn(open).is_ok()
    }

    /// Places the job in software, for this reason, and starts its stopwatch.
    fn in_software(self, reason: String) -> Placed {
        (None, self.software_job(Basis::Fastest, reason).start())
    }

    /// The record of this job, filled in for software and timed from now. For a job on a device,
    /// the caller replaces the fields that differ.
    fn software_job(self, basis: Basis, reason: String) -> Job {
        Job {
            learner: self.host.learner.clone(),
            work: self.work,
            last: LastJob::new(&self.request.needs, self.moment),
            device: DeviceId::software(),
            basis,
            reason,
            began_at: Instant::now(),
            opening: None,
            _load_guard: None,
        }
    }
}

/// The plan's devices, each with the object that keeps its contexts. That object tells whether the
/// device is open.
fn device_options(plan: &Plan) -> Vec<DeviceOption<'_>> {
    let mut options = Vec::new();
    for device in &plan.devices {
        if let Some(contexts) = plan.snapshot.listing.contexts.get(&device.id) {
            options.push(DeviceOption { device, contexts });
        }
    }
    options
}

/// The index of a device that was not chosen only because it has yet to be opened, if there is one.
/// Such a device is worth a warm-up.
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

/// Cuts the request's `allowed` wait down to `time`. `None` if the request's own wait should stand,
/// because it is shorter already or because `time` is infinite.
fn shorten_wait(allowed: Wait, time: Seconds) -> Option<Wait> {
    let time = Duration::try_from_secs_f64(time.max(0.0)).ok()?;
    match allowed {
        Wait::Never => None,
        Wait::For(limit) if limit < time => None,
        _ => Some(Wait::For(time)),
    }
}

/// Takes one lease under this wait. `None` if software is chosen.
fn take_lease(leases: &Leases, request: Request, wait: Wait) -> Result<Option<Lease>> {
    Ok(leases.acquire(&request.wait(wait), Cards::ONE)?.pop())
}

fn is_busy<T>(result: &Result<T>) -> bool {
    result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Busy)
}
