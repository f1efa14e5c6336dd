//! Leases that share a thread, a context or a device keep their errors and their terms apart.

use std::thread::scope;
use std::time::Duration;

use gpuhost::ErrorKind::{Cancelled, DeviceLost, Hung, OutOfMemory, Unsupported};
use gpuhost::{Event, Lease, Request, Wait};
use gpuhost_harness::simulated::{Action, Device, Fault, Scenario};
use gpuhost_harness::{Machine, Signal, eventually, signal, workers_of};

use crate::machines::*;

fn with_two_slots(machine: Machine) -> Machine {
    let id = machine.id_of("Alpha");
    machine.write("home/apps/test/settings.toml", format!("[[devices]]\nid = '{id}'\nslots = 2"));
    machine
}

#[test]
fn a_job_that_another_thread_cancels_never_returns_a_partial_count() {
    Machine::inside(with_slow_launches, |machine| {
        let host = host();
        for downloads in [true, false] {
            let job = |gpu: &Lease| {
                let (add, one, count) = counter(gpu);
                machine.write("armed", "");
                (0..200).try_for_each(|_| add.launch(1, (&count, &one, &count)).map(drop))?;
                scope(|scope| scope.spawn(|| gpu.cancel()).join().unwrap())?;
                disarm(machine);
                if downloads { count.download() } else { Ok(Vec::new()) }
            };
            fails(host.run(Request::any(), job, Vec::new), Cancelled, "cancelled");
        }
        assert_eq!(host.run(Request::any(), |gpu| add(gpu), Vec::new).unwrap().value, SUM);
    });
}

#[test]
fn a_task_that_cancels_leaves_the_launches_of_another_on_its_thread() {
    Machine::inside(with_slow_launches, |machine| {
        let host = host();
        let [first, second] = [(); 2].map(|()| host.lease(Request::any()).unwrap());
        let ((add, one, cancelled), (_, _, kept)) = (counter(&first), counter(&second));
        machine.write("armed", "");
        for count in [&cancelled, &kept].repeat(5).into_iter().chain([&cancelled; 100]) {
            add.launch(1, (count, &one, count)).unwrap();
        }
        first.cancel().unwrap();
        assert_eq!(kept.download().unwrap(), [5.0]);
        assert!(cancelled.download().unwrap()[0] < 105.0);
    });
}

#[test]
fn threads_that_share_a_context_get_their_own_errors_alone() {
    let machine = || with_two_slots(with_fault(Fault::at(LAUNCH, Action::Error(-54)).times(1)));
    Machine::inside(machine, |machine| {
        let host = host();
        let failing = host.lease(Request::any()).unwrap();
        let (kernel, one, count) = counter(&failing);
        machine.write("armed", "");
        kernel.launch(1, (&count, &one, &count)).unwrap();
        let other = || {
            let gpu = host.lease(Request::any().prefer(&failing)).unwrap();
            assert_eq!(gpu.context(), failing.context());
            let (input, own) = (gpu.upload(&[1.0f32]).unwrap(), gpu.buffer::<f32>(1).unwrap());
            kernel.launch(1, (&input, &input, &own)).unwrap().wait().unwrap();
            assert_eq!((own.download().unwrap(), gpu.finish()), (vec![2.0], Ok(())));
        };
        scope(|scope| scope.spawn(other).join().unwrap());
        fails(count.download(), Unsupported, "the launch of `add` failed");
    });
}

#[test]
fn a_lease_is_sent_to_another_thread_which_can_then_nest_a_request() {
    Machine::inside(Machine::with_pocl, |_| {
        let host = host();
        let gpu = host.lease(Request::any()).unwrap();
        let job = move || {
            assert_eq!(add(&gpu).unwrap(), SUM);
            let nested = host.lease(Request::any().wait(Wait::Never)).unwrap();
            assert_eq!(nested.context(), gpu.context());
        };
        std::thread::spawn(job).join().unwrap();
    });
}

#[test]
fn a_nested_request_gets_the_context_that_it_prefers() {
    let machine = || simulating(|_| Scenario::with_devices(["Alpha", "Beta"].map(Device::gpu)));
    Machine::inside(machine, |_| {
        let host = host();
        let kept = lease(&host, "beta").upload(&[7u8]).unwrap();
        let _outer = lease(&host, "alpha");
        let nested = host.lease(Request::any().prefer(kept.context())).unwrap();
        assert_eq!(nested.context(), kept.context());
    });
}

#[test]
fn a_second_lease_on_a_context_leaves_the_first_its_booking_and_its_timeout() {
    let machine = || with_two_slots(with_fault(Fault::at(LAUNCH, Action::NeverComplete)));
    Machine::inside(machine, |machine| {
        let host = host();
        let (kernel, one, _) = counter(&lease(&host, "alpha"));
        let short = Request::any().hang_timeout(Duration::from_secs(1));
        let first = host.lease(short.book_memory(1 << 20)).unwrap();
        let long = Request::any().separate().prefer(&first).hang_timeout(Duration::MAX);
        let second = host.lease(long.book_memory(8 << 20)).unwrap();
        assert_eq!(first.context(), second.context());

        let _large = second.buffer::<u8>(4 << 20).unwrap();
        fails(first.buffer::<u8>(2 << 20), OutOfMemory, "1.0 MiB that the lease booked");
        let count = first.buffer::<f32>(1).unwrap();
        machine.write("armed", "");
        fails(kernel.launch(1, (&one, &one, &count)).unwrap().wait(), Hung, "no progress for 1s");
    });
}

