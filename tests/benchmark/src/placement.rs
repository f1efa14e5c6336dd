//! Learned placement, from nothing, against software, the device, and the best in hindsight.

use std::ops::Range;
use std::process::Command;
use std::time::Duration;

use gpuhost::{DeviceId, DeviceKind, Host, Request};

use crate::children::{self, Role};
use crate::report::{Report, time};
use crate::workload::Job;
use crate::{Bench, Result, beside_this_program, check};

/// Its timings are forgotten, so it is not the user's.
const APPLICATION: &str = "gpuhost-benchmark";
/// The jobs of one day: each of some in a process of its own, and then the rest in one host.
const SHORT: Range<u64> = 1000..1100;
const LONG_LIVED: Range<u64> = 0..600;
/// Software and the device learn nothing, so their first day stands for all.
const DAYS: usize = 8;
const JOBS: &str = "GPUHOST_BENCHMARK_JOBS";

/// Each job's seconds, and a digest of its result.
type Replay = Vec<(f64, u32)>;

/// Runs the jobs that a variable numbers on `device`, or wherever they are fastest for `auto:KIND`.
pub fn play(device: &str) -> Result {
    let (jobs, mut replay): (Range<u64>, Replay) =
        (serde_json::from_str(&std::env::var(JOBS)?)?, Vec::new());
    let request = match device.strip_prefix("auto:") {
        Some("cpu") => Request::any().kind(DeviceKind::Cpu),
        Some(_) => Request::any(),
        None => Request::device(device),
    };
    let host = Host::builder(APPLICATION).on_demand().start()?;
    for job in jobs.map(Job::numbered) {
        let (input, mut done) = (job.input(), None);
        let seconds = time(|| job.run(&host, request.clone(), &input).map(|it| done = Some(it)))?;
        let done = done.ok_or("no result")?;
        check(done.fell_back.is_none(), &format!("a fallback: {:?}", done.fell_back))?;
        replay.push((seconds, done.value.iter().fold(0u32, |sum, it| sum.rotate_left(1) ^ it)));
    }
    println!("{}", serde_json::to_string(&replay)?);
    Ok(())
}

/// Call it before this process opens the card: an open card starts faster for everyone.
pub fn measure_processes(device: &gpuhost::Device, report: &mut Report) -> Result {
    let (host, auto) = (Host::start(APPLICATION)?, format!("auto:{}", device.info.kind));
    let places = ["software", device.id.as_str(), &auto];
    let replay = |place: &str, jobs: Range<u64>| -> Result<Replay> {
        let mut command = children::command(Role::Workload, place)?;
        let output = command.env(JOBS, serde_json::to_string(&jobs)?).output()?;
        check(output.status.success(), &String::from_utf8_lossy(&output.stderr))?;
        Ok(serde_json::from_slice(&output.stdout)?)
    };
    // So that none of the three pays for the first compilation.
    replay(places[1], 0..40)?;

    let day = |place: &str| -> Result<Replay> {
        let mut jobs = Vec::new();
        for number in SHORT {
            let mut own = Vec::new();
            let whole = time(|| replay(place, number..number + 1).map(|it| own = it))?;
            jobs.extend(own.into_iter().map(|(_, digest)| (whole, digest)));
        }
        Ok([jobs, replay(place, LONG_LIVED)?].concat())
    };
    let (software, on_device) = (day(places[0])?, day(places[1])?);
    host.forget_timings();
    let learned = (0..DAYS).map(|_| day(places[2])).collect::<Result<Vec<_>>>()?;
    for (name, days) in [("day 1", 0..1), ("day 2", 1..2), (&format!("all {DAYS} days"), 0..DAYS)] {
        let [software, on_device] = [&software, &on_device].map(|it| it.repeat(days.len()));
        compare(report, name, &[software, on_device, learned[days].concat()])?;
    }

    host.forget_timings();
    mandelbrot(&device.id, report)
}

fn compare(report: &mut Report, name: &str, [software, device, learned]: &[Replay; 3]) -> Result {
    let digests = |replay: &Replay| replay.iter().map(|it| it.1).collect::<Vec<_>>();
    check(digests(software) == digests(device) && digests(device) == digests(learned), name)?;
    let total = |replay: &Replay| replay.iter().map(|it| it.0).sum::<f64>();
    let best = software.iter().zip(device).map(|(a, b)| a.0.min(b.0)).sum();
    for (rival, seconds) in [
        ("the best in hindsight", best),
        ("software", total(software)),
        ("the device", total(device)),
    ] {
        report.times(&format!("{name}, against {rival}"), [vec![seconds], vec![total(learned)]]);
    }
    Ok(())
}

fn mandelbrot(device: &DeviceId, report: &mut Report) -> Result {
    let folder = tempfile::tempdir()?;
    let render = |place: &str| {
        let mut command: Command = crate::command(beside_this_program("gpuhost")?);
        command.current_dir(&folder).args(["--app", APPLICATION, "mandelbrot", "--device", place]);
        time(|| check(command.output()?.status.success(), "a render"))
    };
    let mut times: [Vec<f64>; 3] = Default::default();
    for _ in 0..13 {
        for (place, times) in ["software", device.as_str(), "auto"].iter().zip(&mut times) {
            times.push(render(place)?);
        }
    }
    let [software, device, learned] = times.map(|it| it[3..].to_vec());
    for (rival, times) in [("software", software), ("the device", device)] {
        let name = format!("`gpuhost mandelbrot`, runs 4 to 13, against {rival}");
        report.times(&name, [times, learned.clone()]);
    }
    Ok(())
}

/// What deciding and recording cost, around work that is none.
pub fn measure_overhead(Bench { device, report, .. }: &mut Bench) -> Result {
    let (host, any) = (Host::start(APPLICATION)?, || Request::any().kind(device.info.kind));
    host.forget_timings();
    let wait = || std::thread::sleep(Duration::from_millis(1));
    let run = |request: Request, is_for_device: bool| -> Result<bool> {
        let on_device =
            |gpu: &gpuhost::Lease| gpu.finish().inspect(|()| _ = (!is_for_device).then(wait));
        Ok(host.run(request, on_device, || _ = is_for_device.then(wait))?.device.is_software())
    };
    let samples = |request: &dyn Fn(u64) -> Request, is_for_device: bool| -> Result<Vec<f64>> {
        let mut samples = Vec::new();
        for job in 0..20_000 {
            let (size, mut in_software) = (1 << (job % 24), false);
            let seconds = time(|| run(request(size), is_for_device).map(|it| in_software = it))?;
            samples.extend((in_software != is_for_device).then_some(seconds));
        }
        check(samples.len() > 19_000, "work that did not go where it is faster").map(|()| samples)
    };
    host.lease(any())?.buffer::<u8>(1)?;
    let in_software = samples(&|size| any().work("quick in software", size), false)?;
    let unnamed = samples(&|_| Request::device("software"), false)?;
    report.times("`run` in software (plain: work without a name)", [unnamed, in_software]);
    let named = samples(&|size| any().work("quick on the device", size), true)?;
    report.times(
        "`run` on the device (plain: work without a name)",
        [samples(&|_| any(), true)?, named],
    );
    Ok(())
}
