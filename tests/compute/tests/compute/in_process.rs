//! In-process mode: the same interface with no worker, and when it is refused.

use cl3::command_queue::{CL_QUEUE_PROFILING_ENABLE, CL_QUEUE_PROPERTIES, get_command_queue_info};
use cl3::error_codes::CL_OUT_OF_HOST_MEMORY;
use gpuhost::ErrorKind::{Denied, Invalid};
use gpuhost::Request;
use gpuhost_examples::matrix::{self, Matrix};
use gpuhost_harness::simulated::{Action, Device, Fault, Scenario};
use gpuhost_harness::{Machine, Ran, built, eventually, workers_of};

use crate::machines::*;

#[test]
fn work_runs_without_a_worker_and_only_then_are_there_native_handles() {
    Machine::inside(Machine::with_pocl, |_| {
        let host = in_process();
        let gpu = lease(&host, "pocl");
        let (a, b, data) = (Matrix::random(9, 20, 1), Matrix::random(20, 33, 2), noise(9 << 20, 1));
        assert_eq!(matrix::on_device(&gpu, &a, &b).unwrap(), matrix::in_software(&a, &b));
        let buffer = gpu.upload(&data).unwrap();
        eventually("no worker is left", || workers_of(std::process::id()).is_empty().then_some(()));
        assert!(buffer.download().unwrap() == data);
        let (mut pinned, add) =
            (gpu.host_buffer::<f32>(1).unwrap(), gpu.build(ADD).unwrap().kernel("add").unwrap());
        pinned.fill_with(|values| values.fill(2.0)).unwrap();
        assert!(
            !add.launch_timed(1, (&pinned, &pinned, &pinned)).unwrap().elapsed().unwrap().is_zero()
        );
        assert_eq!(pinned.view().unwrap(), [4.0]);
        let handles = gpu.native_handles().unwrap();
        let all = [handles.context, handles.device, handles.queue, buffer.native_handle().unwrap()];
        assert!(all.iter().all(|handle| !handle.is_null()));
        drop(gpu);
        fails(
            lease(&crate::machines::host(), "pocl").native_handles(),
            Invalid,
            "Builder::in_process",
        );
    });
}

#[test]
fn it_is_refused_with_the_reason_where_the_loader_would_load_a_crashing_driver_too() {
    let machine = || {
        let scenario = Scenario::with_devices([Device::gpu("Alpha")]);
        let machine = simulating(|_| scenario.fault(Fault::at_load(Action::Segfault)));
        machine.add_real_driver("pocl");
        machine
    };
    Machine::inside(machine, |_| {
        let refused = in_process();
        let error = fails(refused.lease(Request::any()), Denied, "would also load the driver acme");
        let done = refused.run(Request::any(), |gpu| add(gpu), Vec::new).unwrap();
        assert_eq!((done.device.is_software(), done.fell_back), (true, Some(error)));
        assert_eq!(add(&lease(&host(), "pocl")).unwrap(), SUM);
    });
}

#[test]
fn a_driver_that_loads_safely_but_is_of_no_use_is_not_in_the_way() {
    let faults = [
        Fault::at("clGetDeviceIDs", Action::Error(CL_OUT_OF_HOST_MEMORY)),
        Fault::at("clCreateContext", Action::Segfault),
    ];
    let machine = || {
        let machine = Machine::with_pocl();
        for (name, fault) in ["failing", "crashing"].into_iter().zip(faults) {
            machine.add_driver(name, &Scenario::with_devices([Device::gpu(name)]).fault(fault));
        }
        machine
    };
    Machine::inside(machine, |_| {
        let host = in_process();
        let done = host.run(Request::any(), |gpu| add(gpu), Vec::new).unwrap();
        assert_eq!((done.device.is_software(), done.fell_back), (false, None));
        assert_eq!(done.value, SUM);
    });
}

#[test]
fn the_native_queue_has_profiling_and_comes_after_the_work_that_was_queued_before() {
    Machine::inside(Machine::with_pocl, |_| {
        let gpu = lease(&in_process(), "pocl");
        let values = gpu.upload(&[1.0f32]).unwrap();
        let add = gpu.build(ADD).unwrap().kernel("add").unwrap();
        add.launch(1, (&values, &values, &values)).unwrap();

        let queue = gpu.native_handles().unwrap().queue;
        let properties = get_command_queue_info(queue, CL_QUEUE_PROPERTIES).unwrap();
        assert_eq!(properties.to_ulong(), CL_QUEUE_PROFILING_ENABLE);

        add.launch(1, (&values, &values, &values)).unwrap();
        assert_eq!(values.download().unwrap(), [4.0]);
        assert_eq!(gpu.native_handles().unwrap().queue, queue);
    });
}

#[test]
#[cfg(unix)]
fn clblast_multiplies_matrices_on_a_leases_own_handles() {
    // PoCL takes ten times as long to compile CLBlast's kernels.
    let mut machine = Machine::default();
    machine.add_real_driver("rusticl");
    machine.set("RUSTICL_ENABLE", "llvmpipe");
    Ran::of(&mut machine.command(built("sgemm"))).exits(0).says("matches the CPU's");
}

#[cfg(windows)]
#[test]
fn an_elevated_process_does_not_load_the_library_that_a_variable_names() {
    let make = || {
        let mut machine = Machine::default();
        // An elevated process ignores the machine's own drivers, and takes the registered one.
        machine.set("GPUHOST_TEST_ELEVATED", "1");
        machine.set("OPENCL_DYLIB_PATH", gpuhost_harness::simulated::built_library().unwrap());
        machine
    };
    Machine::inside(make, |_| {
        let done = in_process().run(Request::any(), |gpu| add(gpu), Vec::new).unwrap();
        assert!(done.device.is_software());
        let reason = done.fell_back.unwrap();
        assert!(reason.message().contains("an elevated process does not load"), "{reason}");
    });
}
