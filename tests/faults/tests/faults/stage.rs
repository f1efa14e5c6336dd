//! What these tests share: a small job with a known answer, and ways to read a listing.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::process::Command;

use gpuhost::{Context, Done, Host, Request, Result};
use gpuhost_harness::simulated::{Device, Fault, Installed, Platform, Scenario};
use gpuhost_harness::{Machine, Value};

pub const KERNEL: &str = "__kernel void triple(__global uint *x) { x[get_global_id(0)] *= 3; }";

/// A driver with one GPU, on a platform of the same name.
pub fn gpu(name: &str) -> Scenario {
    Scenario::new().platform(Platform::new(name).device(Device::gpu(name)))
}

/// A machine whose one driver, `acme`, plays the scenario.
pub fn machine_with(scenario: &Scenario) -> (Machine, Installed) {
    let machine = Machine::default();
    let driver = machine.add_driver("acme", scenario);
    (machine, driver)
}

/// Makes a fault strike once, after the file `armed` appears.
pub fn once_armed(machine: &Machine, fault: Fault) -> Fault {
    fault.while_exists(machine.path("armed")).times(1)
}

pub fn start() -> Host {
    Host::start("gpuhost").unwrap()
}

pub fn triple(gpu: &Context, numbers: &[u32]) -> Result<Vec<u32>> {
    let (program, buffer) = (gpu.build(KERNEL)?, gpu.upload(numbers)?);
    program.kernel("triple")?.launch(numbers.len(), (&buffer,))?;
    buffer.download()
}

/// Runs the job, and asserts that its answer is right wherever it ran.
pub fn run(host: &Host, request: Request, salt: u32) -> Done<Vec<u32>> {
    let numbers: Vec<_> = (salt..salt + 256).collect();
    let right = || numbers.iter().map(|number| number * 3).collect::<Vec<_>>();
    let done = host.run(request, |gpu| triple(gpu, &numbers), right).unwrap();
    assert_eq!(done.value, right(), "on {}", done.device);
    done
}

/// The output of `gpuhost devices --json`.
#[derive(Debug)]
pub struct Listing(pub Value);

impl Listing {
    pub fn of(machine: &Machine) -> Self {
        Listing(machine.gpuhost("devices --json").exits(0).json())
    }

    pub fn after_rescan(machine: &Machine) -> Self {
        Listing(machine.gpuhost("rescan --json").exits(0).json())
    }

    /// Without software.
    pub fn devices(&self) -> Vec<&Value> {
        self.0["devices"].as_array().unwrap().iter().filter(|it| it["id"] != "software").collect()
    }

    /// The names of the devices that are ready, sorted.
    pub fn ready(&self) -> Vec<&str> {
        let ready = self.devices().into_iter().filter(|it| it["state"] == "ready");
        let mut names: Vec<_> = ready.map(|it| it["name"].as_str().unwrap()).collect();
        names.sort();
        names
    }

    pub fn selected(&self) -> &Value {
        self.0["devices"].as_array().unwrap().iter().find(|it| it["selected"] == true).unwrap()
    }

    pub fn problems(&self) -> &[Value] {
        self.0["problems"].as_array().unwrap()
    }

    /// Asserts that a problem has this kind, and all of `words` in its source, message and advice.
    #[track_caller]
    pub fn has_problem(&self, kind: &str, words: &[&str]) {
        let fits =
            |it: &Value| it["kind"] == kind && words.iter().all(|w| it.to_string().contains(w));
        assert!(
            self.problems().iter().any(fits),
            "no {kind} with {words:?}: {:#}",
            self.0["problems"]
        );
    }
}

/// Builds `a.cl` in a new process, and says whether it came from the cache.
pub fn is_cached(machine: &Machine) -> bool {
    machine.gpuhost("build a.cl --json").exits(0).json()["builds"][0]["cached"] == true
}

/// The records on a shelf of the cache.
pub fn records(machine: &Machine, shelf: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(machine.path("home/cache").join(shelf)).into_iter().flatten();
    entries.map(|entry| entry.unwrap().path()).filter(|path| path.extension().is_none()).collect()
}

const APPLICATION: &str = "GPUHOST_TEST_APPLICATION";

/// The calling test again, as an application on `machine`, for which [`is_application`] holds.
pub fn application(machine: &Machine) -> Command {
    let mut command = machine.command(std::env::current_exe().unwrap());
    command.args(["--exact", "--nocapture", std::thread::current().name().unwrap()]);
    command.env(APPLICATION, "1");
    command
}

pub fn is_application() -> bool {
    std::env::var_os(APPLICATION).is_some()
}

/// The size of a long test: the variable's value, or one that suits every run of the suite.
pub fn size(variable: &str, usual: u32) -> u32 {
    std::env::var(variable).map_or(usual, |text| text.parse().unwrap())
}

/// A number below `limit` that looks random, and is the same for the same `seed`.
pub fn random(seed: impl Hash, limit: usize) -> usize {
    let mut hasher = DefaultHasher::new();
    seed.hash(&mut hasher);
    hasher.finish() as usize % limit
}
