//! What the host does when a [`Context`](gpuhost_plugin_api::Context) is called.

use std::iter::{empty, once};
use std::sync::Arc;

use bytesize::ByteSize;
use gpuhost_plugin_api::backend::{Command, Reply, ResourceId, SharedMemory, Span};
use gpuhost_plugin_api::wire::{BuildOutcome, ContextApi, Object, Resource};
use gpuhost_plugin_api::{DeviceId, DeviceInfo, Error, ErrorKind, Result, Source};
use gpuhost_worker::protocol::{LeaseId, Owner, Ticket, memory_in, memory_of};

use super::connection::Held;
use super::context::DeviceContext;
use super::ledger::{Ledger, Shortage, Waited};
use super::link::{Link, OwnedLink};
use super::this_thread;

/// A context as one lease gave it out. It goes on working after that lease has ended.
pub struct ContextHandle {
    pub context: Arc<DeviceContext>,
    pub lease: LeaseId,
    /// See [`DeviceContext::users`]. The host's own handles have none.
    pub _user: Option<Arc<()>>,
}

/// A call that is under way, and so counts as its owner's work.
struct Call<'a> {
    handle: &'a ContextHandle,
    owner: Owner,
    /// The ticket of the command that it leaves unfinished, or of the one that ends last.
    queued: Option<Ticket>,
    /// A ticket that none of its commands comes after, if one is known before the latest of all.
    last: Option<Ticket>,
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        let link = self.handle.opened();
        let last = self.queued.or(self.last).or_else(|| link.map(Link::last));
        let finished = self.queued.and(link).map_or(0, Link::finished);
        self.handle.ledger(|ledger| {
            ledger.end_call(self.owner, last);
            if let Some(ticket) = self.queued {
                ledger.queued(self.owner, ticket, finished);
            }
        });
    }
}

impl Call<'_> {
    fn link(&self) -> Result<OwnedLink<'_>> {
        Ok(OwnedLink { link: self.handle.context.connection.link()?, owner: self.owner })
    }
}

impl ContextHandle {
    fn ledger<T>(&self, access: impl FnOnce(&mut Ledger) -> T) -> T {
        self.context.connection.watchdog.ledger(access)
    }

    fn opened(&self) -> Option<&dyn Link> {
        self.context.connection.opened()
    }

    fn caller(&self) -> Owner {
        self.ledger(|ledger| ledger.caller(self.lease, this_thread()))
    }

    /// A call that is made on the context itself.
    fn begin(&self) -> Call<'_> {
        let owner = self.caller();
        self.ledger(|ledger| ledger.begin_call(owner, empty(), None));
        Call { handle: self, owner, queued: None, last: None }
    }

    /// A call that is made through a kernel, a buffer or an image, and names `memory`.
    fn begin_on(&self, memory: impl Iterator<Item = ResourceId>, is_read: bool) -> Call<'_> {
        let read_after = is_read.then(|| self.opened().map(Link::last)).flatten();
        let owner = self.ledger(|ledger| {
            let memory: Vec<_> = memory.map(|id| ledger.whole(id)).collect();
            let owner = ledger.owner(self.lease, this_thread(), memory.iter().copied());
            ledger.begin_call(owner, memory.iter().copied(), read_after);
            owner
        });
        Call { handle: self, owner, queued: None, last: None }
    }

    fn outcome(&self, listener: Owner, waited: &Waited) -> Result<()> {
        self.ledger(|ledger| ledger.outcome(listener, waited))?;
        // After a fault no more answers are taken, so one that tells of a failure may be unread.
        self.alive()
    }

    fn out_of_memory(&self, bytes: u64, Shortage { held, limit, is_booked }: Shortage) -> Error {
        let (whose, first) = match is_booked {
            true => ("that the lease booked", "Book more memory"),
            false => ("that the device has", "Drop buffers"),
        };
        let ([bytes, held, limit], name) =
            ([bytes, held, limit].map(ByteSize), self.context.target.name());
        let message = format!(
            "cannot allocate {bytes} on {name}: the context holds {held} of the {limit} {whose}"
        );
        Error::new(ErrorKind::OutOfMemory, message)
            .with_advice(format!("{first}, or split the work into smaller pieces."))
    }
}

/// Room for a buffer or an image.
struct Reserved {
    id: ResourceId,
    held: Option<Arc<Held>>,
    context: Arc<DeviceContext>,
}

impl Resource for Reserved {
    fn id(&self) -> Result<ResourceId> {
        Ok(self.id)
    }
}

