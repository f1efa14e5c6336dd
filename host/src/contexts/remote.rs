//! The host's proxy for a device in a worker.

use std::borrow::Cow;
use std::collections::{HashMap, VecDeque};
use std::ops::RangeInclusive;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{
    AtomicU64,
    Ordering::{Release, SeqCst},
};
use std::time::Duration;

use gpuhost_plugin_api::backend::{Command, Reply, ResourceId, SharedMemory};
use gpuhost_plugin_api::{DeviceKind, Error, ErrorKind, Result};
use gpuhost_worker::channel::{Channel, Inbox, Spin};
use gpuhost_worker::protocol::{self, Answer, Order, Report, Task};
use parking_lot::{Mutex, MutexGuard};

use super::link::{Link, Pulse, Ticket};
use super::{Target, Workshop};
use crate::workers::{Ending, Worker, out_of_turn};

/// The worker can scribble on the bell, so no sleep relies on it for longer.
const LONGEST_SLEEP: Duration = Duration::from_millis(500);
const REMEMBERED_FAILURES: usize = 64;
const REMEMBERED_DROPS: usize = 1 << 16;

pub struct Remote {
    worker: Worker,
    channel: Arc<Channel>,
    pulse: Arc<Pulse>,
    spin: Spin,
    /// The position in the pipe of orders, and the frame being written.
    writer: Mutex<(u64, Vec<u8>)>,
    last: AtomicU64,
    mail: Mutex<Mail>,
    /// How much of the pipe of answers is in the mail.
    taken: AtomicU64,
}

/// The answers that have been taken from the channel.
#[derive(Default)]
struct Mail {
    inbox: Inbox,
    replies: HashMap<Ticket, Result<Reply>>,
    /// Each with whether a caller has been told of it.
    failures: VecDeque<(Ticket, Error, bool)>,
    dropped: VecDeque<Ticket>,
    ever_dropped: u64,
}

impl Remote {
    pub fn open(workshop: &Workshop, target: &Target, pulse: Arc<Pulse>) -> Result<Self> {
        let (channel, file) =
            Channel::create().map_err(|cause| Error::io("make a channel", cause))?;
        let channel = Arc::new(channel);
        // Until the device is open, the socket tells how the worker ended, and at which stage.
        let armed = Arc::new(std::sync::OnceLock::<(Arc<Pulse>, Arc<Channel>)>::new());
        let watched = armed.clone();
        let ended = move |ending: &Ending| {
            if let Some((pulse, channel)) = watched.get() {
                pulse.fail(&Error::new(
                    ErrorKind::Crashed,
                    format!("its worker {ending}{}", ending.last_words()),
                ));
                channel.host.ring();
            }
        };
        let (subject, task) = (&target.subject, Task::Serve(Box::new(target.raw.clone())));
        let worker = workshop.workers.start(
            target.id().as_str(),
            &subject.plugin.file,
            &subject.driver.environment,
            task,
            ended,
        )?;
        worker.send(&(), Some(file.as_fd()))?;
        match worker
            .receive(workshop.preferences.current().settings.verify_timeout, "opening the device")?
        {
            Report::Finished(failure) => failure.map_or(Ok(()), Err)?,
            _ => return Err(out_of_turn()),
        }
        armed.get_or_init(|| (pulse.clone(), channel.clone()));
        if worker.has_ended() {
            return Err(Error::new(
                ErrorKind::Crashed,
                "its worker ended as soon as it had opened the device",
            ));
        }
        let spin = Spin::suited(target.raw.kind == DeviceKind::Cpu);
        let (writer, last, mail, taken) = Default::default();
        Ok(Remote { worker, channel, pulse, spin, writer, last, mail, taken })
    }

    fn finished(&self) -> Ticket {
        self.channel.finished.load(SeqCst).min(self.last.load(SeqCst))
    }

    fn send(&self, order: &Order<'_>, file: Option<&OwnedFd>) -> Result<Ticket> {
        self.pulse.alive()?;
        let (position, frame) = &mut *self.writer.lock();
        protocol::encode(order, frame).map_err(|cause| Error::invalid(cause.to_string()))?;
        if let Some(file) = file {
            self.worker.send(&(), Some(file.as_fd())).map_err(|error| self.pulse.fail(&error))?;
        }
        if self.finished() == *position {
            self.pulse.start();
        }
        let (mut rest, ticket) = (&frame[..], *position + frame.len() as u64);
        // Before the worker can finish it, or `finished` would be held below it.
        self.last.store(ticket, SeqCst);
        loop {
            rest = self.channel.orders.write(position, rest);
            self.channel.worker.ring();
            if rest.is_empty() {
                frame.clear();
                frame.shrink_to(64 << 10);
                return Ok(ticket);
            }
            self.wait_until(|| self.channel.orders.room(*position) > 0)?;
        }
    }

    fn exchange(&self, order: &Order<'_>, file: Option<&OwnedFd>) -> Result<Reply> {
        let (ticket, mut reply) = (self.send(order, file)?, None);
        self.wait_until(|| {
            reply = reply.take().or_else(|| self.mail().replies.remove(&ticket));
            reply.is_some()
        })?;
        reply.unwrap_or_else(|| Err(out_of_turn()))
    }

