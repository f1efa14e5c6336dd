//! `tour [--small] [DEVICE]`: uses every part of the compute interface on one device, by default
//! the selected one, and checks each result. `--small` suits a simulator.
//!
//! Every kernel ends and stays within its buffers, and little memory is taken, so it is fit for a
//! card that others are using.

mod interface;
mod memory;
mod overlap;
mod work;

use std::process::ExitCode;
use std::time::Instant;

use gpuhost::{DeviceId, Error, ErrorKind, Host, Request, Result};

/// What every stop is given.
struct Tour {
    host: Host,
    device: DeviceId,
    small: bool,
}

impl Tour {
    /// Naming the device keeps a fallback from hiding a failure.
    fn request(&self) -> Request {
        Request::device(&self.device)
    }

    fn size<T>(&self, small: T, large: T) -> T {
        if self.small { small } else { large }
    }
}

/// A stop returns what it saw.
type Stop = fn(&Tour) -> Result<String>;

const ANYWHERE: [(&str, Stop); 4] = [
    ("vector addition", work::addition),
    ("matrix product", work::product),
    ("reduction", work::sum),
    ("blur", work::blur),
];

const ON_A_DEVICE: [(&str, Stop); 17] = [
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

fn main() -> Result<ExitCode> {
    let (small, named): (Vec<_>, Vec<_>) = std::env::args().skip(1).partition(|it| it == "--small");
    let host = Host::start("tour")?;
    let device = match &named[..] {
        [] => host
            .devices()
            .into_iter()
            .find(|it| it.selected)
            .map_or_else(DeviceId::software, |it| it.id),
        [name] if !name.starts_with('-') => host.find_device(name)?.id,
        _ => return Err(Error::invalid("usage: tour [--small] [DEVICE]")),
    };
    println!("on {device}");
    let rest = if device.is_software() { &[][..] } else { &ON_A_DEVICE };
    let (tour, mut code) = (Tour { host, device, small: !small.is_empty() }, ExitCode::SUCCESS);
    for (name, stop) in ANYWHERE.iter().chain(rest) {
        let start = Instant::now();
        match stop(&tour) {
            Ok(seen) => println!("ok      {name}: {seen} [{:.0?}]", start.elapsed()),
            Err(error) => {
                println!("FAILED  {name}: {error:#}");
                code = ExitCode::FAILURE;
            }
        }
    }
    Ok(code)
}

fn check(holds: bool, otherwise: impl Into<String>) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::new(ErrorKind::WrongAnswer, otherwise)) }
}

fn same<T: PartialEq + std::fmt::Debug>(got: &[T], wanted: &[T]) -> Result<()> {
    if got == wanted {
        return Ok(());
    }
    let at = got.iter().zip(wanted).take_while(|(got, wanted)| got == wanted).count();
    check(false, format!("value {at} is {:?}, not {:?}", got.get(at), wanted.get(at)))
}

fn noise(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(len as u64).fill(&mut bytes);
    bytes
}
