//! Starting with warm caches: listing devices, a first result, and a program seen before.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Instant;

use gpuhost::{Device, Host, Request};

use crate::children::{self, Role};
use crate::kernels::{BUMP, STAGE};
use crate::report::{Report, in_turns, time};
use crate::{Bench, Result, beside_this_program, check};

pub fn measure_processes(device: &Device, report: &mut Report) -> Result {
    let (id, name) = (&device.id, &device.info.name);
    let list = |command: &mut Command| {
        time(|| {
            let output =
                command.output().map_err(|cause| format!("cannot run {command:?}: {cause}"))?;
            check(String::from_utf8_lossy(&output.stdout).contains(name), "a listing")
        })
    };
    let gpuhost = beside_this_program("gpuhost")?;
    let samples = in_turns(
        (15, 4),
        || list(crate::command("clinfo").arg("-l")),
        || list(crate::command(&gpuhost).arg("devices")),
    )?;
    report.times("list devices, whole process (`clinfo -l`)", samples);

    let samples = in_turns(
        (15, 4),
        || list(as_an_appimage(&mut crate::command("clinfo")).arg("-l")),
        || list(as_an_appimage(&mut crate::command(&gpuhost)).arg("devices")),
    )?;
    report.times("list devices, with other variables at each start", samples);

    let first = |command: &mut Command| {
        let start = Instant::now();
        let mut child = command.stdout(Stdio::piped()).spawn()?;
        let line = BufReader::new(child.stdout.take().ok_or("no output")?).lines().next();
        let elapsed = start.elapsed().as_secs_f64();
        check(child.wait()?.success() && line.is_some(), "a first result")?;
        // A driver lets go of the card some time after its process ends.
        std::thread::sleep(std::time::Duration::from_millis(300));
        Ok(elapsed)
    };
    let plain = || children::command(Role::FirstPlain, name);
    let ours = || children::command(Role::First, id.as_str());
    let samples = in_turns((11, 1), || first(&mut plain()?), || first(&mut ours()?))?;
    report.times("process start to first result", samples);
    let samples = in_turns(
        (11, 1),
        || first(as_an_appimage(&mut plain()?)),
        || first(as_an_appimage(&mut ours()?)),
    )?;
    report.times("process start to first result, with other variables at each start", samples);
    Ok(())
}

/// Gives a command the variables of an application that is mounted somewhere else each time.
fn as_an_appimage(command: &mut Command) -> &mut Command {
    let mount = format!("/tmp/.mount_{}", fastrand::u32(..));
    let mut library_path = format!("{mount}/usr/lib");
    if let Ok(inherited) = std::env::var("LD_LIBRARY_PATH") {
        library_path = format!("{library_path}:{inherited}");
    }
    command.env("APPDIR", mount).env("LD_LIBRARY_PATH", library_path)
}

pub fn measure_builds(bench: &mut Bench) -> Result {
    // A new host each time, so that the program comes from the disk and not from the context.
    let from_disk = || {
        let host = Host::start("gpuhost")?;
        let gpu = host.lease(Request::device(&bench.device.id))?;
        gpu.build(STAGE)?;
        time(|| Ok(gpu.build(BUMP)?.kernel("bump").map(drop)?))
    };
    let rebuild = || time(|| bench.plain.kernel(BUMP, "bump").map(drop));
    let samples = [in_turns((25, 1), rebuild, from_disk)?, {
        let gpu = bench.lease()?;
        in_turns((9, 5), rebuild, || time(|| Ok(gpu.build(BUMP)?.kernel("bump").map(drop)?)))?
    }];
    for (name, samples) in
        ["build seen before, in another process", "build seen before, in this context"]
            .into_iter()
            .zip(samples)
    {
        bench.report.times(name, samples);
    }
    Ok(())
}
