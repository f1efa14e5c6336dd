//! docs/plugins.md, and the helper for plugins' tests.

use std::fs::read_to_string;

use gpuhost_harness::{Machine, built};
use gpuhost_plugin_test::TestHost;

use crate::{examples, repository};

#[test]
fn the_guides_rust_is_the_code_that_is_compiled() {
    let shown: [_; 2] = examples("docs/plugins.md", "rust");
    let compiled = ["src/lib.rs", "tests/squares.rs"]
        .map(|file| read_to_string(repository("tests/release/squares").join(file)).unwrap());
    assert_eq!(shown, compiled);
}

#[test]
fn the_guides_plugin_becomes_a_command_that_runs_on_a_device_or_in_software() {
    for (machine, has_device) in [(Machine::with_pocl(), true), (Machine::default(), false)] {
        machine.write(
            "home/plugins/libsquares.so",
            std::fs::read(built("deps/libsquares.so")).unwrap(),
        );
        machine.gpuhost("--help").exits(0).says("List squares");
        machine.gpuhost("squares --count 4").exits(0).says("[0, 1, 4, 9]");
        let report = machine.gpuhost("squares --json").exits(0).json();
        assert_eq!(report["ran_on"][0] != "software", has_device, "{report}");
        assert_eq!(report["summary"], "[0, 1, 4, 9, 16]");
        machine.gpuhost("job squares --count 2").exits(0).says("[0, 1]");
        let failure = machine.gpuhost("squares --count x --json").exits(2).json();
        assert_eq!(failure["error"]["kind"], "invalid");
        machine.gpuhost("squares --count -1").exits(2).says("--count -1");
    }
}

#[test]
fn the_test_helper_says_why_a_plugin_does_not_run() {
    let missing = TestHost::start("no-such-plugin").unwrap_err();
    assert!(format!("{missing:#}").contains("libno_such_plugin.so\nCheck the name"), "{missing:#}");
    let refused = TestHost::start("gpuhost-simulated-icd").unwrap_err();
    assert!(refused.message().starts_with("libgpuhost_simulated_icd.so: "), "{refused}");
}
