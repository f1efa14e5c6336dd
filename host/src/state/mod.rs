//! How other threads deal with the supervisor: they read its snapshots, and send it messages.
//!
//! No decision goes by old settings. A reader whose settings are newer than the last snapshot gets
//! a copy that is listed under those, so it need not wait for a busy supervisor.
//!
//! A snapshot is made from *inputs*: the settings, the history that all of the user's processes
//! share, and the *need*. That is how much of the host its callers have asked for so far: nothing,
//! plugins, drivers' names, or devices. To *list* devices is to apply the settings and their health
//! to them.

mod snapshot;

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread::{self, ThreadId};
use std::time::Duration;

use gpuhost_plugin_api::backend::Check;
use gpuhost_plugin_api::{Error, ErrorKind, Result};
use gpuhost_settings::Loaded;
use gpuhost_system::sync::{Condvar, Mutex};

pub use self::snapshot::{Inputs, Need, Snapshot};
use crate::drivers::NamedDriver;
use crate::drivers::store::Outcome;
use crate::runtime::Runtime;

/// How often [`State::wait_until`] reads the settings again while it waits.
const RECHECK_INTERVAL: Duration = Duration::from_millis(250);

/// What the supervisor is asked to do.
pub enum Message {
    /// Look at the inputs, the devices' health and their idle contexts.
    Refresh,
    /// Look at every file and driver afresh.
    Rescan,
    /// Verify the drivers whose verdicts no longer hold.
    DriverChanged,
    /// Take a driver's verdict, from the scan with this number.
    Verified { driver: Box<NamedDriver>, scan_number: u64, outcome: Outcome },
    /// Stop the plugin with this id, which has failed.
    PluginFailed(String, Error),
    /// Stop the plugins, and end the thread.
    Stop,
}

impl Message {
    /// Whether handling it is likely to start or stop plugins or verifications. Until it has been
    /// handled, snapshots say that the host is starting.
    fn starts_or_stops(&self) -> bool {
        matches!(self, Message::Rescan | Message::DriverChanged | Message::PluginFailed(..))
    }
}

/// Spawns the supervisor's thread.
type Starter = Box<dyn Fn() -> std::io::Result<()> + Send>;

/// The last snapshot, and the supervisor's queue of messages.
pub struct State {
    runtime: Arc<Runtime>,
    shared: Mutex<Shared>,
    /// Wakes the supervisor when a message has been sent.
    sent: Condvar,
    /// Wakes readers when a snapshot has been published, or the supervisor has ended.
    published: Condvar,
}

struct Shared {
    snapshot: Arc<Snapshot>,
    /// The most that any caller has asked for. It never goes down.
    need: Need,
    messages: VecDeque<Message>,
    /// Whether the supervisor is handling a message that starts or stops something.
    is_starting: bool,
    supervisor: SupervisorThread,
    /// The supervisor's own thread, and those that it waits for. If one of these waited for the
    /// supervisor, that would be a deadlock.
    threads_that_may_not_wait: Vec<ThreadId>,
}

enum SupervisorThread {
    /// The host is still being built.
    NotAllowed,
    /// It starts when something is first needed.
    Unstarted(Starter),
    Running,
    /// It has ended, or will never start.
    Ended,
}

impl State {
    /// The state of a host that is being built. Its snapshot is empty, and its supervisor cannot
    /// start before [`State::allow`].
    pub fn new(runtime: Arc<Runtime>) -> Self {
        let inputs = Inputs {
            loaded: runtime.settings.latest(),
            history: runtime.history.read(),
            need: Need::Nothing,
        };
        let shared = Shared {
            snapshot: Arc::new(Snapshot::empty(inputs)),
            need: Need::Nothing,
            messages: VecDeque::new(),
            is_starting: false,
            supervisor: SupervisorThread::NotAllowed,
            threads_that_may_not_wait: Vec::new(),
        };
        State {
            runtime,
            shared: Mutex::new(shared),
            sent: Condvar::default(),
            published: Condvar::default(),
        }
    }

    /// The state of a host that will never start, as in a forked child. The `reason` is kept for
    /// requests to fail with, and as the one finding about the machine.
    pub fn ended(runtime: Arc<Runtime>, reason: Error) -> Self {
        let state = State::new(runtime);
        let mut shared = state.shared.lock();
        let snapshot = Arc::make_mut(&mut shared.snapshot);
        snapshot.checks = [Check::failure("process", &reason)].into();
        snapshot.never_starts = Some(reason);
        shared.supervisor = SupervisorThread::Ended;
        drop(shared);
        state
    }

