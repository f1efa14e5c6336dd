//! Runs the schedule against a model of a device whose queues advance in any order.

use std::collections::VecDeque;

use gpuhost_plugin_api::backend::{Argument, Launch, ResourceId, Span, Staging};
use proptest::prelude::*;

use super::*;

const PROGRAM: ResourceId = ResourceId(100);
const BUFFERS: usize = 4;
/// A turn below the number of queues advances that queue. Any other adds the next command.
const KINDS_OF_TURN: usize = 8;

/// Each buffer has staging memory of its own, as a host buffer does.
fn staging(buffer: usize) -> Staging {
    Staging { memory: ResourceId(200 + buffer as u64), offset: 0 }
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    Write,
    Read,
    Copy,
    Launch,
}

/// A command that may read one buffer and write one, and that the driver may refuse.
#[derive(Clone, Debug)]
struct Step {
    command: Command,
    reads: Option<usize>,
    writes: Option<usize>,
    is_refused: bool,
}

impl AsRef<Command> for Step {
    fn as_ref(&self) -> &Command {
        &self.command
    }
}

/// A command that reads the buffer `from` and writes the buffer `to`, as far as its kind does.
fn command(kind: Kind, from: usize, to: usize, len: usize) -> Command {
    let id = |buffer| ResourceId(buffer as u64);
    let span = |buffer| Span::Bytes { buffer: id(buffer), offset: 0, len };
    match kind {
        Kind::Write => Command::Write { to: span(to), from: staging(to) },
        Kind::Read => Command::Read { from: span(from), to: staging(from) },
        Kind::Copy => Command::Copy { from: span(from), to: span(to) },
        Kind::Launch => Command::Launch(Launch {
            program: PROGRAM,
            kernel: 0,
            dimensions: 1,
            global: [1; 3],
            offset: [0; 3],
            local: None,
            arguments: [Argument::Memory(id(from)), Argument::Memory(id(to))].into(),
            timer: None,
        }),
    }
}

/// A random command on the model's few buffers, which the driver refuses one time in five.
fn any_step() -> impl Strategy<Value = Step> {
    let kinds = vec![Kind::Write, Kind::Read, Kind::Copy, Kind::Launch, Kind::Launch];
    let parts = (
        prop::sample::select(kinds),
        0..BUFFERS,
        0..BUFFERS,
        1..20usize,
        prop::bool::weighted(0.2),
    );
    parts.prop_map(|(kind, from, to, len, is_refused)| {
        let (reads, writes) = match kind {
            Kind::Write => (None, Some(to)),
            Kind::Read => (Some(from), None),
            Kind::Copy | Kind::Launch => (Some(from), Some(to)),
        };
        Step { command: command(kind, from, to, len), reads, writes, is_refused }
    })
}

fn any_overlap() -> impl Strategy<Value = Overlap> {
    prop::sample::select(vec![Overlap::Never, Overlap::From(10), Overlap::From(usize::MAX)])
}

/// The device's memory, in which each buffer holds the ticket of the command that last wrote it.
#[derive(Debug, Default, PartialEq)]
struct Memory {
    buffers: [Ticket; BUFFERS],
    /// What each command that has run found in the buffer that it read, and in the one it wrote.
    seen: BTreeMap<Ticket, [Option<Ticket>; 2]>,
}

impl Memory {
    /// Runs a command: notes what it finds in its buffers, and leaves its ticket in the one it
    /// writes.
    fn run(&mut self, ticket: Ticket, step: &Step) {
        let read = step.reads.map(|buffer| self.buffers[buffer]);
        let overwritten = step.writes.map(|buffer| self.buffers[buffer]);
        self.seen.insert(ticket, [read, overwritten]);
        if let Some(buffer) = step.writes {
            self.buffers[buffer] = ticket;
        }
    }

    fn has_run(&self, ticket: Ticket) -> bool {
        self.seen.contains_key(&ticket)
    }
}

proptest! {
    #[test]
    fn however_the_queues_advance_every_command_sees_what_it_would_in_order(
        steps in prop::collection::vec(any_step(), 1..60),
        random_turns in prop::collection::vec(0..KINDS_OF_TURN, 0..150),
        overlap in any_overlap(),
    ) {
        let mut in_order = Memory::default();
        for (ticket, step) in (1..).zip(&steps) {
            if !step.is_refused {
                in_order.run(ticket, step);
            }
        }

        let mut schedule = Schedule::new(overlap);
        let mut memory = Memory::default();
        let mut queues = <[VecDeque<(Ticket, Step)>; 4]>::default();
        let mut ended = BTreeSet::new();
        let mut arriving = (1..).zip(steps.iter().cloned());
        let turns_to_finish = (0..KINDS_OF_TURN).cycle().take(KINDS_OF_TURN * (steps.len() + 1));

        for turn in random_turns.into_iter().chain(turns_to_finish) {
            if let Some(&queue) = QueueId::ALL.get(turn) {
                if let Some((ticket, step)) = queues[turn].pop_front() {
                    memory.run(ticket, &step);
                }
                schedule.retire(queue, queues[turn].len(), |ticket| _ = ended.insert(ticket));
            } else if let Some((ticket, step)) = arriving.next() {
                schedule.add(ticket, step);
            }

            while let Some((ticket, queue, step)) = schedule.next(2) {
                let is_running = !step.is_refused;
                schedule.started(ticket, queue, is_running, |ticket| _ = ended.insert(ticket));
                if is_running {
                    queues[queue as usize].push_back((ticket, step));
                }
            }

            prop_assert!((1..=schedule.finished()).all(|ticket| ended.contains(&ticket)));
            for &ticket in &ended {
                prop_assert!(memory.has_run(ticket) || !in_order.has_run(ticket));
            }
        }
        prop_assert_eq!(schedule.finished(), steps.len() as Ticket);
        prop_assert_eq!(memory, in_order);
    }
}

/// Schedules the commands, and returns those that start while the device finishes none, with their
/// queues. The main queue has room for one launch.
fn started(commands: impl IntoIterator<Item = Command>) -> Vec<(Ticket, QueueId)> {
    let mut schedule = Schedule::new(Overlap::From(0));
    for (ticket, command) in (1..).zip(commands) {
        schedule.add(ticket, Step { command, reads: None, writes: None, is_refused: false });
    }

    let window = 1;
    let mut started = Vec::new();
    while let Some((ticket, queue, step)) = schedule.next(window) {
        let is_running = Class::of(&step.command) != Class::Instant;
        schedule.started(ticket, queue, is_running, drop);
        started.push((ticket, queue));
    }
    started
}

#[test]
fn transfers_pass_a_kernel_only_if_it_is_not_given_their_memory() {
    let launch = |from, to| command(Kind::Launch, from, to, 8);
    let read = |buffer| command(Kind::Read, buffer, 0, 8);
    let write = |buffer| command(Kind::Write, 0, buffer, 8);
    assert_eq!(
        started([launch(0, 1), launch(0, 1), read(3), write(2), read(0), write(0), read(1)]),
        [(1, QueueId::Main), (3, QueueId::Download), (4, QueueId::Upload)]
    );
}

#[test]
fn a_read_into_a_buffers_own_memory_overlaps_no_other_read_of_it() {
    let share = Command::CreateShared { id: ResourceId(0), memory: staging(0).memory, len: 8 };
    let read = command(Kind::Read, 0, 1, 8);
    let copy = command(Kind::Copy, 0, 1, 8);
    assert_eq!(started([copy.clone(), read.clone()]).len(), 2);
    assert_eq!(started([share, copy, read]), [(1, QueueId::Memory), (2, QueueId::Memory)]);
}
