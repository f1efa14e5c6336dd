//! Streams: their order, their bound, and where their frames go after a fault.

use std::time::Duration;

use gpuhost::ErrorKind::{DeviceLost, Invalid, OutOfMemory};
use gpuhost::{Error, Host, Request, Result, Stream};
use gpuhost_harness::simulated::{Action, Device, Fault, Scenario};
use gpuhost_harness::{Machine, Signal, eventually, signal, workers_of};

use crate::machines::*;

fn doubling(host: &Host, request: Request) -> Stream<'static, f32, f32> {
    host.stream(
        request,
        |gpu, x, sum| gpu.build(ADD)?.kernel("add")?.launch(x.len(), (x, x, sum)).map(drop),
        |x, sum| {
            sum.iter_mut().zip(x).for_each(|(sum, x)| *sum = x + x);
            Ok(())
        },
    )
}

/// Passes frames of several lengths through, none among them, and checks each result.
fn pass(stream: &mut Stream<'_, f32, f32>, frames: usize) -> Result<()> {
    let frame = |number: usize, times| vec![(number * times) as f32; number % 5 * 20_000];
    let (mut pushed, mut popped) = (0, 0);
    while popped < frames {
        if pushed < frames && !stream.is_full() {
            stream.push(&frame(pushed, 1), pushed % 5 * 20_000)?;
            pushed += 1;
        } else {
            assert!(stream.pop()? == Some(&frame(popped, 2)), "frame {popped}");
            popped += 1;
        }
    }
    Ok(())
}

#[test]
fn a_full_stream_takes_no_frame_until_a_result_is_popped() {
    Machine::inside(Machine::with_pocl, |_| {
        let host = host();
        for request in [Request::any(), Request::device("software")] {
            let (mut stream, mut result) = (doubling(&host, request).depth(2), [0.0]);
            assert!(!stream.is_ready() && stream.device().is_none());
            stream.push(&[1.0], 1).and(stream.push_with(1, 1, |it| it[0] = 2.0)).unwrap();
            fails(stream.push(&[3.0], 1), Invalid, "full");
            fails(stream.pop_into(&mut []), Invalid, "has 1 values");
            eventually("a result is ready", || stream.is_ready().then_some(()));
            assert!(stream.pop_into(&mut result).unwrap() && result == [2.0]);
            assert_eq!(stream.pop().unwrap(), Some(&[4.0][..]));
            pass(&mut stream, 11).unwrap();
            assert_eq!(stream.pop().unwrap(), None);
        }
    });
}

#[test]
fn frames_under_way_at_a_fault_are_done_again_on_the_next_device_and_then_in_software() {
    let two_faulty_cards = |machine: &Machine| {
        let fault =
            |action| Fault::at(LAUNCH, action).while_exists(machine.path("armed")).from_call(6);
        Scenario::with_devices([Device::gpu("Alpha"), intels_gpu("Beta")])
            .fault(fault(Action::Segfault).on_device(0))
            .fault(fault(Action::Reset).on_device(1))
    };
    Machine::inside(
        || simulating(two_faulty_cards),
        |machine| {
            let host = host();
            let alpha = host.find_device("alpha").unwrap().id;
            machine.write("armed", "");
            let mut stream = doubling(&host, Request::any());
            pass(&mut stream, 30).unwrap();
            assert!(stream.device().unwrap().is_software());
            assert_eq!(stream.fell_back().unwrap().kind(), DeviceLost);
            assert_eq!(host.status().faults.len(), 2);

            let mut named = doubling(&host, Request::device(alpha));
            fails(pass(&mut named, 30), DeviceLost, "Alpha");
            fails(named.pop().map(drop), DeviceLost, "Alpha");
        },
    );
}

#[test]
fn a_fault_between_a_pop_and_a_push_costs_only_the_device_that_had_it() {
    let one_faulty_card = |machine: &Machine| {
        let lag = Fault::at(LAUNCH, Action::Lag(Duration::from_secs(3600)));
        Scenario::with_devices([Device::gpu("Alpha"), intels_gpu("Beta")])
            .fault(lag.on_device(0).while_exists(machine.path("armed")))
    };
    Machine::inside(
        || simulating(one_faulty_card),
        |machine| {
            let host = host();
            let beta = host.find_device("beta").unwrap().id;
            let mut stream = doubling(&host, Request::any());
            stream.push(&[1.0], 1).unwrap();
            eventually("the first result is ready", || stream.is_ready().then_some(()));
            machine.write("armed", "");
            stream.push(&[2.0], 1).unwrap();
            assert_eq!(stream.pop().unwrap(), Some(&[2.0][..]));

            for worker in workers_of(std::process::id()) {
                signal(worker, Signal::KILL);
            }
            eventually("the second result is ready", || stream.is_ready().then_some(()));
            stream.push(&[3.0], 1).unwrap();
            assert_eq!(stream.pop().unwrap(), Some(&[4.0][..]));
            assert_eq!(stream.pop().unwrap(), Some(&[6.0][..]));
            assert_eq!(stream.device(), Some(beta));
        },
    );
}

#[test]
fn an_error_of_the_software_closure_ends_the_stream() {
    Machine::inside(Machine::default, |_| {
        let host = host();
        let mut stream = host.stream::<u8, u8>(
            Request::any(),
            |_, _, _| Ok(()),
            |_, _| Err(Error::invalid("no room")),
        );
        fails(stream.push(&[1], 1), Invalid, "no room");
        fails(stream.pop().map(drop), Invalid, "no room");
    });
}

#[test]
fn a_stream_can_keep_its_previous_output_on_every_kind_of_device() {
    let devices = || [Device::gpu("Alpha"), intels_gpu("Beta"), Device::cpu("Gamma")];
    Machine::inside(
        || simulating(|_| Scenario::with_devices(devices())),
        |_| {
            let host = host();
            for name in ["alpha", "beta", "gamma"] {
                let mut previous = None;
                let mut running_sum = host.stream::<f32, f32>(
                    Request::device(host.find_device(name).unwrap().id),
                    |gpu, frame, sum| {
                        let before = previous.replace(sum.clone());
                        let before = before.map_or_else(|| gpu.buffer(sum.len()), Ok)?;
                        let add = gpu.build(ADD)?.kernel("add")?;
                        add.launch(sum.len(), (frame, &before, sum)).map(drop)
                    },
                    |_, _| Err(Error::invalid("a named device has no fallback")),
                );
                for count in 1..8u8 {
                    running_sum.push(&[1.0; 4], 4).unwrap();
                    assert_eq!(running_sum.pop().unwrap(), Some(&[f32::from(count); 4][..]));
                }
            }
        },
    );
}

#[test]
fn a_frame_that_no_memory_can_hold_is_an_error() {
    Machine::inside(Machine::with_pocl, |_| {
        let host = host();
        for request in [Request::any(), Request::device("software")] {
            fails(doubling(&host, request).push(&[1.0], 1 << 58), OutOfMemory, "");
        }
    });
}
