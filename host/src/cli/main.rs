//! The `gpuhost` command. It uses only the library's public interface.
//!
//! Its subcommands are the built-in ones, and the *jobs* that plugins offer, such as `mandelbrot`.

mod arguments;
mod choices;
#[path = "../device_json.rs"]
mod device_json;
mod doctor;
mod drivers;
mod exec;
mod jobs;
mod kernels;
mod leases;
mod listings;
mod output;
mod run;
#[cfg(feature = "page")]
mod settings;
mod timings;

use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches};
use gpuhost::{Device, Error, Host, Result};
use tracing_subscriber::EnvFilter;

use crate::arguments::{Arguments, Command, DriverAction, Filter, GlobalFlags, Switch};
use crate::output::Output;

/// Starts a host, runs the command line on it, and prints any error.
fn main() -> ExitCode {
    start_logging();

    let GlobalFlags { application, json } = arguments::global_flags();
    // The host starts on demand, so a command that needs no device loads no driver.
    let started = Host::builder(&application)
        .with_mandelbrot()
        .on_demand()
        .on_device_output(run::show_output)
        .start();
    match started.and_then(parse_and_run) {
        Ok(code) => code,
        // `in_application` adds `--app` to any command that the error's advice suggests.
        Err(error) => Output { json }.failure(&error.in_application(&application)),
    }
}

/// Logs to standard error, if `GPUHOST_LOG` says what to log.
fn start_logging() {
    let Ok(filter) = std::env::var("GPUHOST_LOG") else { return };
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::new(filter))
        .with_writer(std::io::stderr)
        // Otherwise, failing to write the log would panic.
        .log_internal_errors(false)
        .init();
}

/// Parses the command line, and runs the job or the built-in command that it names.
fn parse_and_run(host: Host) -> Result<ExitCode> {
    // Jobs are subcommands too, but they are known only once the plugins have started. A built-in
    // command should not wait for that, so the first attempt leaves the jobs out.
    let parsed = Arguments::command()
        .try_get_matches()
        .or_else(|_| command_with_jobs(&host).try_get_matches());
    let matches = match parsed {
        Ok(matches) => matches,
        Err(usage) => return jobs::explain_usage(&host, &usage),
    };

    let out = Output { json: matches.get_flag("json") };
    if let Some((job, flags)) = jobs::called(&matches) {
        return jobs::run(&host, job, flags, out);
    }
    match Arguments::from_arg_matches(&matches).map_err(Error::other)?.command {
        Some(command) => run_built_in(host, command, out),
        None => listings::overview(&host, out),
    }
}

/// Calls the function for a built-in command.
fn run_built_in(host: Host, command: Command, out: Output) -> Result<ExitCode> {
    // These commands would not mention a broken settings file, so warn of it here. The other
    // commands fail because of it, or list it as a problem.
    if matches!(command, Command::Plugins | Command::Leases | Command::Cache { .. })
        && let Some(error) = host.settings_error()
    {
        output::complain("warning", &error);
    }

    match command {
        Command::Devices(filter) => listings::devices(&host, &filter, out),
        Command::Drivers { action } => match action {
            None => drivers::list(&host, out),
            Some(DriverAction::Enable { name }) => drivers::switch(&host, &name, Switch::On, out),
            Some(DriverAction::Disable { name }) => drivers::switch(&host, &name, Switch::Off, out),
        },
        Command::Plugins => listings::plugins(&host, out),
        Command::Enable { device } => choices::switch_device(&host, &device, Switch::On, out),
        Command::Disable { device } => choices::switch_device(&host, &device, Switch::Off, out),
        Command::Use { device } => choices::choose_device(&host, &device, out),
        Command::Acceleration { state } => choices::switch_acceleration(&host, state, out),
        #[cfg(feature = "page")]
        Command::Settings { port, no_open } => {
            let opens_browser = !no_open;
            settings::serve(&host, port, opens_browser, out)
        }
        Command::Doctor { strict } => doctor::doctor(&host, strict, out),
        Command::Rescan => {
            host.rescan();
            listings::devices(&host, &Filter::default(), out)
        }
        Command::Build(build) => kernels::build(&host, &build, out),
        Command::Run(run) => run::run(&host, &run, out),
        Command::Cache { action } => kernels::cache(&host, action, out),
        Command::Timings { action } => timings::timings(&host, action, out),
        Command::Exec(exec) => exec::exec(host, &exec),
        Command::Leases => leases::list(&host, out),
        Command::Completions { shell } => print_completions(&host, shell),
        Command::Manual { folder } => write_manual(&host, &folder),
    }
}

/// The whole command line: the built-in commands and the plugins' jobs. It waits for the plugins.
fn command_with_jobs(host: &Host) -> clap::Command {
    jobs::add_to(Arguments::command(), host)
}

/// The command `completions`. The script completes the plugins' jobs too.
fn print_completions(host: &Host, shell: clap_complete::Shell) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command_with_jobs(host), "gpuhost", &mut script);
    output::print(&script)
}

/// The command `manual`: writes a man page for each command and job into `folder`.
fn write_manual(host: &Host, folder: &Path) -> Result<ExitCode> {
    clap_mangen::generate_to(command_with_jobs(host), folder)
        .map_err(|cause| Error::io(format_args!("write to {}", folder.display()), cause))?;
    Ok(ExitCode::SUCCESS)
}
