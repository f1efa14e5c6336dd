//! Plugins that are not what they claim, or fail: each is listed with a reason, and the rest run.

use std::fs;

use gpuhost::{Host, JobRun, PluginState, Request, Wait};
use gpuhost_harness::{ABORT, DLL, Machine, built};

use crate::stage::{run, start};

gpuhost::interface! {
    name = "test.marker", revision = 1;
    /// What every copy of the misbehaving plugin publishes in its `init`.
    trait Marker {
        fn version(&self) -> Result<String>;
    }
}

fn library(name: &str) -> Vec<u8> {
    fs::read(built(&format!("examples/lib{name}.so"))).unwrap()
}

/// Installs a copy of the misbehaving plugin, as a new file. Its id is `name` unless `script` says.
pub fn install(machine: &Machine, name: &str, script: &str) {
    machine.write(&format!("home/plugins/lib{name}.txt"), format!("id={name}\n{script}"));
    let draft = machine.write("draft", library("misbehaving"));
    fs::rename(draft, machine.path(&format!("home/plugins/lib{name}{DLL}"))).unwrap();
}

/// Runs `body` with a host that has the plugin `good` besides what `prepare` installs, and then
/// asserts that `good` works and that no other plugin is left with anything but `survivors`.
fn beside_a_good_one(
    prepare: impl FnOnce(&Machine),
    survivors: &[&str],
    body: impl FnOnce(&Machine, &Host),
) {
    Machine::inside(Machine::default, |machine| {
        install(machine, "good", "");
        prepare(machine);
        let host = start();
        host.devices();
        body(machine, &host);
        assert_eq!(host.run_job(JobRun::new("good")).unwrap().report.summary, "done");
        let mut publishers: Vec<_> =
            host.lookup::<dyn Marker>().unwrap().into_iter().map(|it| it.publisher).collect();
        publishers.retain(|id| id != "good");
        publishers.sort();
        assert_eq!(publishers, survivors);
        for id in host.plugins().into_iter().map(|it| it.manifest.id) {
            let has_resource = host.take(&id, 1, Wait::Never).is_ok();
            assert_eq!(has_resource, id == "good" || survivors.contains(&&*id), "{id}");
        }
    });
}

#[track_caller]
fn assert_failed(host: &Host, file: &str, words: &str) {
    let name = format!("lib{file}{DLL}");
    let plugin = host
        .plugins()
        .into_iter()
        .find(|it| it.path.as_ref().is_some_and(|it| it.ends_with(&name)));
    let state = plugin.unwrap().state;
    let reason = state.reason().unwrap_or_else(|| panic!("{file} is {state:?}"));
    let message = reason.message();
    assert_eq!(
        matches!(state, PluginState::Shadowed(_)),
        message.contains("id is taken"),
        "{file}"
    );
    assert!(message.contains(words), "{file}: {message}");
    assert!(
        message.chars().count() <= 300 && !message.contains(char::is_control),
        "{file}: {message}"
    );
    assert!(reason.advice().is_some(), "{file}");
}

/// Each case is a name, a script, and words of the reason.
fn each_is_failed(cases: &[(&str, &str, &str)], survivors: &[&str]) {
    let prepare =
        |machine: &Machine| cases.iter().for_each(|case| install(machine, case.0, case.1));
    beside_a_good_one(prepare, survivors, |_, host| {
        for (name, _, words) in cases.iter().filter(|case| !survivors.contains(&case.0)) {
            assert_failed(host, name, words);
        }
        assert!(host.devices().iter().all(|device| device.id.is_software()));
    });
}

