//! What the host does when a [`Context`](gpuhost_plugin_api::Context) is called.
//!
//! A handle outlives the lease that gave it out. So each call first finds its *owner*: the calling
//! thread, and the lease that the call counts for. That lease's terms then apply to the call.
//!
//! The context's *link* is its way to the open device, and its *accounts* keep each lease's terms,
//! memory and calls. A *report* is the ledger's error for a command whose result is wrong. The
//! ledger must be told when a caller has had that error, since only then can the spoiled memory be
//! made good again.
//!
//! A handle reaches its context only through [`ContextHandle::context`], which fails in a forked
//! child.

use std::sync::Arc;

use bytesize::ByteSize;
use gpuhost_plugin_api::backend::{Command, Reply, ResourceId, SharedMemory, Span};
use gpuhost_plugin_api::interface::Interface;
use gpuhost_plugin_api::wire::{BuildOutcome, ContextApi, ContextTasks, Object, Resource};
use gpuhost_plugin_api::{DeviceId, DeviceInfo, Error, ErrorKind, Result, Source};
use gpuhost_system::fork::ProcessLocal;
use gpuhost_worker::protocol::{LeaseId, Ticket};

use super::accounts::{CallKind, MemoryLimit};
use super::connection::{Connection, Held};
use super::context::DeviceContext;
use super::ledger::{FailureReport, Owner};
use super::link::{Link, NO_TICKET, Submitter};
use crate::caller::this_thread;

/// A context as one lease gave it out. It goes on working after that lease has ended.
pub struct ContextHandle {
    context: ProcessLocal<Arc<DeviceContext>>,
    lease: LeaseId,
    /// See [`DeviceContext::users`]. The host's own handles have none.
    user: Option<Arc<()>>,
}

/// A call that is under way. Until this is dropped, its lease counts as being at work.
struct Call<'a> {
    context: &'a DeviceContext,
    owner: Owner,
    kind: CallKind,
    /// A ticket that none of the call's commands comes after. If it is not set, the context's
    /// latest ticket is used, which may be another caller's.
    last: Option<Ticket>,
}

impl<'a> Call<'a> {
    fn begin(context: &'a DeviceContext, owner: Owner, kind: CallKind) -> Self {
        context.connection.watchdog.accounts().begin_call(owner.lease, kind);
        Call { context, owner, kind, last: None }
    }

    /// The link on which the call queues its commands. This opens the device if need be.
    fn link(&self) -> Result<Submitter<'a>> {
        Ok(Submitter { link: self.context.connection.link()?, owner: self.owner })
    }
}

impl Drop for Call<'_> {
    /// Ends the call in the accounts. They also get its last ticket, so that the lease still counts
    /// as being at work until the device has finished the call's commands.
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

    /// The context. It fails in a forked child, which must not use its parent's worker.
    pub(super) fn context(&self) -> Result<&Arc<DeviceContext>> {
        self.context.get().ok_or_else(|| Error::inherited("device's context"))
    }

    /// The owner of a call that this thread makes on the context itself, such as a build, and not
    /// through a kernel, a buffer or an image.
    pub(super) fn caller(&self) -> Result<Owner> {
        let thread = this_thread();
        let watchdog = &self.context()?.connection.watchdog;
        let lease = watchdog.accounts().lease_of_call(self.lease, thread);
        Ok(Owner { lease, thread })
    }

    /// Begins a call that is made on the context itself.
    fn begin_call(&self, kind: CallKind) -> Result<Call<'_>> {
        Ok(Call::begin(self.context()?, self.caller()?, kind))
    }

    /// Begins a call that is made through a kernel, a buffer or an image.
    ///
    /// The call counts for the lease that has made the `memory` that it uses, if there is one. The
    /// accounts know whole buffers only, so each view in `memory` is first replaced with its
    /// buffer.
    fn begin_call_on(&self, memory: &mut [ResourceId]) -> Result<Call<'_>> {
        let context = self.context()?;
        let watchdog = &context.connection.watchdog;
        let thread = this_thread();

        let ledger = watchdog.ledger();
        for id in memory.iter_mut() {
            *id = ledger.views.whole(*id);
        }
        drop(ledger);

        let lease = watchdog.accounts().lease_of_command(self.lease, thread, memory);
        Ok(Call::begin(context, Owner { lease, thread }, CallKind::Commands))
    }

    /// Waits for one command, and returns a report if its result is wrong. An `Err` means that the
    /// context cannot be used.
    pub(super) fn await_command(&self, ticket: Ticket) -> Result<Option<FailureReport>> {
        let connection = &self.context()?.connection;
        let Some(link) = connection.opened() else {
            // Nothing has been queued, but opening the device may have failed.
            connection.alive()?;
            return Ok(None);
        };

        link.wait(ticket)?;
        Ok(connection.watchdog.ledger().report_on(ticket))
    }

    /// Waits for all commands up to a ticket. Returns a report if the caller's lease has a failure
    /// that it has not been told of. An `Err` means that the context cannot be used.
    pub(super) fn await_all_up_to(&self, ticket: Ticket) -> Result<Option<FailureReport>> {
        let connection = &self.context()?.connection;
        let Some(link) = connection.opened() else {
            // Nothing has been queued, but opening the device may have failed.
            connection.alive()?;
            return Ok(None);
        };

        // As a call, the wait is under the hang timeout of the caller's lease.
        let mut call = self.begin_call(CallKind::Commands)?;
        call.last = Some(ticket);
        link.wait_all(ticket)?;
        Ok(connection.watchdog.ledger().report_for(call.owner.lease))
    }

    /// Returns the error of a report, if there is one, and records that the caller has had it.
    fn deliver(&self, report: Option<FailureReport>) -> Result<()> {
        let Some(report) = report else { return Ok(()) };
        self.context()?.connection.watchdog.ledger().note_returned(&report);
        Err(report.error)
    }

    /// Picks the launches that a cancel by this thread drops: those that its lease has queued so
    /// far. A caller without a lease cancels those of every lease.
    pub(super) fn launches_to_cancel(&self) -> Result<Launches> {
        let connection = &self.context()?.connection;
        let lease = connection.watchdog.accounts().cancelled_lease(self.lease, this_thread());
        let up_to = connection.opened().map_or(NO_TICKET, Link::last);
        Ok(Launches { connection: ProcessLocal::new(connection.clone()), lease, up_to })
    }
}

