//! What checked work costs over a long run, and whether it raises false alarms.

use gpuhost::{Checked, Checker, ErrorKind, Host, JobRun, Lease, Request};
use gpuhost_examples::matrix::{self, Matrix};
use gpuhost_examples::{blur, reduction};

use crate::report::{Unit, time};
use crate::workload::Job;
use crate::{Bench, Result, check, random};

/// How long the unchecked side runs, in the first part and in the second.
const SECONDS: [f64; 2] = [15.0, 60.0];
const RANDOM_CASES: u64 = 1000;

/// Runs each job of the placement's workload both ways, starting with nothing known of it. The
/// first part has the comparisons that are made once for each size, whatever they cost.
pub fn measure_cost(bench: &mut Bench) -> Result {
    let Bench { host, device, report, .. } = bench;
    let (values, request) = (random(1 << 24), || Request::device(&device.id));
    host.forget_timings();
    let mut number = 0;
    for (part, seconds) in ["the first", "the next"].into_iter().zip(SECONDS) {
        let (mut unchecked, mut checked, mut compared) = (0.0, 0.0, 0);
        let first_number = number;
        while unchecked < seconds {
            let job = Job::numbered(number);
            let input = &values[..job.input_len()];
            // The side that goes second finds its buffers ready, so they take turns at that.
            for is_checked in [number % 2 == 0, number % 2 == 1] {
                if is_checked {
                    checked += time(|| {
                        let done = job.run_checked(host, request(), input)?;
                        compared += u64::from(done.checked == Checked::Compared);
                        Ok(())
                    })?;
                } else {
                    unchecked += time(|| job.run(host, request(), input).map(drop))?;
                }
            }
            number += 1;
        }
        let jobs = number - first_number;
        let name = format!("{part} {jobs} checked jobs, {compared} compared (plain: unchecked)");
        report.times(&name, [vec![unchecked], vec![checked]]);
    }
    Ok(())
}

/// Counts the random cases that fail their check on a device that is taken to be right.
pub fn count_false_alarms(bench: &mut Bench) -> Result {
    type Case = fn(&Host, Request, &mut fastrand::Rng) -> gpuhost::Result<bool>;
    let cases: [(&str, Case); 4] =
        [("Mandelbrot", render), ("product", product), ("sum", sum), ("blur", blurred)];
    for (name, case) in cases {
        let mut alarms = 0.0;
        for seed in 0..RANDOM_CASES {
            // So that each is a first job, which is compared, and no alarm bars the next.
            bench.host.forget_timings();
            let request = Request::device(&bench.device.id);
            match case(&bench.host, request, &mut fastrand::Rng::with_seed(seed)) {
                Err(error) if error.kind() == ErrorKind::WrongAnswer => alarms += 1.0,
                outcome => check(outcome?, "a first job was not compared")?,
            }
        }
        let name = format!("false alarms in {RANDOM_CASES} random cases: {name}");
        bench.report.add(&name, Unit::Count, None, [Vec::new(), vec![alarms]]);
    }
    Ok(())
}

/// A view of any depth, near a point on the edge of the set, where rounding matters most.
fn render(host: &Host, request: Request, random: &mut fastrand::Rng) -> gpuhost::Result<bool> {
    const EDGE: [[f64; 2]; 5] = [
        [-0.743643887037151, 0.13182590420533],
        [-0.75, 0.0],
        [0.25, 0.0],
        [-2.0, 0.0],
        [0.0, 1.0],
    ];
    let span = 4.0 * 1e-14f64.powf(random.f64());
    let [x, y] = EDGE[random.usize(..EDGE.len())].map(|it| it + span * (random.f64() - 0.5));
    let file = tempfile::Builder::new().suffix(".npy").tempfile().map_err(gpuhost::Error::other)?;
    let run = JobRun::new("mandelbrot")
        .request(request)
        .argument("size", &format!("{}x{}", random.u32(1..200), random.u32(1..200)))
        .argument("center", &format!("{x},{y}"))
        .argument("width", &span.to_string())
        .argument("iterations", &(20_000f64.powf(random.f64()) as u32).to_string())
        .argument("output", &file.path().to_string_lossy());
    host.run_job(run).map(|_| true)
}

fn product(host: &Host, request: Request, random: &mut fastrand::Rng) -> gpuhost::Result<bool> {
    let [rows, inner, columns] = [(); 3].map(|()| random.usize(1..120));
    let mut fractions = |rows, columns| {
        let values = (0..rows * columns).map(|_| 2.0 * random.f32() - 1.0).collect();
        Matrix { rows, columns, values }
    };
    let (a, b) = (fractions(rows, inner), fractions(inner, columns));
    let on_device = |gpu: &Lease| matrix::on_device(gpu, &a, &b);
    is_compared(host, request, on_device, || matrix::in_software(&a, &b), matrix::checker())
}

fn sum(host: &Host, request: Request, random: &mut fastrand::Rng) -> gpuhost::Result<bool> {
    let values: Vec<i64> = (0..random.usize(..100_000)).map(|_| random.i32(..).into()).collect();
    let on_device = |gpu: &Lease| reduction::on_device(gpu, &values);
    is_compared(host, request, on_device, || reduction::in_software(&values), Checker::equal())
}

fn blurred(host: &Host, request: Request, random: &mut fastrand::Rng) -> gpuhost::Result<bool> {
    let (size, radius) = ([(); 2].map(|()| 8 * random.usize(1..16)), random.u8(..9));
    let pixels: Vec<_> = (0..size[0] * size[1]).map(|_| random.u32(..).to_le_bytes()).collect();
    let on_device = |gpu: &Lease| blur::on_device(gpu, &pixels, size, radius);
    let in_software = || blur::in_software(&pixels, size, radius);
    is_compared(host, request, on_device, in_software, blur::checker())
}

fn is_compared<T>(
    host: &Host,
    request: Request,
    on_device: impl FnMut(&Lease) -> gpuhost::Result<T>,
    in_software: impl FnOnce() -> T,
    checker: Checker<'_, T>,
) -> gpuhost::Result<bool> {
    let done =
        host.run_checked(request.work("case", 1), on_device, || Ok(in_software()), checker)?;
    Ok(done.checked == Checked::Compared)
}
