//! Which earlier commands each one comes after, by what they read and write.

use std::collections::BTreeMap;

use gpuhost_plugin_api::backend::{Command, ResourceId};
use gpuhost_plugin_api::wire::Access;

use super::Tickets;
use crate::protocol::Ticket;

#[derive(Default)]
pub struct Accesses {
    users: BTreeMap<ResourceId, Users>,
    /// The whole buffer that each view is part of.
    wholes: BTreeMap<ResourceId, ResourceId>,
    /// The attached memory that each shared buffer lives in.
    homes: BTreeMap<ResourceId, ResourceId>,
}

/// The last command that wrote something, and those that have read it since.
#[derive(Default)]
struct Users {
    writer: Option<Ticket>,
    readers: Vec<Ticket>,
}

impl Accesses {
    /// Notes a command, and returns the unfinished commands that it comes after.
    pub fn add(
        &mut self,
        ticket: Ticket,
        command: &Command,
        is_unfinished: impl Fn(Ticket) -> bool,
    ) -> Tickets {
        if let Command::CreateView { id, buffer, .. } = *command {
            self.wholes.insert(id, self.whole(buffer));
        }
        if let Command::CreateShared { id, memory, .. } = *command {
            self.homes.insert(id, memory);
        }
        // OpenCL demands exclusive use of a buffer that is read into its own memory.
        let reads_into_itself = matches!(*command,
            Command::Read { from, to } if self.homes.get(&from.memory()) == Some(&to.memory));

        let mut after = Tickets::new();
        command.accesses(|id, access| {
            let users = self.users.entry(self.whole(id)).or_default();
            after.extend(users.writer);
            if access == Access::Frees {
                after.extend(users.readers.iter().copied());
                self.users.remove(&id);
                self.wholes.remove(&id);
                self.homes.remove(&id);
            } else if access.is_exclusive() || reads_into_itself {
                after.extend(users.readers.drain(..));
                users.writer = Some(ticket);
            } else {
                users.add_reader(ticket, &is_unfinished);
            }
        });
        after.dedup();
        after.retain(|&mut earlier| earlier != ticket && is_unfinished(earlier));
        after
    }

    fn whole(&self, id: ResourceId) -> ResourceId {
        self.wholes.get(&id).copied().unwrap_or(id)
    }
}

impl Users {
    /// Finished readers are cleared whenever the list would otherwise grow.
    fn add_reader(&mut self, ticket: Ticket, is_unfinished: impl Fn(Ticket) -> bool) {
        if self.readers.len() == self.readers.capacity() {
            self.readers.retain(|&reader| is_unfinished(reader));
            self.readers.reserve(self.readers.len());
        }
        self.readers.push(ticket);
    }
}
