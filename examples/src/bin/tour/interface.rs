//! The stops that need a device.

use std::time::{Duration, Instant};

use gpuhost::{
    Addressing, Area, Buffer, Context, Error, ErrorKind, Filtering, Format, Host, Kernel, Result,
    Sampler, Source,
};

use crate::{Tour, check, noise, same};

const MIB: usize = 1 << 20;

fn kernel(gpu: &Context, name: &str) -> Result<Kernel> {
    gpu.build(include_str!("interface.cl"))?.kernel(name)
}

/// The error of a call that must fail in this way.
fn refusal<T>(result: Result<T>, kind: ErrorKind) -> Result<Error> {
    match result {
        Err(error) if error.kind() == kind => Ok(error),
        Err(other) => Err(other.about(format_args!("{:?} was expected", kind))),
        Ok(_) => Err(Error::new(ErrorKind::WrongAnswer, format!("{kind:?} was expected"))),
    }
}

pub fn images(tour: &Tour) -> Result<String> {
    let gpu = tour.host.lease(tour.request().images())?;
    let formats = gpu.image_formats()?;
    let (whole, part) =
        (Area { x: 0, y: 0, width: 37, height: 9 }, Area { x: 5, y: 2, width: 20, height: 6 });
    for &format in &formats {
        let (pixel, pitch) = (format.pixel_bytes(), whole.width * format.pixel_bytes() + 7);
        // No byte makes a NaN or the lowest signed value, which a device need not preserve.
        let padded: Vec<_> =
            noise(pitch * whole.height).iter().map(|byte| byte % 32 + 16).collect();
        let (first, second) = (gpu.image(format, 37, 9)?, gpu.image(format, 21, 6)?);
        first.write(whole, &padded, Some(pitch))?;
        second.copy_from([1, 0], &first, part)?;
        let rows = padded.chunks(pitch).skip(part.y).take(part.height);
        let row =
            |row: &[u8]| [&vec![0; pixel], &row[part.x * pixel..][..part.width * pixel]].concat();
        same(&second.download::<u8>()?, &rows.flat_map(row).collect::<Vec<_>>())
            .map_err(|error| error.about(format_args!("{format:?}")))?;
    }
    check(formats.contains(&Format::RGBA8), "the device does not list RGBA8")?;
    Ok(format!("padded rows and a region copy in {} formats", formats.len()))
}

pub fn samplers(tour: &Tour) -> Result<String> {
    let gpu = tour.host.lease(tour.request().images())?;
    let (look, seen) = (kernel(&gpu, "look")?, gpu.buffer::<f32>(1)?);
    let picture = gpu.image(Format::RGBA_F32, 4, 1)?;
    picture.write(picture.area(), &[1.0f32, 2.0, 3.0, 4.0].map(|it| [it; 4]), None)?;
    let cases = [
        (false, Addressing::ClampToEdge, Filtering::Nearest, 9.5f32, 4.0),
        (false, Addressing::Border, Filtering::Nearest, 9.5, 0.0),
        (false, Addressing::ClampToEdge, Filtering::Linear, 2.0, 2.5),
        (true, Addressing::Repeat, Filtering::Nearest, 1.375, 2.0),
        (true, Addressing::Mirror, Filtering::Nearest, 1.375, 3.0),
    ];
    for (normalized, addressing, filtering, x, wanted) in cases {
        let sampler = Sampler { normalized, addressing, filtering };
        look.launch(1, (&picture, sampler, [x, 0.5], &seen))?;
        let got = seen.download()?[0];
        check(
            (got - wanted).abs() < 0.01,
            format!("{sampler:?} at {x} reads {got}, not {wanted}"),
        )?;
    }
    Ok("clamp, border, linear, repeat and mirror".into())
}

pub fn host_buffer(tour: &Tour) -> Result<String> {
    let (gpu, len) = (tour.host.lease(tour.request())?, tour.size(1001, 4 * MIB + 1));
    let add = gpu.build(include_str!("add.cl"))?.kernel("add")?;
    let (mut x, mut sum) = (gpu.host_buffer::<f32>(len)?, gpu.host_buffer::<f32>(len)?);
    for round in 1..=3 {
        x.fill_with(|x| x.iter_mut().zip(round..).for_each(|(x, n)| *x = n as f32))?;
        add.launch(len, (&x, &x, &sum))?;
        same(sum.view()?, &(round..round + len).map(|n| 2.0 * n as f32).collect::<Vec<_>>())?;
    }
    Ok(format!("{len} values filled and viewed in place, three times"))
}

pub fn transfers(tour: &Tour) -> Result<String> {
    let (gpu, len) = (tour.host.lease(tour.request())?, tour.size(9, 256) * MIB + 13);
    let (mut data, mut back) = (noise(len), vec![1; len]);
    let buffer = gpu.upload(&data)?;
    buffer.read(0, &mut back)?;
    same(&back, &data)?;

    // The second round finds the pinned memory ready, and must not see the first round's bytes.
    data.rotate_left(4099);
    let start = Instant::now();
    buffer.write(0, &data).and_then(|()| gpu.finish())?;
    let up = start.elapsed();
    buffer.read(0, &mut back)?;
    let down = start.elapsed() - up;
    same(&back, &data)?;

    // Small uploads take paths of their own, by size and alignment.
    for (step, len) in [1, 4095, 4096, 4097, 16384, 20_001, 32_767, 32_768].into_iter().enumerate()
    {
        let (at, small) = (3 * MIB + step * 40_001, noise(len));
        buffer.write(at, &small)?;
        data[at..][..len].copy_from_slice(&small);
    }
    buffer.fill(3..MIB, 7)?;
    buffer.copy_from(len - 2 * MIB, &buffer, 1..=2 * MIB)?;
    data[3..MIB].fill(7);
    data.copy_within(1..=2 * MIB, len - 2 * MIB);
    same(&buffer.download_range(1..)?, &data[1..])?;
    let [up, down] = [up, down].map(|time| len as f64 / time.as_secs_f64() / 1e9);
    Ok(format!(
        "{} MiB up at {up:.1} GB/s and down at {down:.1} GB/s, filled and copied",
        len / MIB
    ))
}

