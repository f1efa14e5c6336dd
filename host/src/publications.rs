//! The interfaces and named resources that plugins and the application have registered.
//!
//! An *interface* is an object that others look up by name and revision, and call. A *named
//! resource* is a semaphore that others take by name. The *owner* of either is whoever registered
//! it.

use std::collections::HashMap;

use gpuhost_plugin_api::wire::Object;
use gpuhost_plugin_api::{Error, Result, Scope};
use gpuhost_system::sync::Mutex;

/// The start of the names of the host's own interfaces.
const RESERVED_PREFIX: &str = "gpuhost.";
/// The most bytes in a resource's name.
const MAX_RESOURCE_NAME_LEN: usize = 100;

/// Everything here has an owner: a plugin's id, or the application.
#[derive(Default)]
pub struct Publications(Mutex<Lists>);

#[derive(Default)]
struct Lists {
    interfaces: Vec<Interface>,
    resources: HashMap<String, NamedResource>,
}

/// One implementation of an interface.
struct Interface {
    owner: String,
    name: String,
    revision: u32,
    object: Object,
}

/// A semaphore that is taken by its name.
#[derive(Clone)]
pub struct NamedResource {
    pub owner: String,
    pub capacity: u64,
    pub scope: Scope,
}

impl Publications {
    /// Adds an implementation of an interface. Several may have the same name.
    pub fn publish(&self, owner: &str, name: &str, revision: u32, object: Object) -> Result<()> {
        if name.starts_with(RESERVED_PREFIX) {
            let message =
                format!("cannot publish {name}: such names are kept for the host's services");
            return Err(Error::invalid(message));
        }
        let interface = Interface { owner: owner.into(), name: name.into(), revision, object };
        self.0.lock().interfaces.push(interface);
        Ok(())
    }

    /// Each implementation of this interface and revision, with its owner, the oldest first.
    pub fn lookup(&self, name: &str, revision: u32) -> Vec<(String, Object)> {
        let lists = self.0.lock();
        lists
            .interfaces
            .iter()
            .filter(|interface| interface.name == name && interface.revision == revision)
            .map(|interface| (interface.owner.clone(), interface.object.clone()))
            .collect()
    }

    /// Adds a resource, unless its name is invalid or taken.
    pub fn register(&self, name: &str, resource: NamedResource) -> Result<()> {
        let has_valid_length = (1..=MAX_RESOURCE_NAME_LEN).contains(&name.len());
        if !has_valid_length || name.contains(char::is_control) {
            return Err(Error::invalid(format!(
                "a resource's name is 1 to {MAX_RESOURCE_NAME_LEN} bytes, with no control character"
            )));
        }

        let mut lists = self.0.lock();
        if let Some(NamedResource { owner, .. }) = lists.resources.get(name) {
            let message = format!("the resource {name} is already registered by {owner}");
            return Err(Error::invalid(message));
        }
        lists.resources.insert(name.into(), resource);
        Ok(())
    }

    pub fn resource(&self, name: &str) -> Option<NamedResource> {
        self.0.lock().resources.get(name).cloned()
    }

    /// Removes all that `owner` has registered, as when a plugin stops. Its interfaces are dropped
    /// in the reverse of the order in which it published them.
    pub fn withdraw(&self, owner: &str) {
        let mut lists = self.0.lock();
        lists.resources.retain(|_, resource| resource.owner != owner);
        let withdrawn: Vec<_> =
            lists.interfaces.extract_if(.., |interface| interface.owner == owner).collect();

        // Dropping an interface runs the plugin's code, which may call the host. So unlock first.
        drop(lists);
        for interface in withdrawn.into_iter().rev() {
            drop(interface);
        }
    }
}
