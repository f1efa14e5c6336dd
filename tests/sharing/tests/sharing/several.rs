//! Several cards, and cards with named resources: all or nothing, and never a deadlock.

use std::thread::scope;
use std::time::Duration;

use gpuhost::{ErrorKind, Host, Request, Scope, Wait};
use gpuhost_harness::Machine;

use crate::scene::{application, await_waiters, card, cards, is_busy};

/// Only there to end a test that has deadlocked.
const LONG: Wait = Wait::For(Duration::from_secs(60));

fn licensed(name: &str, scope: Scope) -> Host {
    let host = application(name);
    host.register_resource("licence", 2, scope).unwrap();
    host
}

#[test]
fn several_cards_are_taken_together_or_not_at_all() {
    Machine::inside(
        || cards(3),
        |_| {
            let (one, other) = (application("one"), application("other"));
            let whole = || Request::any().whole_card().wait(Wait::Never);
            let _lease = one.lease(card(&one, "Card1")).unwrap();
            assert_eq!(other.lease_all(whole()).unwrap_err().kind(), ErrorKind::Busy);
            assert_eq!(one.leases().unwrap().len(), 1);
            let leases = other.lease_several(whole(), 2).unwrap();
            let mut names: Vec<_> = leases.iter().map(|lease| &lease.device().name).collect();
            names.sort();
            assert_eq!(names, ["Card0", "Card2"]);
        },
    );
}

#[test]
fn more_cards_or_permits_than_there_are_fail_at_once_with_the_reason() {
    Machine::inside(
        || cards(2),
        |_| {
            let host = licensed("one", Scope::Host);
            let refusal =
                |request, count| host.lease_several(request, count).unwrap_err().to_string();
            assert_eq!(refusal(Request::any(), 3), "3 cards are wanted, and 2 would do");
            assert_eq!(
                refusal(card(&host, "Card0"), 2),
                "2 cards are wanted, and the request allows only one"
            );
            let greedy = Request::any().resource("licence", 2).resource("licence", 1);
            assert_eq!(refusal(greedy, 1), "cannot take 3 of the resource licence, which has 2");
            assert_eq!(
                refusal(Request::any().resource("seat", 1), 1),
                "no resource seat is registered"
            );
        },
    );
}

#[test]
fn a_card_and_a_named_resource_are_taken_together_or_not_at_all() {
    Machine::inside(
        || cards(1),
        |_| {
            let (one, other) = (licensed("one", Scope::User), licensed("other", Scope::User));
            let both = || Request::any().whole_card().resource("licence", 1);
            let permit = one.take("licence", 2, Wait::Never).unwrap();
            assert!(is_busy(&other, both()));
            assert!(!is_busy(&one, Request::any().whole_card()));
            assert!(!is_busy(&licensed("apart", Scope::Host), both()));
            drop(permit);
            let _lease = other.lease(both()).unwrap();
            assert_eq!(one.leases().unwrap()[0].resources, [("licence".into(), 1)]);
            assert_eq!(one.take("licence", 2, Wait::Never).err().unwrap().kind(), ErrorKind::Busy);
        },
    );
}

#[test]
fn a_holder_that_asks_for_a_free_card_is_not_queued_behind_those_who_wait_for_it() {
    Machine::inside(
        || cards(2),
        |_| {
            let (holder, waiter) = (application("holder"), application("waiter"));
            let first = holder.lease(card(&holder, "Card0")).unwrap();
            scope(|scope| {
                scope.spawn(|| {
                    drop(waiter.lease_all(Request::any().whole_card().wait(LONG)).unwrap())
                });
                await_waiters(&holder, 1);
                assert!(!is_busy(&holder, card(&holder, "Card1")));
                drop(first);
            });
        },
    );
}

#[test]
fn the_holder_of_a_permit_is_not_queued_behind_those_who_wait_for_it() {
    Machine::inside(
        || cards(1),
        |_| {
            let host = licensed("one", Scope::Host);
            let permit = host.take("licence", 2, Wait::Never).unwrap();
            scope(|scope| {
                scope.spawn(|| {
                    drop(host.lease(Request::any().resource("licence", 1).wait(LONG)).unwrap())
                });
                await_waiters(&host, 1);
                assert!(!is_busy(&host, Request::any()));
                drop(permit);
            });
        },
    );
}

#[test]
fn a_nested_request_for_several_cards_counts_those_that_the_thread_holds() {
    Machine::inside(
        || cards(2),
        |_| {
            let host = application("one");
            let _first = host.lease(Request::any()).unwrap();
            assert_eq!(host.lease_all(Request::any().wait(LONG)).unwrap().len(), 2);
            let both = host.lease_several(Request::any().wait(LONG), 2).unwrap();
            assert_ne!(both[0].device_id(), both[1].device_id());
            assert_eq!(host.lease_all(Request::any().wait(LONG)).unwrap().len(), 2);
            let upgrade = host.lease(Request::any().whole_card()).unwrap_err();
            assert!(upgrade.message().contains("does not cover the request"), "{upgrade}");
        },
    );
}
