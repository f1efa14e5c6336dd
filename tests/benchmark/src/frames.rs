//! An editor's frame: a small upload, ten launches, and a 1080p RGBA picture read back.

use gpuhost::Request;

use crate::kernels::STAGE;
use crate::plain::set_arguments;
use crate::report::{in_turns, percentile, time};
use crate::{Bench, Result, check, random};

const PIXELS: usize = 1920 * 1080;
const STAGES: u32 = 10;

pub fn measure(bench: &mut Bench) -> Result {
    frames(bench, "frame, into a slice", false)?;
    frames(bench, "frame, host-visible", true)
}

/// gpuhost's frames each take a lease, as an editor's would. The baseline reads into a slice.
fn frames(bench: &mut Bench, name: &str, host_visible: bool) -> Result {
    let gpu = bench.lease()?.context().clone();
    let Bench { host, device, plain, report } = bench;
    let (start, table) = (random(PIXELS), random(1024));
    let (their_kernel, theirs, mut their_table) =
        (plain.kernel(STAGE, "stage")?, plain.upload(&start)?, plain.upload(&table)?);
    let (kernel, mut ours, our_table) =
        (gpu.build(STAGE)?.kernel("stage")?, gpu.host_buffer::<u32>(PIXELS)?, gpu.upload(&table)?);
    ours.write(0, &start)?;
    let (mut their_picture, mut our_picture) = (vec![0; PIXELS], vec![0; PIXELS]);

    let mut their_frame = || {
        plain.write(&mut their_table, &table)?;
        for step in 0..STAGES {
            set_arguments!(their_kernel, theirs, their_table, step);
            plain.launch(&their_kernel, &[PIXELS])?;
        }
        plain.read(&theirs, &mut their_picture)
    };
    let mut our_frame = || {
        let _turn = host.lease(Request::device(&device.id))?;
        our_table.write(0, &table)?;
        for step in 0..STAGES {
            kernel.launch(PIXELS, (&ours, &our_table, step))?;
        }
        Ok(if host_visible { ours.view().map(drop) } else { ours.read(0, &mut our_picture) }?)
    };
    let rounds = (20, 50);
    let samples = in_turns(rounds, || time(&mut their_frame), || time(&mut our_frame))?;
    let slowest = samples.each_ref().map(|samples| vec![percentile(samples, 99)]);
    report.times(name, samples);
    report.times(&format!("{name}, 99th percentile"), slowest);

    let per_frame = table[..STAGES as usize].iter().fold(0u32, |sum, &step| sum.wrapping_add(step));
    let added = per_frame.wrapping_mul(((rounds.0 + 1) * rounds.1) as u32);
    let expected: Vec<_> = start.iter().map(|pixel| pixel.wrapping_add(added)).collect();
    check(
        their_picture == expected
            && (if host_visible { ours.view()? } else { &our_picture }) == expected,
        "a frame",
    )
}
