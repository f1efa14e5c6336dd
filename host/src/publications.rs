//! The interfaces and named resources that plugins and the application have registered.

use std::collections::HashMap;

use gpuhost_plugin_api::wire::Object;
use gpuhost_plugin_api::{Error, Result, Scope};
use gpuhost_system::sync::Mutex;

#[derive(Default)]
pub struct Publications(Mutex<Lists>);

#[derive(Default)]
struct Lists {
    interfaces: Vec<Interface>,
    resources: HashMap<String, NamedResource>,
}

struct Interface {
    owner: String,
    name: String,
    revision: u32,
    object: Object,
}

#[derive(Clone)]
pub struct NamedResource {
    pub owner: String,
    pub capacity: u64,
    pub scope: Scope,
}

impl Publications {
    pub fn publish(&self, owner: &str, name: &str, revision: u32, object: Object) -> Result<()> {
        if name.starts_with("gpuhost.") {
            let message =
                format!("cannot publish {name}: such names are kept for the host's services");
            return Err(Error::invalid(message));
        }
        let interface = Interface { owner: owner.into(), name: name.into(), revision, object };
        self.0.lock().interfaces.push(interface);
        Ok(())
    }

    /// Each implementation with its owner, the oldest first.
    pub fn lookup(&self, name: &str, revision: u32) -> Vec<(String, Object)> {
        let lists = self.0.lock();
        let found = lists.interfaces.iter().filter(|it| it.name == name && it.revision == revision);
        found.map(|it| (it.owner.clone(), it.object.clone())).collect()
    }

    pub fn register(&self, name: &str, resource: NamedResource) -> Result<()> {
        if name.is_empty() || name.len() > 100 || name.contains(char::is_control) {
            return Err(Error::invalid(
                "a resource's name is 1 to 100 bytes, with no control character",
            ));
        }
        let resources = &mut self.0.lock().resources;
        if let Some(NamedResource { owner, .. }) = resources.get(name) {
            let message = format!("the resource {name} is already registered by {owner}");
            return Err(Error::invalid(message));
        }
        resources.insert(name.into(), resource);
        Ok(())
    }

    pub fn resource(&self, name: &str) -> Option<NamedResource> {
        self.0.lock().resources.get(name).cloned()
    }

    /// Removes what `owner` has registered, the latest first.
    pub fn withdraw(&self, owner: &str) {
        let mut lists = self.0.lock();
        lists.resources.retain(|_, resource| resource.owner != owner);
        let withdrawn: Vec<_> = lists.interfaces.extract_if(.., |it| it.owner == owner).collect();
        // Dropping runs the plugin's code, which may call the host.
        drop(lists);
        withdrawn.into_iter().rev().for_each(drop);
    }
}
