//! What the host does when a [`Context`](gpuhost_plugin_api::Context) is called.
//!
//! Every call starts at [`ContextHandle::context`], which refuses a forked child.

use std::sync::Arc;

use bytesize::ByteSize;
use gpuhost_plugin_api::backend::{Command, Reply, ResourceId, SharedMemory, Span};
use gpuhost_plugin_api::interface::Interface;
use gpuhost_plugin_api::wire::{BuildOutcome, ContextApi, ContextTasks, Object, Resource};
use gpuhost_plugin_api::{DeviceId, DeviceInfo, Error, ErrorKind, Result, Source};
use gpuhost_system::fork::ProcessLocal;
use gpuhost_worker::protocol::{LeaseId, Ticket};

use super::accounts::{CallKind, Shortage};
use super::connection::Held;
use super::context::DeviceContext;
use super::ledger::{Owner, Report};
use super::link::{Link, OwnedLink};
use crate::caller::this_thread;

/// A context as one lease gave it out. It goes on working after that lease has ended.
pub struct ContextHandle {
    context: ProcessLocal<Arc<DeviceContext>>,
    lease: LeaseId,
    /// See [`DeviceContext::users`]. The host's own handles have none.
    user: Option<Arc<()>>,
}

/// A call that is under way, and so counts as its lease's work.
pub(super) struct Call<'a> {
    pub context: &'a DeviceContext,
    pub owner: Owner,
    kind: CallKind,
    /// A ticket that none of its commands comes after, if one is known before the latest of all.
    pub last: Option<Ticket>,
}

impl<'a> Call<'a> {
    fn begin(context: &'a DeviceContext, owner: Owner, kind: CallKind) -> Self {
        context.connection.watchdog.accounts().begin_call(owner.lease, kind);
        Call { context, owner, kind, last: None }
    }

    fn link(&self) -> Result<OwnedLink<'a>> {
        Ok(OwnedLink { link: self.context.connection.link()?, owner: self.owner })
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        let connection = &self.context.connection;
        let last = self.last.or_else(|| connection.opened().map(Link::last));
        connection.watchdog.accounts().end_call(self.owner.lease, self.kind, last);
    }
}

impl ContextHandle {
    pub fn new(context: Arc<DeviceContext>, lease: LeaseId, user: Option<Arc<()>>) -> Self {
        ContextHandle { context: ProcessLocal::new(context), lease, user }
    }

    pub(super) fn context(&self) -> Result<&Arc<DeviceContext>> {
        self.context.get().ok_or_else(|| Error::inherited("device's context"))
    }

    /// Who makes a call on the context itself.
    pub(super) fn caller(&self) -> Result<Owner> {
        let thread = this_thread();
        let lease =
            self.context()?.connection.watchdog.accounts().lease_of_call(self.lease, thread);
        Ok(Owner { lease, thread })
    }

    /// A call that is made on the context itself.
    pub(super) fn begin(&self, kind: CallKind) -> Result<Call<'_>> {
        Ok(Call::begin(self.context()?, self.caller()?, kind))
    }

    /// A call that is made through a kernel, a buffer or an image, and names `memory`.
    fn begin_on(&self, memory: &mut [ResourceId]) -> Result<Call<'_>> {
        let (context, thread) = (self.context()?, this_thread());
        let watchdog = &context.connection.watchdog;
        let ledger = watchdog.ledger();
        for id in &mut *memory {
            *id = ledger.whole(*id);
        }
        drop(ledger);
        let lease = watchdog.accounts().lease_of_command(self.lease, thread, memory);
        Ok(Call::begin(context, Owner { lease, thread }, CallKind::Commands))
    }

    /// Returns the error of a report, and notes that the caller has it.
    fn deliver(&self, report: Option<Report>) -> Result<()> {
        let Some(report) = report else { return Ok(()) };
        self.context()?.connection.watchdog.ledger().note_returned(&report);
        Err(report.error)
    }

    /// Drops the launches up to a ticket. With `is_own`, those of this thread are its own to drop.
    pub(super) fn cancel_launches(&self, up_to: Ticket, is_own: bool) -> Result<()> {
        let connection = &self.context()?.connection;
        let Some(link) = connection.opened() else { return connection.alive() };
        let (thread, up_to) = (this_thread(), up_to.min(link.last()));
        let lease = connection.watchdog.accounts().cancelled_lease(self.lease, thread);
        if is_own {
            connection.watchdog.ledger().note_own_cancel(Owner { lease, thread }, up_to);
        }
        link.cancel(lease, up_to)
    }
}

fn out_of_memory(device: &str, bytes: u64, Shortage { held, limit, is_booked }: Shortage) -> Error {
    let (whose, first) = match is_booked {
        true => ("that the lease booked", "Book more memory"),
        false => ("that the device has", "Drop buffers"),
    };
    let [bytes, held, limit] = [bytes, held, limit].map(ByteSize);
    let message = format!(
        "cannot allocate {bytes} on {device}: the context holds {held} of the {limit} {whose}"
    );
    Error::new(ErrorKind::OutOfMemory, message)
        .with_advice(format!("{first}, or split the work into smaller pieces."))
}

/// Room for a buffer or an image.
struct Reserved {
    id: ResourceId,
    held: Option<Arc<Held>>,
    context: ProcessLocal<Arc<DeviceContext>>,
}

