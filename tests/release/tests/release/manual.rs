//! The manual's shell and TOML examples. Its Rust is run as documentation tests, and by `guide`.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::{Command, Stdio};

use gpuhost_harness::simulated::{Device, Scenario, built_library};
use gpuhost_harness::{Machine, Ran, built};
use regex_lite::Regex;

use crate::{examples, repository};

/// A machine with a large card, and with `gpuhost` and its own folder `bin` on the path.
fn reader() -> Machine {
    let mut machine = Machine::default();
    machine
        .add_driver("gpu", &Scenario::with_devices([Device::gpu("Big").global_memory(80 << 30)]));
    fs::create_dir(machine.path("bin")).unwrap();
    symlink(built("gpuhost"), machine.path("bin/gpuhost")).unwrap();
    machine.set("HOME", machine.path(""));
    machine.set("PATH", format!("{}:/usr/bin:/bin", machine.path("bin").display()));
    machine
}

/// Makes a program that adds its name, its arguments and its device to the file `ran`.
fn stand_in(machine: &Machine, path: &str) {
    let path = machine.write(path, "#!/bin/sh\necho \"${0##*/} $* on $GPUHOST_DEVICE\" >> ran\n");
    fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
}

/// Without its `cargo` lines: what they would build has been built.
fn shell(machine: &Machine, script: &str) -> Command {
    let lines: Vec<_> = script.lines().filter(|line| !line.starts_with("cargo ")).collect();
    let mut shell = machine.command("sh");
    shell.args(["-ec", &lines.join("\n")]);
    shell
}

fn run(machine: &Machine, script: &str) -> Ran {
    Ran::of(&mut shell(machine, script)).exits(0)
}

#[test]
fn the_readmes_command_and_those_of_the_command_line_page_write_their_files() {
    let mut machine = reader();
    let ([first], [valley, saxpy]) =
        (examples("README.md", "sh"), examples("docs/command-line.md", "sh"));
    let kernel = "kernel void saxpy(global float *x, global float *y, float alpha) {
        y[get_global_id(0)] += alpha * x[get_global_id(0)]; }";
    machine.write("saxpy.cl", kernel);
    run(
        &machine,
        "python3 -c \"import numpy as np; [np.save(n, np.full(1024, 2, 'f4')) for n in 'xy']\"",
    );
    run(&machine, &saxpy);
    run(&machine, "python3 -c \"import numpy as np; assert (np.load('result.npy') == 7).all()\"");
    // Many times as quick as a driver on the CPU.
    machine.set("GPUHOST_SOFTWARE", "1");
    run(&machine, &first).says("wrote mandelbrot.png");
    run(&machine, &valley).says("wrote valley.png (3840x2160)");
}

#[test]
fn the_sharing_pages_scripts_run_under_leases_and_drain_a_broken_node() {
    let (mut machine, [queue, array, health]) = (reader(), examples("docs/sharing.md", "sh"));
    ["bin/python", "bin/scontrol", "simulate", "fit"].iter().for_each(|it| stand_in(&machine, it));
    machine.write("a.toml", "");
    run(&machine, &queue);
    let ran = "python train.py on DEVICE\nsimulate  on DEVICE\nfit a.toml on DEVICE\n";
    assert_eq!(
        machine.read("ran"),
        ran.replace("DEVICE", machine.devices()[0]["id"].as_str().unwrap())
    );

    let health = health.replace("PATH=/usr/local/bin:/usr/bin:/bin", "").replace("/var/lib/", "./");
    machine.set("SLURMD_NODENAME", "node1");
    run(&machine, &health);
    assert!(!machine.read("ran").contains("scontrol"));
    fs::remove_file(machine.vendors().join("gpu.icd")).unwrap();
    run(&machine, &health);
    assert!(machine.read("ran").contains("node1 State=DRAIN Reason=gpuhost: No device is ready"));

    machine.set("SLURM_ARRAY_TASK_ID", "1");
    run(&machine, &array).says("wrote frame-1.png");
}

