//! Queued work that can be polled or awaited.
//!
//! To be awaited, a queued command becomes a [`Task`]. A [`Promise`] is the side of a task that
//! completes it. A command's error comes with a *receipt*, by which the task tells the host once a
//! caller has seen that error.

use std::time::Duration;

use super::Context;
use super::api::{BLOCKING, NON_BLOCKING, ON_GENERAL_THREAD, THIS_COMMAND_ONLY};
use super::context::wrong_reply;
use super::owned::Owned;
use crate::backend::{Command, Reply, Span};
use crate::task::{Promise, work};
use crate::{Result, Task};

/// The ticket of work that needs no command. It counts as finished from the start.
const NO_COMMAND: u64 = 0;

/// A queued command, which can also be awaited.
///
/// Dropping this does not stop it. Its error then comes from a read of what it would have written,
/// and from [`Context::finish`].
///
/// Unlike a [`Task`], it has no value to take, and can be cloned and waited for more than once.
///
/// ```
/// # use gpuhost_plugin_api::{Buffer, Kernel, Pending, Result};
/// # fn example(kernel: &Kernel, values: &Buffer<f32>, draw_a_frame: impl Fn()) -> Result<()> {
/// let launch: Pending = kernel.launch(values.len(), (values,))?;
/// while !launch.is_done()? {
///     draw_a_frame();
/// }
/// # Ok(())
/// # }
/// ```
///
/// In async code:
///
/// ```
/// # use gpuhost_plugin_api::{Buffer, Kernel, Result};
/// # async fn example(kernel: &Kernel, values: &Buffer<f32>) -> Result<()> {
/// kernel.launch(values.len(), (values,))?.await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Pending {
    context: Context,
    ticket: u64,
}

impl Pending {
    /// Queues a command. `command` is `None` for work with nothing to do, such as a copy of no
    /// values. That is finished from the start, but fails on a lost context as other work does.
    pub(super) fn submit(context: &Context, command: Option<Command>) -> Result<Self> {
        let ticket = match command {
            Some(command) => context.api().submit(&command)?,
            None => {
                context.api().alive()?;
                NO_COMMAND
            }
        };
        Ok(Pending { context: context.clone(), ticket })
    }

    /// Queues a copy between two spans of the same size. Both are `None` if the copy is empty.
    pub(super) fn submit_copy(
        context: &Context,
        from: Option<Span>,
        to: Option<Span>,
    ) -> Result<Self> {
        let command = match (from, to) {
            (Some(from), Some(to)) => Some(Command::Copy { from, to }),
            _ => None,
        };
        Self::submit(context, command)
    }

    /// Whether it has finished. Never blocks, and reports a hung device as a wait would.
    pub fn is_done(&self) -> Result<bool> {
        self.context.api().wait(self.ticket, NON_BLOCKING)
    }

    /// Waits until the command has finished. Returns its error, or the error of the command that
    /// spoiled its memory.
    ///
    /// To wait for everything that is queued, use [`Context::finish`].
    ///
    /// ```
    /// # use gpuhost_plugin_api::{Buffer, Kernel, Result};
    /// # fn example(kernel: &Kernel, values: &Buffer<f32>) -> Result<()> {
    /// kernel.launch(values.len(), (values,))?.wait()?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn wait(&self) -> Result<()> {
        self.context.api().wait(self.ticket, BLOCKING)?;
        Ok(())
    }

    /// Returns a task whose result is that of `next`, which runs once the command has succeeded. If
    /// the command fails, so does the task.
    ///
    /// `next` runs on one of the context's background threads, so it may block.
    pub(super) fn continue_with<T: Send + 'static>(
        self,
        next: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Task<T> {
        let context = self.context.clone();
        self.on_success(move |promise| {
            let next = promise.clone().work(next);
            let started = context.tasks().in_background(ON_GENERAL_THREAD, next);
            promise.fail_on_error(started);
        })
    }

    /// Returns a task that follows the command. If the command fails, the task gets its error. If
    /// it succeeds, `complete` is called, and must see to it that the task's promise is completed.
    ///
    /// `complete` must not block, since it runs on the thread that reports finished commands.
    fn on_success<T: Send + 'static>(
        self,
        complete: impl FnOnce(Promise<T>) + Send + 'static,
    ) -> Task<T> {
        let context = self.context.clone();
        let ticket = self.ticket;
        Task::start(|promise| {
            let on_finished = move || match context.tasks().outcome(ticket, THIS_COMMAND_ONLY) {
                // The command has succeeded.
                Ok(None) => complete(promise),
                Ok(Some((error, receipt))) => promise.complete(Err(error), Vec::from_iter(receipt)),
                Err(context_lost) => promise.complete(Err(context_lost), Vec::new()),
            };
            self.context.tasks().when_finished(ticket, THIS_COMMAND_ONLY, work(on_finished))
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

/// A queued launch that the device is timing; see
/// [`Kernel::launch_timed`](crate::Kernel::launch_timed).
#[derive(Clone)]
pub struct Timed {
    pub(super) pending: Pending,
    /// `None` if the grid was empty, so that nothing ran.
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
        // A launch over an empty grid ran nothing, and so has no timer.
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
