//! Grids, and what happens to launches between being queued and being finished.

use std::time::{Duration, Instant};

use gpuhost::ErrorKind::{Cancelled, Hung, Invalid, Unsupported};
use gpuhost::{Grid, Request};
use gpuhost_harness::simulated::{Action, Fault};
use gpuhost_harness::{Machine, eventually};

use crate::machines::*;

const GRIDS: &str = "
    __kernel void mark(__global uint *out) {
        size_t x = get_global_id(0), y = get_global_id(1), z = get_global_id(2);
        out[(z * 8 + y) * 8 + x] = 100 * get_work_dim() + 10 * get_local_id(1) + get_local_id(0);
    }
    __kernel __attribute__((reqd_work_group_size(4, 1, 1))) void fixed(__global uint *out) {
        out[get_global_id(0)] = get_local_id(0);
    }";

#[test]
fn grids_of_each_dimension_cover_their_items_and_unfit_ones_are_named_with_their_numbers() {
    on_each_driver(|gpu| {
        let program = gpu.build(GRIDS).unwrap();
        let (mark, fixed) = (program.kernel("mark").unwrap(), program.kernel("fixed").unwrap());
        let out = &gpu.buffer::<u32>(512).unwrap();
        let marked = |grid: Grid| {
            out.fill(.., 0).and(mark.launch(grid, (out,))).unwrap();
            out.download()
                .unwrap()
                .into_iter()
                .enumerate()
                .filter(|it| it.1 > 0)
                .collect::<Vec<_>>()
        };
        assert_eq!(
            marked(Grid::new(4).local(2).offset(3)),
            [(3, 100), (4, 101), (5, 100), (6, 101)]
        );
        assert_eq!(
            marked(Grid::new([2, 2]).local([1, 2])),
            [(0, 200), (1, 200), (8, 210), (9, 210)]
        );
        assert_eq!(
            marked(Grid::new([1, 2, 1]).local([1, 2, 1]).offset([1, 2, 3])),
            [(209, 300), (217, 310)]
        );
        assert_eq!(marked(Grid::new([4, 0]).local([2, 2])), []);
        fixed.launch(8, (out,)).unwrap();
        assert_eq!(out.download_range(..8).unwrap(), [0, 1, 2, 3, 0, 1, 2, 3]);

        let (launch, limit) =
            (|grid: Grid| mark.launch(grid, (out,)), gpu.device().max_work_group_size);
        let over = format!("work-group size {} is over this kernel's limit of {limit}", limit * 2);
        fails(launch(Grid::new(limit * 2).local(limit * 2)), Unsupported, &over);
        fails(
            launch(Grid::new([8, 6]).local([2, 4])),
            Invalid,
            "size 4 does not divide the grid's 6 in dimension 1",
        );
        fails(launch(Grid::new(8).local(0)), Invalid, "size 0 does not divide");
        fails(
            launch(Grid::new([8, 8]).local(2)),
            Invalid,
            "has 2 dimensions and its work-group size 1",
        );
        fails(launch(Grid::new(8).offset(usize::MAX)), Invalid, "more items than can be counted");
        fails(
            fixed.launch(Grid::new(8).local(2), (out,)),
            Invalid,
            "is not the [4, 1, 1] that it requires",
        );
    });
}

#[test]
fn timed_launches_keep_their_place_in_the_queue_and_can_be_polled() {
    on_each_driver(|gpu| {
        let ((add, one, count), start) = (counter(gpu), Instant::now());
        let round = |_| {
            add.launch(1, (&count, &one, &count)).unwrap();
            add.launch_timed(1, (&count, &count, &count)).unwrap()
        };
        let timed: Vec<_> = (0..10).map(round).collect();
        eventually("the last has finished", || timed[9].pending().is_done().unwrap().then_some(()));
        let total: Duration = timed.iter().map(|it| it.elapsed().unwrap()).sum();
        assert!(total > Duration::ZERO && total < start.elapsed(), "{total:?}");
        assert_eq!(count.download().unwrap(), [2046.0]);
        assert_eq!(
            add.launch_timed(0, (&one, &one, &one)).unwrap().elapsed().unwrap(),
            Duration::ZERO
        );
    });
}

