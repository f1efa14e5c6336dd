//! A stream of 4K frames, and a large upload, beside tuned OpenCL.

use gpuhost::{Device, DeviceKind, Error, Request, Stream};

use crate::kernels::{MIX, mix};
use crate::report::{Unit, in_turns, time};
use crate::tuned::{DEPTH, Tuned};
use crate::{Bench, Result, beside_this_program, check, random};

const PIXELS: usize = 3840 * 2160;

pub fn measure(bench: &mut Bench, max_bytes: usize) -> Result {
    let in_rust = frames(bench, "stream of 4K frames, pinned (tuned)", false)?;
    through_cpp(bench, in_rust)?;
    frames(bench, "stream of 4K frames, slices (tuned)", true)?;
    upload(bench, max_bytes.min(512 << 20))
}

/// How many rounds the kernel has, and how many frames a run.
fn effort(device: &Device) -> (u32, usize) {
    if device.info.kind == DeviceKind::Cpu { (1, 8) } else { (300, 60) }
}

/// The pinned stream again in `stream.cpp`, if that has been built beside this program.
fn through_cpp(bench: &mut Bench, in_rust: Vec<f64>) -> Result {
    let program = beside_this_program("stream-cpp")?;
    if !program.exists() {
        eprintln!("stream-cpp is not built, so it is not measured");
        return Ok(());
    }
    let (rounds, count) = effort(&bench.device);
    let numbers = [rounds as usize, count, mix(1, rounds) as usize].map(|it| it.to_string());
    let ran =
        crate::command(program).args([bench.device.id.as_str(), MIX]).args(numbers).output()?;
    check(ran.status.success(), &String::from_utf8_lossy(&ran.stderr))?;
    let in_cpp = String::from_utf8(ran.stdout)?.lines().flat_map(str::parse).collect();
    bench.report.times("stream of 4K frames through C++ (plain: through Rust)", [in_rust, in_cpp]);
    Ok(())
}

/// Returns gpuhost's times. In pinned memory a frame is one value written and one read, as if a decoder had done the rest.
fn frames(
    Bench { host, device, plain, report }: &mut Bench,
    name: &str,
    are_slices: bool,
) -> Result<Vec<f64>> {
    let (rounds, count) = effort(device);
    let mut our_times = Vec::new();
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
        let samples =
            in_turns((7, 1), || time(&mut their_run).map(each), || time(&mut our_run).map(each))?;
        our_times.clone_from(&samples[1]);
        report.times(name, samples);
        Ok(())
    })?;
    let is_right = (0..used).step_by(997).all(|at| ours[at] == mix(data[at], rounds));
    check(is_right && ours == theirs, "a stream")?;
    Ok(our_times)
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