#[test]
fn the_settings_pages_commands_serve_a_page_that_takes_its_request() {
    let (machine, [commands, request]) = (reader(), examples("docs/settings-page.md", "sh"));
    stand_in(&machine, "bin/xdg-open");
    let free = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
    for command in commands.replace("8080", &free).lines() {
        let mut server = shell(&machine, &format!("exec {command}"));
        let mut server = server.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let address =
            BufReader::new(server.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let answer =
            Ran::of(shell(&machine, &request).env("address", address).env("no_proxy", "*"));
        server.kill().and_then(|()| server.wait()).unwrap();
        assert_eq!(answer.exits(0).json()["chosen"], "software");
    }
    assert!(machine.read("home/apps/photo-lab/settings.toml").contains("software"));
}

#[test]
fn the_plugin_guides_and_the_simulated_drivers_commands_use_what_was_built() {
    let machine = reader();
    fs::create_dir_all(machine.path("target/debug")).unwrap();
    let ([guide], [simulated]) =
        (examples("docs/plugins.md", "sh"), examples("docs/simulated-driver.md", "sh"));
    symlink(built("deps/libsquares.so"), machine.path("target/debug/libsquares.so")).unwrap();
    run(&machine, &guide).says("[0, 1, 4, 9]");
    assert!(machine.path(".local/share/gpuhost/plugins/libsquares.so").exists());
    let driver = machine.path("target/debug/libgpuhost_simulated_icd.so");
    symlink(built_library().unwrap(), driver).unwrap();
    run(&machine, &simulated).says("Alpha").says("Beta");
}

#[test]
fn the_example_settings_are_understood() {
    let ([all], [rule]) =
        (examples("docs/settings.md", "toml"), examples("docs/troubleshooting.md", "toml"));
    let machine = Machine::default();
    machine.add_driver("mesa", &Scenario::with_devices([Device::gpu("Frozen")]));
    machine.write("home/settings.toml", all.replace("NVIDIA CUDA", "Simulated"));
    assert_eq!(
        machine.gpuhost("devices --json").exits(0).json()["problems"],
        gpuhost_harness::json!([])
    );
    machine.write("home/settings.toml", rule);
    machine.gpuhost("doctor").exits(1).says("freezes the desktop");
}

#[test]
fn the_readmes_c_is_the_example_that_is_built() {
    let [shown] = examples("README.md", "c");
    assert_eq!(shown, fs::read_to_string(repository("c-api/examples/add.c")).unwrap());
}

#[test]
fn the_tutorial_shows_a_program_that_checks_its_results_and_keeps_the_users_choice() {
    let program = fs::read_to_string(repository("examples/src/bin/gamma.rs")).unwrap();
    for shown in examples::<5>("docs/embedding.md", "rust") {
        assert!(program.contains(&shown), "gamma.rs lacks {shown}");
    }

    let machine = Machine::default();
    let wrong_compiler =
        Scenario::with_devices([Device::gpu("Big")]).miscompile("= pow(", "= fmax(");
    machine.add_driver("gpu", &wrong_compiler);
    let gamma = |arguments: &[&str]| Ran::of(machine.command(built("gamma")).args(arguments));

    gamma(&[])
        .exits(0)
        .says("unchecked: [0.50, 0.50, 1.00]")
        .says("\nchecked: [0.00, 0.50, 1.00]")
        .says("[x] Use the GPU\n    Best device: Big");
    gamma(&["off"]).exits(0).says("unchecked: [0.00, 0.50, 1.00]");
    gamma(&[]).exits(0).says("[ ] Use the GPU");
}

#[test]
fn every_link_between_the_pages_leads_to_a_file_and_a_heading() {
    let link = Regex::new(r"\]\(([^)# ]*)#?([^) ]*)\)").unwrap();
    let manual = fs::read_dir(repository("docs")).unwrap().map(|entry| entry.unwrap().path());
    let others = ["README.md", "CONTRIBUTING.md"].map(repository);

    for page in manual.chain(others).filter(|path| path.extension().unwrap() == "md") {
        for found in link.captures_iter(&fs::read_to_string(&page).unwrap()) {
            let (whole, [file, anchor]) = found.extract();
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            assert!(target.exists(), "{}: {whole}", page.display());
            if !anchor.is_empty() {
                assert!(anchors(&target).contains(&anchor.into()), "{}: {whole}", page.display());
            }
        }
    }
}

/// What follows the `#` in a link to each of a page's headings.
fn anchors(page: &Path) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap();
    let headings = text.lines().filter(|line| line.starts_with("##"));
    let anchor = |heading: &str| {
        let words = heading.to_lowercase().replace(['#', ',', '+', '`'], "");
        words.trim().replace(' ', "-")
    };
    headings.map(anchor).collect()
}
