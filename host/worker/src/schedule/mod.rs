//! Which command may start, and on which queue, so that all take effect as if they ran in order.
//!
//! A command comes after the last one that wrote what it uses, and after those that read what it
//! writes. On its own queue that needs only their submission, and on another their end. Launches
//! keep their order. This is plain data, and calls nothing.

mod access;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use gpuhost_plugin_api::backend::Command;

use self::access::Accesses;
use crate::protocol::Ticket;

/// Mostly few, and an allocation for each would show in the cost of a launch.
type Tickets = smallvec::SmallVec<[Ticket; 4]>;

/// One of a device's queues. Each but the first serves one class of command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueueId {
    /// Launches, and whatever is next in line behind them.
    Main,
    /// Transfers to the device.
    Upload,
    /// Transfers to the host.
    Download,
    /// Copies, fills and allocations.
    Memory,
}

impl QueueId {
    /// Every queue, in the order of their numbers.
    pub const ALL: [QueueId; 4] =
        [QueueId::Main, QueueId::Upload, QueueId::Download, QueueId::Memory];
}

/// Where a command may run.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Class {
    Launch,
    /// It has this queue of its own, and moves this many bytes over the link.
    Queued(QueueId, usize),
    /// It takes effect as it is submitted, so what it comes after must have finished.
    Instant,
}

impl Class {
    fn of(command: &Command) -> Self {
        match command {
            Command::Launch(_) | Command::Marker => Class::Launch,
            Command::Write { to, .. } => Class::Queued(QueueId::Upload, to.size()),
            Command::Read { from, .. } => Class::Queued(QueueId::Download, from.size()),
            Command::Copy { .. }
            | Command::CopyRegion { .. }
            | Command::Fill { .. }
            | Command::CreateBuffer { .. }
            | Command::CreateImage { .. }
            | Command::CreateVolume { .. } => Class::Queued(QueueId::Memory, 0),
            _ => Class::Instant,
        }
    }
}

/// How much may overlap.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Overlap {
    /// The device has one queue.
    Never,
    /// A transfer of fewer bytes stays on the main queue while nothing unrelated is ahead of it
    /// there, which saves the worker a look at the device.
    From(usize),
}

/// The unfinished commands of one context. `T` is what the caller carries out.
pub struct Schedule<T> {
    overlap: Overlap,
    accesses: Accesses,
    nodes: BTreeMap<Ticket, Box<Node<T>>>,
    /// Those that may have become able to start.
    candidates: BTreeSet<Ticket>,
    /// The launch that waits only for room.
    held_launch: Option<Ticket>,
    last_in_order: Option<Ticket>,
    queues: [Submitted; 4],
    last: Ticket,
}

struct Node<T> {
    /// Until it starts.
    work: Option<T>,
    class: Class,
    after: Tickets,
    queue: Option<QueueId>,
    /// Those that are looked at again when this one starts or ends.
    followers: Tickets,
}

#[derive(Default)]
struct Submitted {
    /// Each with whether the device counts it. One that it does not ends with those before it.
    tickets: VecDeque<(Ticket, bool)>,
    running: usize,
}

impl<T> Schedule<T> {
    /// A schedule that has been given nothing.
    pub fn new(overlap: Overlap) -> Self {
        let (accesses, nodes, candidates, held_launch, last_in_order, queues) = Default::default();
        Schedule {
            overlap,
            accesses,
            nodes,
            candidates,
            held_launch,
            last_in_order,
            queues,
            last: 0,
        }
    }

    /// Counts a ticket that needs no place here.
    pub fn pass(&mut self, ticket: Ticket) {
        self.last = ticket;
    }

    /// Adds a command. Tickets rise from call to call.
    pub fn add(&mut self, ticket: Ticket, work: T)
    where
        T: AsRef<Command>,
    {
        let class = Class::of(work.as_ref());
        let mut after = self.accesses.add(ticket, work.as_ref(), |it| self.nodes.contains_key(&it));
        let is_in_order = class == Class::Launch || self.overlap == Overlap::Never;
        let previous = is_in_order.then(|| self.last_in_order.replace(ticket)).flatten();
        after.extend(previous.filter(|it| !after.contains(it)));
        match previous.and_then(|it| self.nodes.get_mut(&it)).filter(|it| it.queue.is_none()) {
            Some(unstarted) => unstarted.followers.push(ticket),
            None => drop(self.candidates.insert(ticket)),
        }
        let node = Node { work: Some(work), class, after, queue: None, followers: Tickets::new() };
        self.nodes.insert(ticket, Box::new(node));
        self.last = ticket;
    }

