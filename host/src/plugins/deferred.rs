//! A plugin that only offers jobs, and is loaded and started when one is first run.

use std::sync::{Arc, OnceLock};

use gpuhost_plugin_api::backend::{Backend, Driver, Verification};
use gpuhost_plugin_api::interface::Interface;
use gpuhost_plugin_api::wire::{Entry, Object};
use gpuhost_plugin_api::{Error, Manifest, Result, Services};

type Loader = Box<dyn Fn() -> Result<Arc<dyn Entry>> + Send + Sync>;

pub struct Deferred {
    load: Loader,
    host: OnceLock<Services>,
    plugin: OnceLock<Result<Arc<dyn Entry>>>,
}

impl Deferred {
    pub fn new(load: Loader) -> Self {
        Deferred { load, host: OnceLock::new(), plugin: OnceLock::new() }
    }

    fn started(&self) -> Result<&dyn Entry> {
        let start = || {
            let plugin = (self.load)()?;
            self.host.get().map_or(Ok(()), |host| plugin.init(host)).map(|()| plugin)
        };
        self.plugin.get_or_init(start).as_deref().map_err(Clone::clone)
    }
}

impl Entry for Deferred {
    fn manifest(&self) -> Result<Manifest> {
        self.started()?.manifest()
    }

    fn init(&self, host: &Services) -> Result<()> {
        self.host.get_or_init(|| host.clone());
        Ok(())
    }

    fn verify(&self, driver: &Driver, report: &Verification) -> Result<()> {
        self.started()?.verify(driver, report)
    }

    fn failure_message(&self, failure: Error) -> Result<Error> {
        self.started()?.failure_message(failure)
    }

    fn shutdown(&self) -> Result<()> {
        self.plugin.get().into_iter().flatten().try_for_each(|plugin| plugin.shutdown())
    }

    fn extension(&self, name: &str, revision: u32) -> Result<Option<Object>> {
        if name == <dyn Backend>::NAME {
            Ok(None)
        } else {
            self.started()?.extension(name, revision)
        }
    }
}
