//! What only Windows does: its registry, its search for libraries, and files that are held open.

use std::fs::{self, File};
use std::os::windows::fs::OpenOptionsExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use gpuhost_harness::simulated::{Action, Fault, LOAD};
use gpuhost_harness::{Machine, Ran, SEGFAULT, built};

use crate::stage::{Listing, gpu, machine_with};

const VENDORS: &str = r"HKLM\SOFTWARE\Khronos\OpenCL\Vendors";
const DISPLAY: &str = "{4d36e968-e325-11ce-bfc1-08002be10318}";

/// What a test has added to the machine's registry, until this is dropped.
#[derive(Default)]
struct Added(Vec<Vec<String>>);

impl Added {
    fn value(&mut self, key: &str, name: &str, kind: &str, data: &str) {
        let is_allowed = std::env::var_os("GPUHOST_TEST_MAY_EDIT_REGISTRY").is_some();
        assert!(is_allowed, "this test edits HKLM: run it by `tests/run windows`");
        Ran::of(Command::new("reg").args(["add", key, "/f", "/v", name, "/t", kind, "/d", data]))
            .exits(0);
        let words = if key == VENDORS { vec![key, "/v", name] } else { vec![key] };
        self.0.push(words.into_iter().map(String::from).collect());
    }

    /// A display adapter, and the key of its driver.
    fn adapter(&mut self, ids: &str, number: u32, service: &str) -> String {
        let (root, driver) = (r"HKLM\SYSTEM\CurrentControlSet", format!(r"{DISPLAY}\{number:04}"));
        for (name, data) in [("ClassGUID", DISPLAY), ("Driver", &driver), ("Service", service)] {
            self.value(&format!(r"{root}\Enum\PCI\{ids}\{number}"), name, "REG_SZ", data);
        }
        format!(r"{root}\Control\Class\{driver}")
    }
}

impl Drop for Added {
    fn drop(&mut self) {
        for words in &self.0 {
            let _ = Command::new("reg").arg("delete").args(words).arg("/f").output();
        }
    }
}

#[test]
fn drivers_are_found_as_the_loader_finds_them_and_each_is_loaded_alone() {
    let (mut machine, mut added) = (Machine::default(), Added::default());
    let crashing = gpu("Doomed").fault(Fault::at_load(Action::Segfault));
    let scenarios =
        [("listed", gpu("Listed")), ("off", gpu("Off")), ("own", gpu("Own")), ("bad", crashing)];
    let [listed, off, own, bad] = scenarios.map(|(name, it)| machine.add_driver(name, &it));
    for (driver, value) in [(&listed, "0"), (&off, "1"), (&bad, "0")] {
        added.value(VENDORS, driver.library().to_str().unwrap(), "REG_DWORD", value);
    }
    let key = added.adapter("VEN_1002&DEV_73BF", 90, "amdkmdag");
    added.value(&key, "OpenCLDriverName", "REG_MULTI_SZ", own.library().to_str().unwrap());
    added.adapter("VEN_10DE&DEV_2330", 91, "BasicDisplay");
    ["OCL_ICD_VENDORS", "GPUHOST_SYSROOT"].iter().for_each(|name| machine.unset(name));

    let listing = Listing::of(&machine);
    let ready = listing.ready();
    assert!(ready.len() == 3 && ready.contains(&"Listed") && ready.contains(&"Own"), "{ready:?}");
    listing.has_problem("crashed", &["driver bad", SEGFAULT, "while loading"]);
    listing.has_problem("no_driver", &["Microsoft Basic Display Adapter", "nvidia.com"]);
    assert_eq!([&listed, &off, &own, &bad].map(|it| it.count(LOAD).unwrap()), [1, 0, 1, 1]);
    machine.gpuhost("doctor").exits(0).says("for over 2 s").says("TdrDelay");
}

#[test]
fn no_library_is_taken_from_the_working_folder() {
    let (machine, driver) = machine_with(&gpu("Alpha"));
    machine.write("planted.dll", fs::read(driver.library()).unwrap());
    machine.write("planted.dll.json", "{}");
    machine.write("etc/OpenCL/vendors/acme.icd", "planted.dll");
    Listing::of(&machine).has_problem("no_driver", &["cannot be loaded"]);
    assert!(!machine.path("planted.dll.log").exists());
}

