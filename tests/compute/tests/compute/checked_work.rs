//! Checked work returns no wrong result, and is barred from a device that gives them.

use std::cell::Cell;

use gpuhost::ErrorKind::{Invalid, WrongAnswer};
use gpuhost::{Checked, Checker, Done, Host, Lease, Request, Result, Stream};
use gpuhost_harness::Machine;
use gpuhost_harness::simulated::{Device, Fault, Scenario};

use crate::machines::*;

const TRIPLE: &str = "kernel void triple(global const uint *from, global uint *to) {
    to[get_global_id(0)] = from[get_global_id(0)] * 3u; }";

fn wrong_at_tripling(version: &str) -> Scenario {
    Scenario::with_devices([Device::gpu("Alpha").driver_version(version)])
        .miscompile("* 3u", "* 4u")
}

fn with_a_wrong_compiler() -> Machine {
    simulating(|_| wrong_at_tripling("1.0"))
}

fn with_wrong_reads() -> Machine {
    with_fault(Fault::wrong_numbers())
}

fn tripling(len: usize) -> Request {
    Request::any().work("triple", len)
}

fn tripled(number: u32) -> Vec<u32> {
    vec![3 * number; 4]
}

fn on_device(gpu: &Lease, number: u32) -> Result<Vec<u32>> {
    let (from, to) = (gpu.upload(&[number; 4])?, gpu.buffer::<u32>(4)?);
    gpu.build(TRIPLE)?.kernel("triple")?.launch(4, (&from, &to))?;
    to.download()
}

fn run(host: &Host, request: Request, checker: Checker<'_, Vec<u32>>) -> Result<Done<Vec<u32>>> {
    host.run_checked(request, |gpu| on_device(gpu, 7), || Ok(tripled(7)), checker)
}

fn compared(host: &Host, request: Request) -> Done<Vec<u32>> {
    run(host, request, Checker::equal()).unwrap()
}

fn tested(host: &Host) -> Done<Vec<u32>> {
    run(host, tripling(4), Checker::testing(|result| *result == tripled(7))).unwrap()
}

#[test]
fn a_program_that_is_wrong_from_the_start_gives_no_wrong_result_and_others_keep_the_device() {
    Machine::inside(with_a_wrong_compiler, |_| {
        let (host, attempts) = (host(), Cell::new(0));
        for number in 1..=1000 {
            let counted = |gpu: &Lease| {
                attempts.set(attempts.get() + 1);
                on_device(gpu, number)
            };
            let software = || Ok(tripled(number));
            let done = host.run_checked(tripling(4), counted, software, Checker::equal()).unwrap();
            assert_eq!((done.value, done.checked), (tripled(number), Checked::No));
            fails(
                Err::<(), _>(done.fell_back.unwrap()),
                WrongAnswer,
                "triple is barred from Alpha",
            );
        }
        assert_eq!(attempts.get(), 2);

        let other = Request::any().work("add", 2);
        let done = host.run_checked(other, |gpu| add(gpu), || Ok(SUM.into()), Checker::equal());
        assert_eq!(done.unwrap().checked, Checked::Compared);
    });
}

#[test]
fn a_bar_holds_for_later_hosts_until_the_work_or_the_driver_changes_or_it_is_forgotten() {
    Machine::inside(with_a_wrong_compiler, |machine| {
        let is_tried = |request| !compared(&host(), request).passed_over.is_empty();
        assert!(is_tried(tripling(4)) && !is_tried(tripling(4)));
        assert!(is_tried(tripling(4).work_revision(2)) && is_tried(tripling(4)));

        let upgrade = wrong_at_tripling("2.0");
        machine.add_driver("acme", &upgrade).update(&upgrade).unwrap();
        assert_eq!(host().barred_work(), []);
        assert!(is_tried(tripling(4)) && !is_tried(tripling(4)));

        let alpha = Request::device(host().find_device("alpha").unwrap().id).work("triple", 4);
        fails(run(&host(), alpha, Checker::equal()), WrongAnswer, "barred");
        for command in ["doctor", "timings", "devices"] {
            machine.gpuhost(&format!("{command} --app test")).says("triple is barred from Alpha");
        }
        machine.gpuhost("timings forget --app test").exits(0);
        assert!(is_tried(tripling(4)));
    });
}

#[test]
fn a_cheap_test_catches_the_first_wrong_result_of_a_device_that_turns_wrong() {
    Machine::inside(with_wrong_reads, |machine| {
        let host = host();
        assert!((0..500).all(|_| tested(&host).checked == Checked::Tested));
        machine.write("armed", "");
        assert!((0..500).all(|_| tested(&host).value == tripled(7)));
        assert_eq!(host.barred_work().len(), 1);
    });
}

