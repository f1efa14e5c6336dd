//! Many processes at once, some of them killed, judged by the record that they keep.

use std::collections::{HashMap, HashSet};
use std::io::Write;
use std::process::Stdio;

use gpuhost_harness::eventually;

use crate::scene::{GIB, Tenant, cards};

/// Under Wine, every call of the system is a trip to one server.
const PROCESSES: usize = if cfg!(windows) { 12 } else { 64 };
const REQUESTS: usize = 100;
const VICTIMS: usize = PROCESSES * 3 / 16;

/// What the record shows. A process counts for nothing once it is marked for a kill.
#[derive(Default)]
struct Replay<'a> {
    holders: HashMap<&'a str, (&'a str, Vec<&'a str>)>,
    killed: HashSet<&'a str>,
    turns: HashMap<&'a str, usize>,
    cards: HashSet<&'a str>,
    most_on_a_card: usize,
}

/// Panics at the first moment at which a card was overbooked.
fn replay(record: &str) -> Replay<'_> {
    let mut seen = Replay::default();
    for line in record.split_inclusive('\n').filter(|line| line.ends_with('\n')) {
        let words: Vec<_> = line.split_whitespace().collect();
        let pid = words[1];
        if words[0] == "kill" {
            seen.killed.insert(pid);
        }
        if words[0] != "take" || seen.killed.contains(pid) {
            seen.holders.remove(pid);
            continue;
        }
        *seen.turns.entry(pid).or_default() += 1;
        seen.holders.insert(pid, (words[2], words[3..].into()));
        for card in &words[3..] {
            let sharers = seen.holders.values().filter(|(_, cards)| cards.contains(card));
            let amounts: Vec<_> = sharers.map(|&(amount, _)| amount).collect();
            assert!(
                amounts.len() == 1 || !amounts.contains(&"whole"),
                "overlap: {:?}",
                seen.holders
            );
            let booked: u64 = amounts.iter().filter_map(|bytes| bytes.parse::<u64>().ok()).sum();
            assert!(booked <= 7 * GIB, "overbooked: {:?}", seen.holders);
            seen.most_on_a_card = seen.most_on_a_card.max(amounts.len());
            seen.cards.insert(card);
        }
    }
    seen
}

#[test]
fn a_crowd_never_overlaps_or_overbooks_and_all_survivors_finish() {
    let machine = cards(4);
    machine.gpuhost("--app contender devices").exits(0);
    let mut record =
        std::fs::File::options().append(true).open(machine.write("turns", "")).unwrap();
    let start = |seed: usize| {
        let mut command = machine.command(env!("CARGO_BIN_EXE_contender"));
        command.args([seed, REQUESTS].map(|number| number.to_string()));
        Tenant(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap()).started()
    };
    let mut crowd: Vec<_> = (0..PROCESSES).map(start).collect();
    crowd.iter_mut().for_each(|member| drop(member.0.stdin.take()));

    for round in 1..=VICTIMS {
        // A turn is some 45 bytes of record, so the kills are spread over half of the run.
        let far_enough = || record.metadata().unwrap().len() > round as u64 * 10_000;
        eventually("work goes on", || far_enough().then_some(()));
        let so_far = machine.read("turns");
        // By turns the latest to be served, which may still hold, and any other, which mostly waits.
        let latest = so_far.rsplit("take ").next().unwrap().split(' ').next().unwrap();
        let holder = crowd.iter().position(|it| round % 2 == 0 && it.0.id().to_string() == latest);
        let victim = crowd.swap_remove(holder.unwrap_or(so_far.len() % crowd.len()));
        let lock = std::fs::File::create(machine.path("turns.lock")).unwrap();
        lock.lock().unwrap();
        record.write_all(format!("kill {}\n", victim.0.id()).as_bytes()).unwrap();
        drop(lock);
    }
    for survivor in &mut crowd {
        assert!(eventually("a survivor ends", || survivor.0.try_wait().unwrap()).success());
    }

    let record = machine.read("turns");
    let seen = replay(&record);
    assert!(crowd.iter().all(|it| seen.turns[it.0.id().to_string().as_str()] == REQUESTS));
    assert_eq!((seen.killed.len(), seen.cards.len()), (VICTIMS, 4));
    assert!(seen.most_on_a_card > 1, "no card was ever shared");
    machine.gpuhost("leases").says("Nobody");
}

#[test]
#[should_panic(expected = "overlap")]
fn the_replay_notices_an_overlap() {
    replay("take 1 whole a\ntake 2 0 a b\n");
}
