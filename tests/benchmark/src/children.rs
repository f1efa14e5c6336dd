//! What must be measured in a process of its own, which is this program again in some role.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use clap::ValueEnum;
use gpuhost::{Host, Request};

use crate::kernels::{BUMP, SPIN};
use crate::plain::{Plain, set_arguments};
use crate::report::{Unit, time};
use crate::{Bench, Result, check, random};

#[derive(Clone, Copy, ValueEnum)]
pub enum Role {
    First,
    FirstPlain,
    Costs,
    CostsPlain,
    Contender,
    Leaser,
    Workload,
}

/// The plain roles take a device's name, and the others its id.
pub fn command(role: Role, device: &str) -> Result<Command> {
    let mut command = crate::command(std::env::current_exe()?);
    command.args([
        "--device",
        device,
        "--child",
        role.to_possible_value().ok_or("no such role")?.get_name(),
    ]);
    Ok(command)
}

pub fn play(role: Role, device: &str) -> Result {
    let (data, mut got) = (random(256), vec![0; 256]);
    let announce = |got: &[u32]| {
        check(got.iter().zip(&data).all(|(got, it)| *got == it.wrapping_add(3)), "a sum")
            .map(|()| println!("done"))
    };
    match role {
        Role::First => {
            let host = Host::start("gpuhost")?;
            let gpu = host.lease(Request::device(device))?;
            let (kernel, buffer) = (gpu.build(BUMP)?.kernel("bump")?, gpu.upload(&data)?);
            kernel.launch(data.len(), (&buffer, 3u32))?;
            announce(&buffer.download()?)
        }
        Role::FirstPlain => {
            let plain = Plain::open(device)?;
            let (kernel, buffer) = (plain.kernel(BUMP, "bump")?, plain.upload(&data)?);
            set_arguments!(kernel, buffer, 3u32);
            plain.launch(&kernel, &[data.len()])?;
            plain.read(&buffer, &mut got)?;
            announce(&got)
        }
        Role::Costs => costs(device),
        Role::CostsPlain => plain_costs(device),
        Role::Leaser => crate::leases::print_uncontended(),
        Role::Workload => crate::placement::play(device),
        Role::Contender => crate::leases::contend(device),
    }
}

pub fn measure_costs(bench: &mut Bench) -> Result {
    let figures = |role, device: &str| -> Result<Vec<Vec<f64>>> {
        let output = command(role, device)?.output()?;
        check(output.status.success(), &String::from_utf8_lossy(&output.stderr))?;
        Ok(serde_json::from_slice(&output.stdout)?)
    };
    let (plain, ours) = (
        figures(Role::CostsPlain, &bench.device.info.name)?,
        figures(Role::Costs, bench.device.id.as_str())?,
    );
    let rows = [
        ("CPU during a long kernel, workers included", Unit::PercentOfCore),
        ("CPU while idle, workers included", Unit::PercentOfCore),
        ("memory added to the application, idle", Unit::Mebibytes),
        ("memory added by a 1 GiB upload", Unit::Mebibytes),
    ];
    for (((name, unit), plain), ours) in rows.into_iter().zip(plain).zip(ours) {
        bench.report.add(name, unit, None, [plain, ours]);
    }
    Ok(())
}

fn costs(device: &str) -> Result {
    let (data, before) = (random(1 << 28), resident_mib()?);
    let host = Host::start("gpuhost")?;
    host.devices();
    let (idle_memory, gpu) = (resident_mib()? - before, host.lease(Request::device(device))?);
    let (kernel, buffer) = (gpu.build(SPIN)?.kernel("spin")?, gpu.upload(&data)?);
    let staging = resident_mib()? - before - idle_memory;
    print_costs(|rounds| Ok(kernel.launch(1, (&buffer, rounds))?.wait()?), idle_memory, staging)
}

fn plain_costs(device: &str) -> Result {
    let (data, before) = (random(1 << 28), resident_mib()?);
    let plain = Plain::open(device)?;
    let (idle_memory, buffer) = (resident_mib()? - before, plain.upload(&data)?);
    let (staging, kernel) = (resident_mib()? - before - idle_memory, plain.kernel(SPIN, "spin")?);
    let spin = |rounds: u32| {
        set_arguments!(kernel, buffer, rounds);
        plain.launch(&kernel, &[1]).and_then(|()| plain.finish())
    };
    print_costs(spin, idle_memory, staging)
}

fn print_costs(spin: impl Fn(u32) -> Result, idle_memory: f64, staging: f64) -> Result {
    spin(1)?;
    let one_second = (1e7 / time(|| spin(10_000_000))?).min(u32::MAX.into()) as u32;
    let thrice = |clocks: &[PathBuf], work: &dyn Fn() -> Result| {
        let load = |_| {
            let (start, before) = (Instant::now(), cpu_seconds(clocks)?);
            work()?;
            Ok(100.0 * (cpu_seconds(clocks)? - before) / start.elapsed().as_secs_f64())
        };
        (0..3).map(load).collect::<Result<Vec<f64>>>()
    };
    let mut clocks = thread_clocks()?;
    let busy = thrice(&clocks, &|| spin(one_second))?;
    // While idle, this thread does nothing but measure.
    clocks.retain(|clock| !clock.ends_with(format!("task/{}/schedstat", std::process::id())));
    let rest = || {
        std::thread::sleep(Duration::from_secs(1));
        Ok(())
    };
    println!("{:?}", [busy, thrice(&clocks, &rest)?, vec![idle_memory], vec![staging]]);
    Ok(())
}

fn resident_mib() -> Result<f64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).ok_or("no VmRSS")?;
    Ok(kib.trim().trim_end_matches(" kB").parse::<f64>()? / 1024.0)
}

/// The files that hold the CPU time of this process's threads and its children's.
fn thread_clocks() -> Result<Vec<PathBuf>> {
    let (own, mut clocks) = (std::process::id().to_string(), Vec::new());
    for process in fs::read_dir("/proc")?.flatten() {
        let status = fs::read_to_string(process.path().join("status")).unwrap_or_default();
        if process.file_name() == *own || status.contains(&format!("\nPPid:\t{own}\n")) {
            let threads = fs::read_dir(process.path().join("task"))?.flatten();
            clocks.extend(threads.map(|thread| thread.path().join("schedstat")));
        }
    }
    Ok(clocks)
}

fn cpu_seconds(clocks: &[PathBuf]) -> Result<f64> {
    let nanoseconds = |clock| -> Result<f64> {
        Ok(fs::read_to_string(clock)?.split(' ').next().unwrap_or("").parse()?)
    };
    Ok(clocks.iter().map(nanoseconds).sum::<Result<f64>>()? / 1e9)
}
