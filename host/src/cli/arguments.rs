//! The commands and flags.
//!
//! A doc comment on a type or a field that clap derives from is the command's help text.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::{Args, Parser, Subcommand, ValueEnum};
use gpuhost::{Host, Request, Result};

/// GPU acceleration that is safe to leave switched on.
///
/// With no command, shows the plugins, the devices and any problem. DEVICE is an id, a unique start
/// of one, a unique part of a name, or a driver's name.
#[derive(Parser)]
#[command(name = "gpuhost", version, max_term_width = 100)]
pub struct Arguments {
    /// Act on this application's settings
    #[arg(long, global = true, value_name = "NAME", display_order = 100)]
    app: Option<String>,
    /// Report in JSON
    #[arg(long, global = true, display_order = 100)]
    json: bool,
    #[command(subcommand)]
    pub command: Option<Command>,
}

/// The values of `--app` and `--json`.
pub struct GlobalFlags {
    pub application: String,
    pub json: bool,
}

/// Reads `--app` and `--json` by hand, before clap parses the command line.
///
/// clap needs the plugins' jobs, which are known only once the host has started. And the host
/// cannot start without the application's name, which `--app` gives.
pub fn global_flags() -> GlobalFlags {
    // What follows `--` belongs to the program that `exec` runs.
    let words: Vec<_> = std::env::args_os()
        .map(|word| word.to_string_lossy().into_owned())
        .take_while(|word| word != "--")
        .collect();

    let mut flags = GlobalFlags { application: "gpuhost".into(), json: false };
    for (index, word) in words.iter().enumerate() {
        if word == "--json" {
            flags.json = true;
        } else if let Some(name) = word.strip_prefix("--app=") {
            flags.application = name.into();
        } else if word == "--app"
            && let Some(name) = words.get(index + 1)
        {
            flags.application = name.clone();
        }
    }
    flags
}

/// Whether the user has given the word `auto` in place of a device.
pub fn is_auto(device: &str) -> bool {
    device.trim().eq_ignore_ascii_case("auto")
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// List the devices
    Devices(Filter),
    /// List the drivers, or switch one on or off
    Drivers {
        #[command(subcommand)]
        action: Option<DriverAction>,
    },
    /// List the plugins, and why any is not running
    Plugins,
    /// Let a device be used
    Enable { device: String },
    /// Keep a device from being used
    Disable { device: String },
    /// Choose where work goes
    Use {
        #[arg(value_name = "DEVICE|auto|software")]
        device: String,
    },
    /// Set the master switch; while it is off, no driver is loaded
    Acceleration {
        #[arg(ignore_case = true)]
        state: Switch,
    },
    /// Open the settings page in a browser
    #[cfg(feature = "page")]
    Settings {
        /// Listen on this port of 127.0.0.1, and not on any free one
        #[arg(long, value_name = "N")]
        port: Option<u16>,
        /// Only print the page's address
        #[arg(long)]
        no_open: bool,
    },
    /// Check everything afresh and say how to fix it; exits with 1 if no device is ready
    Doctor {
        /// Also exit with 1 if any card or driver fails, or no card is ready
        #[arg(long)]
        strict: bool,
    },
    /// Verify every driver afresh
    Rescan,
    /// Compile a program on every enabled device
    Build(Program),
    /// Run a kernel on NumPy files
    Run(Box<Run>),
    /// Show or clear the cache of compiled kernels
    Cache {
        #[arg(ignore_case = true)]
        action: Option<CacheAction>,
    },
    /// Show where each kind of work goes and why, forget its timings, or switch learning on or off
    Timings {
        #[arg(ignore_case = true)]
        action: Option<TimingsAction>,
    },
    /// Run any program under a lease; exits with 75 if none comes in time
    Exec(Exec),
    /// Show who holds a device and who waits
    Leases,
    /// Print a script that completes commands in a shell
    Completions { shell: clap_complete::Shell },
    /// Write the manual pages into a folder
    Manual { folder: PathBuf },
}

