//! What a host's threads share: the supervisor writes it, and everyone else reads and waits.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use gpuhost_plugin_api::backend::Check;
use gpuhost_plugin_api::wire::Object;
use gpuhost_plugin_api::{Error, ErrorKind, Result, Scope};
use gpuhost_settings::Loaded;
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::contexts::Workshop;
use crate::drivers::{Findings, Subject};
use crate::events::Event;
use crate::folders::Folders;
use crate::plugins::{PluginStatus, Running};
use crate::pool::Pool;
use crate::post::Post;
use crate::registry::{Listing, Registry};

pub struct Core {
    pub application: String,
    /// Tells this host's own resources from other hosts' in the pool.
    pub token: u64,
    pub folders: Folders,
    pub workshop: Arc<Workshop>,
    pub pool: Pool,
    pub state: Mutex<State>,
    /// Notified after each of the supervisor's steps.
    pub changed: Condvar,
    pub orders: Sender<Order>,
    pub post: Post,
}

/// What the supervisor is asked to do.
pub enum Order {
    /// Bring plugins and drivers in line with the settings.
    Reconcile,
    /// The same, looking at every file and driver afresh.
    Rescan,
    /// Take a driver's verdict, from the scan with this number.
    Verified(Box<Subject>, u64, Findings),
    /// Stop the plugin with this id, which has failed.
    PluginFailed(String, Error),
    /// There is something new to keep an eye on.
    Wake,
    Stop,
}

#[derive(Default)]
pub struct State {
    pub plugins: Vec<PluginStatus>,
    /// In the order in which they started.
    pub running: Vec<Arc<Running>>,
    pub published: Vec<Publication>,
    pub resources: HashMap<String, NamedResource>,
    pub registry: Registry,
    /// What the back ends found when they last checked the machine.
    pub checks: Vec<Check>,
    /// Whether anyone has needed a device. Until then no driver is looked for.
    pub wants_devices: bool,
    /// When the current scan first had a working GPU.
    pub first_gpu: Option<Instant>,
    /// How many orders the supervisor has yet to finish.
    pub unfinished: usize,
    pub stopped: bool,
}

pub struct Publication {
    pub owner: String,
    pub name: String,
    pub revision: u32,
    pub object: Object,
}

pub struct NamedResource {
    pub owner: String,
    pub capacity: u64,
    pub scope: Scope,
}

impl Core {
    /// Gives an order that is carried out in the background.
    pub fn order(&self, order: Order) {
        self.leave_order(&mut self.state.lock(), order);
        let _ = self.post.staff();
    }

    /// Gives an order that may lie until somebody waits for it.
    pub fn leave_order(&self, state: &mut State, order: Order) {
        state.unfinished += usize::from(self.orders.send(order).is_ok());
    }

    /// Has the supervisor look at contexts and subscribers again. Nobody waits for that.
    pub fn wake(&self) {
        let _ = (self.orders.send(Order::Wake), self.post.staff());
    }

    /// The settings as they are now. Not to be called with the state locked.
    pub fn settings(&self) -> Arc<Loaded> {
        self.workshop.preferences.refresh(|old, new| {
            let (old, new) = (&old.settings, &new.settings);
            if (old.enabled, &old.deny, &old.plugins) != (new.enabled, &new.deny, &new.plugins) {
                self.order(Order::Reconcile);
            } else if old.idle_timeout != new.idle_timeout {
                self.wake();
            }
            self.workshop.events.emit(Event::SettingsChanged);
        })
    }

    /// Orders the search for drivers, unless that has been done.
    pub fn want_devices(&self, state: &mut State) {
        if !std::mem::replace(&mut state.wants_devices, true) {
            self.leave_order(state, Order::Reconcile);
        }
    }

    pub fn listing(&self, state: &mut State, loaded: &Arc<Loaded>) -> Arc<Listing> {
        state.registry.listing(loaded, self.workshop.health_changes.load(SeqCst))
    }

    /// The state, once the plugins have started.
    pub fn started(&self) -> MutexGuard<'_, State> {
        self.settings();
        self.wait_while(|state| state.unfinished > 0)
    }

    /// Waits until every driver has its verdict.
    pub fn settle(&self) {
        self.settings();
        self.want_devices(&mut self.state.lock());
        drop(self.wait_while(State::is_detecting));
    }

    /// Waits for the supervisor's next step, for at most `patience`.
    pub fn await_change(
        &self,
        state: &mut MutexGuard<'_, State>,
        patience: Duration,
    ) -> Result<()> {
        if self.post.is_held_here() {
            return Err(Error::invalid(
                "no device can be waited for until the plugins have started",
            ));
        } else if state.stopped {
            return Err(shut_down());
        }
        self.post.staff()?;
        self.changed.wait_for(state, patience);
        Ok(())
    }

    fn wait_while(&self, is_busy: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        self.post.stand_in();
        let mut state = self.state.lock();
        while is_busy(&state) && self.await_change(&mut state, Duration::MAX).is_ok() {}
        state
    }
}

impl State {
    pub fn is_detecting(&self) -> bool {
        self.unfinished > 0 || self.registry.drivers().iter().any(|driver| driver.checking)
    }
}

pub fn shut_down() -> Error {
    Error::new(ErrorKind::NoDevice, "the host has shut down, or has stopped this plugin")
}
