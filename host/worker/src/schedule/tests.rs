use gpuhost_plugin_api::backend::{Argument, Launch, ResourceId, Span, Staging};
use proptest::prelude::*;

use super::*;

const PROGRAM: ResourceId = ResourceId(100);

/// Each buffer has staging memory of its own, as a host buffer does.
fn staging(buffer: usize) -> Staging {
    Staging { memory: ResourceId(200 + buffer as u64), offset: 0 }
}

/// A command that reads one of four buffers and writes one, and that the driver may refuse.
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

fn step(kind: u8, from: usize, to: usize, len: usize, is_refused: bool) -> Step {
    let span = |buffer| Span::Bytes { buffer: ResourceId(buffer as u64), offset: 0, len };
    let arguments = [from, to].map(|it| Argument::Memory(ResourceId(it as u64))).into();
    let (global, offset) = ([1; 3], [0; 3]);
    let launch = Launch {
        program: PROGRAM,
        kernel: 0,
        dimensions: 1,
        global,
        offset,
        local: None,
        arguments,
        timer: None,
    };
    let (command, reads, writes) = match kind {
        0 => (Command::Write { to: span(to), from: staging(to) }, None, Some(to)),
        1 => (Command::Read { from: span(from), to: staging(from) }, Some(from), None),
        2 => (Command::Copy { from: span(from), to: span(to) }, Some(from), Some(to)),
        _ => (Command::Launch(launch), Some(from), Some(to)),
    };
    Step { command, reads, writes, is_refused }
}

/// Notes which command's value this one saw, and leaves its own.
fn run(
    ticket: Ticket,
    step: &Step,
    memory: &mut [Ticket; 4],
    seen: &mut BTreeMap<Ticket, [Option<Ticket>; 2]>,
) {
    seen.insert(ticket, [step.reads, step.writes].map(|it| Some(memory[it?])));
    step.writes.into_iter().for_each(|it| memory[it] = ticket);
}

proptest! {
    #[test]
    fn however_the_queues_advance_every_command_sees_what_it_would_in_order(
        steps in prop::collection::vec((0..5u8, 0..4usize, 0..4usize, 1..20usize, prop::bool::weighted(0.2)), 1..60),
        turns in prop::collection::vec(0..8usize, 0..150),
        overlap in prop::sample::select(&[Overlap::Never, Overlap::From(10), Overlap::From(usize::MAX)][..]),
    ) {
        let steps: Vec<_> = (1..).zip(steps.into_iter().map(|it| step(it.0, it.1, it.2, it.3, it.4))).collect();
        let (mut in_order, mut expected) = ([0; 4], BTreeMap::new());
        steps.iter().filter(|it| !it.1.is_refused).for_each(|(ticket, step)| run(*ticket, step, &mut in_order, &mut expected));

        let (mut schedule, mut memory, mut seen) = (Schedule::new(overlap), [0; 4], BTreeMap::new());
        let (mut queues, mut over) = (<[VecDeque<(Ticket, Step)>; 4]>::default(), BTreeSet::new());
        let mut arriving = steps.iter().cloned();
        for turn in turns.into_iter().chain((0..8).cycle().take(8 * steps.len() + 8)) {
            match QueueId::ALL.get(turn) {
                None => arriving.next().into_iter().for_each(|(ticket, step)| schedule.add(ticket, step)),
                Some(&queue) => {
                    queues[turn].pop_front().into_iter().for_each(|(ticket, step)| run(ticket, &step, &mut memory, &mut seen));
                    schedule.retire(queue, queues[turn].len(), |ticket| _ = over.insert(ticket));
                }
            }
            while let Some((ticket, queue, step)) = schedule.next(2) {
                schedule.started(ticket, queue, !step.is_refused, |ticket| _ = over.insert(ticket));
                queues[queue as usize].extend((!step.is_refused).then_some((ticket, step)));
            }
            prop_assert!((1..=schedule.finished()).all(|it| over.contains(&it)));
            prop_assert!(over.iter().all(|it| seen.contains_key(it) || !expected.contains_key(it)));
        }
        prop_assert_eq!((schedule.finished(), memory, seen), (steps.len() as Ticket, in_order, expected));
    }
}

/// The commands that start while none finishes, with their queues.
fn started(commands: impl IntoIterator<Item = Command>) -> Vec<(Ticket, QueueId)> {
    let mut schedule = Schedule::new(Overlap::From(0));
    for (ticket, command) in (1..).zip(commands) {
        schedule.add(ticket, Step { command, reads: None, writes: None, is_refused: false });
    }
    let mut started = Vec::new();
    while let Some((ticket, queue, step)) = schedule.next(1) {
        let is_running = Class::of(&step.command) != Class::Instant;
        schedule.started(ticket, queue, is_running, drop);
        started.push((ticket, queue));
    }
    started
}

#[test]
fn transfers_pass_a_kernel_only_if_it_is_not_given_their_memory() {
    let steps = [(3, 0, 1), (3, 0, 1), (1, 3, 0), (0, 0, 2), (1, 0, 0), (0, 0, 0), (1, 1, 0)];
    let commands = steps.map(|(kind, from, to)| step(kind, from, to, 8, false).command);
    assert_eq!(
        started(commands),
        [(1, QueueId::Main), (3, QueueId::Download), (4, QueueId::Upload)]
    );
}

#[test]
fn a_read_into_a_buffers_own_memory_overlaps_no_other_read_of_it() {
    let share = Command::CreateShared { id: ResourceId(0), memory: staging(0).memory, len: 8 };
    let [read, copy] = [1, 2].map(|kind| step(kind, 0, 1, 8, false).command);
    assert_eq!(started([copy.clone(), read.clone()]).len(), 2);
    assert_eq!(started([share, copy, read]), [(1, QueueId::Memory), (2, QueueId::Memory)]);
}