#[test]
fn jobs_wait_for_a_device_that_works_for_their_host_and_not_for_one_that_is_only_held() {
    Machine::inside(with_slow_launches, |machine| {
        let host = host();
        assert_eq!(add(&lease(&host, "alpha")).unwrap(), SUM);
        machine.write("armed", "");
        // Together they take twice as long as `run` waits for an idle holder.
        let job =
            || host.run(Request::any(), |gpu| (0..3).try_for_each(|_| add(gpu).map(drop)), || ());
        scope(|scope| {
            for thread in [(); 8].map(|()| scope.spawn(job)) {
                assert_eq!(thread.join().unwrap().unwrap().fell_back, None);
            }
        });
        let _idle = lease(&host, "alpha");
        assert!(scope(|scope| scope.spawn(job).join()).unwrap().unwrap().device.is_software());
    });
}

#[test]
fn only_a_context_that_is_held_is_reported_lost_and_it_is_lost_by_then() {
    let crash = Fault::at("clBuildProgram", Action::Segfault).times(1);
    Machine::inside(
        || with_fault(crash),
        |machine| {
            let host = host();
            let (events, kept) = (host.events(), lease(&host, "alpha").upload(&[7u8]).unwrap());
            let is_loss = |event: &Event| matches!(event, Event::ContextLost { .. });
            machine.write("armed", "");
            let report = host.build_on(kept.context().device_id(), ADD);
            assert_eq!(report.failure.unwrap().kind(), DeviceLost);
            assert_eq!(
                (events.try_iter().find(is_loss), kept.download().unwrap()),
                (None, vec![7])
            );

            workers_of(std::process::id()).into_iter().for_each(|it| signal(it, Signal::KILL));
            events.iter().find(is_loss).unwrap();
            assert!(kept.context().is_lost());
        },
    );
}

#[test]
fn a_stopped_request_ends_its_kernel_without_a_fault() {
    Machine::inside(
        || with_fault(Fault::at(LAUNCH, Action::NeverComplete)),
        |machine| {
            let (host, stop) = (host(), gpuhost::Cancel::default());
            let kept = lease(&host, "alpha").upload(&[7u8]).unwrap();
            let job = |gpu: &Lease| {
                let (add, one, count) = counter(gpu);
                machine.write("armed", "");
                add.launch(1, (&one, &one, &count))?;
                stop.cancel();
                count.download()
            };
            let request = Request::any().stopped_by(&stop).hang_timeout(Duration::MAX);
            fails(host.run(request, job, Vec::new), Cancelled, "stopped");
            assert_eq!((kept.download().unwrap(), host.status().faults), (vec![7], vec![]));
            eventually("its worker ends", || {
                (workers_of(std::process::id()).len() == 1).then_some(())
            });
        },
    );
}

#[test]
fn a_stopped_job_of_short_launches_ends_at_the_next_one() {
    Machine::inside(Machine::with_pocl, |_| {
        let (host, stop) = (host(), gpuhost::Cancel::default());
        let kept = lease(&host, "pocl").upload(&[7u8]).unwrap();
        let mut launches = 0;
        let job = |gpu: &Lease| {
            assert_eq!(gpu.context(), kept.context());
            let (add, one, count) = counter(gpu);
            for _ in 0..100 {
                add.launch(1, (&count, &one, &count))?.wait()?;
                launches += 1;
                if launches == 3 {
                    stop.cancel();
                }
            }
            Ok(())
        };
        let request = Request::any().prefer(kept.context()).stopped_by(&stop);
        fails(host.run(request, job, || ()), Cancelled, "stopped");
        assert_eq!((launches, kept.download().unwrap()), (3, vec![7]));
    });
}

#[test]
fn a_hung_compiler_is_noticed_beside_a_frame_loop() {
    Machine::inside(
        || with_fault(Fault::at("clBuildProgram", Action::Hang)),
        |machine| {
            let host = host();
            let gpu = host.lease(Request::any().hang_timeout(Duration::from_secs(1))).unwrap();
            let (add, one, count) = counter(&gpu);
            machine.write("armed", "");
            let build = gpu.build_async("kernel void other() {}");
            eventually("the build ends", || {
                let _ = add.launch(1, (&one, &one, &count)).and_then(|launch| launch.wait());
                build.is_done().then_some(())
            });
            let error = build.wait().unwrap_err();
            assert!(error.message().contains("no progress for 1s"), "{error}");
        },
    );
}

#[test]
fn a_thread_that_holds_a_lease_still_follows_the_users_switches() {
    Machine::inside(Machine::with_pocl, |_| {
        let host = host();
        let outer = host.lease(Request::any()).unwrap();
        let (id, software) = (outer.device_id(), gpuhost::DeviceId::software());
        let switches: [&dyn Fn(bool) -> gpuhost::Result<()>; 4] = [
            &|on| host.set_device_enabled(id, on),
            &|on| host.choose_device((!on).then_some(&software)),
            &|on| host.set_acceleration(on),
            &|on| host.set_driver_enabled("pocl", on).map(drop),
        ];
        for (switch, on) in switches.into_iter().flat_map(|it| [(it, false), (it, true)]) {
            switch(on).unwrap();
            host.devices();
            assert_eq!(host.run(Request::any(), |_| Ok(true), || false).unwrap().value, on);
        }
    });
}
