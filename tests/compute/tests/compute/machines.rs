//! The machines that these tests run on, and the few things that most of them do.

use std::fmt::Debug;
use std::sync::Mutex;
use std::time::Duration;

use gpuhost::{Buffer, Context, Error, ErrorKind, Host, Kernel, Lease, Request, Result};
use gpuhost_harness::simulated::{Action, Device, Fault, Scenario};
use gpuhost_harness::{Machine, eventually};

pub const ADD: &str = include_str!("../../../../examples/src/bin/tour/add.cl");
pub const LAUNCH: &str = "clEnqueueNDRangeKernel";
pub const REAL_DRIVERS: &[&str] =
    if cfg!(windows) { &["pocl"] } else { &["pocl", "rusticl", "oclgrind"] };

pub fn host() -> Host {
    Host::start("test").unwrap()
}

#[allow(unsafe_code)]
pub fn in_process() -> Host {
    // SAFETY: each test has a process of its own, and its kernels stay within their buffers.
    unsafe { Host::builder("test").in_process() }.start().unwrap()
}

pub fn lease(host: &Host, device: &str) -> Lease {
    host.lease(Request::device(host.find_device(device).unwrap().id)).unwrap()
}

/// PoCL, rusticl, and Oclgrind with its checks on.
pub fn with_real_drivers() -> Machine {
    let mut machine = Machine::default();
    REAL_DRIVERS.iter().for_each(|name| machine.add_real_driver(name));
    machine.set("RUSTICL_ENABLE", "llvmpipe");
    machine.set("OCLGRIND_CHECK_API", "1");
    machine.set("OCLGRIND_DATA_RACES", "1");
    // Oclgrind's whole memory is less than the usual headroom.
    machine.set("GPUHOST__MEMORY_HEADROOM", "1MiB");
    machine
}

/// A machine with one simulated driver, `acme`.
pub fn simulating(scenario: impl FnOnce(&Machine) -> Scenario) -> Machine {
    let machine = Machine::default();
    machine.add_driver("acme", &scenario(&machine));
    machine
}

/// An integrated GPU that uses the application's memory in place.
pub fn intels_gpu(name: &str) -> Device {
    Device::integrated_gpu(name).vendor_id(0x8086)
}

/// One GPU, Alpha, whose `fault` strikes while the machine has a file called `armed`.
pub fn with_fault(fault: Fault) -> Machine {
    simulating(|machine| {
        Scenario::with_devices([Device::gpu("Alpha")])
            .fault(fault.while_exists(machine.path("armed")))
    })
}

pub fn with_slow_launches() -> Machine {
    with_fault(Fault::at(LAUNCH, Action::Delay(Duration::from_millis(200))))
}

/// A kernel and two buffers with which each launch adds one to the second.
pub fn counter(gpu: &Context) -> (Kernel, Buffer<f32>, Buffer<f32>) {
    let add = gpu.build(ADD).unwrap().kernel("add").unwrap();
    (add, gpu.upload(&[1.0]).unwrap(), gpu.buffer(1).unwrap())
}

pub fn disarm(machine: &Machine) {
    std::fs::remove_file(machine.path("armed")).unwrap();
}

/// Runs `body` on each real driver, and fails if Oclgrind reports any misuse.
pub fn on_each_driver(body: impl Fn(&Lease)) {
    Machine::inside(with_real_drivers, |machine| {
        let host = host();
        // Listing devices asks for things that Oclgrind lacks, and expects to be refused.
        host.devices();
        let log = Mutex::new(std::fs::File::create(machine.path("log")).unwrap());
        let filter = "gpuhost::driver[{worker}]=info";
        tracing_subscriber::fmt().with_env_filter(filter).with_writer(log).init();
        for driver in REAL_DRIVERS {
            println!("on {driver}");
            body(&lease(&host, driver));
        }
        if !REAL_DRIVERS.contains(&"oclgrind") {
            return;
        }
        // A misuse on purpose shows that reports arrive, and that every earlier one has.
        let gpu = lease(&host, "oclgrind");
        let stray = gpu.build("__kernel void stray(__global int *x) { x[1] = 1; }").unwrap();
        stray.kernel("stray").unwrap().launch(1, (&gpu.buffer::<i32>(1).unwrap(),)).unwrap();
        let log = eventually("Oclgrind reports the stray write", || {
            Some(machine.read("log")).filter(|log| log.contains("Kernel: stray"))
        });
        let is_report = |line: &&str| line.contains("worker=\"oclgrind-");
        let reports: Vec<_> = log.lines().filter(is_report).collect();
        assert!(
            reports[0].contains("Invalid write") && reports[1].contains("Kernel: stray"),
            "{log}"
        );
    });
}

/// Adds two vectors on the device.
pub fn add(gpu: &Context) -> Result<Vec<f32>> {
    let (x, sum) = (gpu.upload(&[1.0f32, 2.0])?, gpu.buffer::<f32>(2)?);
    gpu.build(ADD)?.kernel("add")?.launch(2, (&x, &x, &sum))?;
    sum.download()
}

pub const SUM: [f32; 2] = [2.0, 4.0];

pub fn noise(len: usize, seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// Asserts that a call fails in this way, with `words` in its message, log or advice.
#[track_caller]
pub fn fails<T: Debug>(result: Result<T>, kind: ErrorKind, words: &str) -> Error {
    let error = result.unwrap_err();
    assert!(
        error.kind() == kind && format!("{error:#}").contains(words),
        "not {kind:?} with {words:?}: {error:?}"
    );
    error
}
