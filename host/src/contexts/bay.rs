//! One device's contexts between leases, and the device's health.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use gpuhost_plugin_api::{Context, Error, ErrorKind, Result};
use parking_lot::Mutex;

use super::connection::Connection;
use super::context::DeviceContext;
use super::in_process::InProcess;
use super::link::{Link, Pulse};
use super::remote::Remote;
use super::{Target, Workshop};
use crate::cache::Shelf;
use crate::drivers::examine;
use crate::events::Event;

/// After this many faults in a row a device rests until a rescan.
const FAULTS_TO_REST: u32 = 3;

pub struct Bay {
    pub target: Arc<Target>,
    health: Arc<Health>,
    parked: Mutex<Vec<Parked>>,
}

struct Parked {
    context: Arc<DeviceContext>,
    visits: usize,
    needed_at: Instant,
}

impl Parked {
    /// Whether the application or a plugin has a handle on it.
    fn is_kept(&self) -> bool {
        Arc::strong_count(&self.context) > 1
    }
}

/// The streak of faults is the host's own: one application's bad kernel must not take the card
/// from the others.
struct Health {
    workshop: Arc<Workshop>,
    target: Arc<Target>,
    record: Mutex<Record>,
}

#[derive(Default)]
struct Record {
    faults: u32,
    /// Whether there has been a fault since the device was last checked.
    suspect: bool,
    resting: Option<Error>,
}

impl Bay {
    pub fn new(workshop: Arc<Workshop>, target: Target) -> Arc<Self> {
        let target = Arc::new(target);
        let health =
            Arc::new(Health { workshop, target: target.clone(), record: Mutex::default() });
        Arc::new(Bay { target, health, parked: Mutex::default() })
    }

    /// Why the device is not lent until a rescan.
    pub fn resting(&self) -> Option<Error> {
        self.health.record.lock().resting.clone()
    }

    /// Forgets past faults.
    pub fn pardon(&self) {
        *self.health.record.lock() = Record::default();
        self.health.workshop.health_changes.fetch_add(1, SeqCst);
    }

    /// Whether the context with this serial is here, and alive.
    pub fn has(&self, serial: u64) -> bool {
        self.parked
            .lock()
            .iter()
            .any(|it| it.context.serial == serial && it.context.connection.alive().is_ok())
    }

    /// A context for a lease: the `preferred` one, else one that someone keeps data in, else any
    /// that no other lease is using, else a new one.
    pub fn visit(
        self: &Arc<Self>,
        preferred: Option<u64>,
        hang_timeout: Duration,
        booked: Option<u64>,
    ) -> Visit {
        let rank = |it: &Parked| {
            let preferred = Some(it.context.serial) == preferred;
            (preferred || it.visits == 0).then_some((!preferred, !it.is_kept()))
        };
        self.enter(rank, hang_timeout, booked)
    }

    /// A context that holds nobody's data, for work that needs no lease and might crash.
    pub fn visit_aside(self: &Arc<Self>, hang_timeout: Duration) -> Visit {
        self.enter(|it| (it.visits == 0 && !it.is_kept()).then_some(()), hang_timeout, None)
    }

    /// Ends the workers that nothing has needed for `idle`, and returns whether any context is left.
    pub fn reap(&self, idle: Duration) -> bool {
        let mut parked = self.parked.lock();
        parked.iter_mut().filter(|it| it.is_kept()).for_each(|it| it.needed_at = Instant::now());
        let is_needed = |it: &Parked| {
            it.is_kept() || (it.needed_at.elapsed() < idle && !self.target.raw.exclusive)
        };
        parked.retain(|it| is_needed(it) && it.context.connection.alive().is_ok());
        !parked.is_empty()
    }

    /// Lets go of every context. Those that someone still holds live on.
    pub fn clear(&self) {
        self.parked.lock().clear();
    }

    fn enter<R: Ord>(
        self: &Arc<Self>,
        rank: impl Fn(&Parked) -> Option<R>,
        hang_timeout: Duration,
        booked: Option<u64>,
    ) -> Visit {
        let mut parked = self.parked.lock();
        parked.retain(|it| it.context.connection.alive().is_ok());
        let best =
            parked.iter().enumerate().filter_map(|(index, it)| Some((rank(it)?, index))).min();
        let index = best.as_ref().map_or(parked.len(), |(_, index)| *index);
        if best.is_none() {
            parked.push(Parked {
                context: Arc::new(self.health.new_context()),
                visits: 0,
                needed_at: Instant::now(),
            });
        }
        let is_fresh_start = !parked[index].is_kept();
        parked[index].visits += 1;
        let context = parked[index].context.clone();
        context.connection.pulse.set_hang_timeout(hang_timeout);
        *context.booked_bytes.lock() = booked;
        if let Some(link) = context.connection.opened().filter(|_| is_fresh_start) {
            // What an earlier job never asked about is none of this one's business.
            let _ = link.outcome(link.last() + 1..=link.last(), link.dropped());
        }
        Visit { bay: self.clone(), context, is_new: best.is_none() }
    }
}

/// The use of a context for one lease. Dropping it waits for the queued work.
pub struct Visit {
    bay: Arc<Bay>,
    context: Arc<DeviceContext>,
    /// Whether the context was made for it.
    pub is_new: bool,
}

