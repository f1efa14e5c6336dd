//! The command `run`: one kernel, with its arguments bound by name to files and values.

mod array;
mod bindings;
mod buffers;
mod header;
mod images;
mod item;
mod pixel_calls;
mod scalars;

use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use gpuhost::bytemuck::{self, Pod, Zeroable};
use gpuhost::{
    Buffer, Bytes, Error, ErrorKind, Grid, Host, Image, JobReport, KernelArg, Lease, Local, Null,
    Request, Result, Source, Wait,
};

use self::array::{Form, unwritable};
use self::bindings::{Bindings, Bound};
use crate::arguments::Run;
use crate::output::{Output, note};

/// Types are checked against the files, with better advice than a launch could give.
#[derive(Clone, Copy, Pod, Zeroable)]
#[bytemuck(crate = "gpuhost::bytemuck")]
#[repr(transparent)]
struct Untyped(u8);

/// What an argument has on the device.
enum Memory {
    Buffer(Buffer<Untyped>),
    Image(Image),
    None,
}

/// A file's name, and what goes into it.
type Saved<'a> = (&'a str, Form, Vec<u8>);

/// Whether the command is `run`. The host is started before that is known.
static IS_RUNNING: AtomicBool = AtomicBool::new(false);

/// Shows a kernel's `printf`, and a checker's reports.
pub fn show_output(line: &str) {
    if IS_RUNNING.load(Relaxed) {
        note(line);
    }
}

pub fn run(host: &Host, run: &Run, out: Output) -> Result<ExitCode> {
    IS_RUNNING.store(true, Relaxed);
    let source = crate::kernels::source(&run.program)?;
    let global = scalars::sizes("--global", &run.global)?;
    let grid = match &run.local {
        Some(local) => {
            grid("--global", &global)?.local(grid("--local", &scalars::sizes("--local", local)?)?)
        }
        None => grid("--global", &global)?,
    };
    let bindings = Bindings::new(run, global)?;
    let run_under = |request: Request| {
        let mut request = request.wait(Wait::Forever);
        if let Some(timeout) = run.timeout {
            request = request.hang_timeout(timeout);
        }
        let on_device = |gpu: &Lease| launch(gpu, &source, &run.kernel, grid, &bindings).map(Some);
        host.run(request, on_device, || None)
    };
    let request = run.program.placement.request(host)?;
    let mut done = run_under(request.clone())?;
    // A kernel has no software version, so a device with a flaw is better than none.
    let is_flawed = done.fell_back.as_ref().is_some_and(|it| it.kind() == ErrorKind::WrongAnswer);
    if done.value.is_none()
        && is_flawed
        && let Ok(device) = host.lease(request).map(|gpu| gpu.device_id().clone())
    {
        done = run_under(Request::device(device))?;
    }
    let Some((results, time)) = done.value else {
        let software = || {
            Error::new(ErrorKind::NoDevice, "software is chosen, and cannot run a kernel")
                .with_advice("Give --device another of those that `gpuhost devices` lists.")
        };
        return Err(done.fell_back.unwrap_or_else(software));
    };
    // All are written before any takes its place, so a failure leaves every file as it was.
    let draft = |(path, form, bytes): Saved<'_>| Ok((path.to_owned(), form.draft(path, bytes)?));
    for (path, draft) in results.into_iter().map(draft).collect::<Result<Vec<_>>>()? {
        draft.keep().map_err(|cause| unwritable(&path, &cause))?;
    }
    let mut report = JobReport::new(format!("ran {}", run.kernel));
    (report.ran_on, report.fell_back, report.elapsed) = (vec![done.device], done.fell_back, time);
    out.work_done(host, &report)
}

fn grid(flag: &str, sizes: &[usize]) -> Result<Grid> {
    match *sizes {
        [x] => Ok(x.into()),
        [x, y] => Ok([x, y].into()),
        [x, y, z] => Ok([x, y, z].into()),
        _ => Err(Error::invalid(format!("{flag} takes one to three sizes, not {}", sizes.len()))),
    }
}

/// Each output with its file, and the time from the launch to its end.
fn launch<'a>(
    gpu: &Lease,
    source: &Source,
    kernel: &str,
    grid: Grid,
    bindings: &'a Bindings,
) -> Result<(Vec<Saved<'a>>, Duration)> {
    let kernel = gpu.build(source)?.kernel(kernel)?;
    let bound = bindings.bind(&kernel)?;
    // All the room is found before any file is read.
    let memory = |bound: &Bound<'_>| match *bound {
        Bound::Buffer { ref layout, .. } => gpu.buffer(layout.bytes).map(Memory::Buffer),
        Bound::Scratch(bytes) => gpu.buffer(bytes).map(Memory::Buffer),
        Bound::Image { format, size: [width, height], .. } => {
            gpu.image(format, width, height).map(Memory::Image)
        }
        _ => Ok(Memory::None),
    };
    let memory: Vec<_> = bound.iter().map(memory).collect::<Result<_>>()?;
    for pair in bound.iter().zip(&memory) {
        match pair {
            (Bound::Buffer { layout, input: Some(input), .. }, Memory::Buffer(buffer)) => {
                buffer.write(0, bytemuck::cast_slice(&layout.to_buffer(input.values()?)))?
            }
            (Bound::Image { input: Some(input), .. }, Memory::Image(image)) => {
                image.write(image.area(), input.values()?, None)?
            }
            _ => {}
        }
    }
    let arguments = bound.iter().zip(&memory).map(|pair| -> Box<dyn KernelArg> {
        match pair {
            (_, Memory::Buffer(buffer)) => Box::new(buffer),
            (_, Memory::Image(image)) => Box::new(image),
            (Bound::Sampler(sampler), _) => Box::new(*sampler),
            (Bound::Value(bytes), _) => Box::new(Bytes(bytes)),
            (Bound::Local(bytes), _) => Box::new(Local::of::<u8>(*bytes)),
            _ => Box::new(Null),
        }
    });
    let arguments: Vec<_> = arguments.collect();
    gpu.finish()?;
    let start = Instant::now();
    kernel.launch(grid, &arguments[..])?.wait()?;
    let time = start.elapsed();
    drop(arguments);

    let mut results = Vec::new();
    for pair in bound.into_iter().zip(&memory) {
        match pair {
            (Bound::Buffer { layout, output: Some((path, form)), .. }, Memory::Buffer(buffer)) => {
                results.push((path, form, layout.to_array(buffer.cast()?.download()?)))
            }
            (Bound::Image { output: Some((path, form)), .. }, Memory::Image(image)) => {
                results.push((path, form, image.download()?))
            }
            _ => {}
        }
    }
    Ok((results, time))
}
