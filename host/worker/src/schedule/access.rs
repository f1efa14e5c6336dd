//! What each command reads and writes, and so which earlier ones it comes after.

use std::collections::BTreeMap;

use gpuhost_plugin_api::backend::{Argument, Command, ResourceId};

use super::{QueueId, Tickets};
use crate::protocol::{Ticket, memory_in};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Class {
    Launch,
    /// It has this queue of its own, and moves this many bytes over the link.
    Queued(QueueId, usize),
    /// It takes effect as it is submitted, so what it comes after must have finished.
    Instant,
}

#[derive(Default)]
pub struct Accesses {
    users: BTreeMap<ResourceId, Users>,
    /// The whole buffer that each view is part of.
    wholes: BTreeMap<ResourceId, ResourceId>,
    read_only: BTreeMap<ResourceId, Vec<Vec<bool>>>,
}

/// The last command that wrote something, and those that have read it since.
#[derive(Default)]
struct Users {
    writer: Option<Ticket>,
    readers: Vec<Ticket>,
    /// Launches keep their order, so the last stands for all.
    reading_launch: Option<Ticket>,
}

impl Users {
    fn all(&self) -> impl Iterator<Item = Ticket> {
        self.readers.iter().copied().chain(self.writer).chain(self.reading_launch)
    }
}

impl Accesses {
    pub fn describe(&mut self, program: ResourceId, read_only: Vec<Vec<bool>>) {
        self.read_only.insert(program, read_only);
    }

    /// Notes a command, and returns its class and the unfinished commands that it comes after.
    pub fn add(
        &mut self,
        ticket: Ticket,
        command: &Command,
        is_unfinished: impl Fn(Ticket) -> bool,
    ) -> (Class, Tickets) {
        let (mut after, is_launch) = (Tickets::new(), matches!(command, Command::Launch(_)));
        let Accesses { users, wholes, read_only } = self;
        let whole = |id| wholes.get(&id).copied().unwrap_or(id);
        let mut note = |id: ResourceId, writes: bool| {
            let users = users.entry(whole(id)).or_default();
            if writes {
                after.extend(users.all());
                users.readers.clear();
                (users.writer, users.reading_launch) = (Some(ticket), None);
            } else if is_launch {
                after.extend(users.writer);
                users.reading_launch = Some(ticket);
            } else {
                after.extend(users.writer);
                if users.readers.len() == users.readers.capacity() {
                    users.readers.retain(|&it| is_unfinished(it));
                    users.readers.reserve(users.readers.len());
                }
                users.readers.push(ticket);
            }
        };
        let mut on_device = |from: Option<ResourceId>, to| {
            from.into_iter().for_each(|from| note(from, false));
            note(to, true);
            Class::Queued(QueueId::Memory, 0)
        };
        let class = match command {
            Command::Copy { from, to } => on_device(Some(memory_in(from)), memory_in(to)),
            Command::CopyRegion { from, to, .. } => on_device(Some(from.memory), to.memory),
            Command::Fill { span, .. } => on_device(None, memory_in(span)),
            Command::CreateBuffer { id, .. }
            | Command::CreateImage { id, .. }
            | Command::CreateVolume { id, .. } => on_device(None, *id),
            // The host keeps the transfers of one piece of staging memory apart.
            Command::Write { to, from } => {
                note(from.memory, false);
                note(memory_in(to), true);
                Class::Queued(QueueId::Upload, to.size())
            }
            Command::Read { from, to } => {
                note(to.memory, false);
                note(memory_in(from), false);
                Class::Queued(QueueId::Download, from.size())
            }
            Command::Launch(launch) => {
                let inputs = read_only.get(&launch.program).and_then(|it| it.get(launch.kernel));
                for (index, argument) in launch.arguments.iter().enumerate() {
                    if let Argument::Memory(id) = argument {
                        note(*id, inputs.and_then(|it| it.get(index)) != Some(&true));
                    }
                }
                note(launch.program, false);
                launch.timer.into_iter().for_each(|timer| note(timer, true));
                Class::Launch
            }
            Command::Marker => Class::Launch,
            Command::Elapsed(timer) => {
                note(*timer, false);
                Class::Instant
            }
            Command::CreateView { id, buffer, .. } => {
                let whole = whole(*buffer);
                wholes.insert(*id, whole);
                Class::Instant
            }
            Command::Release(id) => {
                after.extend(users.get(&whole(*id)).into_iter().flat_map(Users::all));
                let _ = (users.remove(id), wholes.remove(id), read_only.remove(id));
                Class::Instant
            }
            _ => Class::Instant,
        };
        after.dedup();
        after.retain(|&mut it| it != ticket && is_unfinished(it));
        (class, after)
    }
}
