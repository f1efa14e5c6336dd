//! The folders and variables that stand in for a user's machine.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use crate::simulated::{Installed, Scenario, built_library, cpu_driver};
use crate::{Ran, build_folder, built};

/// Tells a test that it is the copy that runs inside the machine at this path.
const INSIDE: &str = "GPUHOST_TEST_MACHINE";

/// A machine with no driver, plugin or settings until it is given some.
pub struct Machine {
    root: PathBuf,
    variables: BTreeMap<OsString, Option<OsString>>,
    _folder: Option<TempDir>,
}

impl Default for Machine {
    fn default() -> Self {
        let folder = TempDir::new().unwrap();
        let mut machine = Machine {
            root: folder.path().into(),
            variables: BTreeMap::new(),
            _folder: Some(folder),
        };
        fs::create_dir_all(machine.vendors()).unwrap();
        machine.write("etc/os-release", "ID=debian\n");
        let hides = |name: &OsString| {
            ["GPUHOST", "OCL_", "OPENCL_", "POCL_", "RUSTICL_", "CUDA_"]
                .iter()
                .any(|it| name.to_string_lossy().starts_with(it))
        };
        machine.variables.extend(
            std::env::vars_os().map(|(name, _)| (name, None)).filter(|(name, _)| hides(name)),
        );
        for (name, path) in [
            ("GPUHOST_HOME", "home"),
            ("GPUHOST_SYSROOT", ""),
            ("GPUHOST_MACHINE_SETTINGS", "etc/gpuhost/settings.toml"),
        ] {
            machine.set(name, machine.path(path));
        }
        machine.set("OCL_ICD_VENDORS", machine.vendors());
        // Most tests need to know where a job will run.
        machine.set("GPUHOST__LEARN_TIMINGS", "false");
        // PoCL takes a second to compile anything, so the tests share its own cache.
        machine.set("POCL_CACHE_DIR", build_folder().join("pocl-cache"));
        machine
    }
}

impl Machine {
    /// A machine whose one driver is PoCL.
    pub fn with_pocl() -> Self {
        let machine = Machine::default();
        machine.add_real_driver("pocl");
        machine
    }

    /// Runs `body` in a process that has the machine's environment, for tests of the library.
    ///
    /// That process is the test binary again, running only the calling test, where this call runs
    /// `body` and not `make`. So it is the first and only thing that the test does.
    pub fn inside(make: impl FnOnce() -> Machine, body: impl FnOnce(&Machine)) {
        if let Some(root) = std::env::var_os(INSIDE) {
            let machine = Machine { root: root.into(), variables: BTreeMap::new(), _folder: None };
            body(&machine);
            machine.write("body-has-run", "");
            return;
        }
        let (machine, thread) = (make(), std::thread::current());
        let mut command = machine.command(std::env::current_exe().unwrap());
        Ran::of(
            command
                .args(["--exact", "--nocapture", "--include-ignored", thread.name().unwrap()])
                .env(INSIDE, &machine.root),
        )
        .exits(0);
        assert!(machine.path("body-has-run").exists(), "the test did not run inside its machine");
    }

    /// A path in the machine. `home` is `GPUHOST_HOME`, and the root is the working directory.
    pub fn path(&self, relative: &str) -> PathBuf {
        self.root.join(relative.replace('/', std::path::MAIN_SEPARATOR_STR))
    }

    /// The folder of its `.icd` files.
    pub fn vendors(&self) -> PathBuf {
        self.path("etc/OpenCL/vendors/")
    }

    /// Writes a file, and the folders above it.
    pub fn write(&self, relative: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    /// Reads a text file.
    pub fn read(&self, relative: &str) -> String {
        fs::read_to_string(self.path(relative)).unwrap()
    }

    /// Sets a variable for the programs that it runs.
    pub fn set(&mut self, name: &str, value: impl AsRef<OsStr>) {
        self.variables.insert(name.into(), Some(value.as_ref().into()));
    }

    /// Removes a variable for the programs that it runs.
    pub fn unset(&mut self, name: &str) {
        self.variables.insert(name.into(), None);
    }

    /// Registers `pocl`, `rusticl`, `mesa` or `oclgrind`, which must be installed. On Windows
    /// there is only `pocl`, for which Intel's driver for the CPU stands in.
    pub fn add_real_driver(&self, name: &str) {
        let (file, unregistered) =
            (format!("{name}.icd"), "/usr/lib/oclgrind/liboclgrind-rt-icd.so");
        let library = match name {
            "pocl" if cfg!(windows) => Ok(cpu_driver().expect("run `tests/run windows`").into()),
            "oclgrind" => fs::metadata(unregistered).map(|_| unregistered.into()),
            _ => fs::read(Path::new("/etc/OpenCL/vendors").join(&file)),
        };
        let library =
            library.unwrap_or_else(|_| panic!("the driver {name} is not installed: run tests/run"));
        fs::write(self.vendors().join(file), library).unwrap();
    }

    /// Registers a simulated driver.
    pub fn add_driver(&self, name: &str, scenario: &Scenario) -> Installed {
        scenario.install(&built_library().unwrap(), &self.vendors(), name).unwrap()
    }

    /// A command that runs on this machine.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        for (name, value) in &self.variables {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        command.current_dir(&self.root).stdin(Stdio::null());
        command
    }

    /// The `gpuhost` command with these words, which are split at spaces.
    pub fn gpuhost_command(&self, words: &str) -> Command {
        let mut command = self.command(built("gpuhost"));
        command.args(words.split_whitespace());
        command
    }

    /// Runs `gpuhost` with these words.
    pub fn gpuhost(&self, words: &str) -> Ran {
        Ran::of(&mut self.gpuhost_command(words))
    }

    /// What `gpuhost devices` lists, software included.
    pub fn devices(&self) -> Vec<Value> {
        self.gpuhost("devices --json").exits(0).json()["devices"].as_array().unwrap().clone()
    }

    /// What it lists of the device with this name.
    pub fn device(&self, name: &str) -> Value {
        self.devices().into_iter().find(|device| device["name"] == name).unwrap()
    }

    /// The id of the device with this name.
    pub fn id_of(&self, name: &str) -> String {
        self.device(name)["id"].as_str().unwrap().into()
    }
}
