//! Many jobs on many threads, while workers are killed and stopped, and while a card comes and goes.

use std::fs;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use gpuhost::{Host, Request, Wait};
use gpuhost_harness::simulated::{Action, Device, Fault, Installed, Scenario};
use gpuhost_harness::{Machine, Signal, eventually, signal, workers_of};

use crate::stage::{machine_with, random, run, size, start};

const JOBS_PER_STRIKE: u32 = 100;
/// The allocator counts the freed blocks in each thread's cache as still in use.
const NO_THREAD_CACHES: &str = "glibc.malloc.tcache_count=0";

#[derive(Debug, PartialEq)]
struct Holdings {
    descriptors: usize,
    shared_mappings: usize,
    children: usize,
    threads: usize,
}

impl Holdings {
    fn now() -> Self {
        let text = |path| fs::read_to_string(path).unwrap_or_default();
        let count = |folder| fs::read_dir(folder).unwrap().count();
        let me = format!("\nPPid:\t{}\n", std::process::id());
        let processes = fs::read_dir("/proc").unwrap().flatten();
        Holdings {
            descriptors: count("/proc/self/fd"),
            shared_mappings: text("/proc/self/maps".into()).matches(" rw-s ").count(),
            // Zombies too.
            children: processes.filter(|it| text(it.path().join("status")).contains(&me)).count(),
            threads: count("/proc/self/task"),
        }
    }
}

/// What the allocator has handed out and not got back.
#[allow(unsafe_code)]
fn heap_bytes() -> usize {
    // SAFETY: it only reads the allocator's counters.
    let counters = unsafe { libc::mallinfo2() };
    counters.uordblks + counters.hblkhd
}

/// Runs the jobs, and returns how many ran on a device and how many met a fault.
fn storm(host: &Host, jobs: u32) -> [u32; 2] {
    let [next, on_device, fell_back] = [0; 3].map(AtomicU32::new);
    let work = || {
        while let job = next.fetch_add(1, Relaxed)
            && job < jobs
        {
            let strike = job / JOBS_PER_STRIKE;
            if (job % JOBS_PER_STRIKE) as usize == 20 + random(strike, 60) {
                let workers = workers_of(std::process::id());
                if let Some(&worker) = workers.get(random(job, workers.len().max(1))) {
                    signal(worker, if strike % 4 == 1 { Signal::STOP } else { Signal::KILL });
                }
            }
            let request = Request::any().wait(Wait::Forever).hang_timeout(Duration::from_secs(3));
            let done = run(host, request, job);
            on_device.fetch_add(u32::from(!done.device.is_software()), Relaxed);
            fell_back.fetch_add(u32::from(done.fell_back.is_some()), Relaxed);
            // Repeated faults rest a device for longer than this test should take.
            if done.device.is_software() || job % 1000 == 250 {
                host.rescan();
            }
        }
    };
    std::thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(work))));
    [on_device, fell_back].map(AtomicU32::into_inner)
}

/// `GPUHOST_SOAK_JOBS` sets how many jobs.
#[test]
fn jobs_whose_workers_are_killed_and_stopped_give_right_answers_and_leak_nothing() {
    let jobs = size("GPUHOST_SOAK_JOBS", 500);
    let make = || {
        let (mut machine, _) = machine_with(&Scenario::with_devices(["A", "B"].map(Device::gpu)));
        machine.set("GPUHOST_SOAK_JOBS", jobs.to_string());
        machine.set("GLIBC_TUNABLES", NO_THREAD_CACHES);
        machine.write("home/settings.toml", "idle_timeout = '1s'\nverify_timeout = '15s'");
        machine
    };
    Machine::inside(make, |_| {
        let host = start();
        assert_eq!(run(&host, Request::any(), 0).fell_back, None);
        storm(&host, JOBS_PER_STRIKE);
        // From its first rescan on, a host holds two copies of each known-answer program.
        host.rescan();
        let mut counts = [0; 2];
        assert_no_leak("soak.txt", || {
            counts = storm(&host, jobs);
            format!("{jobs} jobs, {} on a device, {} met a fault", counts[0], counts[1])
        });
        let [on_device, fell_back] = counts;
        assert!(on_device > jobs / 10 * 8 && fell_back > 0, "{counts:?}");
    });
}

