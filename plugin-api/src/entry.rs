//! The frozen root interface, and the adapter from [`Plugin`] to it.
//!
//! [`Entry`] can never gain a method. So whatever else a plugin offers, such as jobs or a back end,
//! is an *extension*: a further interface that the host asks for by its name and revision.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use abi_stable::library::{__call_root_module_loader, CheckTypeLayout, RootModuleResult};
use abi_stable::prefix_type::PrefixTypeTrait;

use crate::abi::{IS_IN_PLUGIN, Object, Raw, Root, RootHeader, RootRef, contain};
use crate::backend::{Backend, Driver, Queues, Verification};
use crate::interface::{Interface, Value};
use crate::job::Jobs;
use crate::{Error, ErrorKind, JobCall, JobReport, Manifest, Plugin, Result, Services, logging};

crate::interface! {
    name = "gpuhost.plugin", revision = 1;
    /// A plugin as its host sees it. [`Plugin`] says when each method is called.
    pub trait Entry {
        /// See [`Plugin::manifest`].
        fn manifest(&self) -> Result<Manifest>;
        /// See [`Plugin::init`].
        fn init(&self, host: &Services) -> Result<()>;
        /// See [`Plugin::verify`].
        fn verify(&self, driver: &Driver, report: &Verification) -> Result<()>;
        /// See [`Plugin::failure_message`].
        fn failure_message(&self, failure: Error) -> Result<Error>;
        /// See [`Plugin::shutdown`].
        fn shutdown(&self) -> Result<()>;
        /// The plugin's implementation of a further interface, or `None`. Any state, any thread.
        fn extension(&self, name: &str, revision: u32) -> Result<Option<Object>>;
    }
}

impl dyn Entry {
    /// [`Entry::extension`], by type.
    pub fn find<I: Interface + ?Sized>(&self) -> Result<Option<Arc<I>>> {
        self.extension(I::NAME, I::REVISION)?.map(Object::cast).transpose()
    }
}

/// Adapts a [`Plugin`] to the interfaces that its host calls.
struct Exported<P>(Arc<P>);

impl<P: Plugin> Entry for Exported<P> {
    fn manifest(&self) -> Result<Manifest> {
        Ok(self.0.manifest())
    }

    fn init(&self, host: &Services) -> Result<()> {
        self.0.init(host)
    }

    fn verify(&self, driver: &Driver, report: &Verification) -> Result<()> {
        self.0.verify(driver, report)
    }

    fn failure_message(&self, failure: Error) -> Result<Error> {
        Ok(self.0.failure_message(failure))
    }

    fn shutdown(&self) -> Result<()> {
        self.0.shutdown();
        Ok(())
    }

    /// Gives the host the plugin's jobs, its back end or its queues, whichever is asked for.
    ///
    /// `None` if the plugin has no such part, or if the interface is unknown to this release.
    fn extension(&self, name: &str, revision: u32) -> Result<Option<Object>> {
        let object = if is_interface::<dyn Jobs>(name, revision) {
            let jobs: Arc<dyn Jobs> = Arc::new(Exported(self.0.clone()));
            Some(Object::new(&jobs))
        } else if is_interface::<dyn Backend>(name, revision) {
            self.0.backend().as_ref().map(Object::new)
        } else if is_interface::<dyn Queues>(name, revision) {
            self.0.queues().as_ref().map(Object::new)
        } else {
            None
        };
        Ok(object)
    }
}

fn is_interface<I: Interface + ?Sized>(name: &str, revision: u32) -> bool {
    name == I::NAME && revision == I::REVISION
}

impl<P: Plugin> Jobs for Exported<P> {
    fn run(&self, host: &Services, call: &JobCall) -> Result<JobReport> {
        // The host stops a plugin when its job ends with a `Panicked` error. That is meant for a
        // panic of the job itself, which unwinds past this point and is caught further out.
        // An error of that kind that the job *returns* is from other code, such as another plugin.
        // So it gets another kind, and this plugin keeps running.
        self.0.run_job(host, call).map_err(|error| match error.kind() {
            ErrorKind::Panicked => error.with_kind(ErrorKind::Plugin),
            _ => error,
        })
    }
}

/// Makes the one symbol that [`export_plugin!`](crate::export_plugin) exports for the plugin `P`.
///
/// The host checks the library's ABI by this header. It then calls `root` below to get the
/// function `create`, and calls that for each instance of the plugin that it needs.
#[allow(unsafe_code)]
pub const fn root_header<P: Plugin>() -> RootHeader {
    /// Makes an instance of the plugin, whose events go to `log`.
    extern "C" fn create<P: Plugin>(log: Object) -> Raw<'static> {
        // From now on, an error for a panic in this library blames the plugin.
        IS_IN_PLUGIN.store(true, Relaxed);
        Raw::from_result(contain(|| {
            logging::forward_to(log.cast()?);
            let entry: Arc<dyn Entry> = Arc::new(Exported(Arc::new(P::default())));
            entry.to_raw()
        }))
    }

    /// Makes the root module when the host first asks for it.
    extern "C" fn root<P: Plugin>() -> RootModuleResult {
        __call_root_module_loader(|| Root { create: create::<P> }.leak_into_prefix())
    }

    // SAFETY: `root` returns a `RootRef`, the type that the header declares.
    unsafe { RootHeader::from_constructor::<RootRef>(root::<P>, CheckTypeLayout::Yes) }
}
