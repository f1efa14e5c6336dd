//! What the tests set up: machines with cards, applications, and programs that hold a lease.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use gpuhost::{ErrorKind, Host, Request, Wait};
use gpuhost_harness::simulated::{Device, Platform, Scenario};
use gpuhost_harness::{Machine, built, eventually};

pub const GIB: u64 = 1 << 30;

/// A driver for cards of 8 GiB named Card0, Card1 and so on, which heeds NVIDIA's mask.
pub fn driver(count: u8) -> Scenario {
    let card = |n| Device::gpu(format!("Card{n}")).vendor_id(0x10de).uuid([n + 1; 16]);
    let platform = Platform::new("Acme").honour_cuda_visible_devices(true);
    Scenario::new().platform(platform.devices((0..count).map(card)))
}

/// A machine with such cards, of which 7 GiB each can be booked.
pub fn cards(count: u8) -> Machine {
    let mut machine = Machine::default();
    machine.add_driver("acme", &driver(count));
    machine.set("GPUHOST__MEMORY_HEADROOM", "1GiB");
    machine.set("GPUHOST", built("gpuhost"));
    if cfg!(windows) {
        machine.write("bin/true.exe", std::fs::read(built("tenant")).unwrap());
        machine.set("PATH", machine.path("bin"));
    }
    machine
}

/// A host that knows its devices.
pub fn application(name: &str) -> Host {
    let host = Host::start(name).unwrap();
    host.devices();
    host
}

pub fn card(host: &Host, name: &str) -> Request {
    Request::device(host.find_device(name).unwrap().id)
}

pub fn is_busy(host: &Host, request: Request) -> bool {
    let refusal = host.lease(request.wait(Wait::Never)).err();
    refusal.inspect(|error| assert_eq!(error.kind(), ErrorKind::Busy, "{error}")).is_some()
}

pub fn await_waiters(host: &Host, count: usize) {
    let waiting = || host.leases().unwrap().iter().filter(|lease| !lease.held).count();
    eventually("the requests are queued", || (waiting() == count).then_some(()));
}

/// Runs a shell script, in which `$GPUHOST` is the command, under `gpuhost exec`.
#[cfg(unix)]
pub fn script(machine: &Machine, flags: &str, script: &str) -> gpuhost_harness::Ran {
    gpuhost_harness::Ran::of(machine.gpuhost_command(&format!("exec {flags} -- sh -c")).arg(script))
}

/// The program `tenant` under `gpuhost exec`.
pub fn tenant(machine: &Machine, flags: &str, words: &str) -> Command {
    let mut command = machine.gpuhost_command(&format!("exec {flags} --"));
    command.arg(built("tenant")).args(words.split(' '));
    command
}

/// A program under `gpuhost exec` that runs until its input is closed, as dropping this does.
pub struct Tenant(pub Child);

impl Tenant {
    /// Starts the program `tenant` with these words.
    pub fn queue(machine: &Machine, flags: &str, words: &str) -> Self {
        let mut command = tenant(machine, flags, words);
        Tenant(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap())
    }

    pub fn holding(machine: &Machine, flags: &str) -> Self {
        Tenant::queue(machine, flags, "hold").started()
    }

    pub fn started(mut self) -> Self {
        let mut output = BufReader::new(self.0.stdout.as_mut().unwrap());
        assert_ne!(output.read_line(&mut String::new()).unwrap(), 0, "the program did not start");
        self
    }
}

impl Drop for Tenant {
    fn drop(&mut self) {
        drop(self.0.stdin.take());
        let _ = (self.0.kill(), self.0.wait());
    }
}