#[test]
fn a_file_that_is_no_plugin_of_this_abi_is_refused_with_the_cause() {
    let cases = || {
        let whole = library("misbehaving");
        let driver = fs::read(gpuhost_harness::simulated::built_library().unwrap()).unwrap();
        [
            ("text", b"not a library".repeat(10), "not a library that this machine can load"),
            ("empty", Vec::new(), "not a library that this machine can load"),
            ("stump", whole[..8192].to_vec(), if cfg!(windows) { "can load" } else { "cut short" }),
            // A DLL's last bytes are symbols, which nothing needs.
            #[cfg(unix)]
            ("nearly", whole[..whole.len() - 1].to_vec(), "cut short"),
            ("driver", driver, "not a gpuhost plugin"),
            ("later", library("other_abi"), "plugin ABI 2.0.0, and this host has 1."),
            ("layout", library("other_layout"), "layout differs"),
        ]
    };
    let prepare = |machine: &Machine| {
        machine.write(&format!("home/plugins/libdriver{DLL}.json"), "{}");
        for (name, bytes, _) in cases() {
            machine.write(&format!("home/plugins/lib{name}{DLL}"), bytes);
        }
    };
    beside_a_good_one(prepare, &[], |_, host| {
        cases().iter().for_each(|(name, _, words)| assert_failed(host, name, words));
    });
}

#[test]
fn a_plugin_that_crashes_or_panics_before_it_starts_is_failed() {
    each_is_failed(
        &[
            ("opening", "opening=crash", ABORT),
            ("making", "default=panic", "panicked: trouble in default"),
            ("manifest", "manifest=panic", "panicked: trouble in manifest"),
            ("aborting", "manifest=crash", "while being opened"),
            ("misnamed", "id=../Bad Id", "its manifest is wrong"),
            ("unversioned", "version=new", "is not a version"),
        ],
        &[],
    );
}

#[test]
fn a_plugin_that_hangs_on_opening_is_ended_and_not_waited_for_again() {
    let mut machine = Machine::default();
    install(&machine, "good", "");
    machine.gpuhost("good").exits(0);
    install(&machine, "stuck", "opening=hang");
    machine.set("GPUHOST__VERIFY_TIMEOUT", "500ms");
    machine.gpuhost("plugins").exits(0).says("did not answer for 500ms while being opened");
    machine.write("home/plugins/libstuck.txt", "id=stuck");
    machine.gpuhost("plugins").exits(0).says("did not answer for 500ms");
    machine.gpuhost("good").exits(0);
}

#[test]
fn a_plugin_that_fails_or_panics_as_it_starts_has_its_registrations_withdrawn() {
    each_is_failed(
        &[
            ("failing", "init=fail", "trouble in init"),
            ("panicking", "init=panic", "panicked: trouble in init"),
            ("rambling", "init=ramble", "trouble"),
            ("speechless", "init=fail\nfailure_message=panic", "trouble in init"),
            ("backend", "backend=panic", "panicked: trouble in backend"),
        ],
        &[],
    );
}

#[test]
fn a_back_end_that_fails_or_panics_in_the_host_has_its_devices_withdrawn() {
    each_is_failed(
        &[
            ("a", "device=A\ndrivers=fail", "trouble in drivers"),
            ("b", "device=B\ndrivers=panic", "panicked: trouble in drivers"),
            ("c", "device=C\nregister=fail", "trouble in register"),
            ("d", "device=D\nregister=panic\nshutdown=panic", "panicked: trouble in register"),
            ("e", "device=E\ndiagnose=fail", "trouble in diagnose"),
            ("f", "device=F\ndiagnose=panic", "panicked: trouble in diagnose"),
        ],
        &[],
    );
}

#[test]
fn a_back_end_that_fails_or_panics_in_a_worker_costs_only_that_driver_or_job() {
    let prepare = |machine: &Machine| {
        install(machine, "a", "device=A\nverify=fail");
        install(machine, "b", "device=B\nverify=panic");
        install(machine, "c", "device=C\nopen=panic");
    };
    beside_a_good_one(prepare, &["a", "b", "c"], |_, host| {
        let problems = format!("{:?}", host.problems());
        for words in ["a: trouble in verify", "b: the plugin panicked: trouble in verify"] {
            assert!(problems.contains(words), "{problems}");
        }
        let reason = run(host, Request::any(), 0).fell_back.unwrap();
        assert!(reason.message().contains("trouble in open"), "{reason}");
    });
}