    /// Every wait on the worker: it ends when `ready` holds, at a fault, or at the deadline.
    fn wait_until(&self, mut ready: impl FnMut() -> bool) -> Result<()> {
        let mut done = false;
        let mut settled = || {
            // The worker stops while its answers are not taken.
            if self.channel.answers.written() != self.taken.load(SeqCst) {
                drop(self.mail());
            }
            done = ready();
            done || self.pulse.alive().is_err()
        };
        if !self.spin.until(&mut settled) {
            while !settled() {
                self.channel.host.sleep_unless(self.time_left()?.min(LONGEST_SLEEP), &mut settled);
            }
        }
        if done { Ok(()) } else { self.pulse.alive() }
    }

    fn time_left(&self) -> Result<Duration> {
        self.pulse.time_left(self.finished()).inspect_err(|_| self.worker.end())
    }

    /// The mail, after taking in what has arrived.
    fn mail(&self) -> MutexGuard<'_, Mail> {
        let mut mail = self.mail.lock();
        while self.pulse.alive().is_ok() {
            let fault = match mail.inbox.next(&self.channel.answers, || self.channel.worker.ring())
            {
                Ok(None) => break,
                Ok(Some((answer, _))) => mail.file(answer),
                Err(cause) => Some(Error::new(
                    ErrorKind::Crashed,
                    format!("its worker's reply is garbled: {cause}"),
                )),
            };
            if let Some(fault) = fault {
                self.pulse.fail(&fault);
                self.worker.end();
                self.channel.host.ring();
            }
        }
        self.taken.store(mail.inbox.position(), Release);
        mail
    }
}

impl Mail {
    /// Keeps an answer, or returns the fault that it reports.
    fn file(&mut self, answer: Answer) -> Option<Error> {
        match answer {
            Answer::Lost(fault) => return Some(fault),
            Answer::Reply(ticket, reply) => drop(self.replies.insert(ticket, reply)),
            Answer::Failed(ticket, error) => {
                // The oldest that nobody knows of is the one that matters, so later ones make way.
                if self.failures.len() == REMEMBERED_FAILURES {
                    let told = self.failures.iter().position(|(_, _, told)| *told);
                    self.failures.remove(told.unwrap_or(REMEMBERED_FAILURES - 1));
                }
                self.failures.push_back((ticket, error, false));
            }
            Answer::Dropped(ticket) => {
                self.dropped.drain(..usize::from(self.dropped.len() == REMEMBERED_DROPS));
                self.dropped.push_back(ticket);
                self.ever_dropped += 1;
            }
        }
        None
    }
}

impl Link for Remote {
    fn submit(&self, command: &Command) -> Result<Ticket> {
        self.send(&Order::Queue(Cow::Borrowed(command)), None)
    }

    fn call(&self, command: &Command) -> Result<Reply> {
        self.exchange(&Order::Call(Cow::Borrowed(command)), None)
    }

    fn attach(&self, id: ResourceId, file: &OwnedFd, _: &SharedMemory) -> Result<()> {
        self.exchange(&Order::Attach(id), Some(file)).map(drop)
    }

    fn last(&self) -> Ticket {
        self.last.load(SeqCst)
    }

    fn wait(&self, ticket: Ticket, block: bool) -> Result<bool> {
        self.pulse.alive()?;
        if block {
            self.wait_until(|| self.finished() >= ticket)?;
        } else if self.finished() < ticket {
            drop(self.mail());
            return self.time_left().map(|_| false);
        }
        Ok(true)
    }

    fn cancel(&self) -> Result<()> {
        let last = self.last();
        self.channel.cancelled.fetch_max(last, SeqCst);
        self.wait(last, true).map(|_| drop(self.mail()))
    }

    fn close(&self) {
        self.pulse.close();
        self.worker.end_and_wait();
    }

    fn dropped(&self) -> u64 {
        self.mail.lock().ever_dropped
    }

    fn outcome(&self, own: RangeInclusive<Ticket>, dropped: u64) -> Result<()> {
        let mut mail = self.mail();
        let mut first = None;
        for (ticket, error, told) in
            mail.failures.iter_mut().filter(|(ticket, ..)| ticket <= own.end())
        {
            let is_news = !*told;
            *told |= *ticket > self.pulse.outer_work.load(SeqCst);
            if is_news || own.contains(ticket) {
                first.get_or_insert_with(|| error.clone());
            }
        }
        let just_dropped = mail
            .dropped
            .iter()
            .rev()
            .take((mail.ever_dropped - dropped) as usize)
            .any(|ticket| ticket <= own.end());
        if first.is_none()
            && (just_dropped || (!own.is_empty() && mail.dropped.binary_search(own.end()).is_ok()))
        {
            return Err(Error::new(ErrorKind::Cancelled, "the launch was cancelled"));
        }
        // After a fault no more answers are taken, so one that tells of a failure may be unread.
        first.map_or_else(|| self.pulse.alive(), Err)
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        self.pulse.close();
    }
}
