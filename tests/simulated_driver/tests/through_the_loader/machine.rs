//! A private folder of simulated drivers, and child processes that see only those.

use std::any::type_name_of_val;
use std::env;
use std::process::{Command, Output};

use gpuhost_simulated_driver::{Device, Fault, Installed, Scenario, built_library};
use tempfile::TempDir;

const IN_CHILD: &str = "SIMULATED_DRIVER_TEST_CHILD";

pub struct Machine {
    pub folder: TempDir,
    pub driver: Installed,
}

/// One GPU, named Alpha, with a fault.
pub fn alpha_with(fault: Fault) -> Scenario {
    Scenario::with_devices([Device::gpu("Alpha")]).fault(fault)
}

impl Machine {
    pub fn new(scenario: &Scenario) -> Self {
        let folder = tempfile::tempdir().expect("a temporary folder");
        let driver = install(scenario, &folder, "first");
        Self { folder, driver }
    }

    pub fn add(&self, scenario: &Scenario, name: &str) -> Installed {
        install(scenario, &self.folder, name)
    }

    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env("OCL_ICD_VENDORS", self.driver.vendors());
        command.env_remove("OCL_ICD_FILENAMES").env_remove("CUDA_VISIBLE_DEVICES");
        command
    }

    pub fn clinfo(&self, arguments: &[&str]) -> Output {
        run_clinfo(self.command("clinfo").args(arguments))
    }

    /// What `clinfo -l` prints; it must succeed.
    pub fn list(&self) -> String {
        stdout_of(&self.clinfo(&["-l"]))
    }
}

fn install(scenario: &Scenario, folder: &TempDir, name: &str) -> Installed {
    let library = built_library().expect("the driver library");
    scenario.install(&library, folder.path(), name).expect("a sound scenario")
}

pub fn run_clinfo(command: &mut Command) -> Output {
    command.output().expect("these tests need the program clinfo (on Debian, the package clinfo)")
}

/// The output of a process that must have succeeded.
pub fn stdout_of(output: &Output) -> String {
    let (stdout, stderr) =
        (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success(), "{}\n{stdout}\n{stderr}", output.status);
    stdout.into_owned()
}

/// Runs `body`, a closure written in the calling test, in a child process that sees `scenario`.
/// Only the parent gets the machine back.
pub fn in_child(scenario: &Scenario, body: impl FnOnce()) -> Option<Machine> {
    let (machine, output) = output_of_child(scenario, body)?;
    assert!(stdout_of(&output).contains("1 passed"), "the child did not run the test");
    Some(machine)
}

/// As [`in_child`], for a child that may fail.
pub fn output_of_child(scenario: &Scenario, body: impl FnOnce()) -> Option<(Machine, Output)> {
    if env::var_os(IN_CHILD).is_some() {
        body();
        return None;
    }
    let path = type_name_of_val(&body).trim_end_matches("::{{closure}}");
    let (_crate, test) = path.split_once("::").expect("a path to the test");
    let machine = Machine::new(scenario);
    let mut child = machine.command(env::current_exe().expect("the test program"));
    let output = child.args([test, "--exact"]).env(IN_CHILD, "1").output().expect("a child");
    Some((machine, output))
}
