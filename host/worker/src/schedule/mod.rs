//! Which command may start, and on which queue, so that all take effect as if they ran in order.
//!
//! A command's *predecessors* are the last command that wrote what it uses, and the commands that
//! read what it writes. A queue runs in order, so a predecessor on the same queue only has to be
//! submitted first. A predecessor on another queue has to have finished. Launches keep their order.
//!
//! The device has a *main* queue for launches, and one each for uploads, downloads and other work
//! on memory. A command has *started* once it is submitted to one of them. Until then, it is in one
//! of three places:
//!
//! - A *candidate* may be able to start, and [`Schedule::next`] will look at it.
//! - A *follower* of a predecessor becomes a candidate when that one starts or finishes.
//! - The *held* launch waits only for room on the main queue.
//!
//! The schedule is plain data, and never calls the device.

mod access;
mod queues;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use gpuhost_plugin_api::backend::Command;

use self::access::Accesses;
pub use self::queues::QueueId;
use self::queues::{Class, Submitted};
use crate::protocol::Ticket;

/// These lists are mostly short, and an allocation for each would show in the cost of a launch.
type Tickets = smallvec::SmallVec<[Ticket; 4]>;

/// Which commands may overlap with launches.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Overlap {
    /// None may, because the device has only one queue.
    Never,
    /// Transfers of this many bytes or more always take their own queue. A smaller one stays on the
    /// main queue if nothing unrelated is ahead of it there, which saves a poll of the device.
    From(usize),
}

/// The unfinished commands of one context. `T` is a command with whatever the caller keeps with it.
pub struct Schedule<T> {
    overlap: Overlap,
    accesses: Accesses,
    /// Every unfinished command, whether it has started or not.
    nodes: BTreeMap<Ticket, Box<Node<T>>>,
    /// The commands that may have become able to start.
    candidates: BTreeSet<Ticket>,
    /// The launch that waits only for room on the main queue.
    held_launch: Option<Ticket>,
    /// The latest of the commands that keep their order: the launches, or all if none may overlap.
    last_in_order: Option<Ticket>,
    queues: [Submitted; QueueId::ALL.len()],
    last_ticket: Ticket,
}

/// An unfinished command.
struct Node<T> {
    /// It is handed to the caller when the command starts.
    work: Option<T>,
    class: Class,
    /// The commands that this one comes after. Some of them may have finished since.
    predecessors: Tickets,
    /// The queue that it was submitted to. `None` until it has started.
    queue: Option<QueueId>,
    /// The commands that become candidates when this one starts or finishes.
    followers: Tickets,
}

/// What happens next to a command that has not started.
enum Route {
    StartOn(QueueId),
    /// It cannot start until this predecessor has started or finished.
    WaitFor(Ticket),
}

impl<T> Schedule<T> {
    /// An empty schedule.
    pub fn new(overlap: Overlap) -> Self {
        Schedule {
            overlap,
            accesses: Accesses::default(),
            nodes: BTreeMap::new(),
            candidates: BTreeSet::new(),
            held_launch: None,
            last_in_order: None,
            queues: Default::default(),
            last_ticket: 0,
        }
    }

    /// Records the latest ticket, so that [`Schedule::finished`] also covers the instructions that
    /// are never added here.
    pub fn note_ticket(&mut self, ticket: Ticket) {
        self.last_ticket = ticket;
    }

    /// Adds a command, and works out its predecessors. Tickets must rise from call to call.
    pub fn add(&mut self, ticket: Ticket, work: T)
    where
        T: AsRef<Command>,
    {
        let command = work.as_ref();
        let class = Class::of(command);
        let is_unfinished = |earlier| self.nodes.contains_key(&earlier);
        let mut predecessors = self.accesses.add(ticket, command, is_unfinished);

        // A launch also comes after the previous launch. With only one queue, every command comes
        // after the previous command.
        let keeps_order = class == Class::Launch || self.overlap == Overlap::Never;
        let previous_in_order = if keeps_order { self.last_in_order.replace(ticket) } else { None };
        if let Some(previous) = previous_in_order
            && !predecessors.contains(&previous)
        {
            predecessors.push(previous);
        }

        // There is no point in looking at this command before the previous one has started.
        if let Some(previous) = previous_in_order
            && let Some(previous_node) = self.nodes.get_mut(&previous)
            && previous_node.queue.is_none()
        {
            previous_node.followers.push(ticket);
        } else {
            self.candidates.insert(ticket);
        }

        let node =
            Node { work: Some(work), class, predecessors, queue: None, followers: Tickets::new() };
        self.nodes.insert(ticket, Box::new(node));
        self.last_ticket = ticket;
    }

    /// The next command to submit, and its queue. The caller must then report it to
    /// [`Schedule::started`]. `None` if nothing can start now.
    ///
    /// A launch is held while `window` commands are running on the main queue, because it can be
    /// cancelled only until the driver has it.
    pub fn next(&mut self, window: usize) -> Option<(Ticket, QueueId, T)> {
        let has_room = self.running(QueueId::Main) < window;
        if has_room && let Some(launch) = self.held_launch.take() {
            self.candidates.insert(launch);
        }

        while let Some(ticket) = self.candidates.pop_first() {
            let node = &self.nodes[&ticket];
            match self.route(node) {
                Route::WaitFor(predecessor) => {
                    self.nodes.get_mut(&predecessor)?.followers.push(ticket);
                }
                Route::StartOn(_) if node.class == Class::Launch && !has_room => {
                    self.held_launch = Some(ticket);
                }
                Route::StartOn(queue) => {
                    let work = self.nodes.get_mut(&ticket)?.work.take()?;
                    return Some((ticket, queue, work));
                }
            }
        }
        None
    }

