//! The model test on a simulated driver that delays each queue and refuses commands at random, and
//! that aborts where an order is not one that OpenCL promises.
//!
//! `GPUHOST_TEST_OPERATIONS` sets how many operations each test makes.

#![allow(clippy::unwrap_used)]

use std::time::Duration;

use gpuhost_harness::simulated::{Action, Device, Fault, Scenario};
use gpuhost_harness::{Machine, Ran};

const CL_MEM_OBJECT_ALLOCATION_FAILURE: i32 = -4;

fn every_ok_equals_the_model(device: Device, seed: u64) {
    let lag = |micros| Fault::at("clEnqueue*", Action::Lag(Duration::from_micros(micros)));
    let refusal = |call| Fault::at(call, Action::Error(CL_MEM_OBJECT_ALLOCATION_FAILURE));
    let transfers = ["clEnqueueWriteBuffer", "clEnqueueReadBuffer", "clEnqueueFillBuffer"];
    let scenario = Scenario::with_devices([device])
        .strict(true)
        .fault(lag(200).one_in(4))
        .fault(lag(3000).one_in(20))
        .fault(refusal("clEnqueueNDRangeKernel").one_in(25).from_call(2))
        .fault(
            transfers
                .into_iter()
                .fold(refusal("clEnqueueCopyBuffer"), Fault::or_at)
                .one_in(150)
                .from_call(9),
        );
    let machine = Machine::default();
    machine.add_driver("acme", &scenario);

    let operations = std::env::var("GPUHOST_TEST_OPERATIONS").unwrap_or("4000".into());
    let mut command = machine.command(env!("CARGO_BIN_EXE_gpuhost-model"));
    let ran = Ran::of(command.args([&operations, "--seed", &seed.to_string()]));
    println!("{}", ran.out);
    ran.exits(0).says("wrong: {}");
}

#[test]
fn every_ok_equals_the_model_on_a_card() {
    every_ok_equals_the_model(Device::gpu("Alpha"), 0);
}

#[test]
fn every_ok_equals_the_model_on_an_integrated_gpu() {
    every_ok_equals_the_model(Device::integrated_gpu("Alpha").vendor_id(0x8086), 1_000_000);
}

#[test]
fn every_ok_equals_the_model_on_a_cpu() {
    every_ok_equals_the_model(Device::cpu("Alpha"), 2_000_000);
}