#[test]
fn a_stack_overflow_in_a_worker_is_a_crash_by_that_name() {
    let machine = Machine::default();
    machine.write("home/plugins/deep.dll", fs::read(built("examples/libmisbehaving.so")).unwrap());
    machine.write("home/plugins/deep.txt", "id=deep\ndevice=Deep\nverify=overflow");
    Listing::of(&machine).has_problem("crashed", &["STATUS_STACK_OVERFLOW"]);
}

#[test]
fn a_change_waits_for_a_scanner_that_holds_the_settings_open() {
    const FILE_SHARE_READ: u32 = 1;
    for sharing in [FILE_SHARE_READ, 0] {
        let machine = Machine::default();
        let path = machine.write("home/settings.toml", "# mine\n");
        let held = File::options().read(true).share_mode(sharing).open(path).unwrap();
        let mut change =
            machine.gpuhost_command("acceleration off").stdout(Stdio::null()).spawn().unwrap();
        std::thread::sleep(Duration::from_secs(2));
        assert_eq!(change.try_wait().unwrap(), None);
        drop(held);
        assert!(change.wait().unwrap().success());
        let saved = machine.read("home/settings.toml");
        assert!(saved.contains("# mine") && saved.contains("enabled = false"), "{saved}");
    }
}

#[test]
fn files_are_kept_in_the_known_folders_and_a_list_of_paths_has_semicolons() {
    let mut machine = Machine::default();
    machine.write("one/a.dll", "no library");
    machine.write("two words/b.DLL", "no library");
    machine.set(
        "GPUHOST_PLUGIN_PATH",
        format!("{};{}", machine.path("one").display(), machine.path("two words").display()),
    );
    machine.unset("GPUHOST_HOME");
    let doctor =
        machine.gpuhost("doctor --app known-folders").exits(1).says("plugin a").says("plugin b");
    doctor
        .says(r"AppData\Roaming\gpuhost\config\apps\known-folders")
        .says(r"AppData\Local\gpuhost\cache");
}

#[test]
fn exec_finds_a_script_as_the_shell_does() {
    let (mut machine, _) = machine_with(&gpu("Alpha"));
    machine.write("bin/greet.cmd", "@echo on %GPUHOST_DEVICE%\r\n");
    machine.write("local.bat", "@exit 7\r\n");
    let path = std::env::var("PATH").unwrap();
    machine.set("PATH", format!("{};{path}", machine.path("bin").display()));
    machine.gpuhost("exec -- greet").exits(0).says("on alpha");
    machine.gpuhost("exec -- local").exits(7);
}

#[test]
fn a_plugin_finds_a_library_that_is_beside_the_application() {
    let (machine, driver) = machine_with(&gpu("Alpha"));
    let program = machine.write("app/editor.exe", fs::read(built("gpuhost")).unwrap());
    machine
        .write("home/plugins/dependent.dll", fs::read(built("examples/libdependent.so")).unwrap());
    machine.write("app/beside.dll", fs::read(driver.library()).unwrap());
    machine.write("app/beside.dll.json", "{}");
    machine.gpuhost("plugins").exits(0).says("not a library that this machine can load");
    fs::remove_dir_all(machine.path("home/cache/plugins")).unwrap();
    let listed = Ran::of(machine.command(program).arg("plugins")).exits(0);
    assert!(listed.says("dependent").out.matches("running").count() == 3);
}

#[test]
fn an_elevated_process_loads_no_driver_that_a_variable_names() {
    let (mut machine, driver) = machine_with(&gpu("Planted"));
    machine.set("OCL_ICD_FILENAMES", driver.library());
    machine.set("GPUHOST_TEST_ELEVATED", "1");
    assert!(!Listing::of(&machine).ready().contains(&"Planted"));
    assert_eq!(driver.count(LOAD).unwrap(), 0);
}

/// A file that is no program stands in for one that a policy forbids.
#[test]
fn a_worker_that_may_not_start_gets_advice_for_applocker() {
    let (machine, _) = machine_with(&gpu("Alpha"));
    let program = machine.write("app/editor.exe", fs::read(built("gpuhost")).unwrap());
    let files = gpuhost::Host::builder("editor").write_carried_files(machine.path("app")).unwrap();
    let worker = files.iter().find(|file| file.extension().unwrap() == "exe").unwrap();
    fs::write(worker, "forbidden").unwrap();
    Ran::of(machine.command(program).arg("doctor"))
        .exits(1)
        .says("cannot start a worker")
        .says("AppLocker");
}
