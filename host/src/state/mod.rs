//! How other threads deal with the supervisor: they read its snapshots, and send it messages.
//!
//! No decision goes by old settings. A reader whose settings are newer than the last snapshot gets
//! a copy that is listed under those, so it need not wait for a busy supervisor.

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
    awaited: Vec<ThreadId>,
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
            awaited: Vec::new(),
        };
        State {
            runtime,
            shared: Mutex::new(shared),
            sent: Condvar::default(),
            published: Condvar::default(),
        }
    }

    /// The state of a host that will never start, for this reason.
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

    /// Lets the supervisor's thread be started, which happens when something is first needed.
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

    /// The host under these settings. If the supervisor is behind, it is asked to refresh, and the
    /// caller gets a copy of the last snapshot with its devices listed anew.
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

    /// Waits for a later snapshot than this one, for at most `timeout`. Running out of time is no
    /// error. It fails if no snapshot can come while this thread waits.
    pub fn wait(&self, after: &Snapshot, timeout: Duration) -> Result<()> {
        let mut shared = self.shared.lock();
        if shared.awaited.contains(&thread::current().id()) {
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

    /// The first snapshot that is `ready`. A thread that may not wait gets the current one.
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
        self.shared.lock().awaited.push(this_thread);
        let result = work();
        self.shared.lock().awaited.retain(|&thread| thread != this_thread);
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
        // Holding the old snapshot also keeps its contexts from being dropped under a lock.
        let old = self.published();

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
        // A message can keep a plugin alive, so the messages are dropped outside the lock.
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
