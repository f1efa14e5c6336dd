//! Checks that a failure spreads to exactly what depends on it, in whatever order commands finish.

use gpuhost_plugin_api::backend::{Argument, Launch, Span};
use proptest::prelude::*;

use super::*;
use crate::caller::ThreadKey;

const PROGRAM: ResourceId = ResourceId(100);

fn copy(from: u64, to: u64) -> Command {
    let span = |buffer| Span::Bytes { buffer: ResourceId(buffer), offset: 0, len: 1 };
    Command::Copy { from: span(from), to: span(to) }
}

/// A launch of a kernel that declares its first parameter `const`.
fn launch(input: u64, output: u64) -> Command {
    Command::Launch(Launch {
        program: PROGRAM,
        kernel: 0,
        dimensions: 1,
        global: [1; 3],
        offset: [0; 3],
        local: None,
        arguments: [input, output].map(|id| Argument::Memory(ResourceId(id))).into(),
        timer: None,
    })
}

/// Enters a command without a lease, and with `is_refused` the driver's refusal of it too.
fn add(ledger: &mut Ledger, ticket: Ticket, command: &Command, is_refused: bool) {
    ledger.add(ticket, Owner { lease: None, thread: ThreadKey::new() }, command);
    if is_refused {
        ledger.note_not_run(ticket, Cause::Failed(Error::invalid("no")));
    }
}

/// A command, whether it is refused, and whether its caller waits for it at once.
fn step() -> impl Strategy<Value = (Command, bool, bool)> {
    let command = (0..2u64, 0..8u64, any::<bool>())
        .prop_map(|(from, to, is_copy)| if is_copy { copy(from, to) } else { launch(from, to) });
    (command, prop::bool::weighted(0.3), prop::bool::weighted(0.4))
}

/// Enters the steps in a new ledger, and returns for each whether its result is wrong. The ledger
/// is asked about them in the order of the indices in `asked`, which stands for the order in which
/// they finish.
///
/// A caller that waits gets its error only after the next command has been queued, as when another
/// thread queues meanwhile.
fn failures(steps: &[(Command, bool, bool)], asked: &[usize]) -> Vec<bool> {
    let mut ledger = Ledger::default();
    ledger.declared_inputs.insert(PROGRAM, vec![vec![true, false]]);
    let mut unreturned = None;
    for (ticket, (command, is_refused, is_awaited)) in (1..).zip(steps) {
        add(&mut ledger, ticket, command, *is_refused);
        if let Some(report) = unreturned.take() {
            ledger.note_returned(&report);
        }
        if *is_awaited {
            unreturned = ledger.report_on(ticket);
        }
    }

    let mut failed = vec![false; steps.len()];
    for &index in asked.iter().filter(|&&index| index < steps.len()) {
        failed[index] = ledger.report_on(index as Ticket + 1).is_some();
    }
    failed
}

proptest! {
    /// No error is returned here, so nothing becomes good again.
    #[test]
    fn exactly_what_depends_on_a_refused_command_fails_in_whichever_order_it_is_asked_about(
        copies in prop::collection::vec((0..6u64, 0..6u64, prop::bool::weighted(0.1)), 1..40),
        asked in Just((0..40usize).collect::<Vec<_>>()).prop_shuffle(),
    ) {
        let mut ledger = Ledger::default();
        let mut is_spoiled = [false; 6];
        let mut expected = Vec::new();
        for (ticket, &(from, to, is_refused)) in (1..).zip(&copies) {
            add(&mut ledger, ticket, &copy(from, to), is_refused);
            let fails = is_refused || is_spoiled[from as usize];
            is_spoiled[to as usize] |= fails;
            expected.push(fails);
        }
        for index in asked.into_iter().filter(|&index| index < copies.len()) {
            prop_assert_eq!(ledger.report_on(index as Ticket + 1).is_some(), expected[index]);
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(5000))]

    #[test]
    fn which_commands_fail_does_not_depend_on_which_finish_first(
        steps in prop::collection::vec(step(), 1..12),
        asked in Just((0..12usize).collect::<Vec<_>>()).prop_shuffle(),
    ) {
        let in_order: Vec<_> = (0..steps.len()).collect();
        prop_assert_eq!(failures(&steps, &asked), failures(&steps, &in_order));
    }
}