    /// Lets the supervisor run, once the host has been built. `start` spawns its thread. That
    /// happens now, unless `need` is nothing, and otherwise when something is first needed.
    pub fn allow(&self, start: Starter, need: Need) -> Result<()> {
        let mut shared = self.shared.lock();
        shared.supervisor = SupervisorThread::Unstarted(start);
        shared.raise_need(need);
        self.enqueue(&mut shared, Message::Refresh)
    }

    /// Queues a message. If the supervisor's thread cannot be started, [`State::wait`] tries again
    /// and reports that.
    pub fn send(&self, message: Message) {
        let _ = self.enqueue(&mut self.shared.lock(), message);
    }

    /// The host under the settings as they are now. This does not wait for the supervisor.
    pub fn snapshot(&self, need: Need) -> Arc<Snapshot> {
        self.snapshot_under(self.runtime.settings.latest(), need)
    }

    /// A snapshot that follows the settings `loaded`. This does not wait for the supervisor.
    ///
    /// Usually that is the last published one. If that is out of date, the caller gets a copy of it
    /// with its devices listed anew, and the supervisor is asked to refresh if it has work to do.
    pub fn snapshot_under(&self, loaded: Arc<Loaded>, need: Need) -> Arc<Snapshot> {
        let history = self.runtime.history.read();
        let mut shared = self.shared.lock();
        shared.raise_need(need);
        let inputs = Inputs { loaded, history, need: shared.need };
        let last = shared.snapshot.clone();

        let has_retry_due = last.has_retry_due();
        let is_behind = has_retry_due || last.has_upkeep_due() || !inputs.is_same_as(&last.inputs);
        if is_behind {
            let _ = self.enqueue(&mut shared, Message::Refresh);
        } else if shared.messages.is_empty() && !shared.is_starting && last.is_healthy_as_listed() {
            // The usual case: the last snapshot is still true.
            return last;
        }

        // The copy says that the host is starting if the supervisor is starting or stopping plugins
        // or verifications, or is about to. A caller that needs their result then waits.
        let has_starts_pending = last.is_starting
            || has_retry_due
            || shared.is_starting
            || shared.messages.iter().any(Message::starts_or_stops)
            || !inputs.starts_the_same_as(&last.inputs);
        drop(shared);

        let is_starting = has_starts_pending && last.never_starts.is_none();
        let mut snapshot = Snapshot { inputs, is_starting, ..Snapshot::clone(&last) };
        snapshot.relist();
        Arc::new(snapshot)
    }

    /// The last snapshot as it was published.
    pub fn published(&self) -> Arc<Snapshot> {
        self.shared.lock().snapshot.clone()
    }

    /// Waits for a later snapshot than `after`, for at most `timeout`. Running out of time is no
    /// error.
    ///
    /// It fails if no snapshot can come: the supervisor is itself waiting for this thread, has
    /// ended, or cannot be started.
    pub fn wait(&self, after: &Snapshot, timeout: Duration) -> Result<()> {
        let mut shared = self.shared.lock();
        if shared.threads_that_may_not_wait.contains(&thread::current().id()) {
            let message = "no device can be waited for until the plugins have started";
            return Err(Error::invalid(message));
        }
        if shared.has_ended() {
            return Err(shut_down());
        }
        shared.start_supervisor_if_needed()?;

        let is_unchanged =
            |shared: &mut Shared| shared.snapshot.number == after.number && !shared.has_ended();
        drop(self.published.wait_while(shared, timeout, is_unchanged));
        Ok(())
    }

    /// Waits for a snapshot that is `ready`, and returns it. If none can come, as [`State::wait`]
    /// tells, this returns the current one, ready or not.
    pub fn wait_until(&self, need: Need, ready: impl Fn(&Snapshot) -> bool) -> Arc<Snapshot> {
        loop {
            let snapshot = self.snapshot_under(self.runtime.settings.settled(), need);
            if ready(&snapshot) {
                return snapshot;
            }
            if self.wait(&snapshot, RECHECK_INTERVAL).is_err() {
                return snapshot;
            }
        }
    }

    /// The host once its plugins have started.
    pub fn started(&self, need: Need) -> Arc<Snapshot> {
        self.wait_until(need, |snapshot| !snapshot.is_starting)
    }

    /// The host once every driver has its verdict.
    pub fn settled(&self) -> Arc<Snapshot> {
        self.wait_until(Need::Devices, Snapshot::is_settled)
    }