/// How many rounds keep `churn` busy for at least 5 ms.
fn calibrate(churn: &Kernel, state: &Buffer<u32>) -> Result<u32> {
    let mut rounds = 1 << 8;
    loop {
        let mut quickest = Duration::MAX;
        for _ in 0..3 {
            let start = Instant::now();
            churn.launch(1, (state, rounds))?.wait()?;
            quickest = quickest.min(start.elapsed());
        }
        if quickest > Duration::from_millis(5) || rounds >= 1 << 24 {
            return state.fill(.., 0).map(|()| rounds);
        }
        rounds *= 4;
    }
}

pub fn timed_launch(tour: &Tour) -> Result<String> {
    let gpu = tour.host.lease(tour.request())?;
    let (churn, state) = (kernel(&gpu, "churn")?, gpu.buffer::<u32>(2)?);
    let (rounds, start) = (calibrate(&churn, &state)?, Instant::now());
    churn.launch(1, (&state, rounds))?;
    let timed = churn.launch_timed(1, (&state, rounds))?;
    churn.launch(1, (&state, rounds))?;
    while !timed.pending().is_done()? {
        std::thread::sleep(Duration::from_millis(1));
    }
    let (device, waited) = (timed.elapsed()?, start.elapsed());
    check(!device.is_zero() && device <= waited, format!("it took {device:?} of {waited:?}"))?;
    same(&state.download_range(..1)?, &[3])?;
    Ok(format!("{device:.2?} by the device's clock, within a wait of {waited:.2?}"))
}

pub fn cancelling(tour: &Tour) -> Result<String> {
    const QUEUED: u32 = 1000;
    let gpu = tour.host.lease(tour.request())?;
    let (churn, state) = (kernel(&gpu, "churn")?, gpu.buffer::<u32>(2)?);
    let rounds = calibrate(&churn, &state)?;
    let launches =
        (0..QUEUED).map(|_| churn.launch(1, (&state, rounds))).collect::<Result<Vec<_>>>()?;
    gpu.cancel()?;
    refusal(launches[launches.len() - 1].wait(), ErrorKind::Cancelled)?;
    let ran = launches.iter().filter(|launch| launch.wait().is_ok()).count() as u32;
    churn.launch(1, (&state, 1u32))?;
    same(&state.download_range(..1)?, &[ran + 1])?;
    Ok(format!("{ran} of {QUEUED} launches ran, and the buffer and the context went on"))
}

pub fn cached_signature(tour: &Tour) -> Result<String> {
    tour.host.lease(tour.request())?.build(include_str!("add.cl"))?;
    // Another host has a worker of its own, so its program comes from the disk.
    let host = Host::start("tour")?;
    let gpu = host.lease(tour.request())?;
    let program = gpu.build(include_str!("add.cl"))?;
    check(program.was_cached(), "the program was compiled again")?;
    let (add, x, sum) = (program.kernel("add")?, gpu.upload(&[1.5f32])?, gpu.buffer::<f32>(1)?);
    add.launch(1, (&x, &x, &sum))?;
    same(&sum.download()?, &[3.0])?;
    Ok(refusal(add.launch(1, (&x, &x.cast::<u32>()?, &sum)), ErrorKind::Invalid)?.to_string())
}

pub fn build_log(tour: &Tour) -> Result<String> {
    let source = Source::new()
        .header("shade.h", "// A header.\n\nfloat shade(void) { return misspelt; }\n")
        .text("paint.cl", "#include \"shade.h\"\n__kernel void paint(void) { unheard_of = 1; }\n");
    let error = refusal(tour.host.lease(tour.request())?.build(source), ErrorKind::BuildFailed)?;
    let line = |place| error.log()?.lines().find(|line| line.contains(place));
    match line("shade.h:3").zip(line("paint.cl:2")) {
        Some((first, _)) => Ok(first.into()),
        None => Err(error.about("the log does not name shade.h:3 and paint.cl:2")),
    }
}

pub fn out_of_memory(tour: &Tour) -> Result<String> {
    let gpu = tour.host.lease(tour.request())?;
    let too_large = gpu.device().max_buffer_bytes as usize + 1;
    let error = refusal(gpu.buffer::<u8>(too_large), ErrorKind::OutOfMemory)?;
    drop(gpu);
    // A booking runs out without taking the card's memory from anyone else.
    let gpu = tour.host.lease(tour.request().book_memory(8 * MIB as u64))?;
    let most = gpu.buffer::<u8>(6 * MIB)?;
    refusal(gpu.buffer::<u8>(6 * MIB), ErrorKind::OutOfMemory)?;
    same(&[gpu.available_memory()?], &[2 * MIB as u64])?;
    drop(most);
    same(&gpu.buffer::<u8>(6 * MIB)?.download_range(6 * MIB - 2..)?, &[0, 0])?;
    Ok(error.to_string())
}