    /// The next command to submit, which the caller then reports as [`Schedule::started`]. A launch
    /// waits while `window` commands are running on the main queue.
    pub fn next(&mut self, window: usize) -> Option<(Ticket, QueueId, T)> {
        let has_room = self.running(QueueId::Main) < window;
        self.candidates.extend(self.held_launch.take_if(|_| has_room));
        while let Some(ticket) = self.candidates.pop_first() {
            let node = &self.nodes[&ticket];
            match self.route(node) {
                Err(obstacle) => self.nodes.get_mut(&obstacle)?.followers.push(ticket),
                Ok(_) if node.class == Class::Launch && !has_room => {
                    self.held_launch = Some(ticket)
                }
                Ok(queue) => {
                    return Some((ticket, queue, self.nodes.get_mut(&ticket)?.work.take()?));
                }
            }
        }
        None
    }

    /// Notes a submission, and whether the device counts it as unfinished. `finished` is called for
    /// it if it is over.
    pub fn started(
        &mut self,
        ticket: Ticket,
        queue: QueueId,
        is_running: bool,
        finished: impl FnOnce(Ticket),
    ) {
        if !is_running && !self.nodes[&ticket].after.iter().any(|it| self.nodes.contains_key(it)) {
            self.finish(ticket);
            return finished(ticket);
        }
        let submitted = &mut self.queues[queue as usize];
        submitted.tickets.push_back((ticket, is_running));
        submitted.running += usize::from(is_running);
        if let Some(node) = self.nodes.get_mut(&ticket) {
            node.queue = Some(queue);
            self.candidates.extend(node.followers.drain(..));
        }
    }

    /// Takes back a command from [`Schedule::next`] that found no memory, to start it again after
    /// the releases that it has passed. Returns whether there are any.
    pub fn retry_after_releases(&mut self, ticket: Ticket, work: T) -> bool
    where
        T: AsRef<Command>,
    {
        let is_release =
            |node: &Node<T>| matches!(node.work.as_ref().map(T::as_ref), Some(Command::Release(_)));
        let passed: Vec<_> =
            self.nodes.range(..ticket).filter(|it| is_release(it.1)).map(|it| *it.0).collect();
        let Some(node) = self.nodes.get_mut(&ticket).filter(|_| !passed.is_empty()) else {
            return false;
        };
        node.after.extend(passed);
        node.work = Some(work);
        self.candidates.insert(ticket);
        true
    }

    /// Notes how many commands are still running on a queue, and calls `finished` for the others.
    pub fn retire(&mut self, queue: QueueId, running: usize, mut finished: impl FnMut(Ticket)) {
        loop {
            let submitted = &mut self.queues[queue as usize];
            let is_over =
                |&(_, is_running): &(Ticket, bool)| !is_running || submitted.running > running;
            let Some((ticket, is_running)) = submitted.tickets.front().copied().filter(is_over)
            else {
                return;
            };
            submitted.tickets.pop_front();
            submitted.running -= usize::from(is_running);
            self.finish(ticket);
            finished(ticket);
        }
    }

    /// How many commands the device has not finished on a queue.
    pub fn running(&self, queue: QueueId) -> usize {
        self.queues[queue as usize].running
    }

    /// How many commands are unfinished, started or not.
    pub fn unfinished(&self) -> usize {
        self.nodes.len()
    }

    /// Whether a launch waits only for room.
    pub fn holds_a_launch(&self) -> bool {
        self.held_launch.is_some()
    }

    /// The ticket up to which everything has finished.
    pub fn finished(&self) -> Ticket {
        self.nodes.first_key_value().map_or(self.last, |(first, _)| first - 1)
    }

    fn finish(&mut self, ticket: Ticket) {
        self.candidates.extend(self.nodes.remove(&ticket).into_iter().flat_map(|it| it.followers));
    }

    /// The queue on which a command can start now, or a command that is in its way.
    fn route(&self, node: &Node<T>) -> Result<QueueId, Ticket> {
        let before = || node.after.iter().filter_map(|it| Some((*it, self.nodes.get(it)?.queue)));
        let main_last = self.queues[QueueId::Main as usize].tickets.back();
        let is_next_in_line = || {
            main_last.is_none_or(|(last, _)| node.after.contains(last))
                && before().all(|(_, queue)| queue == Some(QueueId::Main))
        };
        let queue = match (node.class, self.overlap) {
            (Class::Launch, _) | (_, Overlap::Never) => QueueId::Main,
            (Class::Instant, _) => {
                return before().next().map_or(Ok(QueueId::Memory), |it| Err(it.0));
            }
            (Class::Queued(_, bytes), Overlap::From(limit))
                if bytes < limit && is_next_in_line() =>
            {
                QueueId::Main
            }
            (Class::Queued(queue, _), _) => queue,
        };
        // One that has not started comes first, since its start may put this one next in line.
        let obstacle = before().filter(|it| it.1 != Some(queue)).min_by_key(|it| it.1.is_some());
        obstacle.map_or(Ok(queue), |(ticket, _)| Err(ticket))
    }
}