#[test]
fn cancelling_drops_what_has_not_started_keeps_buffers_and_transfers_and_is_no_fault() {
    Machine::inside(with_slow_launches, |machine| {
        let host = host();
        let gpu = lease(&host, "alpha");
        let (add, one, count) = counter(&gpu);
        machine.write("armed", "");
        let launches: Vec<_> =
            (0..300).map(|_| add.launch(1, (&count, &one, &count)).unwrap()).collect();
        let timed = add.launch_timed(1, (&count, &one, &count)).unwrap();
        one.write(0, &[1000.0]).unwrap();
        launches[0].wait().unwrap();
        assert!(!launches[299].is_done().unwrap());
        gpu.cancel().unwrap();
        disarm(machine);

        fails(launches[299].wait(), Cancelled, "the launch was cancelled");
        fails(timed.elapsed(), Cancelled, "the launch was cancelled");
        let ran = launches.iter().filter(|launch| launch.wait().is_ok()).count();
        add.launch(1, (&count, &one, &count)).unwrap();
        assert_eq!(count.download().unwrap(), [1000.0 + ran as f32]);
        gpu.finish().unwrap();
    });
}

#[test]
fn the_error_of_a_queued_command_names_it_and_is_told_once() {
    let refusal = Fault::at(LAUNCH, Action::Error(-54)).or_at("clEnqueueCopyBuffer");
    Machine::inside(
        || with_fault(refusal),
        |machine| {
            let host = host();
            let gpu = lease(&host, "alpha");
            let (add, one, count) = counter(&gpu);
            machine.write("armed", "");
            let launch = add.launch(1, (&count, &one, &count)).unwrap();
            let words = "the launch of `add` failed: the device refuses the work-group size (CL_INVALID_WORK_GROUP_SIZE, -54)";
            fails(count.download(), Unsupported, words);
            gpu.finish().unwrap();
            fails(launch.wait(), Unsupported, words);
            count.copy_from(0, &one, ..).unwrap();
            fails(gpu.finish(), Unsupported, "copying 4 bytes failed");
            disarm(machine);
            assert_eq!(crate::machines::add(&gpu).unwrap(), SUM);
        },
    );
}

#[test]
fn polling_alone_finds_out_that_a_device_has_hung() {
    Machine::inside(
        || with_fault(Fault::at(LAUNCH, Action::NeverComplete)),
        |machine| {
            let host = host();
            let (add, one, count) = counter(&lease(&host, "alpha"));
            let _gpu = host.lease(Request::any().hang_timeout(Duration::from_millis(300))).unwrap();
            machine.write("armed", "");
            let launch = add.launch(1, (&count, &one, &count)).unwrap();
            let ended = eventually("the poll fails", || {
                Some(launch.is_done()).filter(|it| *it != Ok(false))
            });
            fails(ended, Hung, "Alpha: it made no progress for 300ms");
        },
    );
}

#[test]
fn a_download_that_waits_behind_launches_is_released_by_another_threads_cancel() {
    Machine::inside(with_slow_launches, |machine| {
        let host = host();
        let gpu = lease(&host, "alpha");
        let (add, one, count) = counter(&gpu);
        let mut pinned = gpu.host_buffer::<f32>(1).unwrap();
        machine.write("armed", "");
        let queue = || (0..300).try_for_each(|_| add.launch(1, (&count, &one, &count)).map(drop));
        let (download, view) = std::thread::scope(|scope| {
            let job = scope.spawn(|| {
                // A cancel that comes between the launches and the wait rightly does not fail it.
                let until_cancelled = |wait: &mut dyn FnMut() -> gpuhost::Result<()>| {
                    eventually("a wait is cancelled", || queue().and_then(|()| wait()).err())
                };
                (
                    until_cancelled(&mut || count.download().map(drop)),
                    until_cancelled(&mut || {
                        pinned.copy_from(0, &count, ..)?;
                        pinned.view().map(drop)
                    }),
                )
            });
            eventually("the job ends", || {
                gpu.cancel().map(|()| job.is_finished().then_some(())).unwrap()
            });
            job.join().unwrap()
        });
        assert_eq!([download.kind(), view.kind()], [Cancelled; 2]);
        assert_eq!(one.download().unwrap(), [1.0]);
    });
}
