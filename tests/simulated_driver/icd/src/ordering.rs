//! Ends the process if a strict scenario's commands rely on an order that OpenCL does not promise.
//!
//! PoCL keeps more in order than the specification demands, so such a mistake would otherwise show
//! only on a real card. Each queue, each event and the host have a vector clock, which says how many
//! commands of each queue are known to be over. Only a wait advances the host's: a poll does not.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::{LazyLock, Mutex, PoisonError};

use crate::driver::DRIVER;
use crate::{Handle, complain, mishaps};

type Address = usize;

static STATE: LazyLock<Mutex<State>> = LazyLock::new(Mutex::default);

/// The buffers and images that a command uses.
#[derive(Default)]
pub struct Uses {
    /// Those that it only reads.
    pub reads: Vec<Handle>,
    /// Those that it may write.
    pub writes: Vec<Handle>,
    /// Whether the call returns only once the command has run.
    pub blocks: bool,
}

/// An entry is replaced when a new object takes its address.
#[derive(Default)]
struct State {
    host: Clock,
    queues: HashMap<Address, Clock>,
    events: HashMap<Address, Event>,
    memory: HashMap<Address, Memory>,
    parents: HashMap<Address, Address>,
    arguments: HashMap<Address, BTreeMap<u32, Address>>,
}

#[derive(Clone, Default)]
struct Clock(BTreeMap<Address, u64>);

struct Event {
    clock: Clock,
    was_seen_complete: bool,
}

#[derive(Default)]
struct Memory {
    /// The application's memory that it was made over, if any.
    host: Range<Address>,
    written: Clock,
    used: Clock,
}

impl Clock {
    fn advance_to(&mut self, other: &Clock) {
        for (&queue, &count) in &other.0 {
            let own = self.0.entry(queue).or_default();
            *own = count.max(*own);
        }
    }

    fn has_reached(&self, other: &Clock) -> bool {
        other.0.iter().all(|(queue, count)| self.0.get(queue) >= Some(count))
    }
}

fn if_strict<T: Default>(work: impl FnOnce(&mut State) -> T) -> T {
    if !DRIVER.scenario.strict {
        return T::default();
    }
    work(&mut STATE.lock().unwrap_or_else(PoisonError::into_inner))
}

fn require(holds: bool, mistake: &str) {
    if !holds {
        complain(mistake);
        mishaps::abort();
    }
}

/// Notes a new buffer or image, over `len` bytes of the application's memory at `host`.
pub fn created(memory: Handle, host: Handle, len: usize) {
    if_strict(|state| {
        let host = host.addr()..host.addr() + len;
        state.parents.remove(&memory.addr());
        state.memory.insert(memory.addr(), Memory { host, ..Memory::default() });
    });
}

/// Notes a new sub-buffer.
pub fn created_inside(part: Handle, parent: Handle) {
    if_strict(|state| state.parents.insert(part.addr(), parent.addr()));
}

/// Forgets a buffer or an image, so that a long run does not keep an entry for each.
pub fn released_memory(memory: Handle) {
    if_strict(|state| {
        state.memory.remove(&memory.addr());
        state.parents.remove(&memory.addr());
    });
}

/// Notes a kernel's argument, which may be a buffer or an image if it has a handle's size.
pub fn set_argument(kernel: Handle, index: u32, value: &[u8]) {
    if_strict(|state| {
        let address = value.try_into().map_or(0, usize::from_ne_bytes);
        state.arguments.entry(kernel.addr()).or_default().insert(index, address);
    });
}

/// Forgets the arguments of a kernel that had this address before.
pub fn created_kernel(kernel: Handle) {
    if_strict(|state| state.arguments.remove(&kernel.addr()));
}

/// What a launch of `kernel` uses. It may write through any pointer.
pub fn of_launch(kernel: Handle) -> Uses {
    if_strict(|state| {
        let arguments = state.arguments.get(&kernel.addr()).into_iter().flat_map(BTreeMap::values);
        let writes = arguments.map(|&address| std::ptr::without_provenance_mut(address)).collect();
        Uses { writes, ..Uses::default() }
    })
}

/// What a read of `buffer` into `target` uses. Into its own host memory, that needs exclusive use.
pub fn of_read(buffer: Handle, target: Handle, blocks: bool) -> Uses {
    let is_own = if_strict(|state| {
        state.whole(buffer).is_some_and(|memory| memory.host.contains(&target.addr()))
    });
    let writes = if is_own { vec![buffer] } else { Vec::new() };
    Uses { reads: vec![buffer], writes, blocks }
}

/// Checks and notes a command that was queued. `event` may be null.
pub fn queued(queue: Handle, waits: &[Handle], event: Handle, uses: &Uses) {
    if_strict(|state| {
        let mut clock = state.queues.get(&queue.addr()).cloned().unwrap_or_default();
        clock.advance_to(&state.host);
        for awaited in waits.iter().filter_map(|event| state.events.get(&event.addr())) {
            clock.advance_to(&awaited.clock);
        }
        *clock.0.entry(queue.addr()).or_default() += 1;

        for &handle in uses.reads.iter().chain(&uses.writes) {
            let Some(memory) = state.whole(handle) else { continue };
            let writes = uses.writes.contains(&handle);
            let earlier = if writes { &memory.used } else { &memory.written };
            require(clock.has_reached(earlier), "two queues use memory with no wait between them");
            memory.used.advance_to(&clock);
            if writes {
                memory.written.advance_to(&clock);
            }
        }
        if uses.blocks {
            state.host.advance_to(&clock);
        }
        state.events.insert(event.addr(), Event { clock: clock.clone(), was_seen_complete: false });
        state.queues.insert(queue.addr(), clock);
    });
}

/// Notes that the host has waited for events.
pub fn waited_for(events: &[Handle]) {
    if_strict(|state| {
        for event in events.iter().filter_map(|event| state.events.get(&event.addr())) {
            state.host.advance_to(&event.clock);
        }
    });
}

/// Notes that the host has waited for all of a queue.
pub fn finished(queue: Handle) {
    if_strict(|state| {
        if let Some(clock) = state.queues.get(&queue.addr()) {
            state.host.advance_to(clock);
        }
    });
}

/// Notes that a poll has found an event complete.
pub fn seen_complete(event: Handle) {
    if_strict(|state| {
        if let Some(event) = state.events.get_mut(&event.addr()) {
            event.was_seen_complete = true;
        }
    });
}

/// Checks that an event is not given up on the strength of a poll alone, and forgets it.
pub fn released(event: Handle) {
    if_strict(|state| {
        if let Some(event) = state.events.remove(&event.addr()) {
            let is_sound = !event.was_seen_complete || state.host.has_reached(&event.clock);
            require(is_sound, "a poll of an event was taken for a wait");
        }
    });
}

impl State {
    fn whole(&mut self, handle: Handle) -> Option<&mut Memory> {
        let address = self.parents.get(&handle.addr()).copied().unwrap_or(handle.addr());
        self.memory.get_mut(&address)
    }
}
