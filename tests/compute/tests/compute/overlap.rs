//! Commands that overlap and still take effect in order, and calls that wait for no kernel.

use std::time::Duration;

use gpuhost::ErrorKind::{Cancelled, Invalid, Unsupported, WrongAnswer};
use gpuhost::{Area, Cancel, Format, Host, Lease, Pending, Request, Source};
use gpuhost_examples::graph;
use gpuhost_harness::simulated::{Action, Device, Fault, Scenario};
use gpuhost_harness::{Machine, eventually};
use pollster::block_on;

use crate::machines::*;

/// Large enough for transfers to get queues of their own.
const LEN: usize = 1 << 17;

#[test]
fn random_commands_take_effect_in_order_in_a_cards_memory_in_shared_memory_and_in_process() {
    let devices = || [Device::gpu("Alpha"), intels_gpu("Beta"), Device::cpu("Gamma")];
    Machine::inside(
        || simulating(|_| Scenario::with_devices(devices())),
        |_| {
            let (isolated, in_process) = (host(), in_process());
            for (host, device, is_shared, seeds) in [
                (&isolated, "alpha", false, 0..8),
                (&isolated, "beta", true, 8..12),
                (&isolated, "gamma", true, 12..16),
                (&in_process, "alpha", false, 16..18),
            ]
            // In process, Windows's loader shows only the drivers of its registry.
            .into_iter()
            .take(if cfg!(windows) { 3 } else { 4 })
            {
                let gpu = lease(host, device);
                assert_eq!(gpu.device().shares_memory, is_shared, "{device}");
                seeds.for_each(|seed| assert!(graph::check(&gpu, seed, 120, LEN).unwrap() > 4));
            }
        },
    );
}

#[test]
fn among_random_commands_one_that_fails_is_told_before_any_wrong_value() {
    let calls = [LAUNCH, "clEnqueueWriteBuffer", "clEnqueueCopyBuffer", "clEnqueueReadBuffer"];
    let actions = [Action::Error(-30), Action::Reset, Action::Segfault];
    let faulty = |machine: &Machine| {
        let mut random = fastrand::Rng::with_seed(1);
        (0..12).fold(Scenario::with_devices([Device::gpu("Alpha")]), |scenario, case| {
            let fault = Fault::at(calls[case % 4], actions[case % 3]);
            let armed = machine.path(&format!("armed{case}"));
            scenario.fault(fault.while_exists(armed).only_call(random.u64(2..10)))
        })
    };
    Machine::inside(
        || simulating(faulty),
        |machine| {
            for case in 0..12 {
                let host = host();
                let gpu = lease(&host, "alpha");
                gpu.buffer::<u8>(1).unwrap();
                let armed = machine.write(&format!("armed{case}"), "");
                let outcome = graph::check(&gpu, case, 200, LEN).and_then(|_| gpu.finish());
                assert_ne!(outcome.unwrap_err().kind(), WrongAnswer, "in case {case}");
                std::fs::remove_file(armed).unwrap();
            }
        },
    );
}

#[test]
fn among_random_commands_a_cancellation_is_told_before_any_wrong_value() {
    Machine::inside(
        || with_fault(Fault::at(LAUNCH, Action::Delay(Duration::from_millis(3)))),
        |machine| {
            let (host, mut cancelled) = (host(), 0);
            host.devices();
            machine.write("armed", "");
            for seed in 0..10 {
                let gpu = lease(&host, "alpha");
                let outcome = std::thread::scope(|scope| {
                    let job = scope.spawn(|| graph::check(&gpu, seed, 200, LEN));
                    while !job.is_finished() {
                        gpu.cancel().unwrap();
                        std::thread::sleep(Duration::from_millis(5));
                    }
                    job.join().unwrap()
                });
                cancelled +=
                    outcome.map_err(|it| assert_eq!(it.kind(), Cancelled, "{it}")).map_or(1, |_| 0);
                let _ = gpu.finish();
            }
            assert!(cancelled > 0);
        },
    );
}

