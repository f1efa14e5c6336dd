//! How everyone else deals with the supervisor: they read its snapshots, and send it messages.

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

/// What the supervisor is asked to do.
pub enum Message {
    /// Look at the inputs, the devices' health and their idle contexts.
    Refresh,
    /// Look at every file and driver afresh.
    Rescan,
    /// Verify the drivers whose verdicts no longer hold.
    DriverChanged,
    /// Take a driver's verdict, from the scan with this number.
    Verified(Box<NamedDriver>, u64, Outcome),
    /// Stop the plugin with this id, which has failed.
    PluginFailed(String, Error),
    Stop,
}

type Starter = Box<dyn Fn() -> std::io::Result<()> + Send>;

pub struct State {
    runtime: Arc<Runtime>,
    shared: Mutex<Shared>,
    sent: Condvar,
    published: Condvar,
}

struct Shared {
    snapshot: Arc<Snapshot>,
    need: Need,
    messages: VecDeque<Message>,
    /// Whether the supervisor has taken a message that starts or stops something, and is not done.
    is_starting: bool,
    thread: Thread,
    /// The threads that the supervisor waits for, and which so must not wait for it.
    awaited: Vec<ThreadId>,
}

enum Thread {
    NotAllowed,
    Unstarted(Starter),
    Running,
    Ended,
}

impl Message {
    fn starts_or_stops(&self) -> bool {
        matches!(self, Message::Rescan | Message::DriverChanged | Message::PluginFailed(..))
    }
}

impl State {
    pub fn new(runtime: Arc<Runtime>) -> Self {
        let (loaded, history) = (runtime.settings.latest(), runtime.history.read());
        let snapshot = Arc::new(Snapshot::empty(Inputs { loaded, history, need: Need::Nothing }));
        let (need, messages, is_starting, awaited) = Default::default();
        let shared =
            Shared { snapshot, need, messages, is_starting, thread: Thread::NotAllowed, awaited };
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
        shared.thread = Thread::Ended;
        drop(shared);
        state
    }

    /// Lets the supervisor's thread be started, which happens when something is first needed.
    pub fn allow(&self, start: Starter, need: Need) -> Result<()> {
        let mut shared = self.shared.lock();
        (shared.thread, shared.need) = (Thread::Unstarted(start), shared.need.max(need));
        self.enqueue(&mut shared, Message::Refresh)
    }

    pub fn send(&self, message: Message) {
        let _ = self.enqueue(&mut self.shared.lock(), message);
    }

    /// The host under the settings as they are now. It waits for nothing: if the supervisor is
    /// behind, it is told, and its last snapshot is listed under the new settings meanwhile.
    pub fn snapshot(&self, need: Need) -> Arc<Snapshot> {
        self.snapshot_under(self.runtime.settings.latest(), need)
    }

    pub fn snapshot_under(&self, loaded: Arc<Loaded>, need: Need) -> Arc<Snapshot> {
        let (history, mut shared) = (self.runtime.history.read(), self.shared.lock());
        shared.need = shared.need.max(need);
        let (inputs, last) =
            (Inputs { loaded, history, need: shared.need }, shared.snapshot.clone());
        let has_retry_due = last.has_retry_due();
        if has_retry_due || last.has_upkeep_due() || !inputs.is_same_as(&last.inputs) {
            let _ = self.enqueue(&mut shared, Message::Refresh);
        } else if shared.messages.is_empty() && !shared.is_starting && last.is_healthy_as_listed() {
            return last;
        }
        let is_starting = last.is_starting
            || has_retry_due
            || shared.is_starting
            || shared.messages.iter().any(Message::starts_or_stops)
            || !inputs.starts_the_same_as(&last.inputs);
        drop(shared);
        let is_starting = is_starting && last.never_starts.is_none();
        let mut snapshot = Snapshot { inputs, is_starting, ..Snapshot::clone(&last) };
        snapshot.relist();
        Arc::new(snapshot)
    }

    /// The last snapshot as it was published.
    pub fn published(&self) -> Arc<Snapshot> {
        self.shared.lock().snapshot.clone()
    }

