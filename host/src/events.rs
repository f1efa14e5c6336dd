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
    /// The driver of this name is being verified.
    DriverChecking(String),
    /// The driver of this name has its verdict.
    DriverChecked(String),
    /// A device appeared, went, failed or recovered.
    DevicesChanged,
    /// The settings changed, here or in another process.
    SettingsChanged,
    /// This host lent the device.
    LeaseTaken(DeviceId),
    /// A lease of this host on the device ended.
    LeaseReleased(DeviceId),
    /// A context on the device is gone, for this reason. Rebuild what it held.
    ContextLost(DeviceId, Error),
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
