//! A stream of 4K frames, and a large upload, beside tuned OpenCL.

use gpuhost::{DeviceKind, Error, Request, Stream};

use crate::kernels::{MIX, mix};
use crate::report::{Unit, in_turns, time};
use crate::tuned::{DEPTH, Tuned};
use crate::{Bench, Result, check, random};

const PIXELS: usize = 3840 * 2160;

pub fn measure(bench: &mut Bench, max_bytes: usize) -> Result {
    frames(bench, "stream of 4K frames, pinned (tuned)", false)?;
    frames(bench, "stream of 4K frames, slices (tuned)", true)?;
    upload(bench, max_bytes.min(512 << 20))
}

/// In pinned memory a frame is one value written and one read, as if a decoder had done the rest.
fn frames(
    Bench { host, device, plain, report }: &mut Bench,
    name: &str,
    are_slices: bool,
) -> Result {
    let (rounds, count) = if device.info.kind == DeviceKind::Cpu { (1, 8) } else { (300u32, 60) };
    let (data, their_kernel) = (random(PIXELS), plain.kernel(MIX, "mix_values")?);
    let used = if are_slices { PIXELS } else { 1 };
    let (mut theirs, mut ours) = (vec![0; used], vec![0; used]);
    let mut stream: Stream<u32, u32> = host.stream(
        Request::device(&device.id),
        |gpu, from, to| {
            gpu.build(MIX)?.kernel("mix_values")?.launch(PIXELS, (from, to, rounds)).map(drop)
        },
        |_, _| Err(Error::invalid("the benchmark names its device")),
    );
    let mut our_run = || {
        for frame in 0..count + DEPTH {
            match (frame >= DEPTH, are_slices) {
                (true, true) => drop(stream.pop_into(&mut ours)?),
                (true, false) => ours[0] = stream.pop()?.ok_or("a frame is missing")?[0],
                _ => {}
            }
            match (frame < count, are_slices) {
                (true, true) => stream.push(&data, PIXELS)?,
                (true, false) => stream.push_with(PIXELS, PIXELS, |it| it[0] = data[0])?,
                _ => {}
            }
        }
        Ok(())
    };
    plain.with_pinned(2 * DEPTH * PIXELS, |pinned| {
        let mut tuned = Tuned::new(plain, pinned)?;
        let mut their_run = || {
            let fill = |it: &mut [u32]| it[..used].copy_from_slice(&data[..used]);
            tuned
                .run((&their_kernel, rounds), count, fill, |it| theirs.copy_from_slice(&it[..used]))
        };
        let each = |seconds| seconds / count as f64;
        report.times(
            name,
            in_turns((7, 1), || time(&mut their_run).map(each), || time(&mut our_run).map(each))?,
        );
        Ok(())
    })?;
    let is_right = (0..used).step_by(997).all(|at| ours[at] == mix(data[at], rounds));
    check(is_right && ours == theirs, "a stream")
}

fn upload(bench: &mut Bench, bytes: usize) -> Result {
    let (gpu, data) = (bench.lease()?, random(bytes / 4));
    let Bench { plain, report, .. } = bench;
    let (mut theirs, ours) = (plain.buffer(data.len())?, gpu.buffer::<u32>(data.len())?);
    plain.with_pinned(data.len(), |pinned| {
        pinned.copy_from_slice(&data);
        let upload = || time(|| Ok(ours.write(0, &data).and_then(|()| gpu.finish())?));
        let samples = in_turns((9, 1), || time(|| plain.write(&mut theirs, pinned)), upload)?;
        let name = format!("upload {} MiB slice (tuned: from pinned memory)", bytes >> 20);
        report.add(&name, Unit::Seconds, Some(bytes), samples);
        check(ours.download()? == data, "an upload")
    })
}
