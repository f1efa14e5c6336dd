//! An application that keeps the user's choices itself, and has a main loop to wake.

use std::sync::mpsc::channel;

use gpuhost::{ErrorKind, Event, Host, Request};
use gpuhost_harness::Machine;
use gpuhost_harness::simulated::{Device, Scenario};

use crate::machines::*;

fn two_cards() -> Machine {
    let machine =
        simulating(|_| Scenario::with_devices([Device::gpu("Alpha"), Device::gpu("Beta")]));
    machine.write("home/apps/test/settings.toml", "not read = ");
    machine
}

fn with_own_settings(saved: &str) -> gpuhost::Result<Host> {
    Host::builder("test").own_settings(saved).start()
}

#[test]
fn choices_in_memory_wake_the_application_and_hold_for_its_next_host() {
    Machine::inside(two_cards, |machine| {
        let first = with_own_settings("").unwrap();
        let alpha = first.find_device("alpha").unwrap().id;
        let (wake, woken) = channel();
        let events = first.events_waking(move || wake.send(()).unwrap_or_default());
        first.set_device_enabled(&alpha, false).unwrap();
        while events.try_recv() != Ok(Event::SettingsChanged) {
            woken.recv().unwrap();
        }

        let second = with_own_settings(&first.own_settings().unwrap()).unwrap();
        assert_eq!(second.lease(Request::any()).unwrap().device().name, "Beta");
        assert_eq!(second.problems(), []);
        assert_eq!(machine.read("home/apps/test/settings.toml"), "not read = ");
        fails(
            with_own_settings("enabled = "),
            ErrorKind::Settings,
            "the application's own settings",
        );
    });
}

#[test]
fn a_preferred_device_is_taken_if_it_can_serve_and_yields_to_the_users_choice() {
    Machine::inside(two_cards, |_| {
        let host = with_own_settings("").unwrap();
        let [alpha, beta] = ["alpha", "beta"].map(|name| host.find_device(name).unwrap().id);
        let run = |id| host.run(Request::any().prefer_device(id), |_| Ok(()), || ()).unwrap();
        assert_eq!(run(beta.as_str()).device, beta);
        assert!(run("software").device.is_software());
        let held = host.lease(Request::any()).unwrap();
        assert!(run("software").device.is_software());
        drop(held);

        host.set_device_enabled(&beta, false).unwrap();
        let done = run(beta.as_str());
        let keys: Vec<_> = done.fell_back.unwrap().phrases().into_iter().map(|it| it.key).collect();
        assert_eq!(done.device, alpha);
        assert_eq!(keys, ["choice.unusable", "device.disabled"]);

        host.choose_device(Some(&alpha)).unwrap();
        assert_eq!(run("software").device, alpha);
    });
}
