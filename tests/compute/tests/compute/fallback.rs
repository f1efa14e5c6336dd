//! Where `run` goes when a device cannot do the work, and which errors it hands back instead.

use gpuhost::ErrorKind::*;
use gpuhost::{DeviceKind, Done, Error, Host, Lease, Request, Result, Wait};
use gpuhost_harness::simulated::{Action, Device, Fault, Scenario};
use gpuhost_harness::{Machine, SEGFAULT, eventually, workers_of};

use crate::machines::*;

/// Alpha is the better card. Beta has what Alpha lacks.
fn two_cards() -> Scenario {
    let alpha = Device::gpu("Alpha").fp64(false).global_memory(1 << 30);
    Scenario::with_devices([alpha, Device::integrated_gpu("Beta").extension("cl_acme_magic")])
}

/// The result is the name of the device that managed `work`.
fn run<T>(
    host: &Host,
    request: Request,
    work: impl Fn(&Lease) -> Result<T>,
) -> Result<Done<String>> {
    host.run(request, |gpu| work(gpu).map(|_| gpu.device().name.clone()), || "software".into())
}

#[test]
fn a_request_goes_to_the_best_device_that_has_what_it_needs() {
    Machine::inside(
        || simulating(|_| two_cards()),
        |_| {
            let (host, any) = (host(), Request::any);
            let place = |request| run(&host, request, |_| Ok(())).unwrap();
            assert_eq!((place(any()).value.as_str(), place(any()).fell_back), ("Alpha", None));
            for request in [
                any().fp64(),
                any().extension("cl_acme_magic"),
                any().min_memory(2 << 30),
                any().largest_buffer(1 << 30),
            ] {
                assert_eq!(place(request).value, "Beta");
            }
            assert_eq!(place(any().kind(DeviceKind::Accelerator)).value, "software");
            let done = place(any().extension("cl_unheard_of"));
            assert!(
                done.device.is_software()
                    && done.fell_back.unwrap().message().contains("cl_unheard_of")
            );
        },
    );
}

#[test]
fn a_device_that_cannot_build_or_allocate_is_passed_over_with_its_reason() {
    Machine::inside(
        || simulating(|_| two_cards()),
        |_| {
            let host = host();
            let doubles =
                |gpu: &Lease| gpu.build("__kernel void one(__global double *x) { *x = 1; }");
            let done = run(&host, Request::any(), doubles).unwrap();
            assert_eq!(done.value, "Beta");
            assert!(done.fell_back.unwrap().log().unwrap().contains("double"));

            let done = run(&host, Request::any(), |gpu| {
                doubles(gpu).and_then(|_| gpu.buffer::<u8>(1 << 40))
            })
            .unwrap();
            let [alpha, beta] = ["alpha", "beta"].map(|it| host.find_device(it).unwrap().id);
            let tried: Vec<_> =
                done.passed_over.iter().map(|(id, error)| (id, error.kind())).collect();
            assert_eq!(
                (&*done.value, tried),
                ("software", vec![(&alpha, BuildFailed), (&beta, OutOfMemory)])
            );
            fails(run(&host, Request::device(alpha), doubles), BuildFailed, "Alpha");
        },
    );
}

#[test]
fn the_callers_own_errors_and_wrong_arguments_are_returned_and_not_retried() {
    Machine::inside(
        || simulating(|_| two_cards()),
        |_| {
            let host = host();
            let tried_once = |work: &dyn Fn(&Lease) -> Result<()>| {
                let mut tries = 0;
                let result = host.run(
                    Request::any(),
                    |gpu| work(gpu).inspect_err(|_| tries += 1),
                    || panic!("fell back"),
                );
                assert_eq!(tries, 1);
                result
            };
            let own =
                fails(tried_once(&|_| Err(Error::other(std::fmt::Error))), Other, "formatting");
            assert_eq!(own.downcast_ref(), Some(&std::fmt::Error));
            fails(
                tried_once(&|gpu| gpu.build(ADD)?.kernel("add")?.launch(1, ()).map(drop)),
                Invalid,
                "takes 3 arguments",
            );
        },
    );
}

#[test]
fn a_fault_in_mid_job_moves_the_job_and_spares_the_other_cards_data() {
    let machine = || {
        simulating(|machine| {
            let crash = Fault::at("clEnqueueNDRangeKernel", Action::Segfault).on_device(0);
            two_cards().fault(crash.while_exists(machine.path("armed")))
        })
    };
    Machine::inside(machine, |machine| {
        let host = host();
        host.devices();
        let kept = lease(&host, "beta").upload(&[7u8]).unwrap();
        machine.write("armed", "");
        // Nothing in the job waits for the launch, so `run` itself must.
        let unawaited = |gpu: &Lease| {
            let x = gpu.buffer::<f32>(1)?;
            gpu.build(ADD)?.kernel("add")?.launch(1, (&x, &x, &x))
        };
        let done = run(&host, Request::any(), unawaited).unwrap();
        assert_eq!(done.value, "Beta");
        fails(done.fell_back.map_or(Ok(()), Err), DeviceLost, SEGFAULT);
        assert_eq!(kept.download().unwrap(), [7]);
        disarm(machine);
        assert_eq!(run(&host, Request::any(), |gpu| add(gpu)).unwrap().value, "Alpha");
    });
}

#[test]
fn a_nested_request_reuses_the_lease_and_another_thread_takes_software() {
    Machine::inside(Machine::with_pocl, |_| {
        let (host, at_once) = (host(), || Request::any().wait(Wait::Never));
        let outer = host.lease(Request::any()).unwrap();
        let inner =
            host.run(at_once(), |gpu| Ok(gpu.context() == outer.context()), || false).unwrap();
        assert!(inner.value);
        let done =
            std::thread::scope(|scope| scope.spawn(|| run(&host, at_once(), |_| Ok(()))).join());
        let done = done.unwrap().unwrap();
        assert_eq!((&*done.value, done.fell_back.unwrap().kind()), ("software", Busy));
        assert_eq!(add(&outer).unwrap(), SUM);
    });
}

#[test]
fn a_worker_ends_once_no_context_needs_it_and_not_before() {
    let machine = || {
        let mut machine = simulating(|_| two_cards());
        machine.set("GPUHOST__IDLE_TIMEOUT", "100ms");
        machine
    };
    Machine::inside(machine, |_| {
        let host = host();
        let left = |count| {
            eventually("idle workers end", || {
                (workers_of(std::process::id()).len() == count).then_some(())
            })
        };
        host.devices();
        let kept = lease(&host, "alpha").upload(&[7u8]).unwrap();
        assert_eq!(add(&lease(&host, "beta")).unwrap(), SUM);
        left(1);
        assert_eq!(lease(&host, "alpha").context(), kept.context());
        assert_eq!(kept.download().unwrap(), [7]);
        drop(kept);
        left(0);
        assert_eq!(add(&lease(&host, "alpha")).unwrap(), SUM);
    });
}
