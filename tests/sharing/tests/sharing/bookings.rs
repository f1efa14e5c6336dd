//! Sharing a card, booking its memory, and booking all of it.

use gpuhost::{ErrorKind, Request};
use gpuhost_harness::Machine;

use crate::scene::{GIB, application, cards, is_busy};

#[test]
fn a_plain_lease_shares_the_card_with_other_applications_but_not_with_other_threads() {
    Machine::inside(
        || cards(1),
        |_| {
            let (one, other) = (application("one"), application("other"));
            let _lease = one.lease(Request::any()).unwrap();
            assert!(!is_busy(&other, Request::any()));
            assert!(!is_busy(&other, Request::any().book_memory(7 * GIB)));
            assert!(is_busy(&other, Request::any().whole_card()));
            assert!(!is_busy(&one, Request::any()), "a nested request reuses the lease");
            assert!(std::thread::spawn(move || is_busy(&one, Request::any())).join().unwrap());
        },
    );
}

#[test]
fn a_whole_card_keeps_everyone_else_out_until_it_is_dropped() {
    Machine::inside(
        || cards(1),
        |_| {
            let (one, other) = (application("one"), application("other"));
            let lease = one.lease(Request::any().whole_card()).unwrap();
            let any = Request::any;
            for request in [any(), any().book_memory(1), any().whole_card()] {
                assert!(is_busy(&other, request));
            }
            drop(lease);
            assert!(!is_busy(&other, any().whole_card()));
        },
    );
}

#[test]
fn bookings_share_a_card_up_to_its_memory_less_the_headroom() {
    Machine::inside(
        || cards(1),
        |_| {
            let (one, other) = (application("one"), application("other"));
            let _lease = one.lease(Request::any().book_memory(4 * GIB)).unwrap();
            assert!(!is_busy(&other, Request::any().book_memory(3 * GIB)));
            assert!(is_busy(&other, Request::any().book_memory(3 * GIB + 1)));
        },
    );
}

#[test]
fn a_booking_that_could_never_be_met_fails_at_once_with_the_limit() {
    Machine::inside(
        || cards(1),
        |_| {
            let error = application("one").lease(Request::any().book_memory(8 * GIB)).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::NoDevice);
            assert_eq!(
                error.message(),
                "Card0 can be booked up to 7.0 GiB, and the request needs 8.0 GiB"
            );
        },
    );
}

#[test]
fn allocating_past_a_booking_is_an_error_that_names_it() {
    Machine::inside(
        || cards(1),
        |_| {
            let host = application("one");
            let gpu = host.lease(Request::any().book_memory(3 << 20)).unwrap();
            let first = gpu.buffer::<u8>(2 << 20).unwrap();
            let error = gpu.buffer::<u8>(2 << 20).err().unwrap();
            assert_eq!(error.kind(), ErrorKind::OutOfMemory);
            assert!(
                error.message().contains("2.0 MiB of the 3.0 MiB that the lease booked"),
                "{error}"
            );
            drop(first);
            gpu.buffer::<u8>(3 << 20).unwrap();
            drop(gpu);
            host.lease(Request::any()).unwrap().buffer::<u8>(4 << 20).unwrap();
        },
    );
}
