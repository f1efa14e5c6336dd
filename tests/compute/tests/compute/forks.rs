//! A forked child cannot disturb its parent, and neither of them hangs.

#![allow(unsafe_code)]

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use gpuhost::{Request, Result, Wait};
use gpuhost_harness::{Machine, eventually};

use crate::machines::*;

/// Runs `body` in a forked child, and returns the child's id.
fn fork(body: impl FnOnce()) -> libc::pid_t {
    // SAFETY: the child ends with `_exit`, so it never returns into the test harness.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let failed = catch_unwind(AssertUnwindSafe(body)).is_err();
        // SAFETY: it takes only a number.
        unsafe { libc::_exit(failed.into()) }
    }
    child
}

#[track_caller]
fn assert_succeeds(child: libc::pid_t) {
    let mut status = 0;
    // SAFETY: `status` is valid for the call.
    let mut has_ended = || unsafe { libc::waitpid(child, &mut status, libc::WNOHANG) } == child;
    eventually("the child ends", || has_ended().then_some(()));
    assert_eq!(status, 0);
}

#[track_caller]
fn assert_names_the_fork<T: std::fmt::Debug>(result: Result<T>) {
    let error = result.unwrap_err();
    assert!(error.message().contains("fork"), "{error}");
}

#[test]
fn inherited_handles_give_an_error_and_dropping_them_leaves_the_parents_alone() {
    Machine::inside(Machine::with_pocl, |_| {
        let host = host();
        let gpu = host.lease(Request::any().whole_card()).unwrap();
        let (kernel, one, sum) = counter(&gpu);
        let pinned = gpu.host_buffer::<u8>(1).unwrap();
        let mut inherited = Some((host, gpu, kernel, one, sum, pinned));

        assert_succeeds(fork(|| {
            let (host, gpu, kernel, one, sum, mut pinned) = inherited.take().unwrap();
            assert_names_the_fork(one.write(0, &[9.0]));
            assert_names_the_fork(sum.download());
            assert_names_the_fork(sum.download_async(..).wait());
            assert_names_the_fork(pinned.fill_with(|values| values.fill(9)));
            assert_names_the_fork(kernel.launch(1, (&one, &one, &sum)));
            assert_names_the_fork(gpu.finish());
            let done = host.run(Request::any(), |_| Ok("device"), || "software").unwrap();
            assert_eq!(done.value, "software");
            assert_names_the_fork(done.fell_back.map_or(Ok(()), Err));
        }));

        let (host, _gpu, kernel, one, sum, mut pinned) = inherited.unwrap();
        kernel.launch(1, (&sum, &one, &sum)).unwrap();
        assert_eq!((sum.download().unwrap(), pinned.view().unwrap()), (vec![1.0], &[0][..]));
        assert_eq!(host.leases().unwrap().len(), 1);
    });
}

#[test]
fn a_new_host_works_in_children_that_were_forked_in_the_midst_of_work() {
    Machine::inside(Machine::with_pocl, |_| {
        let (parents, is_over) = (host(), AtomicBool::new(false));
        let job = |host: &gpuhost::Host| {
            let done = host.run(Request::any().wait(Wait::Forever), |gpu| add(gpu), Vec::new);
            assert_eq!(done.unwrap().value, SUM);
        };
        job(&parents);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !is_over.load(Relaxed) {
                    job(&parents);
                }
            });
            let children = catch_unwind(AssertUnwindSafe(|| {
                (0..5).for_each(|_| assert_succeeds(fork(|| job(&host()))));
            }));
            is_over.store(true, Relaxed);
            children.unwrap();
        });
    });
}

#[test]
fn a_daemon_gets_the_card_that_its_parent_held_when_it_ended() {
    Machine::inside(Machine::with_pocl, |machine| {
        assert_succeeds(fork(|| {
            let parents = host();
            let held = parents.lease(Request::any().whole_card()).unwrap();
            fork(|| {
                let own = host();
                let sum = add(&own.lease(Request::any().whole_card()).unwrap());
                machine.write("done", format!("{sum:?}"));
            });
            // As with `daemon`, the parent ends without dropping anything.
            std::mem::forget((parents, held));
        }));
        let written = || std::fs::read_to_string(machine.path("done")).ok();
        let result = eventually("the daemon is done", || written().filter(|it| !it.is_empty()));
        assert_eq!(result, "Ok([2.0, 4.0])");
    });
}
