//! Plugins' jobs as subcommands.

use std::collections::HashSet;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::error::{ContextKind, ErrorKind};
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, Subcommand};
use gpuhost::{Error, Field, FieldKind, Host, Job, JobRun, PluginState, PluginStatus, Result};
use indicatif::{ProgressBar, ProgressStyle};

use crate::arguments::{self, Placement};
use crate::output::Output;

const JOB: &str = "job";
/// A job's flags of these names would clash with the command's own, and keep their defaults.
const TAKEN: [&str; 4] = ["app", "device", "help", "json"];
/// A job that ends sooner shows no progress.
const QUIET: Duration = Duration::from_millis(400);

/// Adds each job under `job`, and by its own name unless a command has that.
pub fn add_to(mut command: Command, host: &Host) -> Command {
    let jobs: Vec<_> = host.jobs().iter().map(subcommand).collect();
    let by_name = Command::new(JOB).about("Run a plugin's job, even if a command has its name");
    let by_name = by_name.subcommand_required(true).disable_help_subcommand(true);
    command = command.subcommand(by_name.subcommands(jobs.clone()));
    for job in jobs {
        if command.find_subcommand(job.get_name()).is_none() && job.get_name() != "help" {
            command = command.subcommand(job);
        }
    }
    command
}

/// The job that the command line calls, if it calls one, with its flags.
pub fn called(matches: &ArgMatches) -> Option<(&str, &ArgMatches)> {
    match matches.subcommand()? {
        (JOB, inside) => inside.subcommand(),
        (name, _) if arguments::Command::has_subcommand(name) => None,
        job => Some(job),
    }
}

fn subcommand(job: &Job) -> Command {
    let mut letters = HashSet::from(['h']);
    let mut is_free = |&letter: &char| letter.is_ascii_alphanumeric() && letters.insert(letter);
    let fields = job.arguments.iter().filter(|field| !TAKEN.contains(&field.name.as_str()));
    let flags = fields.map(|field| flag(field).short(field.short.filter(&mut is_free)));
    Placement::augment_args(Command::new(job.name.clone()).args(flags)).about(&job.about)
}

fn flag(field: &Field) -> Arg {
    // Its own id, so that no name clashes with one of clap's.
    let flag = Arg::new(format!("job:{}", field.name)).long(&field.name);
    if field.kind == FieldKind::Switch {
        return flag
            .help(&field.help)
            .action(ArgAction::Set)
            .num_args(0..=1)
            .require_equals(true)
            .value_name("BOOL")
            .default_missing_value("true");
    }
    let choices =
        (!field.choices.is_empty()).then(|| format!(" [one of: {}]", field.choices.join(", ")));
    let default = field.default.as_ref().map(|default| format!(" [default: {default}]"));
    let help =
        format!("{}{}{}", field.help, choices.unwrap_or_default(), default.unwrap_or_default());
    let placeholder = field.placeholder.as_deref().unwrap_or("VALUE");
    flag.help(help.replace(char::is_control, " "))
        .value_name(placeholder.replace(char::is_control, " "))
        .allow_hyphen_values(true)
}

/// Prints help or a usage error, unless the cause is a plugin that is not running.
pub fn explain_usage(host: &Host, usage: &clap::Error) -> Result<ExitCode> {
    let word = match usage.kind() {
        ErrorKind::InvalidSubcommand => usage.get(ContextKind::InvalidSubcommand),
        // What `job` says while no plugin has one.
        ErrorKind::UnknownArgument if host.jobs().is_empty() => usage.get(ContextKind::InvalidArg),
        _ => None,
    };
    let word = word.map(ToString::to_string);
    let owner = host
        .plugins()
        .into_iter()
        .filter(|plugin| !matches!(plugin.state, PluginState::Shadowed(_)))
        .find(|PluginStatus { manifest, .. }| {
            // Of a plugin that could not be opened, only the id is known.
            let unread = manifest.version.is_empty().then_some(&manifest.id);
            manifest
                .jobs
                .iter()
                .map(|job| &job.name)
                .chain(unread)
                .any(|name| Some(name) == word.as_ref())
        });
    if let Some(plugin) = owner {
        let id = plugin.manifest.id;
        return Err(match plugin.state {
            PluginState::Failed(reason) => Error::new(
                gpuhost::ErrorKind::Plugin,
                format!("the plugin {id} is not running: {reason}"),
            ),
            _ => Error::new(gpuhost::ErrorKind::Denied, format!("the plugin {id} is switched off"))
                .with_action(gpuhost::ActionKind::EnablePlugin.on(&id)),
        });
    }
    let _ = usage.print();
    Ok(ExitCode::from(usage.exit_code() as u8))
}

pub fn run(host: &Host, job: &str, given: &ArgMatches, out: Output) -> Result<ExitCode> {
    let mut run = JobRun::new(job)
        .request(Placement::from_arg_matches(given).map_err(Error::other)?.request(host)?);
    for id in given.ids() {
        if let Some(name) = id.as_str().strip_prefix("job:") {
            run =
                run.argument(name, given.get_one::<String>(id.as_str()).map_or("", String::as_str));
        }
    }
    let style = ProgressStyle::with_template("{wide_bar} {percent:>3}%, {eta} left")
        .map_err(Error::other)?;
    let (bar, start) = (ProgressBar::no_length().with_style(style), Instant::now());
    let shown = bar.clone();
    let outcome = host.run_job(run.on_progress(move |done, total| {
        if start.elapsed() > QUIET {
            shown.set_length(total);
            shown.set_position(done);
        }
    }));
    bar.finish_and_clear();
    out.work_done(host, &outcome?.report)
}