impl Drop for Reserved {
    fn drop(&mut self) {
        drop(self.held.take());
        self.context.transfers.direct.iter().for_each(|direct| direct.release(self.id));
    }
}

impl ContextApi for ContextHandle {
    fn device(&self) -> Result<(DeviceId, DeviceInfo)> {
        Ok((*self.context.target.shown).clone())
    }

    fn alive(&self) -> Result<()> {
        self.context.connection.alive()
    }

    fn available_memory(&self) -> Result<u64> {
        let caller = self.alive().map(|()| self.caller())?;
        Ok(self.ledger(|ledger| ledger.nearest_limit(caller).available()))
    }

    fn reserve(&self, bytes: u64) -> Result<Arc<dyn Resource>> {
        self.alive()?;
        let reserved = self.context.connection.reserve(self.caller(), bytes);
        let held = reserved.map_err(|shortage| self.out_of_memory(bytes, shortage))?;
        Ok(Arc::new(Reserved { id: held.id, held: Some(held), context: self.context.clone() }))
    }

    fn share(&self, bytes: usize) -> Result<(ResourceId, SharedMemory)> {
        let _call = self.begin();
        self.context.connection.share(bytes)
    }

    fn build(&self, source: &Source) -> Result<(Arc<dyn Resource>, BuildOutcome)> {
        let _call = self.alive().map(|()| self.begin())?;
        let (program, outcome) = self.context.programs.build(source)?;
        Ok((program, outcome))
    }

    fn submit(&self, command: &Command) -> Result<u64> {
        let mut call = self.begin_on(memory_of(command), matches!(command, Command::Read { .. }));
        let ticket = call.link()?.submit(command)?;
        Ok(*call.queued.insert(ticket))
    }

    fn call(&self, command: &Command) -> Result<Reply> {
        let call = self.begin_on(empty(), false);
        match (command, &self.context.transfers.direct) {
            (Command::Native(_), _) => self.context.lend_native()?,
            (&Command::CreateView { id, buffer, .. }, _) => {
                self.ledger(|it| it.add_view(id, buffer))
            }
            (&Command::CreateBuffer { id, len, zeroed }, Some(direct)) => {
                if let Some(reply) = direct.create(id, len, zeroed) {
                    return Ok(reply);
                }
            }
            _ => {}
        }
        call.link()?.link.call(command)
    }

    fn write(&self, to: Span, data: &[u8], pitch: usize) -> Result<()> {
        let mut call = self.begin_on(once(memory_in(&to)), false);
        let link = call.link()?;
        let ticket = self.context.transfers.write(link, to, data, pitch)?;
        // A direct copy queues nothing, and gives a finished ticket that may be another lease's.
        call.queued = Some(ticket).filter(|&it| it > link.link.finished());
        Ok(())
    }

    fn read(&self, from: Span, data: &mut [u8], pitch: usize) -> Result<()> {
        let call = self.begin_on(once(memory_in(&from)), true);
        let link = call.link()?;
        let began_at = link.link.finished();
        let up_to = self.context.transfers.read(link, from, data, pitch)?;
        self.outcome(call.owner, &Waited { began_at, up_to, own: None })
    }

    fn wait(&self, ticket: u64, block: bool) -> Result<bool> {
        let Some(link) = self.opened() else { return self.alive().map(|()| true) };
        let waited =
            Waited { began_at: link.finished(), up_to: ticket, own: Some(ticket..=ticket) };
        if !link.wait(ticket, block)? {
            return Ok(false);
        }
        let waiter = self.ledger(|ledger| ledger.waiter(self.lease, this_thread(), ticket));
        self.outcome(waiter, &waited).map(|()| true)
    }

    fn finish(&self) -> Result<()> {
        let Some(link) = self.opened() else { return self.alive() };
        let (mut call, began_at) = (self.begin(), link.finished());
        let up_to = self.context.mark_native_work(link, call.owner)?.unwrap_or_else(|| link.last());
        call.last = Some(up_to);
        link.wait_all(up_to)?;
        self.outcome(call.owner, &Waited { began_at, up_to, own: None })
    }

    fn cancel(&self) -> Result<()> {
        let Some(link) = self.opened() else { return self.alive() };
        let (thread, tickets) = (this_thread(), link.finished()..=link.last());
        let lease = self.ledger(|ledger| ledger.cancelled_lease(self.lease, thread));
        link.cancel(lease, *tickets.end())?;
        self.ledger(|ledger| ledger.cancelled(lease, thread, tickets));
        Ok(())
    }

    fn extension(&self, _name: &str, _revision: u32) -> Result<Option<Object>> {
        Ok(None)
    }
}