    /// Records that a command from [`Schedule::next`] was submitted. `is_running` says whether the
    /// device counts it as unfinished. If the command is over already, `on_finished` is called.
    pub fn started(
        &mut self,
        ticket: Ticket,
        queue: QueueId,
        is_running: bool,
        on_finished: impl FnOnce(Ticket),
    ) {
        // Later commands assume that when this one has finished, its predecessors have too. So even
        // a command that the device refused finishes only after them, by waiting in their queue.
        if !is_running && self.unfinished_predecessors(&self.nodes[&ticket]).next().is_none() {
            self.finish(ticket);
            on_finished(ticket);
            return;
        }

        self.queues[queue as usize].push(ticket, is_running);
        if let Some(node) = self.nodes.get_mut(&ticket) {
            node.queue = Some(queue);
            self.candidates.extend(node.followers.drain(..));
        }
    }

    /// Takes back a command from [`Schedule::next`] that ran out of memory, to try it again later.
    ///
    /// It may have overtaken earlier `Release` commands, which would have freed the memory. Those
    /// become its predecessors. Returns false, and does nothing, if there are none.
    pub fn retry_after_releases(&mut self, ticket: Ticket, work: T) -> bool
    where
        T: AsRef<Command>,
    {
        let mut overtaken_releases = Vec::new();
        for (&earlier, node) in self.nodes.range(..ticket) {
            if let Some(unstarted) = &node.work
                && matches!(unstarted.as_ref(), Command::Release(_))
            {
                overtaken_releases.push(earlier);
            }
        }
        if overtaken_releases.is_empty() {
            return false;
        }

        let Some(node) = self.nodes.get_mut(&ticket) else { return false };
        node.predecessors.extend(overtaken_releases);
        node.work = Some(work);
        self.candidates.insert(ticket);
        true
    }

    /// Finishes the commands that a queue has got through, and calls `on_finished` for each. The
    /// device only says how many are `still_running`. A queue runs in order, so those are the
    /// latest.
    pub fn retire(
        &mut self,
        queue: QueueId,
        still_running: usize,
        mut on_finished: impl FnMut(Ticket),
    ) {
        while let Some(ticket) = self.queues[queue as usize].pop_finished(still_running) {
            self.finish(ticket);
            on_finished(ticket);
        }
    }

    /// How many commands the device has not finished on a queue.
    pub fn running(&self, queue: QueueId) -> usize {
        self.queues[queue as usize].running()
    }

    /// How many commands are unfinished, started or not.
    pub fn unfinished(&self) -> usize {
        self.nodes.len()
    }

    /// Whether a launch waits only for room on the main queue.
    pub fn holds_a_launch(&self) -> bool {
        self.held_launch.is_some()
    }

    /// The ticket up to which everything has finished.
    pub fn finished(&self) -> Ticket {
        match self.nodes.first_key_value() {
            // This need not be any command's ticket, since tickets are only compared.
            Some((oldest_unfinished, _)) => oldest_unfinished - 1,
            None => self.last_ticket,
        }
    }

    /// Removes a finished command, and makes candidates of those that were waiting for it.
    fn finish(&mut self, ticket: Ticket) {
        if let Some(node) = self.nodes.remove(&ticket) {
            self.candidates.extend(node.followers);
        }
    }

    /// Finds the queue on which a command can start now, or a predecessor that is in its way.
    fn route(&self, node: &Node<T>) -> Route {
        let queue = match (node.class, self.overlap) {
            (Class::Launch, _) | (_, Overlap::Never) => QueueId::Main,
            // It takes effect as it is submitted, so no queue can make it wait for a predecessor.
            (Class::Instant, _) => {
                return match self.unfinished_predecessors(node).next() {
                    Some((predecessor, _)) => Route::WaitFor(predecessor),
                    None => Route::StartOn(QueueId::Memory),
                };
            }
            (Class::Queued { own_queue, bytes }, Overlap::From(overlapped_bytes)) => {
                // A second busy queue costs an extra poll, which a small command is not worth.
                if bytes < overlapped_bytes && self.is_next_on_main_queue(node) {
                    QueueId::Main
                } else {
                    own_queue
                }
            }
        };

        // Predecessors on `queue` are no obstacle, since it runs in order. Of the others, one that
        // has not started is waited for first: its start may let this command join the main queue.
        let mut first_on_other_queue = None;
        for (ticket, predecessor) in self.unfinished_predecessors(node) {
            let Some(its_queue) = predecessor.queue else { return Route::WaitFor(ticket) };
            if its_queue != queue && first_on_other_queue.is_none() {
                first_on_other_queue = Some(ticket);
            }
        }
        match first_on_other_queue {
            Some(ticket) => Route::WaitFor(ticket),
            None => Route::StartOn(queue),
        }
    }

    /// Whether a command could join the main queue now without being delayed by it. That is so if
    /// the queue is empty or ends with one of its predecessors, and all of its unfinished
    /// predecessors are on that queue.
    fn is_next_on_main_queue(&self, node: &Node<T>) -> bool {
        if let Some(last_on_main) = self.queues[QueueId::Main as usize].last()
            && !node.predecessors.contains(&last_on_main)
        {
            return false;
        }
        self.unfinished_predecessors(node)
            .all(|(_, predecessor)| predecessor.queue == Some(QueueId::Main))
    }

    /// Those of a command's predecessors that have not finished. A finished one has no node any
    /// more.
    fn unfinished_predecessors<'a>(
        &'a self,
        node: &'a Node<T>,
    ) -> impl Iterator<Item = (Ticket, &'a Node<T>)> {
        node.predecessors.iter().filter_map(|&ticket| {
            let predecessor = self.nodes.get(&ticket)?;
            Some((ticket, &**predecessor))
        })
    }
}
