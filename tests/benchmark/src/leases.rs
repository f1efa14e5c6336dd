//! What a lease costs: alone, in a crowd of tasks, and handed from one process to the next.

use std::process::Stdio;
use std::time::{Duration, SystemTime};

use gpuhost::{Host, Lease, Request};

use crate::children::{self, Role};
use crate::kernels::BUMP;
use crate::report::time;
use crate::{Bench, Result, check};

const TURNS: usize = 12;
/// Long enough that the next in line is asleep when its turn comes.
const HOLD: Duration = Duration::from_millis(3);

pub fn measure(bench: &mut Bench) -> Result {
    let samples = uncontended(&bench.host)?;
    bench.report.times("take and release a lease", [Vec::new(), samples]);
    for jobs in [1000, 10_000] {
        let samples = (0..3).map(|_| time(|| crowd(&bench.host, jobs))).collect::<Result<_>>()?;
        bench.report.times(&format!("{jobs} small jobs started at once"), [Vec::new(), samples]);
    }
    hand_over(bench, 4)
}

fn crowd(host: &Host, jobs: u32) -> Result {
    let start = |number: u32| {
        let on_device = move |gpu: &Lease| {
            let value = gpu.upload(&[number])?;
            gpu.build(BUMP)?.kernel("bump")?.launch(1, (&value, 1u32))?;
            value.download()
        };
        host.run_async(Request::any(), on_device, || Ok(Vec::new()))
    };
    let tasks: Vec<_> = (0..jobs).map(start).collect();
    for (expected, task) in (1..).zip(tasks) {
        check(task.wait()?.value == [expected], "a job of a crowd did not run on the device")?;
    }
    Ok(())
}

fn uncontended(host: &Host) -> Result<Vec<f64>> {
    (0..5000).map(|_| time(|| Ok(host.lease(Request::any()).map(drop)?))).collect()
}

pub fn print_uncontended() -> Result {
    println!("{:?}", uncontended(&Host::start("gpuhost")?)?);
    Ok(())
}

/// Has processes queue for the whole card, and measures from each release to the next acquisition.
pub fn hand_over(bench: &mut Bench, processes: usize) -> Result {
    let gate = bench.lease()?;
    let start = |_| {
        Ok(children::command(Role::Contender, bench.device.id.as_str())?
            .stdout(Stdio::piped())
            .spawn()?)
    };
    let children = (0..processes).map(start).collect::<Result<Vec<_>>>()?;
    while bench.host.leases()?.len() <= processes {
        std::thread::sleep(Duration::from_millis(20));
    }
    drop(gate);
    let mut turns = Vec::<[f64; 2]>::new();
    for child in children {
        turns.extend(serde_json::from_slice::<Vec<[f64; 2]>>(&child.wait_with_output()?.stdout)?);
    }
    turns.sort_by(|a, b| a[0].total_cmp(&b[0]));
    let gaps: Vec<_> = turns.windows(2).map(|pair| pair[1][0] - pair[0][1]).collect();
    check(gaps.iter().all(|&gap| gap > 0.0), "two whole-card leases overlapped")?;
    bench.report.times(&format!("hand-over among {processes} processes"), [Vec::new(), gaps]);
    Ok(())
}

/// Prints when each of its turns began and ended.
pub fn contend(device: &str) -> Result {
    let (host, now) = (Host::start("contender")?, || {
        SystemTime::UNIX_EPOCH.elapsed().map(|time| time.as_secs_f64())
    });
    let turn = |_| {
        let (_lease, taken) = (host.lease(Request::device(device).whole_card())?, now()?);
        std::thread::sleep(HOLD);
        Ok([taken, now()?])
    };
    println!("{:?}", (0..TURNS).map(turn).collect::<Result<Vec<_>>>()?);
    Ok(())
}
