//! The `mandelbrot` job beside a plain kernel, each timed from the launch to the counts in a vector.

use gpuhost::{DeviceId, DeviceKind, JobRun, Request};

use crate::kernels::MANDELBROT;
use crate::plain::{Plain, set_arguments};
use crate::report::{in_turns, time};
use crate::{Bench, Result, check};

struct View {
    name: &'static str,
    center: [f64; 2],
    span: f64,
    iterations: u32,
    /// The share of pixels on which the two must agree. Rounding changes the rest.
    agreement: f64,
}

const DEEP: View = View {
    name: "deep",
    center: [-0.743643887037151, 0.13182590420533],
    span: 1e-6,
    iterations: 10_000,
    agreement: 0.97,
};
const WHOLE: View =
    View { name: "whole", center: [-0.5, 0.0], span: 3.0, iterations: 1000, agreement: 0.99 };

/// The plain kernel takes minutes for a 4K picture on a CPU.
const CPU_SIZE: [usize; 2] = [480, 270];

pub fn measure_device(bench: &mut Bench) -> Result {
    let size = if bench.device.info.kind == DeviceKind::Cpu { CPU_SIZE } else { [3840, 2160] };
    for view in [DEEP, WHOLE] {
        let samples = compare(bench, &bench.plain, &bench.device.id, &view, size)?;
        bench
            .report
            .times(&format!("Mandelbrot \"{}\", {}x{}", view.name, size[0], size[1]), samples);
    }
    Ok(())
}

pub fn measure_software(bench: &mut Bench) -> Result {
    let cpu = bench
        .host
        .devices()
        .into_iter()
        .find(|device| device.info.kind == DeviceKind::Cpu)
        .ok_or("PoCL is not installed")?;
    let samples =
        compare(bench, &Plain::open(&cpu.info.name)?, &DeviceId::software(), &DEEP, CPU_SIZE)?;
    bench.report.times("software Mandelbrot \"deep\", 480x270 (plain: on PoCL)", samples);
    Ok(())
}

fn compare(
    bench: &Bench,
    plain: &Plain,
    device: &DeviceId,
    view: &View,
    [width, height]: [usize; 2],
) -> Result<[Vec<f64>; 2]> {
    let (kernel, buffer, mut theirs) = (
        plain.kernel(MANDELBROT, "mandelbrot")?,
        plain.buffer(width * height)?,
        vec![0; width * height],
    );
    set_arguments!(
        kernel,
        buffer,
        view.center[0],
        view.center[1],
        view.span / width as f64,
        view.iterations
    );
    let their_render = || {
        time(|| {
            plain.launch(&kernel, &[width, height]).and_then(|()| plain.read(&buffer, &mut theirs))
        })
    };

    let file = tempfile::Builder::new().suffix(".npy").tempfile()?.into_temp_path();
    let our_render = || {
        let run = JobRun::new("mandelbrot")
            .request(Request::device(device))
            .argument("size", &format!("{width}x{height}"))
            .argument("center", &format!("{},{}", view.center[0], view.center[1]))
            .argument("width", &view.span.to_string())
            .argument("iterations", &view.iterations.to_string())
            .argument("output", &file.to_string_lossy());
        Ok(bench.host.run_job(run)?.report.elapsed.as_secs_f64())
    };
    let samples =
        in_turns((if width > CPU_SIZE[0] { 11 } else { 5 }, 1), their_render, our_render)?;
    let ours = npyz::NpyFile::new(&std::fs::read(&file)?[..])?.into_vec::<u32>()?;
    let same = ours.iter().zip(&theirs).filter(|(ours, theirs)| ours == theirs).count();
    check(same as f64 >= view.agreement * theirs.len() as f64, "a render").map(|()| samples)
}