/// The launches of one lease, or with `None` of every lease, up to a ticket.
pub(super) struct Launches {
    connection: ProcessLocal<Arc<Connection>>,
    lease: Option<LeaseId>,
    up_to: Ticket,
}

impl Launches {
    /// Drops those that the driver does not have yet, and waits for the rest.
    pub(super) fn cancel(&self) -> Result<()> {
        let connection =
            self.connection.get().ok_or_else(|| Error::inherited("device's context"))?;
        match connection.opened() {
            Some(link) => link.cancel(self.lease, self.up_to),
            None => connection.alive(),
        }
    }
}

/// The error for an allocation of `bytes` that would exceed a limit.
fn out_of_memory(device: &str, bytes: u64, exceeded: MemoryLimit) -> Error {
    let (which_limit, remedy) = if exceeded.is_booked {
        ("that the lease booked", "Book more memory")
    } else {
        ("that the device has", "Drop buffers")
    };
    let bytes = ByteSize(bytes);
    let held = ByteSize(exceeded.held);
    let limit = ByteSize(exceeded.limit);

    let message = format!(
        "cannot allocate {bytes} on {device}: the context holds {held} of the {limit} {which_limit}"
    );
    Error::new(ErrorKind::OutOfMemory, message)
        .with_advice(format!("{remedy}, or split the work into smaller pieces."))
}

/// The id and the accounted memory of a buffer or an image.
struct ReservedMemory {
    id: ResourceId,
    /// It is `None` only while this is being dropped.
    held: Option<Arc<Held>>,
    context: ProcessLocal<Arc<DeviceContext>>,
}

impl Resource for ReservedMemory {
    fn id(&self) -> Result<ResourceId> {
        Ok(self.id)
    }
}

impl Drop for ReservedMemory {
    /// Releases the buffer or image. A *direct* buffer, which lives in memory that the host shares
    /// with the device, leaves that memory for a later buffer.
    fn drop(&mut self) {
        // This queues the release, which must happen before the memory is offered for reuse.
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
        let limit = self.context()?.connection.watchdog.accounts().nearest_limit(lease);
        Ok(limit.available())
    }

    /// Takes an id for a new buffer or image, and counts its `bytes` against the lease's booking
    /// and the device's size. Nothing is allocated on the device yet.
    fn reserve(&self, bytes: u64) -> Result<Arc<dyn Resource>> {
        self.alive()?;
        let context = self.context()?;
        let lease = self.caller()?.lease;
        let held = context
            .connection
            .reserve(lease, bytes)
            .map_err(|exceeded| out_of_memory(&context.target.name(), bytes, exceeded))?;

        let context = ProcessLocal::new(context.clone());
        Ok(Arc::new(ReservedMemory { id: held.id, held: Some(held), context }))
    }

    fn share(&self, bytes: usize) -> Result<(ResourceId, SharedMemory)> {
        let call = self.begin_call(CallKind::Commands)?;
        call.context.connection.share(bytes)
    }

    fn build(&self, source: &Source) -> Result<(Arc<dyn Resource>, BuildOutcome)> {
        self.alive()?;
        let call = self.begin_call(CallKind::Build)?;
        let program = call.context.programs.build(source)?;
        Ok((program.held, program.outcome))
    }