/// Runs `body` while a launch is on the device that never ends, so that a call that waits for it
/// never returns.
fn behind_a_launch(body: impl Fn(&Host, &Lease, &Pending)) {
    Machine::inside(
        || with_fault(Fault::at(LAUNCH, Action::NeverComplete)),
        |machine| {
            let (host, stop) = (host(), Cancel::default());
            let gpu = host.lease(Request::any().stopped_by(&stop)).unwrap();
            let (add, one, sum) = counter(&gpu);
            machine.write("armed", "");
            let launch = add.launch(1, (&one, &sum, &sum)).unwrap();
            let (input, output) = (one.download_async(..), sum.download_async(..));
            body(&host, &gpu, &launch);
            assert!(!launch.is_done().unwrap() && !input.is_done() && !output.is_done());
            let released = gpu.release_async();
            stop.cancel();
            assert!(output.wait().is_err() && released.wait().is_err());
        },
    );
}

#[test]
fn a_download_waits_for_a_kernel_that_writes_through_a_const_pointer() {
    let late = Fault::at(LAUNCH, Action::Lag(Duration::from_millis(50)));
    Machine::inside(
        || with_fault(late),
        |machine| {
            let host = host();
            let gpu = lease(&host, "alpha");
            let source = "kernel void set(global const uint *v, uint to) {
                ((global uint *)v)[get_global_id(0)] = to; }";
            let set = gpu.build(source).unwrap().kernel("set").unwrap();
            let values = gpu.buffer::<u32>(LEN).unwrap();
            machine.write("armed", "");
            for to in 1..4u32 {
                set.launch(LEN, (&values, to)).unwrap();
                assert!(values.download().unwrap() == [to; LEN]);
            }
        },
    );
}

#[test]
fn a_fetch_is_not_overtaken_by_a_later_fill_of_the_same_host_buffer() {
    let late = Fault::at("clEnqueueReadBuffer", Action::Lag(Duration::from_millis(50)));
    Machine::inside(
        || with_fault(late),
        |machine| {
            let host = host();
            let mut pinned = lease(&host, "alpha").host_buffer::<u32>(LEN).unwrap();
            machine.write("armed", "");
            pinned.fill(.., 1).unwrap();
            drop(pinned.fetch().unwrap());
            pinned.fill_with(|values| values.fill(2)).unwrap();
            assert!(pinned.download().unwrap() == [2; LEN]);
        },
    );
}

#[test]
fn transfers_of_other_memory_pass_a_launch() {
    behind_a_launch(|_, gpu, _| {
        for len in [1, 4 << 10, 9 << 20] {
            let bytes = noise(len, 1);
            assert!(gpu.upload(&bytes).unwrap().download().unwrap() == bytes);
        }
        let mut pinned = gpu.host_buffer::<u8>(3).unwrap();
        pinned.fill_with(|values| values.fill(1)).unwrap();
        pinned.fill(1.., 2).unwrap();
        assert_eq!(pinned.view().unwrap(), [1, 2, 2]);
    });
}

#[test]
fn a_build_and_the_end_of_another_lease_pass_a_launch() {
    behind_a_launch(|host, gpu, _| {
        gpu.build_async(graph::KERNEL).wait().unwrap().kernel("mix_into").unwrap();
        let other = host.lease(Request::any()).unwrap();
        assert!(other.context() == gpu.context());
        let data = other.upload(&[5u8]).unwrap();
        drop(other);
        assert_eq!(data.download().unwrap(), [5]);
    });
}

#[test]
fn tasks_and_launches_wake_whoever_awaits_them() {
    Machine::inside(with_slow_launches, |machine| {
        let host = host();
        let gpu = block_on(host.lease_async(Request::any())).unwrap();
        let (add, one, sum) = counter(&gpu);
        machine.write("armed", "");
        let launch = add.launch(1, (&one, &sum, &sum)).unwrap();
        let first = sum.download_async(..);
        block_on(add.launch(1, (&one, &sum, &sum)).unwrap()).unwrap();
        assert!(launch.is_done().unwrap());
        assert_eq!((block_on(first).unwrap(), sum.download().unwrap()), (vec![1.0], vec![2.0]));
        fails(block_on(sum.download_async(..2)), Invalid, "1");
        block_on(gpu.release_async()).unwrap();

        let failing = || Err::<(), _>(gpuhost::Error::invalid("no room"));
        fails(
            block_on(host.run_async(Request::device("software"), |_| Ok(()), failing)),
            Invalid,
            "no room",
        );
    });
}

