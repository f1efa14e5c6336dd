//! What an interactive application feels: work after a pause, fresh buffers, calls behind a kernel.

use std::time::Duration;

use gpuhost::{Request, Task};

use crate::kernels::{BUMP, SPIN};
use crate::plain::set_arguments;
use crate::report::{in_turns, percentile, time};
use crate::{Bench, Result, check};

const FRAME: Duration = Duration::from_millis(16);
const SMALL: usize = 256;
const SCRATCH: usize = 2 << 20;

pub fn measure(bench: &mut Bench) -> Result {
    after_a_pause(bench)?;
    scratch(bench)?;
    behind_a_kernel(bench)
}

fn after_a_pause(bench: &mut Bench) -> Result {
    let (gpu, Bench { plain, report, .. }) = (bench.lease()?, bench);
    let (their_kernel, theirs) = (plain.kernel(BUMP, "bump")?, plain.upload(&[0; SMALL])?);
    let (kernel, ours) = (gpu.build(BUMP)?.kernel("bump")?, gpu.buffer::<u32>(SMALL)?);
    let (mut their_copy, mut our_copy) = ([0; SMALL], [0; SMALL]);
    let their_frame = || {
        std::thread::sleep(FRAME);
        time(|| {
            set_arguments!(their_kernel, theirs, 1u32);
            plain.launch(&their_kernel, &[SMALL])?;
            plain.read(&theirs, &mut their_copy)
        })
    };
    let our_frame = || {
        std::thread::sleep(FRAME);
        time(|| {
            Ok(kernel.launch(SMALL, (&ours, 1u32)).and_then(|_| ours.read(0, &mut our_copy))?)
        })
    };
    report.times("launch and small read after 16 ms", in_turns((3, 30), their_frame, our_frame)?);
    check(their_copy == [120; SMALL] && our_copy == their_copy, "launches after a pause")
}

/// Only gpuhost's buffer starts as zeroes.
fn scratch(bench: &mut Bench) -> Result {
    let (gpu, Bench { plain, report, .. }) = (bench.lease()?, bench);
    let (their_kernel, kernel) = (plain.kernel(BUMP, "bump")?, gpu.build(BUMP)?.kernel("bump")?);
    let theirs = || {
        let buffer = plain.buffer(SCRATCH)?;
        set_arguments!(their_kernel, buffer, 1u32);
        plain.launch(&their_kernel, &[SMALL]).and_then(|()| plain.finish())
    };
    let ours = || Ok(kernel.launch(SMALL, (&gpu.buffer::<u32>(SCRATCH)?, 1u32))?.wait()?);
    report.times(
        "launch on a fresh 8 MiB buffer",
        in_turns((9, 300), || time(theirs), || time(ours))?,
    );
    check(gpu.buffer::<u32>(SCRATCH)?.download()?.iter().all(|&it| it == 0), "a reused buffer")
}

fn behind_a_kernel(bench: &mut Bench) -> Result {
    let (gpu, Bench { host, device, report, .. }) = (bench.lease()?, bench);
    let (spin, value) = (gpu.build(SPIN)?.kernel("spin")?, gpu.buffer::<u32>(1)?);
    let (small, mut pinned) = (gpu.upload(&[7u32; SMALL])?, gpu.host_buffer::<u32>(SMALL)?);
    let run = |rounds: u32| spin.launch(1, (&value, rounds));
    run(1)?.wait()?;
    let rounds = 1e7 / time(|| Ok(run(10_000_000)?.wait()?))?;

    let (mut downloads, mut builds, mut leases) = (Vec::new(), Vec::new(), Vec::new());
    let (mut made, request) = (Vec::new(), Request::device(&device.id));
    #[expect(clippy::unit_arg, reason = "each call keeps its task, so that no drop is timed")]
    let calls: [(&str, &mut dyn FnMut() -> Result); 6] = [
        ("write", &mut || Ok(small.write(0, &[7; SMALL])?)),
        ("fetch", &mut || Ok(pinned.fetch().map(drop)?)),
        ("buffer", &mut || Ok(gpu.buffer::<u32>(SMALL).map(|it| made.push(it))?)),
        ("download_async", &mut || Ok(downloads.push(small.download_async(..)))),
        ("build_async", &mut || Ok(builds.push(gpu.build_async(SPIN)))),
        ("lease_async", &mut || Ok(leases.push(host.lease_async(request.clone())))),
    ];
    for (name, call) in calls {
        let long = run(rounds as u32)?;
        let sample = |_| {
            std::thread::sleep(Duration::from_millis(1));
            time(&mut *call)
        };
        let samples = (0..300).map(sample).collect::<Result<Vec<_>>>()?;
        let name = format!("`{name}` behind a 1 s kernel, 99th percentile");
        report.times(&name, [Vec::new(), vec![percentile(&samples, 99)]]);
        long.wait()?;
    }
    drop(leases);
    builds.into_iter().try_for_each(|it| it.wait().map(drop))?;
    let downloads = downloads.into_iter().map(Task::wait).collect::<gpuhost::Result<Vec<_>>>()?;
    check(downloads.iter().all(|it| *it == [7; SMALL]), "downloads behind a kernel")
}
