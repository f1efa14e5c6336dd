//! What the user writes in the settings is never lost, and never briefly ignored.
//!
//! `GPUHOST_TEST_SAVES` sets how often each editor saves.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use gpuhost::{ErrorKind, Request, Wait};
use gpuhost_harness::Machine;

use crate::scene::{Tenant, application, await_waiters, card, cards};

/// Saves a text, and calls the function at the moment when the file is least whole.
type Editor = fn(&Path, &str, &dyn Fn());

/// Wine refuses this while anyone reads either file.
fn rename(from: &Path, to: &Path) {
    gpuhost_harness::eventually("the file is renamed", || fs::rename(from, to).ok());
}

const EDITORS: [Editor; 4] = [
    // As `cp`, nano and VS Code do.
    |path, text, pause| {
        let (mut file, (start, rest)) =
            (File::create(path).unwrap(), text.split_at(text.len() / 4));
        pause();
        file.write_all(start.as_bytes()).unwrap();
        pause();
        file.write_all(rest.as_bytes()).unwrap();
    },
    // As vim and Emacs do.
    |path, text, pause| {
        rename(path, &path.with_extension("toml~"));
        pause();
        fs::write(path, text).and_then(|()| fs::remove_file(path.with_extension("toml~"))).unwrap();
    },
    // As `sed -i` and gedit do.
    |path, text, pause| {
        fs::write(path.with_extension("draft"), text).unwrap();
        pause();
        rename(&path.with_extension("draft"), path);
    },
    // As git and `install` do.
    |path, text, pause| {
        fs::remove_file(path).unwrap();
        // Under Wine, it stays while anyone reads it.
        gpuhost_harness::eventually("it is gone", || (!path.exists()).then_some(()));
        pause();
        fs::write(path, text).unwrap();
    },
];

#[test]
fn saves_beside_waiting_and_starting_jobs_lose_nothing_and_never_lend_a_disabled_card() {
    let usual = if cfg!(windows) { 100 } else { 1000 };
    let saves = std::env::var("GPUHOST_TEST_SAVES").map_or(usual, |it| it.parse().unwrap());
    Machine::inside(
        || cards(2),
        |machine| {
            machine.gpuhost("disable Card1").exits(0);
            let (path, choices) =
                (machine.path("home/settings.toml"), machine.read("home/settings.toml"));
            let (host, is_over) = (application("gpuhost"), AtomicBool::new(false));
            let holder = Tenant::holding(machine, "");
            let waiters = [(); 4].map(|()| Tenant::queue(machine, "", "record"));
            await_waiters(&host, waiters.len());
            let ask = || {
                while !is_over.load(SeqCst) {
                    let refusal = host.lease(Request::any().wait(Wait::Never)).unwrap_err();
                    assert_eq!(refusal.kind(), ErrorKind::Busy, "{refusal}");
                    std::thread::sleep(Duration::from_micros(200));
                }
            };
            let start = || {
                while !is_over.load(SeqCst) {
                    let ran = machine.gpuhost("exec --wait 0s -- true");
                    assert!(ran.code == Some(75) || ran.err.contains("being saved"), "{ran:?}");
                }
            };
            let edit = || {
                for (editor, save) in
                    EDITORS.iter().flat_map(|it| (0..saves).map(move |save| (it, save)))
                {
                    let text = format!("{choices}# save {save}\n");
                    editor(&path, &text, &|| {
                        std::thread::sleep(Duration::from_micros(save % 8 * 150))
                    });
                    std::thread::sleep(Duration::from_millis(if save % 50 == 0 { 150 } else { 1 }));
                    assert_eq!(fs::read_to_string(&path).unwrap(), text);
                }
            };
            std::thread::scope(|scope| {
                let _jobs = (scope.spawn(ask), scope.spawn(start));
                let edited = scope.spawn(edit).join();
                is_over.store(true, SeqCst);
                edited.unwrap();
            });
            drop(holder);
            waiters.into_iter().for_each(|mut it| assert!(it.0.wait().unwrap().success()));
            assert_eq!(machine.read("ran"), format!("{}\n", machine.id_of("Card0")).repeat(4));
        },
    );
}

#[test]
fn a_typing_mistake_fails_no_waiting_job_and_is_listed_meanwhile() {
    Machine::inside(
        || cards(2),
        |machine| {
            machine.gpuhost("disable Card1").exits(0);
            let (host, choices) = (application("gpuhost"), machine.read("home/settings.toml"));
            let (disabled, holder) = (card(&host, "Card1"), Tenant::holding(machine, ""));
            let mut waiter = Tenant::queue(machine, "", "true");
            await_waiters(&host, 1);
            machine.write("home/settings.toml", format!("{choices}slots = = 2"));
            let problem = gpuhost_harness::eventually("it is read", || host.problems().pop());
            assert!(problem.message.contains("settings.toml"), "{problem:?}");
            assert!(host.lease(disabled).unwrap_err().message().contains("disabled"));
            // Several of the waiter's looks at the settings.
            std::thread::sleep(Duration::from_millis(300));
            drop(holder);
            assert!(waiter.0.wait().unwrap().success());
        },
    );
}
