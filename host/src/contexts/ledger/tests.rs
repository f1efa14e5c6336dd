use gpuhost_plugin_api::backend::Span;
use proptest::prelude::*;

use super::*;
use crate::caller::ThreadKey;

fn copy(from: u64, to: u64) -> Command {
    let span = |buffer| Span::Bytes { buffer: ResourceId(buffer), offset: 0, len: 1 };
    Command::Copy { from: span(from), to: span(to) }
}

proptest! {
    /// No error is returned here, so nothing becomes good again.
    #[test]
    fn exactly_what_depends_on_a_refused_command_fails_in_whichever_order_it_is_asked_about(
        copies in prop::collection::vec((0..6u64, 0..6u64, prop::bool::weighted(0.1)), 1..40),
        asked in Just((0..40usize).collect::<Vec<_>>()).prop_shuffle(),
    ) {
        let (mut ledger, mut is_spoiled, mut expected) = (Ledger::default(), [false; 6], Vec::new());
        for (ticket, &(from, to, is_refused)) in (1..).zip(&copies) {
            ledger.add(ticket, Owner { lease: None, thread: ThreadKey::new() }, &copy(from, to));
            if is_refused {
                ledger.note_not_run(ticket, Cause::Failed(Error::invalid("no")));
            }
            let fails = is_refused || is_spoiled[from as usize];
            is_spoiled[to as usize] |= fails;
            expected.push(fails);
        }
        for index in asked.into_iter().filter(|&index| index < copies.len()) {
            prop_assert_eq!(ledger.report_on(index as Ticket + 1).is_some(), expected[index]);
        }
    }
}