    /// Runs work that the supervisor is waiting for. If that work tries to wait for the supervisor,
    /// it gets an error instead of a deadlock.
    pub fn while_supervisor_waits<T>(&self, work: impl FnOnce() -> T) -> T {
        let this_thread = thread::current().id();
        self.shared.lock().threads_that_may_not_wait.push(this_thread);
        let result = work();
        self.shared.lock().threads_that_may_not_wait.retain(|&thread| thread != this_thread);
        result
    }

    /// Queues a message and wakes the supervisor. Fails if its thread cannot be started.
    fn enqueue(&self, shared: &mut Shared, message: Message) -> Result<()> {
        if shared.has_ended() {
            return Ok(());
        }
        match message {
            // One refresh covers every change up to the moment at which it is handled.
            Message::Refresh if shared.has_refresh_queued() => {}
            // A host that is being dropped need not do anything else first.
            Message::Stop => {
                shared.messages.push_front(message);
                // A supervisor that has not started yet never will.
                if !matches!(shared.supervisor, SupervisorThread::Running) {
                    shared.supervisor = SupervisorThread::Ended;
                }
            }
            _ => shared.messages.push_back(message),
        }
        self.sent.notify_one();
        shared.start_supervisor_if_needed()
    }
}

/// The supervisor's side.
impl State {
    /// The next message, or `None` if there is none within `timeout`.
    pub fn receive(&self, timeout: Duration) -> Option<Message> {
        let shared = self.shared.lock();
        let mut shared = self.sent.wait_while(shared, timeout, |shared| shared.messages.is_empty());
        let message = shared.messages.pop_front();
        // The message has left the queue, but no snapshot shows its effect yet. This tells readers
        // so until the next one is published.
        shared.is_starting = message.as_ref().is_some_and(Message::starts_or_stops);
        message
    }

    /// Raises the host's need to at least `need`, and returns the inputs as they are now.
    pub fn inputs(&self, need: Need) -> Inputs {
        let loaded = self.runtime.settings.latest();
        let history = self.runtime.history.read();
        let mut shared = self.shared.lock();
        shared.raise_need(need);
        Inputs { loaded, history, need: shared.need }
    }

    /// Publishes a copy of the supervisor's state, and tells subscribers what has changed.
    pub fn publish(&self, state: &mut Snapshot) {
        state.number += 1;
        state.relist();
        let new = Arc::new(state.clone());
        // Holding the old snapshot here also keeps it from being dropped under the locks below. It
        // may be the last owner of a device's contexts.
        let old = self.published();

        // The swap is made inside `announce`, so that a new subscriber cannot see the new snapshot
        // and then be told of its changes as well.
        self.runtime.events.announce(|| {
            let mut shared = self.shared.lock();
            shared.snapshot = new;
            shared.is_starting = false;
            drop(shared);
            state.events_since(Some(&old))
        });
        self.published.notify_all();
    }

    /// Marks the supervisor as ended, and wakes every waiter.
    pub fn end(&self) {
        let mut shared = self.shared.lock();
        shared.supervisor = SupervisorThread::Ended;
        // A message may be a plugin's last owner, and dropping a plugin runs its code. So the
        // messages are dropped when this function returns, outside the lock.
        let _unanswered = std::mem::take(&mut shared.messages);
        drop(shared);
        self.published.notify_all();
    }
}

impl Shared {
    fn raise_need(&mut self, need: Need) {
        self.need = self.need.max(need);
    }

    fn has_ended(&self) -> bool {
        matches!(self.supervisor, SupervisorThread::Ended)
    }

    fn has_refresh_queued(&self) -> bool {
        self.messages.iter().any(|message| matches!(message, Message::Refresh))
    }

    /// Spawns the supervisor's thread, if that is allowed, has not been done, and anything has been
    /// asked of the host. After a failure, the next call tries again.
    fn start_supervisor_if_needed(&mut self) -> Result<()> {
        if let SupervisorThread::Unstarted(start) = &self.supervisor
            && self.need > Need::Nothing
        {
            start().map_err(|cause| Error::io("start a thread", cause))?;
            self.supervisor = SupervisorThread::Running;
        }
        Ok(())
    }
}

/// The error for a call that comes after the host, or the calling plugin, has been stopped.
pub fn shut_down() -> Error {
    Error::new(ErrorKind::NoDevice, "the host has shut down, or has stopped this plugin")
}
