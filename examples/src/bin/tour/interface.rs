//! The tour's demos of images, transfers, timing, cancelling, builds and errors.
//!
//! A *demo* is a function that shows one feature and checks its result. It returns a line that says
//! what it saw, which the tour prints.

use std::time::{Duration, Instant};

use gpuhost::{
    Addressing, Area, Buffer, Context, Error, ErrorKind, Filtering, Format, Host, Kernel, Result,
    Sampler, Source,
};

use crate::{Tour, check, check_equal, noise};

const MIB: usize = 1 << 20;

/// One of the kernels in `interface.cl`.
fn kernel(gpu: &Context, name: &str) -> Result<Kernel> {
    gpu.build(include_str!("interface.cl"))?.kernel(name)
}

/// Returns the error of a call that must fail with this `kind`. Any other outcome is an error.
fn expect_error<T>(result: Result<T>, kind: ErrorKind) -> Result<Error> {
    match result {
        Err(error) if error.kind() == kind => Ok(error),
        Err(other) => Err(other.about(format_args!("{kind:?} was expected"))),
        Ok(_) => Err(Error::new(ErrorKind::WrongAnswer, format!("{kind:?} was expected"))),
    }
}

/// Writes and copies an image in each format that the device has.
pub fn images(tour: &Tour) -> Result<String> {
    let gpu = tour.host.lease(tour.request().images())?;
    let formats = gpu.image_formats()?;
    for &format in &formats {
        write_and_copy_image(&gpu, format)?;
    }
    check(formats.contains(&Format::RGBA8), "the device does not list RGBA8")?;
    Ok(format!("padded rows and a region copy in {} formats", formats.len()))
}

/// Writes an image from rows with padding between them, copies a part of it to another image, and
/// checks that image's bytes.
fn write_and_copy_image(gpu: &Context, format: Format) -> Result<()> {
    const PADDING_BYTES: usize = 7;

    let whole = Area { x: 0, y: 0, width: 37, height: 9 };
    let part = Area { x: 5, y: 2, width: 20, height: 6 };
    let pixel_bytes = format.pixel_bytes();
    // The pitch is the distance in bytes from the start of one row to the start of the next.
    let pitch = whole.width * pixel_bytes + PADDING_BYTES;
    // A device need not preserve a NaN, or the lowest value of a signed type. So the random bytes
    // are kept from 16 to 47, which make neither in any format.
    let padded: Vec<_> = noise(pitch * whole.height).iter().map(|byte| byte % 32 + 16).collect();

    // The part goes to column 1 of the target, whose column 0 keeps its zeroes.
    let source = gpu.image(format, whole.width, whole.height)?;
    let target = gpu.image(format, part.width + 1, part.height)?;
    source.write(whole, &padded, Some(pitch))?;
    target.copy_from([1, 0], &source, part)?;

    let mut wanted = Vec::new();
    for row in padded.chunks(pitch).skip(part.y).take(part.height) {
        wanted.extend(vec![0; pixel_bytes]);
        wanted.extend_from_slice(&row[part.x * pixel_bytes..][..part.width * pixel_bytes]);
    }
    check_equal(&target.download::<u8>()?, &wanted)
        .map_err(|error| error.about(format_args!("{format:?}")))
}

/// Reads a row of the four pixels 1, 2, 3 and 4 through different samplers.
pub fn samplers(tour: &Tour) -> Result<String> {
    let gpu = tour.host.lease(tour.request().images())?;
    let read_pixel = kernel(&gpu, "look")?;
    let seen = gpu.buffer::<f32>(1)?;
    let picture = gpu.image(Format::RGBA_F32, 4, 1)?;
    let pixels = [[1.0f32; 4], [2.0; 4], [3.0; 4], [4.0; 4]];
    picture.write(picture.area(), &pixels, None)?;

    // Coordinates count pixels, or if they are normalized, widths of the picture.
    let in_pixels = |addressing, filtering| Sampler { normalized: false, addressing, filtering };
    let normalized = |addressing, filtering| Sampler { normalized: true, addressing, filtering };
    // Each case is a sampler, where it reads, and what it must find there.
    let cases = [
        (in_pixels(Addressing::ClampToEdge, Filtering::Nearest), 9.5f32, 4.0),
        (in_pixels(Addressing::Border, Filtering::Nearest), 9.5, 0.0),
        (in_pixels(Addressing::ClampToEdge, Filtering::Linear), 2.0, 2.5),
        (normalized(Addressing::Repeat, Filtering::Nearest), 1.375, 2.0),
        (normalized(Addressing::Mirror, Filtering::Nearest), 1.375, 3.0),
    ];

    for (sampler, x, wanted) in cases {
        read_pixel.launch(1, (&picture, sampler, [x, 0.5], &seen))?;
        let got = seen.download()?[0];
        let is_close = (got - wanted).abs() < 0.01;
        check(is_close, format!("{sampler:?} at {x} reads {got}, not {wanted}"))?;
    }
    Ok("clamp, border, linear, repeat and mirror".into())
}