/// A card that is lost, and refuses contexts, while the machine has the file `away`.
fn card(machine: &Machine, version: u32) -> Scenario {
    let while_away = |call, action| Fault::at(call, action).while_exists(machine.path("away"));
    Scenario::with_devices([Device::gpu("A").driver_version(version.to_string())])
        .fault(while_away("clEnqueueNDRangeKernel", Action::LoseDevice))
        .fault(while_away("clCreateContext", Action::Error(999)))
}

/// Has the card lost, unplugged or upgraded for up to 5 s while jobs run. Returns how long after its
/// return work was back on it.
fn outage(machine: &Machine, driver: &Installed, host: &Host, number: u32) -> Duration {
    let is_on_device = || !run(host, Request::any(), number).device.is_software();
    let away = machine.write("away", "");
    match number % 3 {
        0 => {}
        1 => driver.replace_silently(&Scenario::with_devices([])).unwrap(),
        _ => driver.update(&card(machine, number / 3 + 1)).unwrap(),
    }
    let end = Instant::now() + Duration::from_millis(random(number, 5000) as u64);
    eventually("the outage is over", || (!is_on_device() && Instant::now() > end).then_some(()));

    driver.replace_silently(&card(machine, (number + 1) / 3)).unwrap();
    fs::remove_file(away).unwrap();
    let start = Instant::now();
    eventually("work is back on the device", || is_on_device().then_some(()));
    start.elapsed()
}

/// `GPUHOST_SOAK_OUTAGES` sets how many outages. Each takes about 4 s.
#[test]
fn a_card_that_is_lost_unplugged_and_upgraded_comes_back_each_time_and_nothing_leaks() {
    let outages = size("GPUHOST_SOAK_OUTAGES", 3);
    let make = || {
        let mut machine = Machine::default();
        machine.set("GPUHOST_SOAK_OUTAGES", outages.to_string());
        machine.set("GLIBC_TUNABLES", NO_THREAD_CACHES);
        machine.write("home/settings.toml", "idle_timeout = '1s'");
        machine
    };
    Machine::inside(make, |machine| {
        let (driver, host) = (machine.add_driver("acme", &card(machine, 0)), start());
        assert_eq!(run(&host, Request::any(), 0).fell_back, None);
        outage(machine, &driver, &host, 0);
        assert_no_leak("outages.txt", || {
            let times = (1..outages).map(|number| outage(machine, &driver, &host, number));
            let longest = times.max().unwrap_or_default();
            format!("{outages} outages, work back on the device after at most {longest:.1?}")
        });
    });
}

/// Compares what the process holds when it is idle, before `work` and after it.
///
/// The figures and what `work` says go to a file, since a test inside a machine shows its output
/// only when it fails.
fn assert_no_leak(file: &str, work: impl FnOnce() -> String) {
    let idle = || Some(Holdings::now()).filter(|it| it.children == 0 && it.shared_mappings == 0);
    eventually("idle workers end", idle);
    let (before, heap_before) = (Holdings::now(), heap_bytes());

    let summary = work();
    let is_flat =
        |it: &Holdings| it.descriptors <= before.descriptors && it.threads <= before.threads;
    let after = eventually("all is given back", || idle().filter(is_flat));
    let heap_after = heap_bytes();
    let report = format!(
        "{summary}\nbefore: {before:?}, heap {heap_before}\nafter:  {after:?}, heap {heap_after}\n"
    );
    fs::write(std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join(file), &report).unwrap();
    assert!(heap_after < heap_before + (256 << 10), "{report}");
}