impl Visit {
    pub fn context(&self) -> Context {
        Context::new(self.context.clone(), self.context.serial, self.bay.target.shown.clone())
    }

    /// Marks the start of a nested lease, which may ask for more patience.
    pub fn nest(&self, hang_timeout: Option<Duration>) -> Nesting {
        let (connection, pulse) = (&self.context.connection, self.context.connection.pulse.clone());
        let outer_work = pulse.outer_work.swap(connection.opened().map_or(0, Link::last), SeqCst);
        let outer_timeout = pulse.hang_timeout();
        pulse.set_hang_timeout(outer_timeout.max(hang_timeout.unwrap_or_default()));
        Nesting { pulse, outer_work, outer_timeout }
    }

    pub fn is_lost(&self) -> bool {
        self.context.connection.alive().is_err()
    }
}

/// A nested lease. Dropping it gives the context back to the job around it.
pub struct Nesting {
    pulse: Arc<Pulse>,
    outer_work: u64,
    outer_timeout: Duration,
}

impl Drop for Nesting {
    fn drop(&mut self) {
        self.pulse.outer_work.fetch_min(self.outer_work, SeqCst);
        self.pulse.set_hang_timeout(self.outer_timeout);
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        if let Ok(Some(_)) = self.context.drain() {
            self.bay.health.record.lock().faults = 0;
        }
        let mut parked = self.bay.parked.lock();
        let is_own = |it: &Parked| Arc::ptr_eq(&it.context, &self.context);
        for parked in parked.iter_mut().filter(|it| is_own(it)) {
            (parked.visits, parked.needed_at) = (parked.visits - 1, Instant::now());
        }
        // Its worker would keep the next holder off the card. The references are the list's and this.
        if self.bay.target.raw.exclusive && Arc::strong_count(&self.context) == 2 {
            parked.retain(|it| !is_own(it));
            drop(parked);
            self.context.connection.opened().into_iter().for_each(Link::close);
        }
    }
}

impl Health {
    fn new_context(self: &Arc<Self>) -> DeviceContext {
        let (told, opener) = (self.clone(), self.clone());
        let pulse = Pulse::new(&self.target.name(), move |fault| told.note(fault));
        let connection = Connection::new(pulse, Box::new(move |pulse| opener.open(pulse)));
        DeviceContext::new(self.workshop.clone(), self.target.clone(), connection)
    }

    fn open(&self, pulse: Arc<Pulse>) -> Result<Box<dyn Link>> {
        let opened = self.recheck().and_then(|()| match self.workshop.in_process {
            true => InProcess::open(&self.target, pulse.clone()).map(|link| Box::new(link) as _),
            false => Remote::open(&self.workshop, &self.target, pulse.clone())
                .map(|link| Box::new(link) as _),
        });
        opened.map_err(|error| match error.kind() {
            ErrorKind::Busy => error.about(self.target.name()),
            _ => pulse.fail(&error),
        })
    }

    /// After a fault, the known-answer check tells a kernel's own bug from a device that is broken.
    fn recheck(&self) -> Result<()> {
        if !self.record.lock().suspect {
            return Ok(());
        }
        let Target { subject, raw, .. } = &*self.target;
        let patience = self.workshop.preferences.current().settings.verify_timeout;
        let other = || Error::new(ErrorKind::Denied, "it is another device");
        let findings = examine(&self.workshop.workers, subject, patience, |device| {
            (!device.is_same_as(raw)).then(other)
        });
        let gone = || {
            findings
                .failure
                .clone()
                .or(Some(Error::new(ErrorKind::NoDevice, "its driver no longer lists it")))
        };
        let Some(failure) = findings
            .devices
            .iter()
            .find(|it| it.device.is_same_as(raw))
            .map_or_else(gone, |it| it.failure.clone())
        else {
            self.record.lock().suspect = false;
            return Ok(());
        };
        let failure = subject.plugin.explain(failure).about("it failed its check after a fault");
        if !findings.is_fleeting() {
            self.rest(failure.clone());
        }
        Err(failure)
    }

    fn note(&self, fault: &Error) {
        tracing::warn!("{fault}");
        // So that the next process checks the driver again, too.
        self.workshop.cache.remove(Shelf::Verdicts, self.target.subject.key);
        let mut record = self.record.lock();
        (record.faults, record.suspect) = (record.faults + 1, true);
        let must_rest = record.faults >= FAULTS_TO_REST && record.resting.is_none();
        drop(record);
        if must_rest {
            let message = format!(
                "it rests after {FAULTS_TO_REST} faults in a row; the last: {}",
                fault.message()
            );
            self.rest(
                Error::new(ErrorKind::DeviceLost, message)
                    .with_advice("A rescan, or the application's next start, tries it again."),
            );
        }
        let (device, reason) = (self.target.id().clone(), fault.clone());
        self.workshop.events.emit(Event::ContextLost { device, reason });
    }

    fn rest(&self, reason: Error) {
        self.record.lock().resting = Some(reason);
        self.workshop.health_changes.fetch_add(1, SeqCst);
        self.workshop.events.emit(Event::DevicesChanged);
    }
}