#[test]
fn a_back_end_that_panics_over_a_source_fails_only_that_build() {
    let prepare = |machine: &Machine| install(machine, "a", "device=A\nprepare=panic");
    beside_a_good_one(prepare, &["a"], |_, host| {
        let error = host.lease(Request::any()).unwrap().build("x").map(drop).unwrap_err();
        assert!(error.message().contains("panicked: trouble in prepare"), "{error}");
    });
}

#[test]
fn a_job_that_panics_stops_its_plugin_and_its_dependants_and_one_that_fails_does_not() {
    let prepare = |machine: &Machine| {
        install(machine, "failing", "job=fail");
        install(machine, "panicking", "job=panic");
        install(machine, "relaying", "job=relay");
        install(machine, "dependant", "needs=panicking 1.0.0");
    };
    beside_a_good_one(prepare, &["failing", "relaying"], |_, host| {
        for job in ["failing", "panicking", "relaying"] {
            assert!(
                host.run_job(JobRun::new(job)).unwrap_err().message().contains("trouble in job")
            );
        }
        assert_failed(host, "panicking", "panicked: trouble in job");
        assert_failed(host, "dependant", "which is not running");
    });
}

#[test]
fn a_duplicate_id_is_shadowed_and_a_missing_old_or_circular_dependency_is_failed() {
    each_is_failed(
        &[
            ("second", "id=good", "its id is taken by"),
            ("orphan", "needs=absent 1.0.0", "needs absent 1.0.0 or later, which is not installed"),
            ("picky", "needs=good 1.10.0", "which is at 1.0.0"),
            ("egg", "needs=hen 1.0.0", "form a circle"),
            ("hen", "needs=egg 1.0.0", "form a circle"),
            ("content", "needs=good 0.9.0", ""),
        ],
        &["content"],
    );
}

#[test]
#[cfg(unix)]
fn a_rescan_runs_the_new_code_of_an_updated_plugin() {
    beside_a_good_one(
        |_| (),
        &[],
        |machine, host| {
            install(machine, "good", "version=2.0.0");
            host.rescan();
            let marker = host.lookup::<dyn Marker>().unwrap().remove(0).implementation;
            assert_eq!(marker.unwrap().version().unwrap(), "2.0.0");
        },
    );
}

#[test]
fn a_file_that_was_replaced_is_inspected_again_before_the_host_opens_it() {
    let prepare = |machine: &Machine| {
        install(machine, "later", "");
        machine.write("home/settings.toml", "[plugins.later]\nenabled = false");
    };
    beside_a_good_one(prepare, &[], |machine, host| {
        install(machine, "later", "opening=crash");
        host.set_plugin_enabled("later", true).unwrap();
        assert_failed(host, "later", ABORT);
    });
}

#[test]
fn a_plugin_whose_shutdown_hangs_is_stopped_all_the_same() {
    let prepare = |machine: &Machine| install(machine, "stuck", "shutdown=hang");
    beside_a_good_one(prepare, &[], |_, host| host.set_plugin_enabled("stuck", false).unwrap());
}

#[test]
fn a_job_with_the_name_of_a_command_is_reached_through_job() {
    let machine = Machine::default();
    install(&machine, "leases", "");
    machine.gpuhost("leases").exits(0).says("Nobody holds");
    machine.gpuhost("job leases").exits(0).says("done in software");
}

#[test]
fn a_plugin_whose_destructor_hangs_does_not_keep_a_command_from_ending() {
    let machine = Machine::default();
    install(&machine, "stuck", "");
    machine.gpuhost("stuck").exits(0);
    machine.write("home/plugins/libstuck.txt", "id=stuck\ndrop=hang");
    machine.gpuhost("stuck").exits(0).says("done");
}