/// Fills and reads host buffers in place. Their memory is the CPU's to touch, which saves copying
/// from and to a slice.
pub fn host_buffer(tour: &Tour) -> Result<String> {
    let gpu = tour.host.lease(tour.request())?;
    let len = tour.size(1001, 4 * MIB + 1);
    let add = gpu.build(include_str!("add.cl"))?.kernel("add")?;
    let mut input = gpu.host_buffer::<f32>(len)?;
    let mut sum = gpu.host_buffer::<f32>(len)?;

    for round in 1..=3 {
        input.fill_with(|values| {
            for (index, value) in values.iter_mut().enumerate() {
                *value = (round + index) as f32;
            }
        })?;
        add.launch(len, (&input, &input, &sum))?;

        let wanted: Vec<_> = (0..len).map(|index| 2.0 * (round + index) as f32).collect();
        check_equal(sum.view()?, &wanted)?;
    }
    Ok(format!("{len} values filled and viewed in place, three times"))
}

/// Uploads and downloads a large buffer of an odd size, and measures the speed of both. Then it
/// changes parts of the buffer, and checks them against a copy on the CPU.
pub fn transfers(tour: &Tour) -> Result<String> {
    let gpu = tour.host.lease(tour.request())?;
    let len = tour.size(9, 256) * MIB + 13;
    let mut data = noise(len);
    let mut downloaded = vec![1; len];

    let buffer = gpu.upload(&data)?;
    buffer.read(0, &mut downloaded)?;
    check_equal(&downloaded, &data)?;

    // The first transfers above had to pin memory, which is slow, so this second round is the one
    // that is timed. Its bytes differ, so that any left from the first round would be noticed.
    data.rotate_left(4099);
    let start = Instant::now();
    buffer.write(0, &data)?;
    gpu.finish()?;
    let upload_time = start.elapsed();
    buffer.read(0, &mut downloaded)?;
    let download_time = start.elapsed() - upload_time;
    check_equal(&downloaded, &data)?;

    change_parts(&buffer, &mut data)?;
    check_equal(&buffer.download_range(1..)?, &data[1..])?;

    let gigabytes = len as f64 / 1e9;
    let up = gigabytes / upload_time.as_secs_f64();
    let down = gigabytes / download_time.as_secs_f64();
    let mebibytes = len / MIB;
    Ok(format!("{mebibytes} MiB up at {up:.1} GB/s and down at {down:.1} GB/s, filled and copied"))
}

/// Makes the same small writes, the same fill and the same copy in `buffer` and in `data`.
fn change_parts(buffer: &Buffer<u8>, data: &mut [u8]) -> Result<()> {
    // gpuhost sends small uploads in different ways, by size and alignment. So these lengths lie
    // around the limits, and the offsets are not aligned.
    let small_lens = [1, 4095, 4096, 4097, 16384, 20_001, 32_767, 32_768];
    for (index, len) in small_lens.into_iter().enumerate() {
        let offset = 3 * MIB + index * 40_001;
        let bytes = noise(len);
        buffer.write(offset, &bytes)?;
        data[offset..][..len].copy_from_slice(&bytes);
    }

    buffer.fill(3..MIB, 7)?;
    data[3..MIB].fill(7);

    let target = data.len() - 2 * MIB;
    buffer.copy_from(target, buffer, 1..=2 * MIB)?;
    data.copy_within(1..=2 * MIB, target);
    Ok(())
}

/// Finds how many rounds keep the kernel `churn` busy for over 5 ms on this device. That kernel
/// only wastes time, in proportion to its rounds.
///
/// It also counts its launches in the first value of `state`. That count is reset at the end, so
/// that the caller can count its own.
fn calibrate(churn: &Kernel, state: &Buffer<u32>) -> Result<u32> {
    const LONG_ENOUGH: Duration = Duration::from_millis(5);
    const MAX_ROUNDS: u32 = 1 << 24;

    let mut rounds = 1 << 8;
    loop {
        // The quickest of three leaves out delays that are not the kernel's own.
        let mut quickest = Duration::MAX;
        for _ in 0..3 {
            let start = Instant::now();
            churn.launch(1, (state, rounds))?.wait()?;
            quickest = quickest.min(start.elapsed());
        }

        if quickest > LONG_ENOUGH || rounds >= MAX_ROUNDS {
            state.fill(.., 0)?;
            return Ok(rounds);
        }
        rounds *= 4;
    }
}

