//! The table of leases when its file is locked, damaged or out of reach.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::Stdio;

use gpuhost_harness::Machine;

use crate::scene::{Tenant, cards};

fn table(machine: &Machine) -> PathBuf {
    machine.gpuhost("exec -- true").exits(0);
    machine.path("home/leases").read_dir().unwrap().next().unwrap().unwrap().path()
}

#[cfg(unix)]
fn stopped_with_the_lock(machine: &Machine, table: PathBuf) -> Tenant {
    let lock = "import fcntl, sys; f = open(sys.argv[1], 'r+'); fcntl.lockf(f, fcntl.LOCK_EX, 1); print(flush=True); sys.stdin.read()";
    let mut python = machine.command("python3");
    python.args(["-c", lock]).arg(table).stdin(Stdio::piped()).stdout(Stdio::piped());
    Tenant(python.spawn().unwrap()).started()
}

#[test]
#[cfg(unix)]
fn a_window_lists_the_holders_while_a_stopped_process_has_locked_the_table() {
    Machine::inside(
        || cards(1),
        |machine| {
            let (table, host) = (table(machine), crate::scene::application("window"));
            let _lease = host.lease(gpuhost::Request::any()).unwrap();
            let _stopped = stopped_with_the_lock(machine, table);
            assert!(host.leases().is_err());
            assert_eq!(host.leases_without_waiting()[0].application, "window");
        },
    );
}

#[test]
#[cfg(unix)]
fn a_table_that_a_stopped_process_has_locked_is_waited_for_as_long_as_the_request_allows() {
    let machine = cards(1);
    let stopped = stopped_with_the_lock(&machine, table(&machine));

    let mut patient = Tenant::queue(&machine, "", "exit 0");
    machine.gpuhost("exec --wait 3s -- true").exits(75).says("a stopped process");
    drop(stopped);
    let output = BufReader::new(patient.0.stdout.take().unwrap());
    assert_eq!(output.lines().next().unwrap().unwrap(), machine.devices()[0]["id"]);
}

#[test]
fn a_damaged_table_is_started_afresh() {
    let machine = cards(1);
    let table = table(&machine);
    for damage in [vec![], vec![0xff; 200], vec![7; 11], (0..=255).collect()] {
        std::fs::write(&table, damage).unwrap();
        let _tenant = Tenant::holding(&machine, "--wait 0s");
        machine.gpuhost("exec --wait 0s -- true").exits(75);
    }
}

#[test]
fn without_a_folder_for_leases_work_goes_on_with_a_warning() {
    let mut machine = cards(1);
    machine.write("home/leases", "a file in the folder's place");
    machine.set("GPUHOST_LOG", "warn");
    let ran = machine.gpuhost("mandelbrot --size 32x32 --device Card0").exits(0);
    assert_eq!(ran.err.matches("cannot keep leases in").count(), 1, "{}", ran.err);
}

#[test]
fn without_a_folder_for_leases_what_must_be_exclusive_is_refused() {
    let machine = cards(1);
    machine.write("home/leases", "a file in the folder's place");
    for flags in ["", "--memory 1GiB"] {
        let ran = machine.gpuhost(&format!("exec {flags} -- touch ran")).exits(1);
        ran.says("other processes would not see the booking: cannot keep leases in");
    }
    assert!(!machine.path("ran").exists());
}
