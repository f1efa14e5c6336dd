//! The command `run`: runs one kernel, whose arguments the flags give by name, as files and values.
//!
//! It never converts an array's numbers to another type. If the kernel would misread an array, that
//! array is refused. The flags are read in [`bindings`], matched to each parameter in [`given`],
//! and used in [`launch`].

mod array;
mod bindings;
mod buffers;
mod given;
mod header;
mod images;
mod item;
mod launch;
mod pixel_calls;
mod scalars;

use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use gpuhost::{Error, ErrorKind, Grid, Host, JobReport, Lease, Request, Result, Wait};

use self::array::unwritable;
use self::bindings::Bindings;
use self::launch::OutputArray;
use crate::arguments::Run;
use crate::output::{Output, note};

/// Whether the command is `run`. The host is given [`show_output`] when it starts, which is before
/// the command is known.
static IS_RUN_COMMAND: AtomicBool = AtomicBool::new(false);

/// Prints a line from a kernel's `printf`, or from a simulator such as Oclgrind, on standard error.
/// Under any command but `run`, the line is dropped.
pub fn show_output(line: &str) {
    if IS_RUN_COMMAND.load(Relaxed) {
        note(line);
    }
}

/// Runs the kernel, saves its outputs, and reports where it ran.
pub fn run(host: &Host, run: &Run, out: Output) -> Result<ExitCode> {
    IS_RUN_COMMAND.store(true, Relaxed);
    let source = crate::kernels::source(&run.program)?;
    let global = scalars::sizes("--global", &run.global)?;
    let mut grid = grid_of("--global", &global)?;
    if let Some(local) = &run.local {
        let local = scalars::sizes("--local", local)?;
        grid = grid.local(grid_of("--local", &local)?);
    }
    let bindings = Bindings::new(run, global)?;

    // `Host::run` wants a software version too, and a kernel has none. So a value of `None` means
    // that no device ran it.
    let run_under = |request: Request| {
        let mut request = request.wait(Wait::Forever);
        if let Some(timeout) = run.timeout {
            request = request.hang_timeout(timeout);
        }
        let on_device =
            |gpu: &Lease| launch::launch(gpu, &source, &run.kernel, grid, &bindings).map(Some);
        host.run(request, on_device, || None)
    };
    let request = run.program.placement.request(host)?;
    let mut done = run_under(request.clone())?;

    // `Host::run` passes over a device with a flaw, unless the request names it. With no software
    // version, such a device is better than none. `Host::lease` does not pass it over, so a short
    // lease finds out which device it is, and a second run names that device.
    let was_flaw_avoided =
        done.fell_back.as_ref().is_some_and(|reason| reason.kind() == ErrorKind::WrongAnswer);
    if done.value.is_none()
        && was_flaw_avoided
        && let Ok(device) = host.lease(request).map(|gpu| gpu.device_id().clone())
    {
        done = run_under(Request::device(device))?;
    }

    let Some(launched) = done.value else {
        return Err(done.fell_back.unwrap_or_else(software_is_chosen));
    };
    save(launched.outputs)?;

    let mut report = JobReport::new(format!("ran {}", run.kernel));
    report.ran_on = vec![done.device];
    report.fell_back = done.fell_back;
    report.elapsed = launched.elapsed;
    out.report_work(host, &report)
}

/// A grid with one dimension for each size. `flag` is the flag that gave them, for the error.
fn grid_of(flag: &str, sizes: &[usize]) -> Result<Grid> {
    match *sizes {
        [x] => Ok(x.into()),
        [x, y] => Ok([x, y].into()),
        [x, y, z] => Ok([x, y, z].into()),
        _ => Err(Error::invalid(format!("{flag} takes one to three sizes, not {}", sizes.len()))),
    }
}

/// The error for a run that went to software because the user chose that, and not as a fallback.
fn software_is_chosen() -> Error {
    Error::new(ErrorKind::NoDevice, "software is chosen, and cannot run a kernel")
        .with_advice("Give --device another of those that `gpuhost devices` lists.")
}

/// Saves each output to its file. Each is first written as a draft, a temporary file beside its
/// own. No file is replaced until all drafts are written, so a failure to write leaves every file
/// as it was.
fn save(outputs: Vec<OutputArray<'_>>) -> Result<()> {
    let mut drafts = Vec::new();
    for OutputArray { file, bytes } in outputs {
        drafts.push((file.path, file.form.write_draft(file.path, bytes)?));
    }
    for (path, draft) in drafts {
        draft.keep().map_err(|cause| unwritable(path, &cause))?;
    }
    Ok(())
}