#[derive(Subcommand)]
pub enum DriverAction {
    /// Let a driver be loaded
    Enable { name: String },
    /// Keep a driver from being loaded
    Disable { name: String },
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Switch {
    On,
    Off,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum CacheAction {
    Clear,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum TimingsAction {
    Forget,
    On,
    Off,
}

#[derive(Args, Default)]
pub struct Filter {
    /// Only devices of this kind
    #[arg(
        long = "type",
        value_name = "KIND",
        ignore_case = true,
        value_parser = ["gpu", "accelerator", "cpu", "software"]
    )]
    pub kind: Option<String>,
    /// Only devices whose platform's name holds this text
    #[arg(long, value_name = "TEXT")]
    pub platform: Option<String>,
    /// Show all that is known of each device
    #[arg(long, short)]
    pub verbose: bool,
}

#[derive(Args, Clone)]
pub struct Placement {
    /// Use this device or fail, never another
    #[arg(long, value_name = "DEVICE")]
    pub device: Option<String>,
}

impl Placement {
    /// A request for the device that `--device` names, or for any if it names none.
    pub fn request(&self, host: &Host) -> Result<Request> {
        match &self.device {
            Some(device) if !is_auto(device) => Ok(Request::device(host.find_device(device)?.id)),
            _ => Ok(Request::any()),
        }
    }
}

#[derive(Args)]
pub struct Program {
    /// The source files, compiled as one program
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// Define a macro
    #[arg(short = 'D', value_name = "K=V")]
    pub defines: Vec<String>,
    /// Look for included files here
    #[arg(short = 'I', value_name = "DIR")]
    pub include_folders: Vec<PathBuf>,
    /// Options for the compiler
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub options: Option<String>,
    #[command(flatten)]
    pub placement: Placement,
}

#[derive(Args)]
#[command(
    after_help = "Where a parameter's type is a struct, give its fields' type after the name: \
                  --set box:f32=1,2"
)]
pub struct Run {
    #[command(flatten)]
    pub program: Program,
    /// The kernel to run
    #[arg(long, value_name = "NAME")]
    pub kernel: String,
    /// The number of work-items in each dimension
    #[arg(long, value_name = "N[,N[,N]]")]
    pub global: String,
    /// The size of a work-group
    #[arg(long, value_name = "N[,N[,N]]")]
    pub local: Option<String>,
    /// Fill a buffer from a file, which may also be FILE.npz or FILE.npz:ARRAY
    #[arg(long = "in", value_name = "NAME=FILE.npy")]
    pub inputs: Vec<String>,
    /// Save a buffer to a file; a name that is also in --in is read and written
    #[arg(long = "out", value_name = "NAME=FILE.npy")]
    pub outputs: Vec<String>,
    /// The shape of an output, if it is not the global size
    #[arg(long = "shape", value_name = "NAME=N[,N]")]
    pub shapes: Vec<String>,
    /// Give a scalar, or a vector's lanes between commas
    #[arg(long = "set", value_name = "NAME=VALUE")]
    pub values: Vec<String>,
    /// Give local memory, or a zeroed buffer that is not saved
    #[arg(long, value_name = "NAME=BYTES")]
    pub scratch: Vec<String>,
    /// Take the device as hung after this long, such as 30s
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    pub timeout: Option<Duration>,
}

#[derive(Args)]
pub struct Exec {
    /// Book this much of a card's memory, such as 4GiB, and not the whole card
    #[arg(long, value_name = "SIZE")]
    pub memory: Option<ByteSize>,
    /// Wait for at most this long, such as 10m
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    pub wait: Option<Duration>,
    /// Let interactive requests go first
    #[arg(long)]
    pub background: bool,
    #[command(flatten)]
    pub placement: Placement,
    /// The program and its arguments
    #[arg(last = true, required = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}
