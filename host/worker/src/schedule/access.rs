//! Works out which earlier commands a command must come after, from what each reads and writes.
//!
//! A *view* is a part of a buffer with an id of its own, and a use of it counts as a use of the
//! whole buffer. A *shared buffer* lives in memory that the host maps too.

use std::collections::BTreeMap;

use gpuhost_plugin_api::backend::{Command, ResourceId};
use gpuhost_plugin_api::wire::Access;

use super::Tickets;
use crate::protocol::Ticket;
use crate::views::Views;

/// The commands that have last used each resource.
#[derive(Default)]
pub struct Accesses {
    /// The users of a view are listed under its whole buffer.
    users: BTreeMap<ResourceId, Users>,
    views: Views,
    /// The attached memory that each shared buffer lives in.
    backing_memory: BTreeMap<ResourceId, ResourceId>,
}

/// The last command that wrote a resource, and those that have read it since.
#[derive(Default)]
struct Users {
    writer: Option<Ticket>,
    readers: Vec<Ticket>,
}

impl Accesses {
    /// Records a command, and returns the unfinished commands that it must come after.
    pub fn add(
        &mut self,
        ticket: Ticket,
        command: &Command,
        is_unfinished: impl Fn(Ticket) -> bool,
    ) -> Tickets {
        // These commands say which memory a new id stands for.
        match *command {
            Command::CreateView { id, buffer, .. } => self.views.add(id, buffer),
            Command::CreateShared { id, memory, .. } => {
                self.backing_memory.insert(id, memory);
            }
            _ => {}
        }
        // A download of a shared buffer into its own memory counts as a write, because OpenCL
        // demands that nothing else uses the buffer meanwhile.
        let reads_into_itself = self.reads_into_own_memory(command);

        // Every use comes after the last writer. All but plain reads come after the readers too.
        let mut predecessors = Tickets::new();
        command.accesses(|id, access| {
            let users = self.users.entry(self.views.whole(id)).or_default();
            predecessors.extend(users.writer);
            if access == Access::Frees {
                // The readers stay listed, since `id` may be only a view, whose buffer lives on.
                predecessors.extend(users.readers.iter().copied());
                self.forget(id);
            } else if access.is_exclusive() || reads_into_itself {
                predecessors.extend(users.readers.drain(..));
                users.writer = Some(ticket);
            } else {
                users.add_reader(ticket, &is_unfinished);
            }
        });

        // A command that uses one resource twice has found itself among its users.
        predecessors.dedup();
        predecessors.retain(|&mut earlier| earlier != ticket && is_unfinished(earlier));
        predecessors
    }

    /// Whether the command downloads a shared buffer into the memory that the buffer lives in.
    fn reads_into_own_memory(&self, command: &Command) -> bool {
        let Command::Read { from, to } = command else { return false };
        self.backing_memory.get(&from.memory()) == Some(&to.memory)
    }

    fn forget(&mut self, id: ResourceId) {
        self.users.remove(&id);
        self.views.remove(id);
        self.backing_memory.remove(&id);
    }
}

impl Users {
    /// Records a command that reads the resource. A buffer that is only ever read would collect
    /// readers without end, so finished ones are cleared whenever the list would have to grow.
    fn add_reader(&mut self, ticket: Ticket, is_unfinished: impl Fn(Ticket) -> bool) {
        if self.readers.len() == self.readers.capacity() {
            self.readers.retain(|&reader| is_unfinished(reader));
            // With half of the list free, the next clearing is far enough away to stay cheap.
            self.readers.reserve(self.readers.len());
        }
        self.readers.push(ticket);
    }
}
