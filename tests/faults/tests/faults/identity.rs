//! Telling cards apart, naming them, and choosing among them.

use std::collections::HashSet;

use gpuhost::{ErrorKind, Request, Wait};
use gpuhost_harness::Machine;
use gpuhost_harness::simulated::{Action, Device, Fault, Platform, Scenario};

use crate::stage::{Listing, machine_with, start};

fn ids(listing: &Listing) -> HashSet<String> {
    listing.devices().iter().map(|it| it["id"].as_str().unwrap().into()).collect()
}

#[test]
fn one_card_through_two_platforms_has_one_permit() {
    let make = || {
        let card = Device::gpu("Card").pci(0, 1, 0, 0);
        let (machine, _) = machine_with(&Scenario::with_devices([card.clone().uuid([1; 16])]));
        machine.add_driver("open", &Scenario::new().platform(Platform::new("Open").device(card)));
        machine
    };
    Machine::inside(make, |_| {
        let host = start();
        let devices = host.devices();
        let request =
            |index: usize| Request::device(&devices[index].id).separate().wait(Wait::Never);
        let first = host.lease(request(0)).unwrap();
        assert_eq!(host.lease(request(1)).unwrap_err().kind(), ErrorKind::Busy);
        drop(first);
        host.lease(request(1)).unwrap();
    });
}

#[test]
fn identical_cards_have_permits_and_ids_of_their_own() {
    let twin = || Device::gpu("Twin");
    let twins = [twin(), twin(), twin().pci(0, 1, 0, 0), twin().pci(1, 1, 0, 0)];
    Machine::inside(
        || machine_with(&Scenario::with_devices(twins)).0,
        |machine| {
            let host = start();
            host.devices();
            let leases = host.lease_all(Request::any().wait(Wait::Never)).unwrap();
            let lent: HashSet<_> = leases.iter().map(|it| it.device_id().to_string()).collect();
            assert_eq!((lent.len(), &lent), (4, &ids(&Listing::of(machine))));
            assert!(lent.contains("simulated-0001-01-00-0"), "{lent:?}");
        },
    );
}

#[test]
fn the_saved_choice_follows_the_card_through_a_new_order_and_a_new_suffix() {
    let card = |suffix| Device::gpu(format!("Radeon{suffix}")).compute_units(2);
    let (machine, driver) = machine_with(&Scenario::with_devices([card(""), Device::gpu("Big")]));
    machine.gpuhost("use radeon").exits(0);
    driver
        .update(&Scenario::with_devices([
            Device::gpu("Big"),
            card(" (navi21, DRM 3.49, 6.8.0-31)"),
        ]))
        .unwrap();
    let listing = Listing::of(&machine);
    assert_eq!(listing.selected()["name"], "Radeon (navi21, DRM 3.49, 6.8.0-31)");
    assert_eq!(listing.devices().len(), 2);
}

#[test]
fn a_mask_that_hides_the_chosen_card_is_not_widened_and_the_choice_is_kept() {
    let cards = [Device::gpu("Alpha").uuid([1; 16]), Device::gpu("Beta").uuid([2; 16])];
    let platform = Platform::new("Cuda").honour_cuda_visible_devices(true).devices(cards);
    let (mut machine, _) = machine_with(&Scenario::new().platform(platform));
    machine.gpuhost("use beta").exits(0);
    machine.set("CUDA_VISIBLE_DEVICES", "0");
    let masked = Listing::of(&machine);
    assert_eq!(
        (masked.ready(), masked.selected()["name"].as_str()),
        (vec!["Alpha"], Some("Alpha"))
    );
    machine.gpuhost("mandelbrot --size 16x16 -o out.npy --device beta").exits(1);
    machine.unset("CUDA_VISIBLE_DEVICES");
    assert_eq!(Listing::of(&machine).selected()["name"], "Beta");
}

#[test]
fn the_discrete_gpu_is_selected_over_those_listed_first_with_more_compute_units() {
    let devices = [
        Device::cpu("Processor").compute_units(256),
        Device::integrated_gpu("Integrated").compute_units(96),
        Device::gpu("Discrete").compute_units(8),
    ];
    let listing = Listing::of(&machine_with(&Scenario::with_devices(devices)).0);
    assert_eq!((listing.ready().len(), listing.selected()["name"].as_str()), (3, Some("Discrete")));
}

#[test]
fn odd_names_are_cleaned_and_a_hundred_devices_are_all_listed() {
    let long = "x".repeat(10_000);
    let odd: [&[u8]; 6] = [
        b"Nul\0junk",
        b"  Padded \t Name  ",
        b"../a/b",
        b"Bad\xff",
        b"\x1b[2JClear\n",
        long.as_bytes(),
    ];
    let odd =
        odd.map(|name| Device::gpu(name).version("what?").driver_version(b"\xfe").c_version(""));
    // Only the first is compiled for, which keeps this quick.
    let devices = odd.into_iter().chain((6..100).map(|_| Device::gpu("")));
    let refusal = Fault::at("clCreateContext", Action::Error(-33)).from_call(2);
    let listing = Listing::of(&machine_with(&Scenario::with_devices(devices).fault(refusal)).0);
    assert_eq!(listing.ready(), ["Nul"]);
    let names: HashSet<_> =
        listing.devices().iter().map(|it| it["name"].as_str().unwrap()).collect();
    let cut = format!("{}…", &long[..99]);
    let clean = ["Nul", "Padded Name", "../a/b", "Bad\u{fffd}", "[2JClear", &cut, "Unnamed device"];
    assert_eq!(names, clean.into());
    let ids = ids(&listing);
    assert_eq!(ids.len(), 100);
    let is_plain =
        |id: &String| id.len() < 50 && id.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    assert!(ids.iter().all(is_plain), "{ids:?}");
}

#[test]
fn a_request_matches_only_devices_that_can_serve_it_and_an_error_gives_the_limit() {
    let devices = [
        Device::gpu("Fast").fp64(false).largest_allocation(1 << 20),
        Device::gpu("Able").compute_units(2),
    ];
    Machine::inside(
        || machine_with(&Scenario::with_devices(devices)).0,
        |_| {
            let host = start();
            let lent = |request| host.lease(request).map(|it| it.device().name.clone());
            assert_eq!(lent(Request::any()).unwrap(), "Fast");
            assert_eq!(lent(Request::any().fp64()).unwrap(), "Able");
            assert_eq!(lent(Request::any().largest_buffer(2 << 20)).unwrap(), "Able");
            let refusals = [
                lent(Request::any().largest_buffer(3 << 30)).unwrap_err(),
                host.lease(Request::any()).unwrap().buffer::<u8>(3 << 30).map(drop).unwrap_err(),
            ];
            for refusal in refusals.map(|it| it.to_string()) {
                assert!(refusal.contains("3.0 GiB") && refusal.contains("1.0 MiB"), "{refusal}");
            }
        },
    );
}
