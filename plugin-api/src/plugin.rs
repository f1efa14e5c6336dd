//! The trait that a plugin's author implements, and the macro that exports it.

use std::sync::Arc;

use crate::backend::{Backend, Driver, Verification};
use crate::{Error, ErrorKind, JobCall, JobReport, Manifest, Result, Services};

/// A plugin. Each host, and each worker, makes an instance of its own with `Default`.
///
/// Any method may be called on any thread. A panic in one becomes an error.
///
/// ```
/// use gpuhost_plugin_api::{Job, JobCall, JobReport, Manifest, Plugin, Result, Services};
///
/// #[derive(Default)]
/// struct Hello;
///
/// impl Plugin for Hello {
///     fn manifest(&self) -> Manifest {
///         Manifest::new("hello", "1.0.0").job(Job::new("greet", "Says hello"))
///     }
///
///     fn run_job(&self, _host: &Services, _call: &JobCall) -> Result<JobReport> {
///         Ok(JobReport::new("hello"))
///     }
/// }
///
/// gpuhost_plugin_api::export_plugin!(Hello);
/// # fn main() {}
/// ```
pub trait Plugin: Default + Send + Sync + 'static {
    /// Describes the plugin. Called first, in a worker if the file is new to the host.
    fn manifest(&self) -> Manifest;

    /// Starts the plugin in the application's process, after the plugins that it depends on.
    ///
    /// It registers resources and publishes interfaces, and waits for no driver or device. After
    /// an error the plugin is listed as failed, and what it had registered is withdrawn.
    fn init(&self, _host: &Services) -> Result<()> {
        Ok(())
    }

    /// Runs one of the manifest's jobs, after `init`. Several may run at once.
    fn run_job(&self, _host: &Services, call: &JobCall) -> Result<JobReport> {
        Err(Error::new(ErrorKind::Plugin, format!("the job {} is not implemented", call.name())))
    }

    /// The plugin's back end, if it drives devices. Called in the host and in workers.
    fn backend(&self) -> Option<Arc<dyn Backend>> {
        None
    }

    /// The back end's several queues, if it has them. Called in workers.
    fn queues(&self) -> Option<Arc<dyn crate::backend::Queues>> {
        None
    }

    /// Lists and checks the devices of one of the back end's drivers.
    ///
    /// Called without `init`, in a worker that has the driver's environment and a deadline.
    fn verify(&self, _driver: &Driver, _report: &Verification) -> Result<()> {
        Ok(())
    }

    /// Turns a failure of `init` or `verify` into words for the user: what happened and what to
    /// do. That includes crashes and hangs, which the host reports. Called in the host.
    fn failure_message(&self, failure: Error) -> Error {
        failure
    }

    /// Stops what `init` started. The host has by then withdrawn the plugin's registrations,
    /// and waits two seconds for this.
    fn shutdown(&self) {}
}

/// Exports a [`Plugin`] from a `cdylib`. Call it once in a library.
///
/// It turns the plugin's panics into errors, and sends its `tracing` events to the host's
/// subscriber. [`Plugin`] has an example.
#[macro_export]
macro_rules! export_plugin {
    ($plugin:ty) => {
        #[cfg(panic = "abort")]
        compile_error!("a plugin must be built with panic = \"unwind\", or a panic ends its host");

        const _: () = {
            #[unsafe(export_name = "_1as_0lib_1header_0root_bmodule_bloader")]
            static ROOT: $crate::wire::RootHeader = $crate::wire::root_header::<$plugin>();
        };
    };
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_macro_exports_the_symbol_that_abi_stable_names() {
        let export = format!("export_name = {:?}", crate::abi::ROOT_SYMBOL);
        assert!(include_str!("plugin.rs").contains(&export), "{export}");
    }
}