    /// Queues a command, and returns its ticket. A launch is refused if the application has stopped
    /// the lease's work by cancelling its request.
    fn submit(&self, command: &Command) -> Result<u64> {
        let mut memory = Vec::new();
        command.accesses(|id, _| memory.push(id));
        let mut call = self.begin_call_on(&mut memory)?;

        if let Command::Launch(launch) = command {
            let mut accounts = call.context.connection.watchdog.accounts();
            if accounts.is_stopped(call.owner.lease) {
                return Err(Error::new(ErrorKind::Cancelled, "the request was stopped"));
            }
            // If a fault follows, this program may be its cause.
            accounts.programs.note_launch(call.owner.lease, launch.program);
        }

        let ticket = call.link()?.submit(command)?;
        call.last = Some(ticket);
        Ok(ticket)
    }

    /// Sends a command to the device and waits for its reply. Some commands also need the host to
    /// keep a record, or to check an image format.
    fn call(&self, command: &Command) -> Result<Reply> {
        let call = self.begin_call_on(&mut [])?;
        let context = call.context;

        match *command {
            // With the driver's own handles, the application can queue work that has no ticket.
            Command::Native(_) => context.lend_native()?,
            // The ledger counts a use of a view as a use of its whole buffer.
            Command::CreateView { id, buffer, .. } => {
                context.connection.watchdog.ledger().views.add(id, buffer);
            }
            // A large buffer is made in shared memory, if the device can use that directly.
            Command::CreateBuffer { id, len, zeroed } => {
                if let Some(direct) = &context.transfers.direct
                    && let Some(reply) = direct.create(id, len, zeroed)
                {
                    return Ok(reply);
                }
            }
            // An image is refused if the driver gets its format wrong.
            Command::CreateImage { format, .. } | Command::CreateVolume { format, .. } => {
                context.formats.require_right(context.connection.link()?, format)?;
            }
            _ => {}
        }

        let link = context.connection.link()?;
        match link.call(command)? {
            // A driver may list formats that it gets wrong.
            Reply::Formats(listed) => context.formats.right_among(link, listed).map(Reply::Formats),
            reply => Ok(reply),
        }
    }

    /// Queues an upload of `data`, in which the rows of an image lie `pitch` bytes apart. It
    /// returns as soon as `data` has been copied, which may be before the device has it.
    fn write(&self, to: Span, data: &[u8], pitch: usize) -> Result<()> {
        let mut call = self.begin_call_on(&mut [to.memory()])?;
        let ticket = call.context.transfers.write(call.link()?, to, data, pitch)?;
        call.last = Some(ticket);
        Ok(())
    }

    /// Downloads into `data`, in which the rows of an image lie `pitch` bytes apart. A download is
    /// made in pieces, each with a ticket, and it fails if the result of any piece is wrong.
    fn read(&self, from: Span, data: &mut [u8], pitch: usize) -> Result<()> {
        let call = self.begin_call_on(&mut [from.memory()])?;
        let tickets = call.context.transfers.read(call.link()?, from, data, pitch)?;

        // The caller gets only the first error. The loop goes on all the same, so that the ledger
        // counts the other pieces' errors as returned too.
        let mut outcome = Ok(());
        for ticket in tickets {
            let report = call.context.connection.watchdog.ledger().report_on(ticket);
            let piece_outcome = self.deliver(report);
            if outcome.is_ok() {
                outcome = piece_outcome;
            }
        }
        outcome
    }

    /// Returns whether a command has finished, after waiting for that if `block` is set. If it has
    /// finished with a wrong result, this returns that error.
    fn wait(&self, ticket: u64, block: bool) -> Result<bool> {
        let connection = &self.context()?.connection;
        if !block && let Some(link) = connection.opened() {
            let has_finished = link.poll(ticket)?;
            if !has_finished {
                return Ok(false);
            }
        }

        let report = self.await_command(ticket)?;
        self.deliver(report)?;
        Ok(true)
    }

    /// Waits for all that has been queued, and returns the first error that the caller's lease has
    /// not been told of.
    fn finish(&self) -> Result<()> {
        let latest = self.latest()?;
        let report = self.await_all_up_to(latest)?;
        self.deliver(report)
    }

    fn cancel(&self) -> Result<()> {
        let launches = self.launches_to_cancel()?;
        // A thread that cancels its own launches knows that their result is partial. The ledger is
        // told first, so that it gives this thread no error for them.
        let canceller = Owner { lease: launches.lease, thread: this_thread() };
        self.context()?.connection.watchdog.ledger().note_own_cancel(canceller, launches.up_to);
        launches.cancel()
    }

    /// Looks up a further interface of the context. The only one is [`ContextTasks`], which a copy
    /// of this handle implements.
    fn extension(&self, name: &str, revision: u32) -> Result<Option<Object>> {
        if name != <dyn ContextTasks>::NAME || revision != <dyn ContextTasks>::REVISION {
            return Ok(None);
        }
        let handle = ContextHandle::new(self.context()?.clone(), self.lease, self.user.clone());
        let tasks: Arc<dyn ContextTasks> = Arc::new(handle);
        Ok(Some(Object::new::<dyn ContextTasks>(&tasks)))
    }
}
