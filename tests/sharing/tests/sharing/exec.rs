//! `gpuhost exec` and `gpuhost leases`.

use gpuhost_harness::simulated::{Action, Device, Fault, Scenario};
use gpuhost_harness::{Machine, Ran, Signal, Value, eventually, json, signal};

#[cfg(unix)]
use crate::scene::script;
use crate::scene::{GIB, Tenant, cards, tenant};

fn leases(machine: &Machine) -> Vec<Value> {
    machine.gpuhost("leases --json").exits(0).json()["leases"].as_array().unwrap().clone()
}

/// Runs `gpuhost exec` with these words, in which `GPUHOST` is the command again.
fn nested(machine: &Machine, words: &str) -> Ran {
    let word = |it| {
        if it == "GPUHOST" {
            gpuhost_harness::built("gpuhost")
        } else {
            std::path::PathBuf::from(it)
        }
    };
    Ran::of(machine.gpuhost_command("exec").args(words.split(' ').map(word)))
}

fn await_leases(machine: &Machine, count: usize) -> Vec<Value> {
    eventually("the leases are listed", || Some(leases(machine)).filter(|it| it.len() == count))
}

#[test]
#[cfg(unix)]
fn clinfo_dies_beside_a_crashing_driver_and_lists_the_leased_card_under_exec() {
    let machine = cards(2);
    let crashing = Scenario::with_devices([Device::gpu("Doomed")]);
    machine.add_driver("broken", &crashing.fault(Fault::at_load(Action::Segfault)));
    assert_eq!(Ran::of(machine.command("clinfo").arg("-l")).code, None);
    let listed = machine.gpuhost("exec --device Card1 -- clinfo -l").exits(0).says("Card1");
    assert_eq!(listed.out.matches("Device #").count(), 1, "{}", listed.out);
}

#[test]
fn the_program_is_told_its_device_and_gives_exec_its_exit_code() {
    let machine = cards(1);
    let ran = Ran::of(&mut tenant(&machine, "", "exit 42")).exits(42);
    assert_eq!(ran.out.trim(), machine.id_of("Card0"));
    assert_eq!(
        Ran::of(&mut tenant(&machine, "--device software", "exit 0")).out.trim(),
        "software"
    );
    machine.gpuhost("exec -- no-such-program").exits(127).says("no-such-program");
    assert!(leases(&machine).is_empty());
}

#[test]
#[cfg(unix)]
fn the_program_replaces_gpuhost_and_keeps_its_lease_whatever_it_redirects() {
    let inside = "exec 3<&0 4<&0 5<&0 6<&0 7<&0 8<&0 9<&0; echo $PPID; $GPUHOST leases";
    script(&cards(1), "", inside)
        .exits(0)
        .says(&format!("{}\n", std::process::id()))
        .says("holding");
}

#[test]
#[cfg(windows)]
fn ctrl_c_is_the_programs_to_handle_and_an_exit_code_keeps_all_its_bits() {
    const CREATE_NO_WINDOW: u32 = 0x0800_0000;
    let machine = cards(1);
    let mut interrupted = tenant(&machine, "", "interrupt");
    Ran::of(std::os::windows::process::CommandExt::creation_flags(
        &mut interrupted,
        CREATE_NO_WINDOW,
    ))
    .exits(4);
    Ran::of(&mut tenant(&machine, "", "exit -1073741819")).exits(-1_073_741_819);
}

#[test]
fn of_two_programs_that_want_one_card_the_second_starts_when_the_first_ends() {
    let machine = cards(1);
    let (first, second) = (Tenant::holding(&machine, ""), Tenant::queue(&machine, "", "hold"));
    assert_eq!(await_leases(&machine, 2)[1]["state"], "waiting");
    drop(first);
    let second = second.started();
    assert_eq!(await_leases(&machine, 1)[0]["pid"], second.0.id());
}

#[test]
fn exec_exits_75_for_a_busy_card_and_1_for_a_request_that_could_never_be_met() {
    let machine = cards(1);
    let _tenant = Tenant::holding(&machine, "--memory 4GiB");
    machine.gpuhost("exec --memory 3GiB --wait 0s -- true").exits(0);
    machine.gpuhost("exec --memory 4GiB --wait 100ms -- true").exits(75).says("busy");
    machine.gpuhost("exec --wait 0s -- true").exits(75);
    machine.gpuhost("exec --memory 1TiB -- true").exits(1).says("can be booked up to 7.0 GiB");
    Machine::default().gpuhost("exec -- true").exits(1).says("no driver");
}

#[test]
#[cfg(unix)]
fn any_signal_that_ends_the_holder_hands_the_card_to_the_waiter() {
    let machine = cards(1);
    let mut holder = Tenant::holding(&machine, "");
    for fatal in [Signal::KILL, Signal::TERM, Signal::USR1] {
        let waiter = Tenant::queue(&machine, "", "hold");
        assert_eq!(await_leases(&machine, 2)[1]["state"], "waiting");
        signal(holder.0.id(), fatal);
        holder = waiter.started();
    }
}

