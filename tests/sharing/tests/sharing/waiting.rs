//! The order in which waiters are served, and the ways in which a wait ends.

use std::sync::Mutex;
use std::thread::scope;
use std::time::{Duration, Instant};

use gpuhost::{Cancel, ErrorKind, Priority, Request, Wait};
use gpuhost_harness::Machine;

use crate::scene::{application, await_waiters, card, cards, is_busy};

#[test]
fn waiters_are_served_in_order_and_interactive_ones_first() {
    Machine::inside(
        || cards(1),
        |_| {
            use Priority::{Background, Interactive};
            let (host, served) = (&application("one"), &Mutex::new(Vec::new()));
            let (lease, start) = (host.lease(Request::any()).unwrap(), Instant::now());
            let queued_in = scope(|scope| {
                for (n, priority) in
                    [Interactive, Background, Interactive, Background].into_iter().enumerate()
                {
                    scope.spawn(move || {
                        let _lease = host.lease(Request::any().priority(priority)).unwrap();
                        served.lock().unwrap().push(n);
                    });
                    await_waiters(host, n + 1);
                }
                drop(lease);
                start.elapsed()
            });
            // On a machine that stalls, the background request has rightly stopped yielding.
            let served = served.lock().unwrap();
            let has_aged = queued_in > Duration::from_secs(5) && *served == [0, 1, 2, 3];
            assert!(*served == [0, 2, 1, 3] || has_aged, "{served:?}");
        },
    );
}

#[test]
fn later_plain_requests_do_not_overtake_one_for_the_whole_card() {
    Machine::inside(
        || cards(1),
        |_| {
            let [first, whole, late] = ["first", "whole", "late"].map(application);
            let lease = first.lease(Request::any()).unwrap();
            scope(|scope| {
                scope.spawn(|| drop(whole.lease(Request::any().whole_card()).unwrap()));
                await_waiters(&first, 1);
                let was_busy = is_busy(&late, Request::any());
                drop(lease);
                assert!(was_busy);
            });
            assert!(!is_busy(&late, Request::any()));
        },
    );
}

#[test]
fn a_wait_that_times_out_or_is_cancelled_leaves_the_queue() {
    Machine::inside(
        || cards(1),
        |_| {
            let (holder, waiter) = (application("holder"), application("waiter"));
            let _lease = holder.lease(Request::any().whole_card()).unwrap();
            let (start, limit) = (Instant::now(), Duration::from_millis(120));
            let late = waiter.lease(Request::any().wait(Wait::For(limit))).unwrap_err();
            assert_eq!(late.kind(), ErrorKind::Busy);
            assert!(start.elapsed() >= limit);

            let cancel = Cancel::default();
            scope(|scope| {
                let wait =
                    scope.spawn(|| waiter.lease(Request::any().cancelled_by(&cancel)).unwrap_err());
                await_waiters(&holder, 1);
                cancel.cancel();
                assert_eq!(wait.join().unwrap().kind(), ErrorKind::Cancelled);
            });
            assert_eq!(holder.leases().unwrap().len(), 1);
        },
    );
}

#[test]
fn run_takes_software_when_no_card_is_free_in_time() {
    Machine::inside(
        || cards(1),
        |_| {
            let (holder, other) = (application("holder"), application("other"));
            let _lease = holder.lease(Request::any().whole_card()).unwrap();
            let done =
                other.run(Request::any().wait(Wait::Never), |_| Ok("gpu"), || "cpu").unwrap();
            assert_eq!((done.value, done.fell_back.unwrap().kind()), ("cpu", ErrorKind::Busy));
        },
    );
}

#[test]
fn a_waiter_is_given_a_card_that_is_enabled_meanwhile() {
    Machine::inside(
        || cards(2),
        |machine| {
            let (holder, waiter) = (application("holder"), application("waiter"));
            machine.gpuhost("--app waiter disable Card1").exits(0);
            let _lease = holder.lease(card(&holder, "Card0").whole_card()).unwrap();
            gpuhost_harness::eventually("the setting is read", || {
                is_busy(&waiter, Request::any()).then_some(())
            });
            scope(|scope| {
                let got =
                    scope.spawn(|| waiter.lease(Request::any()).unwrap().device().name.clone());
                await_waiters(&holder, 1);
                machine.gpuhost("--app waiter enable Card1").exits(0);
                assert_eq!(got.join().unwrap(), "Card1");
            });
        },
    );
}
