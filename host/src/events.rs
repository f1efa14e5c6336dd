//! What a host tells its subscribers.

use std::sync::mpsc::{Receiver, SyncSender, TrySendError, sync_channel};

use gpuhost_plugin_api::{DeviceId, Error};
use parking_lot::Mutex;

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
    /// A context is gone. Rebuild what it held.
    #[non_exhaustive]
    ContextLost {
        /// Its device.
        device: DeviceId,
        /// What its calls return from now on.
        reason: Error,
    },
}

#[derive(Default)]
pub struct Events(Mutex<Vec<SyncSender<Event>>>);

impl Events {
    /// A receiver that starts with `so_far`.
    pub fn subscribe(&self, so_far: impl IntoIterator<Item = Event>) -> Receiver<Event> {
        let (sender, receiver) = sync_channel(BACKLOG);
        so_far.into_iter().for_each(|event| drop(sender.try_send(event)));
        self.0.lock().push(sender);
        receiver
    }

    pub fn emit(&self, event: Event) {
        self.0.lock().retain(|sender| {
            !matches!(sender.try_send(event.clone()), Err(TrySendError::Disconnected(_)))
        });
    }

    pub fn has_subscribers(&self) -> bool {
        !self.0.lock().is_empty()
    }

    /// Ends every subscriber's stream.
    pub fn close(&self) {
        self.0.lock().clear();
    }
}
