//! The `gpuhost` command. It uses only the library's public interface.

mod arguments;
mod choices;
mod doctor;
mod drivers;
mod exec;
mod jobs;
mod kernels;
mod listings;
mod output;
mod run;
#[cfg(feature = "page")]
mod settings;
mod timings;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches};
use gpuhost::{Error, Host, Result};
use tracing_subscriber::EnvFilter;

use crate::arguments::{Arguments, CacheAction, Command, DriverAction, Switch};
use crate::output::Output;

fn main() -> ExitCode {
    if let Ok(filter) = std::env::var("GPUHOST_LOG") {
        tracing_subscriber::fmt()
            .with_env_filter(EnvFilter::new(filter))
            .with_writer(std::io::stderr)
            // Or a log that cannot be written would be a panic.
            .log_internal_errors(false)
            .init();
    }
    let (application, json) = arguments::global_flags();
    let builder = Host::builder(&application).with_mandelbrot().on_demand();
    let started = builder.on_device_output(run::show_output).start();
    match started.and_then(dispatch) {
        Ok(code) => code,
        Err(error) => Output { json }.failure(&error.in_application(&application)),
    }
}

fn dispatch(host: Host) -> Result<ExitCode> {
    // Jobs are subcommands too, but the built-in ones need not wait for the plugins that say so.
    let matches = match Arguments::command().try_get_matches() {
        Ok(matches) => matches,
        Err(_) => match jobs::add_to(Arguments::command(), &host).try_get_matches() {
            Ok(matches) => matches,
            Err(usage) => return jobs::explain_usage(&host, &usage),
        },
    };
    let out = Output { json: matches.get_flag("json") };
    if let Some((job, given)) = jobs::called(&matches) {
        return jobs::run(&host, job, given, out);
    }
    let command = Arguments::from_arg_matches(&matches).map_err(Error::other)?.command;
    // The other commands fail for a broken file, or list it as a problem.
    if let Some(Command::Plugins | Command::Leases | Command::Cache { .. }) = command {
        host.settings_error().iter().for_each(|error| output::complain("warning", error));
    }
    match command {
        None => listings::overview(&host, out),
        Some(Command::Devices(filter)) => listings::devices(&host, &filter, out),
        Some(Command::Drivers { action }) => match action {
            None => drivers::list(&host, out),
            Some(DriverAction::Enable { name }) => drivers::switch(&host, &name, true, out),
            Some(DriverAction::Disable { name }) => drivers::switch(&host, &name, false, out),
        },
        Some(Command::Plugins) => listings::plugins(&host, out),
        Some(Command::Enable { device }) => choices::switch_device(&host, &device, true, out),
        Some(Command::Disable { device }) => choices::switch_device(&host, &device, false, out),
        Some(Command::Use { device }) => choices::choose(&host, &device, out),
        Some(Command::Acceleration { state }) => {
            choices::accelerate(&host, state == Switch::On, out)
        }
        #[cfg(feature = "page")]
        Some(Command::Settings { port, no_open }) => {
            settings::serve(&host, port.unwrap_or(0), !no_open, out)
        }
        Some(Command::Doctor { strict }) => doctor::doctor(&host, strict, out),
        Some(Command::Rescan) => {
            host.rescan();
            listings::devices(&host, &Default::default(), out)
        }
        Some(Command::Build(build)) => kernels::build(&host, &build, out),
        Some(Command::Run(run)) => run::run(&host, &run, out),
        Some(Command::Cache { action }) => {
            kernels::cache(&host, action == Some(CacheAction::Clear), out)
        }
        Some(Command::Timings { action }) => timings::timings(&host, action, out),
        Some(Command::Exec(exec)) => exec::exec(host, &exec),
        Some(Command::Leases) => listings::leases(&host, out),
        Some(Command::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(
                shell,
                &mut jobs::add_to(Arguments::command(), &host),
                "gpuhost",
                &mut script,
            );
            output::print(&script)
        }
        Some(Command::Manual { folder }) => {
            let written =
                clap_mangen::generate_to(jobs::add_to(Arguments::command(), &host), &folder);
            written
                .map(|()| ExitCode::SUCCESS)
                .map_err(|cause| Error::io(format_args!("write to {}", folder.display()), cause))
        }
    }
}
