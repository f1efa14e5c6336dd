//! Measures gpuhost, in its default isolated mode, beside the same work written plainly on
//! `opencl3` in this process. The two take turns, the data is random, and every result is checked.

mod checking;
mod children;
mod frames;
mod grids;
mod kernels;
mod latency;
mod launches;
mod leases;
mod mandelbrot;
mod placement;
mod plain;
mod report;
mod scaling;
mod startup;
mod streams;
mod through_c;
mod transfers;
mod tuned;
mod workload;

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use clap::{Parser, ValueEnum};
use gpuhost::{Device, Host, Lease, Request};

use crate::plain::Plain;
use crate::report::Report;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

static ENVIRONMENT: LazyLock<Vec<(OsString, OsString)>> =
    LazyLock::new(|| std::env::vars_os().collect());

/// Measures gpuhost beside plain OpenCL. `gpuhost` must lie beside this program.
#[derive(Parser)]
struct Arguments {
    /// The groups to measure [default: those from startup to leases]
    groups: Vec<Group>,
    /// The device [default: the selected one]
    #[arg(long)]
    device: Option<String>,
    /// Also write the results to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// The largest transfer, and the largest grid's data
    #[arg(long, default_value_t = 4096)]
    max_mib: usize,
    #[arg(long, hide = true)]
    child: Option<children::Role>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Group {
    Startup,
    Launches,
    Grids,
    Transfers,
    Frames,
    Streams,
    Latency,
    Costs,
    Mandelbrot,
    Software,
    Leases,
    /// Takes several minutes
    Placement,
    /// Takes several minutes
    Checking,
    /// Counts the random jobs that fail their check
    FalseAlarms,
    /// Needs the simulated driver and the numbered plugin, as `cargo build --all-targets` leaves them
    Scaling,
}

/// What every measurement has at hand.
pub struct Bench {
    host: Host,
    device: Device,
    plain: Plain,
    report: Report,
}

impl Bench {
    fn lease(&self) -> Result<Lease> {
        Ok(self.host.lease(Request::device(&self.device.id))?)
    }
}

fn main() -> Result {
    let arguments = Arguments::parse();
    LazyLock::force(&ENVIRONMENT);
    if let Some(role) = arguments.child {
        return children::play(role, &arguments.device.unwrap_or_default());
    }
    let host = Host::builder("gpuhost").with_mandelbrot().start()?;
    let device = match &arguments.device {
        Some(text) => host.find_device(text)?,
        None => host
            .devices()
            .into_iter()
            .find(|device| device.selected)
            .ok_or("no device is selected")?,
    };
    let mut report = Report::new(&device);
    if arguments.groups.is_empty() || arguments.groups.contains(&Group::Startup) {
        // Before this process opens the card: an open card starts faster for everyone.
        startup::measure_processes(&device, &mut report)?;
    }
    if arguments.groups.contains(&Group::Placement) {
        placement::measure_processes(&device, &mut report)?;
    }
    let mut bench = Bench { plain: Plain::open(&device.info.name)?, report, host, device };
    let is_usual = |group: &Group| *group != Group::Placement;
    let all = Group::value_variants().iter().copied().take_while(is_usual).collect();
    for group in if arguments.groups.is_empty() { all } else { arguments.groups } {
        match group {
            Group::Startup => startup::measure_builds(&mut bench),
            Group::Launches => launches::measure(&mut bench),
            Group::Grids => grids::measure(&mut bench, arguments.max_mib << 20),
            Group::Transfers => transfers::measure(&mut bench, arguments.max_mib << 20),
            Group::Frames => frames::measure(&mut bench),
            Group::Streams => streams::measure(&mut bench, arguments.max_mib << 20),
            Group::Latency => latency::measure(&mut bench),
            Group::Costs => children::measure_costs(&mut bench),
            Group::Mandelbrot => mandelbrot::measure_device(&mut bench),
            Group::Software => mandelbrot::measure_software(&mut bench),
            Group::Leases => leases::measure(&mut bench),
            Group::Placement => placement::measure_overhead(&mut bench),
            Group::Checking => checking::measure_cost(&mut bench),
            Group::FalseAlarms => checking::count_false_alarms(&mut bench),
            Group::Scaling => scaling::measure(&mut bench),
        }?;
    }
    arguments
        .json
        .map_or(Ok(()), |path| Ok(std::fs::write(path, serde_json::to_vec_pretty(&bench.report)?)?))
}

/// Fails the whole run: a figure for a wrong result is worth nothing.
fn check(is_right: bool, what: &str) -> Result {
    if is_right { Ok(()) } else { Err(format!("wrong result: {what}").into()) }
}

fn random(len: usize) -> Vec<u32> {
    let mut random = fastrand::Rng::new();
    (0..len).map(|_| random.u32(..)).collect()
}

/// A command with the environment that this program started with. The Khronos loader cuts
/// `OCL_ICD_FILENAMES` short as it reads it.
fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.envs(ENVIRONMENT.iter().cloned());
    command
}

fn beside_this_program(name: &str) -> Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name(name))
}
