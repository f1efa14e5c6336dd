//! What a host tells its subscribers.
//!
//! Sending never blocks, so a subscriber that does not read its events cannot hold the host up.

use std::sync::mpsc::{Receiver, SyncSender, TrySendError, sync_channel};

use gpuhost_plugin_api::{DeviceId, Error};
use gpuhost_system::sync::Mutex;

/// How many events wait for a subscriber before further ones are dropped.
const BACKLOG: usize = 1024;

/// Something that happened in a [`Host`](crate::Host). [`Host::status`](crate::Host::status) has
/// the details.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Event {
    /// A plugin started, stopped or failed.
    PluginsChanged,
    /// A driver is being verified.
    #[non_exhaustive]
    DriverChecking {
        /// Its name.
        driver: String,
    },
    /// A driver has its verdict.
    #[non_exhaustive]
    DriverChecked {
        /// Its name.
        driver: String,
    },
    /// A device appeared, went, failed or recovered.
    DevicesChanged,
    /// The settings changed, here or in another process.
    SettingsChanged,
    /// This host lent a device.
    #[non_exhaustive]
    LeaseTaken {
        /// The device.
        device: DeviceId,
    },
    /// A lease of this host ended.
    #[non_exhaustive]
    LeaseReleased {
        /// Its device.
        device: DeviceId,
    },
    /// A context that the application or a plugin holds is gone. Rebuild what it held. Where a
    /// device has several, [`Context::is_lost`](crate::Context::is_lost) tells which.
    #[non_exhaustive]
    ContextLost {
        /// Its device.
        device: DeviceId,
        /// What its calls return from now on.
        reason: Error,
    },
}

/// A host's subscribers.
#[derive(Default)]
pub struct Events(Mutex<Vec<Subscriber>>);

/// Called after events have been sent to a subscriber.
pub type Wake = Box<dyn Fn() + Send>;

struct Subscriber {
    sender: SyncSender<Event>,
    wake: Wake,
}

impl Subscriber {
    /// Sends an event and wakes the subscriber, or drops the event if the backlog is full. Returns
    /// false if the receiver is gone, so that the subscriber can be removed.
    fn send(&self, event: Event) -> bool {
        match self.sender.try_send(event) {
            Ok(()) => (self.wake)(),
            Err(TrySendError::Full(_)) => {}
            Err(TrySendError::Disconnected(_)) => return false,
        }
        true
    }
}

impl Events {
    /// Adds a subscriber. It first gets the events that `so_far` returns, which describe the
    /// present state, and then every later one. `wake` is called after each event.
    ///
    /// `so_far` runs under the lock that sending takes, so no event is lost between it and the
    /// subscription.
    pub fn subscribe(&self, wake: Wake, so_far: impl FnOnce() -> Vec<Event>) -> Receiver<Event> {
        let (sender, receiver) = sync_channel(BACKLOG);
        let subscriber = Subscriber { sender, wake };

        let mut subscribers = self.0.lock();
        for event in so_far() {
            subscriber.send(event);
        }
        subscribers.push(subscriber);
        receiver
    }

    /// Sends an event to every subscriber.
    pub fn emit(&self, event: Event) {
        self.announce(|| [event]);
    }

    /// Runs `change`, and sends the events that it returns.
    ///
    /// Both happen under the lock. Otherwise a new subscriber could see the change in its first
    /// events, and then be told of it again.
    pub fn announce<I: IntoIterator<Item = Event>>(&self, change: impl FnOnce() -> I) {
        let mut subscribers = self.0.lock();
        for event in change() {
            subscribers.retain(|subscriber| subscriber.send(event.clone()));
        }
    }

    pub fn has_subscribers(&self) -> bool {
        !self.0.lock().is_empty()
    }

    /// Ends every subscriber's stream.
    pub fn close(&self) {
        self.0.lock().clear();
    }
}