#[test]
fn a_dropped_task_leaves_the_queue_for_a_card() {
    Machine::inside(with_slow_launches, |_| {
        let host = host();
        let _held = host.lease(Request::any().whole_card()).unwrap();
        let waiting = |count| {
            eventually("the queue has that length", || {
                (host.leases().unwrap().len() == count).then_some(())
            })
        };
        let task = host.lease_async(Request::any().wait(gpuhost::Wait::Forever));
        waiting(2);
        drop(task);
        waiting(1);
    });
}

#[test]
fn a_buffer_that_takes_a_freed_ones_place_reads_as_zeroes() {
    on_each_driver(|gpu| {
        for len in [100_000, 300_000].into_iter().cycle().take(8) {
            let buffer = gpu.buffer::<u8>(len).unwrap();
            assert!(buffer.download().unwrap().iter().all(|&it| it == 0));
            buffer.fill(.., 9).unwrap();
        }
    });
}

#[test]
fn an_allocation_waits_for_the_memory_of_dropped_buffers_if_it_must() {
    Machine::inside(
        || simulating(|_| Scenario::with_devices([Device::gpu("Alpha").global_memory(64 << 20)])),
        |_| {
            let host = host();
            let gpu = lease(&host, "alpha");
            let kernel = gpu.build(graph::KERNEL).unwrap().kernel("mix_into").unwrap();
            for _ in 0..3 {
                let [to, from, _unused] = [(); 3].map(|()| gpu.buffer::<u32>(4 << 20).unwrap());
                kernel.launch(1, (&to, &from, 50_000_000u32)).unwrap();
            }
            gpu.finish().unwrap();
        },
    );
}

#[test]
fn parts_that_do_not_fit_are_refused_with_their_numbers() {
    Machine::inside(Machine::with_pocl, |_| {
        let host = host();
        let gpu = lease(&host, "pocl");
        let (buffer, area) =
            (gpu.buffer::<u32>(12).unwrap(), Area { x: 2, y: 1, width: 2, height: 2 });
        fails(buffer.view_of(1..), Unsupported, "multiple");
        fails(buffer.view_of(..13), Invalid, "12");
        fails(buffer.download_area(area, 3), Invalid, "rows of 3");
        fails(buffer.download_area(area, 5), Invalid, "12 values");
        fails(buffer.write_area(area, 4, &[0; 3]), Invalid, "3 values");
        let image = gpu.image(Format::RGBA8, 4, 4).unwrap();
        fails(image.copy_to_buffer(image.area(), &buffer, 0), Invalid, "64 bytes");
        let volume = gpu.volume(Format::RGBA8, [2; 3]).unwrap();
        fails(volume.write([1; 3], [2, 1, 1], &[0u32; 2]), Invalid, "outside");
        let flat =
            gpu.build("kernel void k(read_only image2d_t it) {}").unwrap().kernel("k").unwrap();
        fails(flat.launch(1, (&volume,)), Invalid, "image2d_t");
        fails(Source::spirv(b"kernel void k() {}      "), Invalid, "no SPIR-V");
        let module = Source::spirv(&[[3, 2, 0x23, 7]; 6].concat()).unwrap();
        if !gpu.device().languages.contains(&"spir-v".into()) {
            fails(gpu.build(module), Unsupported, "takes no SPIR-V");
        }

        let mut shared = gpu.shared_buffer::<u32>(12).unwrap();
        let clone = gpuhost::Buffer::clone(&shared);
        fails(shared.view(), Invalid, "clones and views");
        drop(clone);
        assert_eq!(shared.view().unwrap(), [0; 12]);
    });
}

#[test]
fn a_kernel_takes_a_tuple_of_twenty() {
    Machine::inside(Machine::with_pocl, |_| {
        let (host, names) = (host(), ('a'..='s').map(String::from).collect::<Vec<_>>());
        let gpu = lease(&host, "pocl");
        let source = format!(
            "kernel void k(global int *out, int {}) {{ *out = a + s * 10; }}",
            names.join(", int ")
        );
        let (kernel, out) =
            (gpu.build(&*source).unwrap().kernel("k").unwrap(), gpu.buffer::<i32>(1).unwrap());
        kernel.launch(1, (&out, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 2)).unwrap();
        assert_eq!(out.download().unwrap(), [21]);
    });
}
