//! Folders that cannot be written, kills during writes, and writers that race.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::{Duration, Instant};

use gpuhost::Host;
use gpuhost_harness::simulated::{Device, LOAD, Scenario};
use gpuhost_harness::{Ran, built};

use crate::stage::{
    Listing, application, gpu, is_application, machine_with, random, records, size,
};

/// Runs a script in a mount namespace of its own, where `home` is a small file system that has
/// settings and that `spoil` has spoilt.
fn with_home(spoil: &str, script: &str) -> Ran {
    let (mut machine, _) = machine_with(&gpu("Alpha"));
    machine.set("GPUHOST_LOG", "warn");
    let script = format!(
        "set -e; mkdir home; mount -t tmpfs -o size=1m,noexec none home
         echo '# mine' > home/settings.toml; {spoil}
         \"$0\" mandelbrot --size 16x16 -o out.npy --device alpha; unset GPUHOST_LOG; {script}"
    );
    Ran::of(machine.command("unshare").args(["-rm", "sh", "-c", &script]).arg(built("gpuhost")))
        .exits(0)
}

#[test]
#[cfg(unix)]
fn a_read_only_or_full_home_costs_one_warning_for_each_use_and_nothing_is_half_written() {
    for (spoil, cause) in [
        ("mount -o remount,ro,bind home", "Read-only file system"),
        ("cat /dev/zero > home/filler 2> /dev/null || true", "No space left"),
    ] {
        let script =
            "if \"$0\" disable alpha 2> refusal; then exit 1; fi; cat refusal; \"$0\" doctor
            test \"$(cat home/settings.toml)\" = '# mine'; test -z \"$(find home -name '*.new')\"";
        let ran = with_home(spoil, script).says("error: cannot save").says("FAIL  cache folder");
        for what in ["cannot write to the cache", "cannot keep leases", "cannot save"] {
            let warnings =
                ran.err.lines().filter(|line| line.contains(what) && line.contains(cause));
            assert_eq!(warnings.count(), 1, "{what}: {}", ran.err);
        }
    }
}

#[test]
#[cfg(unix)]
fn a_noexec_home_changes_nothing() {
    assert_eq!(with_home("true", "\"$0\" doctor").says("no problems").err, "");
}

/// Counts up in a setting, saying each number once it is saved, while rescans rewrite the verdict.
fn write_until_killed() {
    let host = Host::start("gpuhost").unwrap();
    let saved = host.settled_status().plugin_settings["opencl_support"]["platform"].clone();
    println!("\nsaved {saved}");
    let rescanning = host.clone();
    std::thread::spawn(move || {
        loop {
            rescanning.rescan();
        }
    });
    for number in saved.parse::<u64>().unwrap() + 1.. {
        host.set_plugin_setting("opencl_support", "platform", Some(&number.to_string())).unwrap();
        println!("saved {number}");
    }
}

/// `GPUHOST_KILLS` sets how many times.
#[test]
fn kills_during_writes_leave_every_file_readable_and_lose_no_acknowledged_change() {
    if is_application() {
        return write_until_killed();
    }
    let (machine, driver) = machine_with(&Scenario::new());
    machine.write("home/settings.toml", "# mine\n[plugins.opencl_support]\nplatform = '0'\n");
    machine.devices();
    let verdict = records(&machine, "verdicts").remove(0);
    let whole = fs::read(&verdict).unwrap();
    let (kills, mut acknowledged, mut in_draft) = (size("GPUHOST_KILLS", 40), 0, 0);
    for kill in 0..kills {
        let mut child = application(&machine).stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut saved =
            lines.filter_map(|line| line.ok()?.strip_prefix("saved ")?.parse::<u64>().ok());
        let found = saved.next().expect("the settings are readable");
        // The last write may have landed without being acknowledged.
        assert!((acknowledged..=acknowledged + 1).contains(&found), "{found} after {acknowledged}");
        // However slow the machine is, one run gets far enough to acknowledge a change.
        let found = if kill == 0 { saved.next().expect("a change is saved") } else { found };
        let (start, time) = (Instant::now(), Duration::from_micros(random(kill, 40_000) as u64));
        let is_whole = || {
            fs::read(&verdict).is_ok_and(|now| now == whole)
                && machine.read("home/settings.toml").contains("platform")
        };
        // A kill leaves the files as they are at that moment, so each look stands for another.
        let mut was_whole = true;
        while was_whole && start.elapsed() < time {
            was_whole = is_whole();
        }
        child.kill().unwrap();
        child.wait().unwrap();
        assert!(was_whole && is_whole(), "kill {kill}");
        acknowledged = saved.last().unwrap_or(found);
        in_draft += u32::from(machine.path("home/settings.toml.new").exists());
    }
    let loads = driver.count(LOAD).unwrap();
    println!(
        "{kills} kills ({in_draft} left a draft), {acknowledged} changes, {loads} verifications"
    );
    assert!(acknowledged > 0 && machine.read("home/settings.toml").starts_with("# mine"));
}

#[test]
fn sixteen_processes_that_toggle_different_devices_lose_no_change() {
    let (machine, _) = machine_with(&Scenario::with_devices((0..16).map(|_| Device::gpu("Card"))));
    // A device that is denied is listed without the wait for its check.
    machine.write("home/settings.toml", "[[deny]]\nname = 'Card'\n");
    for (verb, enabled) in [("disable", false), ("enable", true), ("disable", false)] {
        let toggle = |index| {
            let mut command = machine.gpuhost_command(&format!("{verb} simulated-card-{index}"));
            command.stdout(Stdio::null()).spawn().unwrap()
        };
        for mut process in std::array::from_fn::<_, 16, _>(toggle) {
            assert!(process.wait().unwrap().success());
        }
        let listing = Listing::of(&machine);
        assert_eq!(listing.devices().iter().filter(|it| it["enabled"] == enabled).count(), 16);
    }
}
