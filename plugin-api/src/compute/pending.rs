//! Queued work that can be polled or awaited.

use std::time::Duration;

use super::Context;
use super::context::{Owned, wrong_reply};
use crate::backend::{Command, Reply};
use crate::task::{Promise, work};
use crate::{Result, Task};

/// A queued command, which can also be awaited.
///
/// Dropping this does not stop it. Its error then comes from a read of what it would have written,
/// and from [`Context::finish`].
#[derive(Clone, Debug)]
pub struct Pending {
    context: Context,
    ticket: u64,
}

impl Pending {
    /// Queues a command. Empty work has none, and is finished from the start.
    pub(super) fn submit(context: &Context, command: Option<Command>) -> Result<Self> {
        let ticket = match command {
            Some(command) => context.api().submit(&command)?,
            None => context.api().alive().map(|()| 0)?,
        };
        Ok(Pending { context: context.clone(), ticket })
    }

    /// Whether it has finished. Never blocks, and reports a hung device as a wait would.
    pub fn is_done(&self) -> Result<bool> {
        self.context.api().wait(self.ticket, false)
    }

    /// Waits until it has finished, and returns its error, or that of the command that spoiled its
    /// memory.
    pub fn wait(&self) -> Result<()> {
        self.context.api().wait(self.ticket, true).map(drop)
    }

    /// Goes on with `next`, on another thread, if it succeeds.
    pub(super) fn then<T: Send + 'static>(
        self,
        next: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Task<T> {
        let context = self.context.clone();
        self.on_success(move |promise| {
            let started = context.tasks().in_background(false, promise.clone().work(next));
            promise.fail_unless(started);
        })
    }

    /// A task that fails as the command does. Otherwise `next` completes it, and must be quick.
    fn on_success<T: Send + 'static>(
        self,
        next: impl FnOnce(Promise<T>) + Send + 'static,
    ) -> Task<T> {
        let Pending { context, ticket } = self.clone();
        Task::start(|promise| {
            let finished = move || match context.tasks().outcome(ticket, false) {
                Ok(None) => next(promise),
                Ok(Some((error, receipt))) => promise.complete(Err(error), Vec::from_iter(receipt)),
                Err(lost) => promise.complete(Err(lost), Vec::new()),
            };
            self.context.tasks().when_finished(ticket, false, work(finished))
        })
    }
}

impl IntoFuture for Pending {
    type Output = Result<()>;
    type IntoFuture = Task<()>;

    fn into_future(self) -> Task<()> {
        self.on_success(|promise| promise.complete(Ok(()), Vec::new()))
    }
}

/// A queued launch that the device is timing.
#[derive(Clone)]
pub struct Timed {
    pub(super) pending: Pending,
    pub(super) timer: Option<Owned>,
}

impl Timed {
    /// The launch, to poll or await.
    pub fn pending(&self) -> &Pending {
        &self.pending
    }

    /// Waits for the launch, and returns how long it ran by the device's clock.
    pub fn elapsed(&self) -> Result<Duration> {
        self.pending.wait()?;
        let Some(timer) = &self.timer else { return Ok(Duration::ZERO) };
        match timer.context.api().call(&Command::Elapsed(timer.id))? {
            Reply::Elapsed(time) => Ok(time),
            _ => Err(wrong_reply()),
        }
    }
}

impl std::fmt::Debug for Timed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Timed").field(&self.pending).finish()
    }
}
