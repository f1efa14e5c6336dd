//! What a launch costs: waited for, and queued.

use gpuhost::{Host, Lease, Request};

use crate::kernels::BUMP;
use crate::plain::set_arguments;
use crate::report::{in_turns, time};
use crate::{Bench, Result, check, random};

const ITEMS: usize = 256;
const QUEUED: usize = 2000;

pub fn measure(bench: &mut Bench) -> Result {
    launches(bench, &bench.lease()?, "")?;
    #[allow(unsafe_code)]
    // SAFETY: this process has loaded the same drivers already, and the kernel stays in bounds.
    let host = unsafe { Host::builder("gpuhost").in_process() }.start()?;
    launches(bench, &host.lease(Request::device(&bench.device.id))?, ", in process")?;
    crate::through_c::measure(bench)?;
    pyopencl(bench)
}

fn launches(Bench { plain, report, .. }: &mut Bench, gpu: &Lease, mode: &str) -> Result {
    let data = random(ITEMS);
    let (their_kernel, theirs) = (plain.kernel(BUMP, "bump")?, plain.upload(&data)?);
    let (kernel, ours) = (gpu.build(BUMP)?.kernel("bump")?, gpu.upload(&data)?);
    let mut launched = 0;
    for (name, batch, rounds) in
        [("launch and wait", 1, (20, 500)), ("queued launch", QUEUED, (20, 1))]
    {
        let their_batch = || {
            for _ in 0..batch {
                set_arguments!(their_kernel, theirs, 3u32);
                plain.launch(&their_kernel, &[ITEMS])?;
            }
            plain.finish()
        };
        let our_batch = || {
            for _ in 0..batch {
                kernel.launch(ITEMS, (&ours, 3u32))?;
            }
            Ok(gpu.finish()?)
        };
        let samples = in_turns(
            rounds,
            || Ok(time(their_batch)? / batch as f64),
            || Ok(time(our_batch)? / batch as f64),
        )?;
        report.times(&format!("{name}{mode}"), samples);
        launched += ((rounds.0 + 1) * rounds.1 * batch) as u32;
    }
    let (expected, mut got) =
        (data.iter().map(|value| value.wrapping_add(3 * launched)).collect::<Vec<_>>(), data);
    plain.read(&theirs, &mut got)?;
    check(got == expected && ours.download()? == expected, "launches")
}

/// The same from Python, in the baseline's column, where pyopencl is installed.
fn pyopencl(bench: &mut Bench) -> Result {
    let script = include_str!("launches.py");
    let ran =
        crate::command("python3").args(["-c", script, &bench.device.info.name, BUMP]).output();
    match ran.ok().filter(|ran| ran.status.code() != Some(3)) {
        None => eprintln!("pyopencl is not installed, so it is not measured"),
        Some(ran) => {
            check(ran.status.success(), &String::from_utf8_lossy(&ran.stderr))?;
            let [waited, queued]: [Vec<f64>; 2] = serde_json::from_slice(&ran.stdout)?;
            bench.report.times("launch and wait, pyopencl", [waited, Vec::new()]);
            bench.report.times("queued launch, pyopencl", [queued, Vec::new()]);
        }
    }
    Ok(())
}
