//! `gpuhost-model OPERATIONS [--seed N] [DEVICE]`: uses the compute interface at random, from
//! several threads and tasks, and checks one property: every `Ok` equals what running the commands
//! in order would give, and everything ends.
//!
//! The operations come in rounds, each with its own seed and buffers. Every kernel ends and stays
//! within its buffers, so it is fit for a card that others are using.

mod actor;
mod model;
mod world;

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::mpsc::channel;
use std::time::Duration;

use gpuhost::{DeviceId, Error, Host, Request, Result};

use crate::actor::Actor;
use crate::model::Tally;
use crate::world::World;

const THREADS: usize = 2;
const TASKS: usize = 3;
const OPERATIONS_PER_ACTOR: usize = 10;
const OPERATIONS_PER_ROUND: usize = (THREADS + TASKS) * OPERATIONS_PER_ACTOR;
/// A round that takes this long is taken never to end.
const ROUND_TIMEOUT: Duration = Duration::from_secs(100);

fn main() -> Result<ExitCode> {
    let words: Vec<String> = std::env::args().skip(1).collect();
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    let (operations, first_seed, device) = match words[..] {
        [operations, "--seed", seed, ref device @ ..] => (operations, seed, device),
        [operations, ref device @ ..] => (operations, "0", device),
        [] => return Err(Error::invalid("usage: gpuhost-model OPERATIONS [--seed N] [DEVICE]")),
    };
    let operations: usize = operations.parse().map_err(Error::other)?;
    let first_seed: u64 = first_seed.parse().map_err(Error::other)?;

    let home = tempfile::tempdir().map_err(Error::other)?;
    let host = Host::builder("model").home(home.path()).start()?;
    let device = match device.first() {
        Some(name) => host.find_device(name)?.id,
        None => host.lease(Request::any())?.device_id().clone(),
    };
    // A stream takes a lease beside those of its round.
    let settings = format!("[[devices]]\nid = '{device}'\nslots = 2");
    std::fs::write(home.path().join("apps/model/settings.toml"), settings).map_err(Error::other)?;
    let mut total = Tally::default();
    for seed in (first_seed..).take(operations.div_ceil(OPERATIONS_PER_ROUND)) {
        let tally = round_with_timeout(&host, &device, seed)?;
        for mistake in &tally.wrong {
            println!("seed {seed}: {mistake} is wrong");
        }
        total.add(tally);
    }

    let mut mistakes = BTreeMap::<_, usize>::new();
    for mistake in &total.wrong {
        *mistakes.entry(mistake).or_default() += 1;
    }
    let Tally { right, errors, undecided, .. } = total;
    println!("on {device}: {right} right, {errors} errors, {undecided} after a partial retry");
    println!("wrong: {mistakes:?}");
    Ok(if mistakes.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn round_with_timeout(host: &Host, device: &DeviceId, seed: u64) -> Result<Tally> {
    let (sender, receiver) = channel();
    let (host, device) = (host.clone(), device.clone());
    std::thread::spawn(move || sender.send(round(&host, &device, seed)));
    let never_ends =
        |cause| Error::other(format!("the round with seed {seed} did not end: {cause}"));
    receiver.recv_timeout(ROUND_TIMEOUT).map_err(never_ends)?
}

/// Some actors have a thread each, and the others are tasks that share one.
fn round(host: &Host, device: &DeviceId, seed: u64) -> Result<Tally> {
    let mut random = fastrand::Rng::with_seed(seed);
    let world = Arc::new(World::new(host, device, &mut random)?);
    let mut actor = || Actor::new(world.clone(), random.fork()).act(OPERATIONS_PER_ACTOR);
    let executor = || tokio::runtime::Builder::new_current_thread().build().map_err(Error::other);

    let mut threads = Vec::new();
    for _ in 0..THREADS {
        let (executor, actor) = (executor()?, actor());
        threads.push(std::thread::spawn(move || executor.block_on(actor)));
    }
    let executor = executor()?;
    let tasks: Vec<_> = (0..TASKS).map(|_| executor.spawn(actor())).collect();
    for task in tasks {
        executor.block_on(task).map_err(Error::other)??;
    }
    for thread in threads {
        thread.join().map_err(|_| Error::other("a thread panicked"))??;
    }
    world.conclude()
}
