//! Offers the plugins' jobs as subcommands, with a flag for each of a job's arguments.
//!
//! A *job* is a task that a plugin offers by name, such as `mandelbrot`. It is called as `gpuhost
//! job NAME`, or as `gpuhost NAME` if no built-in command has that name.

use std::collections::HashSet;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::error::{ContextKind, ErrorKind as UsageErrorKind};
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, Subcommand};
use gpuhost::{
    ActionKind, Error, ErrorKind, Field, FieldKind, Host, Job, JobRun, PluginState, PluginStatus,
    Result,
};
use indicatif::{ProgressBar, ProgressStyle};

use crate::arguments::{self, Placement};
use crate::output::Output;

/// The command under which every job can be called: `gpuhost job NAME`.
const JOB_COMMAND: &str = "job";
/// What clap's id of each job's flag starts with, so that none clashes with another argument's.
const FLAG_ID_PREFIX: &str = "job:";
/// The command's own flags. A job's argument of such a name gets no flag, and keeps its default.
const RESERVED_FLAGS: [&str; 4] = ["app", "device", "help", "json"];
/// A job that ends sooner than this shows no progress.
const PROGRESS_DELAY: Duration = Duration::from_millis(400);

/// Adds the jobs to the command line: each as `job NAME`, and also as plain `NAME` unless a
/// built-in command has that name.
pub fn add_to(mut command: Command, host: &Host) -> Command {
    let jobs: Vec<_> = host.jobs().iter().map(subcommand).collect();
    let job_command = Command::new(JOB_COMMAND)
        .about("Run a plugin's job, even if a command has its name")
        .subcommand_required(true)
        .disable_help_subcommand(true)
        .subcommands(jobs.clone());
    command = command.subcommand(job_command);

    for job in jobs {
        // clap adds its own command `help` later, so `find_subcommand` does not see it yet.
        if command.find_subcommand(job.get_name()).is_none() && job.get_name() != "help" {
            command = command.subcommand(job);
        }
    }
    command
}

/// The name and the flags of the job that the command line calls. `None` if it calls a built-in
/// command, or nothing.
pub fn called(matches: &ArgMatches) -> Option<(&str, &ArgMatches)> {
    match matches.subcommand()? {
        (JOB_COMMAND, inside) => inside.subcommand(),
        (name, _) if arguments::Command::has_subcommand(name) => None,
        // Any other subcommand is a job that is called by its name alone.
        job => Some(job),
    }
}

/// The subcommand for a job, with a flag for each of its arguments, and `--device`.
fn subcommand(job: &Job) -> Command {
    let mut command = Command::new(job.name.clone());
    // `-h` is for help. Of two arguments that want one letter, the first gets it.
    let mut taken_letters = HashSet::from(['h']);
    for field in &job.arguments {
        if RESERVED_FLAGS.contains(&field.name.as_str()) {
            continue;
        }
        let mut flag = flag(field);
        if let Some(letter) = field.short
            && letter.is_ascii_alphanumeric()
            && taken_letters.insert(letter)
        {
            flag = flag.short(letter);
        }
        command = command.arg(flag);
    }
    Placement::augment_args(command).about(&job.about)
}

/// The flag for one of a job's arguments. The host checks its value, so clap takes any text.
fn flag(field: &Field) -> Arg {
    let flag = Arg::new(format!("{FLAG_ID_PREFIX}{}", field.name)).long(&field.name);
    if field.kind == FieldKind::Switch {
        // A switch is given as `--name`, `--name=true` or `--name=false`.
        return flag
            .help(&field.help)
            .action(ArgAction::Set)
            .num_args(0..=1)
            .require_equals(true)
            .value_name("BOOL")
            .default_missing_value("true");
    }

    let mut help = field.help.clone();
    if !field.choices.is_empty() {
        help += &format!(" [one of: {}]", field.choices.join(", "));
    }
    if let Some(default) = &field.default {
        help += &format!(" [default: {default}]");
    }
    // The host has cleaned `field.help`, but not the choices, the default or the placeholder. Their
    // control characters must not reach the terminal.
    let placeholder = field.placeholder.as_deref().unwrap_or("VALUE");
    flag.help(help.replace(char::is_control, " "))
        .value_name(placeholder.replace(char::is_control, " "))
        .allow_hyphen_values(true)
}

