//! Moving data: ordinary slices of every size, and pinned memory.

use gpuhost::Lease;

use crate::report::{Unit, in_turns, time};
use crate::{Bench, Result, check, random};

const HEADLINE: usize = 512 << 20;

pub fn measure(bench: &mut Bench, max_bytes: usize) -> Result {
    let (gpu, limit) = (bench.lease()?, max_bytes.min(bench.device.info.max_buffer_bytes as usize));
    let sizes =
        [12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 24, 26, 29, 32].map(|power| 1usize << power);
    for bytes in sizes.into_iter().filter(|&bytes| bytes <= limit) {
        slices(bench, &gpu, bytes)?;
    }
    pinned(bench, &gpu, HEADLINE.min(limit))
}

fn name(bytes: usize) -> String {
    let unit = (bytes.ilog2() / 10) as usize;
    format!("{} {}", bytes >> (10 * unit), ["B", "KiB", "MiB", "GiB"][unit])
}

fn rounds(bytes: usize) -> (usize, usize) {
    (if bytes > HEADLINE { 3 } else { 9 }, ((64 << 20) / bytes).clamp(1, 100))
}

fn slices(Bench { plain, report, .. }: &mut Bench, gpu: &Lease, bytes: usize) -> Result {
    let data = random(bytes / 4);
    let (mut theirs, ours) = (plain.buffer(data.len())?, gpu.buffer::<u32>(data.len())?);
    let upload = || Ok(ours.write(0, &data).and_then(|()| gpu.finish())?);
    let samples = in_turns(
        rounds(bytes),
        || time(|| plain.write(&mut theirs, &data).and_then(|()| plain.finish())),
        || time(upload),
    )?;
    report.add(&format!("upload {}", name(bytes)), Unit::Seconds, Some(bytes), samples);

    let (mut their_copy, mut our_copy) = (vec![0; data.len()], vec![0; data.len()]);
    let samples = in_turns(
        rounds(bytes),
        || time(|| plain.read(&theirs, &mut their_copy)),
        || time(|| Ok(ours.read(0, &mut our_copy)?)),
    )?;
    report.add(&format!("download {}", name(bytes)), Unit::Seconds, Some(bytes), samples);
    check(their_copy == data && our_copy == data, "a transfer")
}

fn pinned(Bench { plain, report, .. }: &mut Bench, gpu: &Lease, bytes: usize) -> Result {
    let data = random(bytes / 4);
    let (mut theirs, mut ours) = (plain.buffer(data.len())?, gpu.host_buffer::<u32>(data.len())?);
    plain.with_pinned(data.len(), |pinned| {
        pinned.copy_from_slice(&data);
        ours.fill_with(|slice| slice.copy_from_slice(&data))?;
        let upload = || time(|| Ok(ours.fill_with(|_| ()).and_then(|()| gpu.finish())?));
        let samples =
            in_turns(rounds(bytes), || time(|| plain.write(&mut theirs, pinned)), upload)?;
        report.add(
            &format!("upload {}, host-visible", name(bytes)),
            Unit::Seconds,
            Some(bytes),
            samples,
        );

        pinned.fill(0);
        ours.fill_with(|slice| slice.fill(0))?;
        ours.write(0, &data)?;
        let samples = in_turns(
            rounds(bytes),
            || time(|| plain.read(&theirs, pinned)),
            || time(|| Ok(ours.view().map(drop)?)),
        )?;
        report.add(
            &format!("download {}, host-visible", name(bytes)),
            Unit::Seconds,
            Some(bytes),
            samples,
        );
        check(*pinned == data && ours.view()? == data, "a pinned transfer")
    })
}
