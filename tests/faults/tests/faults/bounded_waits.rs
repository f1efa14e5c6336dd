//! A request's limit on waiting also covers detection. Nothing that hangs here has a timeout.

use std::time::Duration;

use gpuhost::{ErrorKind, Request, Wait};
use gpuhost_harness::Machine;
use gpuhost_harness::simulated::{Action, Fault};

use crate::bad_plugins::install;
use crate::stage::{gpu, machine_with, run, start};

const WAITS: [Wait; 2] = [Wait::Never, Wait::For(Duration::from_millis(100))];

fn with_hanging_driver() -> Machine {
    let (mut machine, _) = machine_with(&gpu("Slow").fault(Fault::at_load(Action::Hang)));
    machine.set("GPUHOST__VERIFY_TIMEOUT", "never");
    machine
}

#[test]
fn a_driver_that_hangs_holds_a_job_no_longer_than_it_may_wait() {
    Machine::inside(with_hanging_driver, |_| {
        let host = start();
        for wait in WAITS {
            let reason = run(&host, Request::any().wait(wait), 0).fell_back.unwrap();
            assert_eq!(reason.kind(), ErrorKind::Busy);
            assert_eq!(reason.message(), "the driver acme is still being verified");
        }
    });
}

#[test]
fn nor_does_it_hold_exec() {
    let machine = with_hanging_driver();
    for device in ["", "--device slow"] {
        machine
            .gpuhost(&format!("exec --wait 100ms {device} -- true"))
            .exits(75)
            .says("being verified");
    }
}

#[test]
fn nor_does_a_plugin_whose_init_blocks() {
    Machine::inside(with_hanging_driver, |machine| {
        install(machine, "stuck", "init=hang");
        let host = start();
        for wait in WAITS {
            let reason = run(&host, Request::any().wait(wait), 0).fell_back.unwrap();
            assert_eq!(reason.message(), "the plugins are still starting");
        }
    });
}

#[test]
fn a_plugin_whose_init_blocks_is_given_up_on_and_the_others_start() {
    let mut machine = Machine::default();
    install(&machine, "stuck", "init=hang");
    machine.set("GPUHOST__VERIFY_TIMEOUT", "2s");
    machine.gpuhost("plugins").exits(0).says("stuck: it did not start within 5s").says("running");
}
