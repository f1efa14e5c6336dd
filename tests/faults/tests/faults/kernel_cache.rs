//! Compiled kernels that are damaged, refused, raced for or out of date.

use std::fs;
use std::process::Stdio;

use gpuhost_harness::simulated::{Action, Fault, Installed};
use gpuhost_harness::{Machine, Ran, SEGFAULT};

use crate::stage::{KERNEL, gpu, is_cached, machine_with, records};

const FROM_BINARY: &str = "clCreateProgramWithBinary";

/// A machine with `a.cl`, whose driver has its verdict and an empty journal.
fn verified() -> (Machine, Installed) {
    let (machine, driver) = machine_with(&gpu("Alpha"));
    machine.write("a.cl", KERNEL);
    machine.devices();
    driver.clear_journal().unwrap();
    (machine, driver)
}

#[test]
fn a_damaged_binary_is_never_given_to_the_driver() {
    let (machine, driver) = verified();
    assert!(!is_cached(&machine));
    let damages: [fn(&mut Vec<u8>); 3] =
        [Vec::clear, |it| it.truncate(it.len() / 2), |it| it[200] ^= 1];
    for damage in damages {
        let record = records(&machine, "kernels").remove(0);
        let mut bytes = fs::read(&record).unwrap();
        damage(&mut bytes);
        fs::write(record, bytes).unwrap();
        assert!(!is_cached(&machine));
    }
    // Each of the four builds has loaded only the known answer.
    assert_eq!(driver.count(FROM_BINARY).unwrap(), 4);
    assert!(is_cached(&machine));
}

#[test]
fn a_binary_that_the_driver_rejects_or_dies_of_is_rebuilt() {
    let (machine, driver) = verified();
    assert!(!is_cached(&machine));
    driver.replace_silently(&gpu("Alpha").fault(Fault::reject_binaries())).unwrap();
    assert!(!is_cached(&machine));
    driver.replace_silently(&gpu("Alpha").fault(Fault::crash_on_binaries())).unwrap();
    // It dies of the known answer's, which the next verdict does without, and then of the program's.
    for _ in 0..2 {
        machine.gpuhost("build a.cl").exits(1).says(SEGFAULT);
    }
    assert!(!is_cached(&machine));
}

#[test]
fn processes_that_build_at_once_compile_once() {
    let (machine, driver) = verified();
    let slow =
        Fault::at("clCreateProgramWithSource", Action::Delay(std::time::Duration::from_secs(1)));
    driver.replace_silently(&gpu("Alpha").fault(slow)).unwrap();
    let build = |_| machine.gpuhost_command("build a.cl").stdout(Stdio::null()).spawn().unwrap();
    for mut process in [(); 5].map(build) {
        assert!(process.wait().unwrap().success());
    }
    assert_eq!(driver.count("clCreateProgramWithSource").unwrap(), 1);
}

/// What `a.cl` writes, with `header` in a folder whose name has spaces.
fn result_with(machine: &Machine, header: &str) -> f32 {
    machine.write("my include files/value.h", header);
    machine.write(
        "a.cl",
        "#include <value.h>\n__kernel void k(__global float *z, float by) { *z = VALUE * by; }",
    );
    let mut command =
        machine.gpuhost_command("run a.cl --kernel k --global 1 --out z=z.npy --set by=0.5");
    Ran::of(command.args(["-I", "my include files", "--device", "alpha"])).exits(0);
    f32::from_le_bytes(*fs::read(machine.path("z.npy")).unwrap().last_chunk().unwrap())
}

#[test]
fn a_changed_header_in_a_folder_with_spaces_is_compiled_again() {
    let (machine, _) = verified();
    assert_eq!(result_with(&machine, "#define VALUE 2.5f"), 1.25);
    assert_eq!(result_with(&machine, "#define VALUE 3.5f"), 1.75);
}

#[test]
#[cfg(unix)]
fn a_locale_with_decimal_commas_changes_no_result() {
    let (mut machine, _) = verified();
    // Made here, since few machines have one installed. `localedef` warns of the missing parts.
    machine.write(
        "comma.def",
        "LC_NUMERIC\ndecimal_point \",\"\nthousands_sep \"\"\ngrouping -1\nEND LC_NUMERIC\n",
    );
    Ran::of(machine.command("localedef").args(["-c", "-i", "./comma.def", "./comma"]));
    machine.set("LOCPATH", machine.path(""));
    machine.set("LC_ALL", "comma");
    Ran::of(machine.command("locale").arg("decimal_point")).says(",");
    assert_eq!(result_with(&machine, "#define VALUE 2.5f"), 1.25);
}
