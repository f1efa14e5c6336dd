//! The kernel cache between processes, judged by what the driver is asked to compile.

use std::fs;
use std::path::PathBuf;

use gpuhost_harness::simulated::{Device, Fault, Installed, Scenario};
use gpuhost_harness::{Machine, Ran};

const BUILD: &str = "build main.cl --json";

struct Project {
    machine: Machine,
    driver: Installed,
}

fn alpha() -> Scenario {
    Scenario::with_devices([Device::gpu("Alpha")])
}

impl Project {
    fn new(scenario: &Scenario) -> Self {
        let machine = Machine::default();
        machine.write(
            "main.cl",
            "#include \"parts/outer.h\"\n__kernel void get(__global int *x) { *x = VALUE; }",
        );
        machine.write("parts/outer.h", "#include \"inner.h\"");
        machine.write("parts/inner.h", "#define VALUE 1");
        Project { driver: machine.add_driver("acme", scenario), machine }
    }

    /// How many programs the driver compiles during `work`, not counting its verification.
    fn compiles(&self, work: impl FnOnce()) -> usize {
        self.machine.devices();
        self.driver.clear_journal().unwrap();
        work();
        self.driver.count("clCreateProgramWithSource").unwrap()
    }

    /// Whether a build in a new process compiles, by its own word and the driver's.
    fn rebuilds(&self, flags: &str) -> bool {
        let mut cached = false;
        let count = self.compiles(|| {
            let ran = self.machine.gpuhost(&format!("{BUILD} {flags}")).exits(0);
            assert_eq!(ran.err, "");
            cached = ran.json()["builds"][0]["cached"] == true;
        });
        assert_eq!(count, usize::from(!cached));
        !cached
    }

    fn entries(&self) -> Vec<PathBuf> {
        fs::read_dir(self.machine.path("home/cache/kernels"))
            .unwrap()
            .map(|it| it.unwrap().path())
            .collect()
    }
}

#[test]
fn a_second_process_compiles_nothing_until_a_nested_header_an_option_or_the_driver_changes() {
    let project = Project::new(&alpha());
    assert!(project.rebuilds("") && !project.rebuilds(""));
    project.machine.write("parts/inner.h", "#define VALUE 2");
    assert!(project.rebuilds("") && !project.rebuilds(""));
    project.machine.gpuhost("run main.cl --kernel get --global 1 --out x=x.npy").exits(0);
    assert!(fs::read(project.machine.path("x.npy")).unwrap().ends_with(&2i32.to_ne_bytes()));
    project.machine.write("parts/inner.h", "#define VALUE 1");
    assert!(!project.rebuilds(""));

    assert!(
        project.rebuilds("--options -cl-mad-enable")
            && !project.rebuilds("--options -cl-mad-enable")
    );
    assert!(project.rebuilds("-D EXTRA"));
    project
        .driver
        .update(&Scenario::with_devices([Device::gpu("Alpha").driver_version("2.0")]))
        .unwrap();
    assert!(project.rebuilds(""));
}

#[test]
fn an_entry_that_is_damaged_or_rejected_is_rebuilt_silently() {
    let project = Project::new(&alpha());
    assert!(project.rebuilds(""));
    let entry = project.entries().pop().unwrap();
    let whole = fs::read(&entry).unwrap();
    let mut altered = whole.clone();
    altered[whole.len() / 2] ^= 1;
    for damaged in [&[], &whole[..whole.len() / 2], &altered] {
        fs::write(&entry, damaged).unwrap();
        assert!(project.rebuilds(""));
        // The one binary is that of the known answer.
        assert_eq!(project.driver.count("clCreateProgramWithBinary").unwrap(), 1);
    }
    assert!(!project.rebuilds(""));
    project.driver.replace_silently(&alpha().fault(Fault::reject_binaries().from_call(2))).unwrap();
    assert!(project.rebuilds(""));
}

#[test]
fn eight_racing_processes_on_two_identical_cards_compile_once() {
    let twins = [1, 2].map(|bus| Device::gpu("Alpha").pci(0, bus, 0, 0));
    let project = Project::new(&Scenario::with_devices(twins));
    let build = || {
        let builds = Ran::of(&mut project.machine.gpuhost_command(BUILD)).exits(0).json();
        assert_eq!(builds["builds"].as_array().unwrap().len(), 2);
    };
    let race = || std::thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(build))));
    assert_eq!(project.compiles(race), 1);
    assert_eq!(project.entries().len(), 1);
}

#[test]
fn the_cache_drops_the_least_recently_used_at_its_limit_and_can_be_cleared() {
    let mut project = Project::new(&alpha());
    assert!(project.rebuilds("") && project.rebuilds("-D EXTRA") && !project.rebuilds(""));
    let usage = project.machine.gpuhost("cache --json").exits(0).json();
    assert_eq!(usage["entries"], 2);
    let limit = usage["bytes"].as_u64().unwrap() * 5 / 4;
    project.machine.set("GPUHOST__KERNEL_CACHE_SIZE", format!("{limit}B"));
    assert!(
        project.rebuilds("--options -cl-mad-enable")
            && !project.rebuilds("")
            && project.rebuilds("-D EXTRA")
    );

    project.machine.gpuhost("cache").exits(0).says("2 compiled programs");
    project.machine.gpuhost("cache clear").exits(0).says("0 compiled programs");
    assert!(project.rebuilds(""));
}

#[test]
fn forty_programs_that_are_used_in_turn_stay_loaded() {
    let fault = gpuhost_harness::simulated::Action::Segfault;
    Machine::inside(
        || crate::machines::with_fault(Fault::at("clBuildProgram", fault)),
        |machine| {
            let host = crate::machines::host();
            let gpu = crate::machines::lease(&host, "alpha");
            let build = |number| gpu.build(&*format!("kernel void k{number}() {{}}")).unwrap();
            (0..40).for_each(|number| drop(build(number)));
            machine.write("armed", "");
            assert!((0..40).all(|number| build(number).kernel(&format!("k{number}")).is_ok()));
        },
    );
}