#[test]
fn comparisons_grow_rare_and_still_notice_a_device_that_turns_wrong() {
    Machine::inside(with_wrong_reads, |machine| {
        let host = host();
        let is_compared = |len| compared(&host, tripling(len)).checked == Checked::Compared;
        assert!(is_compared(4));
        assert!((0..499).filter(|_| is_compared(4)).count() < 25);
        assert!(is_compared(17));

        machine.write("armed", "");
        let wrong = (0..500).filter(|_| compared(&host, tripling(4)).value != tripled(7)).count();
        assert!(wrong < 500 && host.barred_work().len() == 1, "{wrong}");
    });
}

#[test]
fn a_setting_has_every_job_compared() {
    Machine::inside(with_wrong_reads, |machine| {
        machine.write("home/apps/test/settings.toml", "check_every_job = true");
        let host = host();
        assert!((0..100).all(|_| compared(&host, tripling(4)).checked == Checked::Compared));
    });
}

#[test]
fn one_mismatch_is_not_returned_and_bars_nothing() {
    let once = || with_fault(Fault::wrong_numbers().times(1));
    Machine::inside(once, |machine| {
        let host = host();
        assert_eq!(tested(&host).checked, Checked::Tested);
        machine.write("armed", "");
        let done = tested(&host);
        assert!(done.value == tripled(7) && done.device.is_software());
        fails(Err::<(), _>(done.fell_back.unwrap()), WrongAnswer, "did not pass its check");
        assert_eq!((tested(&host).checked, host.barred_work()), (Checked::Tested, vec![]));
    });
}

#[test]
fn work_that_fails_its_test_goes_to_the_next_device_also_as_a_task() {
    let machine = || {
        let machine = with_a_wrong_compiler();
        machine.add_driver("other", &Scenario::with_devices([Device::integrated_gpu("Beta")]));
        machine
    };
    Machine::inside(machine, |_| {
        let host = host();
        let beta = host.find_device("beta").unwrap().id;
        for _ in 0..2 {
            let checker = Checker::equal().and_testing(|result| *result == tripled(7));
            let (device, software) = (|gpu: &Lease| on_device(gpu, 7), || Ok(tripled(7)));
            let done =
                host.run_checked_async(tripling(4), device, software, checker).wait().unwrap();
            assert_eq!((done.value, &done.device), (tripled(7), &beta));
            assert_eq!(done.fell_back.unwrap().kind(), WrongAnswer);
        }
    });
}

#[test]
fn work_without_a_name_cannot_be_checked() {
    Machine::inside(Machine::default, |_| {
        fails(run(&host(), Request::any(), Checker::equal()), Invalid, "Request::work");
    });
}

fn tripling_stream(host: &Host) -> Stream<'static, u32, u32> {
    host.stream(
        tripling(4),
        |gpu, from, to| gpu.build(TRIPLE)?.kernel("triple")?.launch(4, (from, to)).map(drop),
        |from, to| {
            to.copy_from_slice(&tripled(from[0]));
            Ok(())
        },
    )
}

fn assert_triples(stream: &mut Stream<'_, u32, u32>) {
    (1..=4).for_each(|number| stream.push(&[number; 4], 4).unwrap());
    (1..=4).for_each(|number| assert_eq!(stream.pop().unwrap().unwrap(), tripled(number)));
}

#[test]
fn a_checked_stream_leaves_a_wrong_device_and_later_ones_avoid_it() {
    Machine::inside(with_a_wrong_compiler, |_| {
        let host = host();
        for _ in 0..2 {
            let mut stream = tripling_stream(&host).checked(Checker::equal());
            assert_triples(&mut stream);
            assert!(stream.fell_back().unwrap().message().contains("barred"));
        }
        assert_triples(&mut tripling_stream(&host));
    });
}

#[test]
fn a_streams_cheap_test_sees_every_frame_with_its_input() {
    Machine::inside(with_wrong_reads, |machine| {
        let host = host();
        let mut stream = tripling_stream(&host).tested_by(|from, to| to == tripled(from[0]));
        assert_triples(&mut stream);
        assert_eq!(stream.fell_back(), None);
        machine.write("armed", "");
        assert_triples(&mut stream);
        assert!(stream.device().unwrap().is_software());
    });
}

#[test]
fn mandelbrot_is_right_on_a_driver_that_miscompiles_it() {
    let scenario = Scenario::with_devices([Device::gpu("Alpha")]).miscompile("<= (real)4", "<= 99");
    let machine = simulating(|_| scenario);
    let render = |more: &str| {
        let ran = machine.gpuhost(&format!("mandelbrot --size 64x36 -o out.npy {more}")).exits(0);
        (std::fs::read(machine.path("out.npy")).unwrap(), ran)
    };
    let (right, _) = render("--device software");
    for more in ["--all-devices", ""] {
        let (picture, ran) = render(more);
        assert!(picture == right);
        ran.says("mandelbrot is barred from Alpha");
    }
}