impl Resource for Reserved {
    fn id(&self) -> Result<ResourceId> {
        Ok(self.id)
    }
}

impl Drop for Reserved {
    fn drop(&mut self) {
        drop(self.held.take());
        if let Some(context) = self.context.get()
            && let Some(direct) = &context.transfers.direct
        {
            direct.release(self.id);
        }
    }
}

impl ContextApi for ContextHandle {
    fn device(&self) -> Result<(DeviceId, DeviceInfo)> {
        Ok((*self.context()?.target.shown).clone())
    }

    fn alive(&self) -> Result<()> {
        self.context()?.connection.alive()
    }

    fn available_memory(&self) -> Result<u64> {
        self.alive()?;
        let lease = self.caller()?.lease;
        Ok(self.context()?.connection.watchdog.accounts().nearest_limit(lease).available())
    }

    fn reserve(&self, bytes: u64) -> Result<Arc<dyn Resource>> {
        self.alive()?;
        let context = self.context()?;
        let reserved = context.connection.reserve(self.caller()?.lease, bytes);
        let held = reserved.map_err(|it| out_of_memory(&context.target.name(), bytes, it))?;
        let context = ProcessLocal::new(context.clone());
        Ok(Arc::new(Reserved { id: held.id, held: Some(held), context }))
    }

    fn share(&self, bytes: usize) -> Result<(ResourceId, SharedMemory)> {
        let call = self.begin(CallKind::Commands)?;
        call.context.connection.share(bytes)
    }

    fn build(&self, source: &Source) -> Result<(Arc<dyn Resource>, BuildOutcome)> {
        self.alive()?;
        let call = self.begin(CallKind::Build)?;
        let (program, outcome) = call.context.programs.build(source)?;
        Ok((program, outcome))
    }

    fn submit(&self, command: &Command) -> Result<u64> {
        let mut memory = Vec::new();
        command.accesses(|id, _| memory.push(id));
        let mut call = self.begin_on(&mut memory)?;
        if let Command::Launch(launch) = command {
            let mut accounts = call.context.connection.watchdog.accounts();
            if accounts.is_stopped(call.owner.lease) {
                return Err(Error::new(ErrorKind::Cancelled, "the request was stopped"));
            }
            accounts.programs.note_launch(call.owner.lease, launch.program);
        }
        let ticket = call.link()?.submit(command)?;
        call.last = Some(ticket);
        Ok(ticket)
    }

    fn call(&self, command: &Command) -> Result<Reply> {
        let call = self.begin_on(&mut [])?;
        match (command, &call.context.transfers.direct) {
            (Command::Native(_), _) => call.context.lend_native()?,
            (&Command::CreateView { id, buffer, .. }, _) => {
                let mut ledger = call.context.connection.watchdog.ledger();
                let whole = ledger.whole(buffer);
                ledger.wholes.insert(id, whole);
            }
            (&Command::CreateBuffer { id, len, zeroed }, Some(direct)) => {
                if let Some(reply) = direct.create(id, len, zeroed) {
                    return Ok(reply);
                }
            }
            (&Command::CreateImage { format, .. } | &Command::CreateVolume { format, .. }, _) => {
                call.context.formats.require_right(call.link()?.link, format)?;
            }
            _ => {}
        }
        let link = call.link()?.link;
        match link.call(command)? {
            Reply::Formats(listed) => {
                call.context.formats.right_among(link, listed).map(Reply::Formats)
            }
            reply => Ok(reply),
        }
    }

    fn write(&self, to: Span, data: &[u8], pitch: usize) -> Result<()> {
        let mut call = self.begin_on(&mut [to.memory()])?;
        call.last = Some(call.context.transfers.write(call.link()?, to, data, pitch)?);
        Ok(())
    }

    fn read(&self, from: Span, data: &mut [u8], pitch: usize) -> Result<()> {
        let call = self.begin_on(&mut [from.memory()])?;
        let tickets = call.context.transfers.read(call.link()?, from, data, pitch)?;
        let mut first_error = Ok(());
        for ticket in tickets {
            let report = call.context.connection.watchdog.ledger().report_on(ticket);
            first_error = first_error.and(self.deliver(report));
        }
        first_error
    }

    fn wait(&self, ticket: u64, block: bool) -> Result<bool> {
        let link = self.context()?.connection.opened();
        if !block && !link.map_or(Ok(true), |link| link.poll(ticket))? {
            return Ok(false);
        }
        self.deliver(self.report(ticket, false)?).map(|()| true)
    }

    fn finish(&self) -> Result<()> {
        self.deliver(self.report(self.latest()?, true)?)
    }

    fn cancel(&self) -> Result<()> {
        self.cancel_launches(Ticket::MAX, true)
    }

    fn extension(&self, name: &str, revision: u32) -> Result<Option<Object>> {
        if (name, revision) != (<dyn ContextTasks>::NAME, <dyn ContextTasks>::REVISION) {
            return Ok(None);
        }
        let twin = ContextHandle::new(self.context()?.clone(), self.lease, self.user.clone());
        Ok(Some(Object::new::<dyn ContextTasks>(&(Arc::new(twin) as _))))
    }
}
