//! The command's help and the shapes of its JSON, which scripts depend on.
//!
//! Lines may be added. Run the tests with `UPDATE_SNAPSHOTS=1` to record a change that you mean.

use std::collections::{BTreeMap, BTreeSet};

use gpuhost_harness::simulated::{Action, Device, Fault, Scenario};
use gpuhost_harness::{Machine, Ran, Value, built};

use crate::repository;

pub fn assert_snapshot(name: &str, today: &str) {
    let path = repository("tests/release/snapshots").join(name);
    if std::env::var_os("UPDATE_SNAPSHOTS").is_some() {
        std::fs::write(&path, today).unwrap();
    }
    let machine = Machine::default();
    let mut diff = machine.command("diff");
    Ran::of(diff.arg("-u").arg(path).arg(machine.write(name, today))).exits(0);
}

#[test]
fn the_help_of_every_command_is_as_recorded() {
    let mut machine = Machine::default();
    machine.set("COLUMNS", "100");
    machine.set("NO_COLOR", "1");
    // In a session of its own, it has no terminal whose width could change the wrapping.
    let help = |command: &str| {
        let mut alone = machine.command("setsid");
        alone.arg("--wait").arg(built("gpuhost")).args(command.split_whitespace()).arg("--help");
        Ran::of(&mut alone).exits(0).out
    };
    let mut text = help("");
    let listed =
        text.lines().skip_while(|line| *line != "Commands:").take_while(|line| !line.is_empty());
    let names = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let names: Vec<_> =
        names.filter(|name| !["", "help"].contains(name)).map(String::from).collect();
    for name in names {
        text += &format!("\n$ gpuhost {name} --help\n{}", help(&name));
    }
    assert_snapshot("help.txt", &text);
}

/// Notes the type of each leaf under its path. A null says only that the key is there.
fn note_shape(path: String, value: &Value, shape: &mut BTreeMap<String, BTreeSet<&str>>) {
    let kind = match value {
        Value::Object(keys) if !keys.is_empty() => {
            return keys
                .iter()
                .for_each(|(key, it)| note_shape(format!("{path}.{key}"), it, shape));
        }
        Value::Array(items) => {
            items.iter().for_each(|item| note_shape(format!("{path}[]"), item, shape));
            Some(" array")
        }
        Value::Object(_) => Some(" object"),
        Value::String(_) => Some(" string"),
        Value::Number(_) => Some(" number"),
        Value::Bool(_) => Some(" boolean"),
        Value::Null => None,
    };
    shape.entry(path).or_default().extend(kind);
}

#[test]
fn the_json_of_every_command_has_its_recorded_shape() {
    let machine = Machine::default();
    let cards = [Device::gpu("Good").uuid([1; 16]).pci(0, 1, 0, 0), Device::gpu("Wrong")];
    machine.add_driver(
        "acme",
        &Scenario::with_devices(cards).fault(Fault::wrong_numbers().on_device(1)),
    );
    machine.add_driver("broken", &Scenario::new().fault(Fault::at_load(Action::Abort)));
    machine.write("home/plugins/libjunk.so", "no library");
    machine.write("one.cl", "kernel void one(global int *x) { x[0] = 1; }");
    let mut text = String::new();
    for command in [
        "",
        "devices",
        "plugins",
        "drivers",
        "doctor",
        "rescan",
        "disable Good",
        "mandelbrot --size 8x8",
        "enable Good",
        "use Good",
        "acceleration on",
        "build one.cl --device Good",
        "run one.cl --kernel one --global 1 --out x=x.npy",
        "cache",
        "cache clear",
        "timings",
        "leases",
        "drivers disable broken",
        "use nothing",
    ] {
        // Under a lease, `leases` has something to list.
        let mut run =
            machine.gpuhost_command(if command == "leases" { "exec --memory 1GiB --" } else { "" });
        run.args((command == "leases").then(|| built("gpuhost")));
        let report = Ran::of(run.args(command.split_whitespace()).arg("--json"));
        let report = report.exits(if command == "use nothing" { 2 } else { 0 }).json();
        let mut shape = BTreeMap::new();
        note_shape(String::new(), &report, &mut shape);
        text += format!("$ gpuhost --json {command}").trim_end();
        for (path, kinds) in shape {
            text += &format!("\n{path}{}", String::from_iter(kinds));
        }
        text += "\n\n";
    }
    assert_snapshot("json.txt", &text[..text.len() - 1]);
}