/// Prints help or a usage error. If the user has called the job of a plugin that is not running,
/// this returns an error that says so instead.
pub fn explain_usage(host: &Host, usage: &clap::Error) -> Result<ExitCode> {
    let unknown_name = possible_job_name(host, usage);
    let plugins = host.plugins();
    if let Some(name) = unknown_name
        && let Some(plugin) = plugins.iter().find(|plugin| would_offer(plugin, &name))
    {
        return Err(not_running(plugin));
    }

    let _ = usage.print();
    Ok(ExitCode::from(usage.exit_code() as u8))
}

/// The word that clap did not know, if the user may have meant it as a job's name.
fn possible_job_name(host: &Host, usage: &clap::Error) -> Option<String> {
    // clap's error holds the word under a key that depends on the kind of error.
    let key = match usage.kind() {
        UsageErrorKind::InvalidSubcommand => ContextKind::InvalidSubcommand,
        // While there are no jobs, `job` has no subcommands, and clap takes a name as an argument.
        UsageErrorKind::UnknownArgument if host.jobs().is_empty() => ContextKind::InvalidArg,
        _ => return None,
    };
    usage.get(key).map(ToString::to_string)
}

/// Whether the plugin would offer a job of this name if it were running.
fn would_offer(plugin: &PluginStatus, name: &str) -> bool {
    // A shadowed plugin never runs, since another with the same id takes its place.
    if matches!(plugin.state, PluginState::Shadowed(_)) {
        return false;
    }
    let manifest = &plugin.manifest;
    // A plugin that could not be opened has no version, and its jobs are not known. So guess that
    // it has a job with the name of its id, as `mandelbrot` does.
    let is_unopened = manifest.version.is_empty();
    manifest.jobs.iter().any(|job| job.name == name) || (is_unopened && manifest.id == name)
}

/// The error for calling a job of a plugin that has failed or is switched off.
fn not_running(plugin: &PluginStatus) -> Error {
    let id = &plugin.manifest.id;
    match &plugin.state {
        PluginState::Failed(reason) => {
            Error::new(ErrorKind::Plugin, format!("the plugin {id} is not running: {reason}"))
        }
        _ => Error::new(ErrorKind::Denied, format!("the plugin {id} is switched off"))
            .with_action(ActionKind::EnablePlugin.on(id)),
    }
}

/// Runs a job with a progress bar, and reports where it ran.
pub fn run(host: &Host, job: &str, flags: &ArgMatches, out: Output) -> Result<ExitCode> {
    let placement = Placement::from_arg_matches(flags).map_err(Error::other)?;
    let mut run = JobRun::new(job).request(placement.request(host)?);
    // Pass on the job's own flags. The others, such as `--device`, lack the prefix.
    for id in flags.ids() {
        if let Some(name) = id.as_str().strip_prefix(FLAG_ID_PREFIX) {
            let value = flags.get_one::<String>(id.as_str()).map_or("", String::as_str);
            run = run.argument(name, value);
        }
    }

    let style = ProgressStyle::with_template("{wide_bar} {percent:>3}%, {eta} left")
        .map_err(Error::other)?;
    let progress_bar = ProgressBar::no_length().with_style(style);
    let outcome = host.run_job(run.on_progress(show_progress(progress_bar.clone())));
    progress_bar.finish_and_clear();

    out.report_work(host, &outcome?.report)
}

/// A progress callback that moves `progress_bar`, once [`PROGRESS_DELAY`] has passed.
fn show_progress(progress_bar: ProgressBar) -> impl Fn(u64, u64) {
    let start = Instant::now();
    move |done, total| {
        if start.elapsed() > PROGRESS_DELAY {
            progress_bar.set_length(total);
            progress_bar.set_position(done);
        }
    }
}