    /// Waits for a later snapshot than this one, for at most `timeout`.
    pub fn wait(&self, after: &Snapshot, timeout: Duration) -> Result<()> {
        let mut shared = self.shared.lock();
        if shared.awaited.contains(&thread::current().id()) {
            return Err(Error::invalid(
                "no device can be waited for until the plugins have started",
            ));
        } else if matches!(shared.thread, Thread::Ended) {
            return Err(shut_down());
        }
        shared.start()?;
        let is_unchanged = |shared: &mut Shared| {
            shared.snapshot.number == after.number && !matches!(shared.thread, Thread::Ended)
        };
        drop(self.published.wait_while(shared, timeout, is_unchanged));
        Ok(())
    }

    /// The first snapshot that is `ready`. A thread that may not wait gets the current one.
    pub fn wait_until(&self, need: Need, ready: impl Fn(&Snapshot) -> bool) -> Arc<Snapshot> {
        loop {
            let snapshot = self.snapshot_under(self.runtime.settings.settled(), need);
            if ready(&snapshot) || self.wait(&snapshot, Duration::from_millis(250)).is_err() {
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

    /// Runs work that the supervisor waits for, in which waiting for the supervisor is an error.
    pub fn awaited<T>(&self, work: impl FnOnce() -> T) -> T {
        let id = thread::current().id();
        self.shared.lock().awaited.push(id);
        let result = work();
        self.shared.lock().awaited.retain(|it| *it != id);
        result
    }

    fn enqueue(&self, shared: &mut Shared, message: Message) -> Result<()> {
        let is_refresh = |it: &Message| matches!(it, Message::Refresh);
        match message {
            _ if matches!(shared.thread, Thread::Ended) => return Ok(()),
            Message::Refresh if shared.messages.iter().any(is_refresh) => {}
            // A host that is dropped need not do anything else first.
            Message::Stop => {
                shared.messages.push_front(message);
                if !matches!(shared.thread, Thread::Running) {
                    shared.thread = Thread::Ended;
                }
            }
            _ => shared.messages.push_back(message),
        }
        self.sent.notify_one();
        shared.start()
    }
}

/// The supervisor's side.
impl State {
    /// The next message, or `None` if there is none within `timeout`.
    pub fn receive(&self, timeout: Duration) -> Option<Message> {
        let mut shared =
            self.sent.wait_while(self.shared.lock(), timeout, |it| it.messages.is_empty());
        let message = shared.messages.pop_front();
        shared.is_starting = message.as_ref().is_some_and(Message::starts_or_stops);
        message
    }

    /// The inputs as they are now, once `need` is among them.
    pub fn inputs(&self, need: Need) -> Inputs {
        let (loaded, history) = (self.runtime.settings.latest(), self.runtime.history.read());
        let mut shared = self.shared.lock();
        shared.need = shared.need.max(need);
        Inputs { loaded, history, need: shared.need }
    }

    /// Publishes a copy of the supervisor's state, and tells subscribers what has changed.
    pub fn publish(&self, state: &mut Snapshot) {
        state.number += 1;
        state.relist();
        let (new, old) = (Arc::new(state.clone()), self.published());
        self.runtime.events.announce(|| {
            let mut shared = self.shared.lock();
            (shared.snapshot, shared.is_starting) = (new, false);
            drop(shared);
            state.events_since(Some(&old))
        });
        self.published.notify_all();
    }

    /// Lets every waiter go, for good.
    pub fn end(&self) {
        let mut shared = self.shared.lock();
        shared.thread = Thread::Ended;
        let _unanswered = std::mem::take(&mut shared.messages);
        drop(shared);
        self.published.notify_all();
    }
}

impl Shared {
    fn start(&mut self) -> Result<()> {
        if let Thread::Unstarted(start) = &self.thread
            && self.need > Need::Nothing
        {
            start().map_err(|cause| Error::io("start a thread", cause))?;
            self.thread = Thread::Running;
        }
        Ok(())
    }
}

pub fn shut_down() -> Error {
    Error::new(ErrorKind::NoDevice, "the host has shut down, or has stopped this plugin")
}
