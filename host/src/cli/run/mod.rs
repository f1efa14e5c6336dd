//! The command `run`: one kernel, with its arguments bound by name to files and values.

mod array;
mod bindings;
mod scalars;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use gpuhost::bytemuck::{self, Pod, Zeroable};
use gpuhost::{Buffer, Bytes, Error, Grid, Host, KernelArg, Lease, Local, Result, Source, Wait};

use self::array::{Array, Draft};
use self::bindings::{Bindings, Bound};
use crate::arguments::Run;
use crate::output::Output;

/// Types are checked against the files, with better advice than a launch could give.
#[derive(Clone, Copy, Pod, Zeroable)]
#[bytemuck(crate = "gpuhost::bytemuck")]
#[repr(transparent)]
struct Untyped(u8);

pub fn run(host: &Host, run: &Run, out: Output) -> Result<ExitCode> {
    let source = crate::kernels::source(&run.program)?;
    let global = scalars::sizes("--global", &run.global)?;
    let grid = match &run.local {
        Some(local) => {
            grid("--global", &global)?.local(grid("--local", &scalars::sizes("--local", local)?)?)
        }
        None => grid("--global", &global)?,
    };
    let bindings = Bindings::new(run, global)?;
    let request = run.program.placement.request(host)?.wait(Wait::Forever);
    let request =
        run.timeout.into_iter().fold(request, |request, timeout| request.hang_timeout(timeout));

    let done = host.run(
        request,
        |gpu| launch(gpu, &source, &run.kernel, grid, &bindings).map(Some),
        || None,
    )?;
    let Some((results, time)) = done.value else {
        let software = || {
            Error::new(gpuhost::ErrorKind::NoDevice, "software is chosen, and cannot run a kernel")
                .with_advice("Give --device another of those that `gpuhost devices` lists.")
        };
        return Err(done.fell_back.unwrap_or_else(software));
    };
    // All are written before any takes its place, so a failure leaves every file as it was.
    let drafts = results
        .iter()
        .map(|(path, array)| array.draft(path.as_ref()))
        .collect::<Result<Vec<_>>>()?;
    drafts.into_iter().try_for_each(Draft::keep)?;
    out.work_done(
        host,
        &format!("ran {}", run.kernel),
        &[done.device],
        done.fell_back.as_ref(),
        time,
    )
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
fn launch(
    gpu: &Lease,
    source: &Source,
    kernel: &str,
    grid: Grid,
    bindings: &Bindings,
) -> Result<(Vec<(String, Array)>, Duration)> {
    let kernel = gpu.build(source)?.kernel(kernel)?;
    let bound = bindings.bind(kernel.signature())?;
    let buffer = |bound: &Bound<'_>| match bound {
        Bound::Buffer { input: Some(array), .. } => {
            gpu.upload(bytemuck::cast_slice(&array.bytes)).map(Some)
        }
        Bound::Buffer { bytes, .. } => gpu.buffer(*bytes).map(Some),
        _ => Ok(None),
    };
    let buffers: Vec<Option<Buffer<Untyped>>> = bound.iter().map(buffer).collect::<Result<_>>()?;
    let arguments = bound.iter().zip(&buffers).map(|pair| -> Box<dyn KernelArg> {
        match pair {
            (_, Some(buffer)) => Box::new(buffer),
            (Bound::Value(bytes), _) => Box::new(Bytes(bytes)),
            (Bound::Local(bytes) | Bound::Buffer { bytes, .. }, _) => {
                Box::new(Local::of::<u8>(*bytes))
            }
        }
    });
    let arguments: Vec<_> = arguments.collect();
    gpu.finish()?;
    let start = Instant::now();
    kernel.launch(grid, &arguments[..])?.wait()?;
    let time = start.elapsed();

    let mut results = Vec::new();
    for pair in bound.iter().zip(&buffers) {
        if let (Bound::Buffer { output: Some((path, scalar, shape)), .. }, Some(buffer)) = pair {
            results.push((
                path.to_string(),
                Array { scalar: *scalar, shape: shape.clone(), bytes: buffer.cast()?.download()? },
            ));
        }
    }
    Ok((results, time))
}