#[test]
fn a_lease_lasts_until_the_last_process_that_inherited_it_ends() {
    let machine = cards(1);
    let mut parent = Tenant::queue(&machine, "", "leave").started();
    let childs_input = parent.0.stdin.take();
    parent.0.wait().unwrap();
    machine.gpuhost("exec --wait 0s -- true").exits(75);
    drop(childs_input);
    machine.gpuhost("exec -- true").exits(0);
}

#[test]
fn gpuhost_inside_exec_uses_the_inherited_lease_and_no_other_card() {
    let machine = cards(2);
    let render = "GPUHOST mandelbrot --size 32x32 --json";
    for inside in [render.into(), format!("GPUHOST exec --wait 60s -- {render} --all-devices")] {
        let report = nested(&machine, &format!("--device Card1 -- {inside}")).exits(0).json();
        assert_eq!(report["ran_on"], json!([machine.id_of("Card1")]), "{report}");
    }
    let other = format!("--device Card1 -- {render} --device {}", machine.id_of("Card0"));
    nested(&machine, &other).exits(1).says("runs under a lease on");
}

#[test]
fn an_inherited_booking_bounds_every_lease_inside_it() {
    let machine = cards(1);
    let book = |size| format!("GPUHOST exec --wait 60s --memory {size} -- true");
    let under = |inside| nested(&machine, &format!("--memory 2GiB -- {inside}"));
    under(book("2GiB")).exits(0);
    for inside in [book("3GiB"), format!("GPUHOST exec -- {}", book("3GiB"))] {
        under(inside).exits(2).says("inherited lease of 2.0 GiB");
    }
}

#[test]
#[cfg(unix)]
fn work_stays_inside_the_cards_that_a_scheduler_granted() {
    let mut machine = cards(3);
    machine.gpuhost("use Card0").exits(0);
    for (granted, name) in [("2", "Card2"), ("1", "Card1")] {
        machine.set("CUDA_VISIBLE_DEVICES", granted);
        machine.gpuhost("exec -- clinfo -l").exits(0).says(name);
        let report =
            machine.gpuhost("mandelbrot --size 32x32 --all-devices --json").exits(0).json();
        assert_eq!(report["ran_on"], json!([machine.id_of(name)]));
    }
    machine.set("CUDA_VISIBLE_DEVICES", "");
    machine.gpuhost("exec -- true").exits(1);
}

#[test]
fn leases_shows_who_holds_and_who_waits() {
    let machine = cards(1);
    machine.gpuhost("leases").exits(0).says("Nobody");
    let holder = Tenant::holding(&machine, "--app trainer --memory 2GiB");
    let waiter = Tenant::queue(&machine, "--background", "true");
    let mut listed = await_leases(&machine, 2);
    let mut seconds = listed.iter_mut().map(|it| it["seconds"].take().as_f64().unwrap());
    assert!(seconds.next() > seconds.next());
    let (devices, program) =
        ([machine.id_of("Card0")], format!("tenant{}", std::env::consts::EXE_SUFFIX));
    let expected = json!([
        {"state": "holding", "pid": holder.0.id(), "application": "trainer", "program": program, "devices": devices, "seconds": null,
         "memory_bytes": 2 * GIB, "whole_card": false, "priority": "interactive", "resources": {}},
        {"state": "waiting", "pid": waiter.0.id(), "application": "gpuhost", "program": program, "devices": devices, "seconds": null,
         "memory_bytes": null, "whole_card": true, "priority": "background", "resources": {}},
    ]);
    assert_eq!(json!(listed), expected);
    machine.gpuhost("leases").says("trainer").says("2.0 GiB").says("whole card").says(&devices[0]);
}

#[test]
fn a_card_is_held_whichever_of_its_drivers_another_process_sees() {
    let mut machine = Machine::default();
    let card = Device::gpu("Card").pci(0, 3, 0, 0);
    let full = machine.add_driver("full", &Scenario::with_devices([card.clone().uuid([7; 16])]));
    let plain = machine.add_driver("plain", &Scenario::with_devices([card]));
    for [holder, other] in [[&full, &plain], [&plain, &full]] {
        machine.set("OCL_ICD_VENDORS", holder.icd());
        let _holder = Tenant::holding(&machine, "");
        machine.set("OCL_ICD_VENDORS", other.icd());
        machine.devices();
        machine.gpuhost("exec --wait 0s -- true").exits(75).says("is busy");
    }
}

#[test]
#[cfg(unix)]
fn with_acceleration_off_the_program_runs_and_sees_no_device() {
    let machine = cards(1);
    machine.gpuhost("acceleration off").exits(0);
    let ran =
        script(&machine, "", "echo \"$GPUHOST_DEVICE [${CUDA_VISIBLE_DEVICES-all}]\"; clinfo -l");
    assert_eq!(ran.out, "software []\n");
}

#[test]
fn the_overview_says_where_work_would_go_while_a_program_holds_the_best_card() {
    let machine = cards(2);
    let _holder = Tenant::holding(&machine, "");
    machine.gpuhost("").says("* Work goes to Card1 (Card0 is taken by tenant");
    let _second = Tenant::holding(&machine, "");
    assert_eq!(machine.gpuhost("--json").json()["next_device"], "software");
}
