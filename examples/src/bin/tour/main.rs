//! `tour [--small] [DEVICE]`: uses every part of the compute interface on one device, by default
//! the selected one, and checks each result. `--small` suits a simulator.
//!
//! The tour is a list of *demos*. Each is a function that shows one feature, and can be read alone.
//!
//! Every kernel ends and stays within its buffers, and little memory is taken. So the tour is safe
//! to run on a card that others are using.

mod interface;
mod memory;
mod overlap;
mod work;

use std::process::ExitCode;
use std::time::Instant;

use gpuhost::{DeviceId, Error, ErrorKind, Host, Request, Result};

/// What every demo is given.
struct Tour {
    host: Host,
    device: DeviceId,
    small: bool,
}

impl Tour {
    /// A request for the tour's device. Naming the device keeps a fallback from hiding a failure.
    fn request(&self) -> Request {
        Request::device(&self.device)
    }

    /// Chooses between the size for `--small` and the usual one.
    fn size<T>(&self, small: T, large: T) -> T {
        if self.small { small } else { large }
    }
}

/// A demo returns a line that says what it saw, or an error if a result was wrong.
type Demo = fn(&Tour) -> Result<String>;

/// The demos that also run in software.
const ANYWHERE: [(&str, Demo); 4] = [
    ("vector addition", work::addition),
    ("matrix product", work::product),
    ("reduction", work::sum),
    ("blur", work::blur),
];

/// The demos that need a device.
const ON_A_DEVICE: [(&str, Demo); 17] = [
    ("images", interface::images),
    ("samplers", interface::samplers),
    ("host buffer", interface::host_buffer),
    ("transfers", interface::transfers),
    ("rectangles", memory::rectangles),
    ("volumes", memory::volumes),
    ("views", memory::views),
    ("shared buffer", memory::shared_buffer),
    ("properties", memory::properties),
    ("slow kernel", overlap::slow_kernel),
    ("random commands", overlap::random_commands),
    ("stream", overlap::stream),
    ("timed launch", interface::timed_launch),
    ("cancelling", interface::cancelling),
    ("cached signature", interface::cached_signature),
    ("build log", interface::build_log),
    ("out of memory", interface::out_of_memory),
];

/// Runs each demo, and prints a line for it. It goes on after a failure, and then exits with 1.
fn main() -> Result<ExitCode> {
    let (small_flags, names): (Vec<_>, Vec<_>) =
        std::env::args().skip(1).partition(|argument| argument == "--small");

    let host = Host::start("tour")?;
    let device = match &names[..] {
        [] => selected_device(&host),
        [name] if !name.starts_with('-') => host.find_device(name)?.id,
        _ => return Err(Error::invalid("usage: tour [--small] [DEVICE]")),
    };
    println!("on {device}");

    let mut demos = ANYWHERE.to_vec();
    if !device.is_software() {
        demos.extend(ON_A_DEVICE);
    }

    let tour = Tour { host, device, small: !small_flags.is_empty() };
    let mut code = ExitCode::SUCCESS;
    for (name, demo) in demos {
        let start = Instant::now();
        match demo(&tour) {
            Ok(seen) => println!("ok      {name}: {seen} [{:.0?}]", start.elapsed()),
            Err(error) => {
                println!("FAILED  {name}: {error:#}");
                code = ExitCode::FAILURE;
            }
        }
    }
    Ok(code)
}

/// The device that the settings select, or software if there is none.
fn selected_device(host: &Host) -> DeviceId {
    match host.devices().into_iter().find(|device| device.selected) {
        Some(device) => device.id,
        None => DeviceId::software(),
    }
}

/// Fails with the message `otherwise` unless the condition `holds`.
fn check(holds: bool, otherwise: impl Into<String>) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::new(ErrorKind::WrongAnswer, otherwise)) }
}

/// Fails unless the slices are equal, and names the first value that differs.
fn check_equal<T: PartialEq + std::fmt::Debug>(got: &[T], wanted: &[T]) -> Result<()> {
    if got == wanted {
        return Ok(());
    }
    let index = got.iter().zip(wanted).take_while(|(got, wanted)| got == wanted).count();
    let message = format!("value {index} is {:?}, not {:?}", got.get(index), wanted.get(index));
    Err(Error::new(ErrorKind::WrongAnswer, message))
}

/// Random bytes, which are the same each time for one length.
fn noise(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(len as u64).fill(&mut bytes);
    bytes
}