/// Times the middle one of three launches by the device's own clock. That time must be above zero,
/// and no longer than the CPU has waited.
pub fn timed_launch(tour: &Tour) -> Result<String> {
    let gpu = tour.host.lease(tour.request())?;
    let churn = kernel(&gpu, "churn")?;
    let state = gpu.buffer::<u32>(2)?;
    let rounds = calibrate(&churn, &state)?;

    let start = Instant::now();
    churn.launch(1, (&state, rounds))?;
    let timed = churn.launch_timed(1, (&state, rounds))?;
    churn.launch(1, (&state, rounds))?;

    // `elapsed` would wait by itself. Polling shows how an application can do other work meanwhile.
    while !timed.pending().is_done()? {
        std::thread::sleep(Duration::from_millis(1));
    }
    let on_device = timed.elapsed()?;
    let waited = start.elapsed();

    let is_plausible = !on_device.is_zero() && on_device <= waited;
    check(is_plausible, format!("it took {on_device:?} of {waited:?}"))?;
    // `churn` counts its launches in the first value of `state`.
    let launches_counted = state.download_range(..1)?;
    check_equal(&launches_counted, &[3])?;
    Ok(format!("{on_device:.2?} by the device's clock, within a wait of {waited:.2?}"))
}

/// Queues seconds of work and cancels it, and then goes on with the same lease and buffer.
pub fn cancelling(tour: &Tour) -> Result<String> {
    const QUEUED: u32 = 1000;

    let gpu = tour.host.lease(tour.request())?;
    let churn = kernel(&gpu, "churn")?;
    let state = gpu.buffer::<u32>(2)?;
    let rounds = calibrate(&churn, &state)?;

    let mut launches = Vec::new();
    for _ in 0..QUEUED {
        launches.push(churn.launch(1, (&state, rounds))?);
    }
    gpu.cancel()?;

    let last = &launches[launches.len() - 1];
    expect_error(last.wait(), ErrorKind::Cancelled)?;
    let ran = launches.iter().filter(|launch| launch.wait().is_ok()).count() as u32;

    // Launch once more, to show that the lease still works. `churn` counts its launches in the
    // first value of `state`, and that must be the launches that reported success, and this one.
    churn.launch(1, (&state, 1u32))?;
    let launches_counted = state.download_range(..1)?;
    check_equal(&launches_counted, &[ran + 1])?;
    Ok(format!("{ran} of {QUEUED} launches ran, and the buffer and the context went on"))
}

/// Shows that a program from the cache still knows its parameters, and refuses a wrong argument.
pub fn cached_signature(tour: &Tour) -> Result<String> {
    const SOURCE: &str = include_str!("add.cl");

    // This build puts the program into the cache on disk.
    tour.host.lease(tour.request())?.build(SOURCE)?;

    // Another host has a worker of its own, so its program comes from the disk.
    let host = Host::start("tour")?;
    let gpu = host.lease(tour.request())?;
    let program = gpu.build(SOURCE)?;
    check(program.was_cached(), "the program was compiled again")?;

    let add = program.kernel("add")?;
    let floats = gpu.upload(&[1.5f32])?;
    let sum = gpu.buffer::<f32>(1)?;
    add.launch(1, (&floats, &floats, &sum))?;
    check_equal(&sum.download()?, &[3.0])?;

    // The kernel takes floats, so a buffer of integers must be refused.
    let integers = floats.cast::<u32>()?;
    let error = expect_error(add.launch(1, (&floats, &integers, &sum)), ErrorKind::Invalid)?;
    Ok(error.to_string())
}

/// Builds a source with two mistakes. The log must give each one's own file name and line.
pub fn build_log(tour: &Tour) -> Result<String> {
    let source = Source::new()
        .header("shade.h", "// A header.\n\nfloat shade(void) { return misspelt; }\n")
        .text("paint.cl", "#include \"shade.h\"\n__kernel void paint(void) { unheard_of = 1; }\n");
    let gpu = tour.host.lease(tour.request())?;
    let error = expect_error(gpu.build(source), ErrorKind::BuildFailed)?;

    let log = error.log().unwrap_or_default();
    if let Some(line) = log.lines().find(|line| line.contains("shade.h:3"))
        && log.contains("paint.cl:2")
    {
        return Ok(line.into());
    }
    Err(error.about("the log does not name shade.h:3 and paint.cl:2"))
}

/// Shows the two ways to run out of memory: a buffer that is larger than the device allows, and
/// buffers that together exceed what the lease has booked.
pub fn out_of_memory(tour: &Tour) -> Result<String> {
    let gpu = tour.host.lease(tour.request())?;
    let too_large = gpu.device().max_buffer_bytes as usize + 1;
    let error = expect_error(gpu.buffer::<u8>(too_large), ErrorKind::OutOfMemory)?;
    drop(gpu);

    // With a booking of 8 MiB, memory runs out without the card being filled for everyone else.
    let gpu = tour.host.lease(tour.request().book_memory(8 * MIB as u64))?;
    let first = gpu.buffer::<u8>(6 * MIB)?;
    expect_error(gpu.buffer::<u8>(6 * MIB), ErrorKind::OutOfMemory)?;
    check_equal(&[gpu.available_memory()?], &[2 * MIB as u64])?;

    // Dropping a buffer makes room for another, which starts as zeroes.
    drop(first);
    let second = gpu.buffer::<u8>(6 * MIB)?;
    check_equal(&second.download_range(6 * MIB - 2..)?, &[0, 0])?;
    Ok(error.to_string())
}
