//! What a lease costs, alone and handed from one process to the next.

use std::process::Stdio;
use std::time::{Duration, SystemTime};

use gpuhost::{Host, Request};

use crate::children::{self, Role};
use crate::report::time;
use crate::{Bench, Result, check};

const TURNS: usize = 12;
/// Long enough that the next in line is asleep when its turn comes.
const HOLD: Duration = Duration::from_millis(3);

pub fn measure(bench: &mut Bench) -> Result {
    let samples = uncontended(&bench.host)?;
    bench.report.times("take and release a lease", [Vec::new(), samples]);
    hand_over(bench, 4)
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
