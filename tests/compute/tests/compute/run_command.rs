//! The commands `run` and `build`, with files that NumPy writes and reads.

use gpuhost_harness::{Machine, Ran};

use crate::machines::*;

const KERNELS: &str = "\u{feff}typedef float real;\r
__kernel void axpy(float alpha, __global const float *x, __global float *y, __global float *z) {\r
    size_t i = get_global_id(0);\r
    z[i] = alpha * x[i] + y[i];\r
    y[i] = -y[i];\r
}\r
__kernel void mixed(real gain, int2 pair, __local int *tile, __global real *out, __global int2 *pairs) {\r
    tile[0] = pair.y;\r
    out[get_global_id(0)] = gain * tile[0];\r
    pairs[get_global_id(0)] = pair;\r
}\r
";
const AXPY: &str = "run k.cl --kernel axpy --global 24 --in y=y.npy";

pub fn numpy(machine: &Machine, script: &str) {
    let script =
        format!("import numpy as np\nx = np.arange(24, dtype='f4').reshape(2, 3, 4)\n{script}");
    Ran::of(machine.command("/usr/bin/python3").args(["-c", &script])).exits(0);
}

fn prepared(machine: Machine) -> Machine {
    machine.write("k.cl", KERNELS);
    numpy(&machine, "np.save('x', x); np.save('y', x + 1)");
    machine
}

#[test]
#[cfg(unix)]
fn every_order_and_version_of_a_numpy_file_gives_the_same_result() {
    let machine = prepared(Machine::with_pocl());
    numpy(
        &machine,
        "
np.save('fortran', np.asfortranarray(x)); np.save('big', x.astype('>f4'))
np.save('both', np.asfortranarray(x.astype('>f4')))
for v in 2, 3:
    with open(f'v{v}.npy', 'wb') as file: np.lib.format.write_array(file, x, version=(v, 0))",
    );
    let names = ["x", "fortran", "big", "both", "v2", "v3"];
    for name in names {
        machine
            .gpuhost(&format!("{AXPY} --set alpha=2.5 --in x={name}.npy --out z={name}-z.npy"))
            .exits(0);
    }
    numpy(
        &machine,
        &format!(
            "
for name in {names:?}:
    z = np.load(name + '-z.npy')
    assert z.dtype == 'f4' and np.array_equal(z, (3.5 * x + 1).ravel()), name"
        ),
    );
}

#[test]
#[cfg(unix)]
fn shapes_vectors_typedefs_scratch_and_files_changed_in_place_work_on_each_driver() {
    let machine = prepared(with_real_drivers());
    for driver in REAL_DRIVERS {
        let flags = format!(
            "--device {driver} --json --set alpha=-1 --in x=x.npy --out y=y.npy --out z=z.npy --shape z=4,6"
        );
        let report = machine.gpuhost(&format!("{AXPY} {flags}")).exits(0).json();
        assert!(report["fell_back"].is_null() && report["ran_on"].as_array().unwrap().len() == 1);
        let flags = "--set gain:f32=0.5 --set pair=3,-4 --scratch tile=1KiB --out out:f32=out.npy --out pairs=pairs.npy";
        machine
            .gpuhost(&format!(
                "run k.cl --device {driver} --kernel mixed --global 3 --local 1 {flags}"
            ))
            .exits(0);
        numpy(&machine, "
assert np.array_equal(np.load('z.npy'), np.ones((4, 6))) and np.array_equal(np.load('y.npy'), -x - 1)
assert np.load('out.npy').tolist() == [-2] * 3 and np.load('pairs.npy').tolist() == [[3, -4]] * 3
np.save('y', x + 1)");
    }
}

#[test]
#[cfg(unix)]
fn a_wrong_call_names_its_cause_and_leaves_the_old_output() {
    let machine = prepared(Machine::with_pocl());
    numpy(
        &machine,
        "
np.save('double', x.astype('f8')); np.save('dates', x.astype('M8[s]')); np.savez('zip', a=x, b=x)
open('short.npy', 'wb').write(open('x.npy', 'rb').read()[:-1])",
    );
    machine.write("z.npy", "the old output");
    let files = || std::fs::read_dir(machine.path("")).unwrap().count();
    machine.devices();
    let before = files();
    for (flags, words) in [
        (
            "--set alpha=1 --in x=double.npy",
            "it takes float32, and double.npy holds float64\n  help: Save the array with `.astype(np.float32)`",
        ),
        ("--set alpha=1 --in x=dates.npy", "dates.npy holds '<M8[s]'"),
        ("--set alpha=1 --in x=zip.npz", "zip.npz has no array `x`; it has a, b"),
        ("--set alpha=1 --in x=short.npy", "takes 96 bytes, and it has 95"),
        ("--set alpha=1 --in x=absent.npy", "cannot read absent.npy"),
        ("--set alpha=2,5 --in x=x.npy", "a decimal point is `.`"),
        ("--set alpha=1e40 --in x=x.npy", "\"1e40\" is not a number of the type f32"),
        ("--set Alpha=1 --in x=x.npy", "has no parameter `Alpha`; it has alpha, x, y, z"),
        ("--in x=x.npy", "give it with --set alpha=VALUE"),
        ("--set alpha=1 --in x=x.npy --local 5", "size 5 does not divide the grid's 24"),
        ("--set alpha=1 --in x=x.npy --shape z=0x18", "give whole numbers"),
        ("--set alpha=1 --in x=x.npy --out y=absent/y.npy", "cannot write absent/y.npy"),
        ("--set alpha=1 --in x=x.npy --device software", "cannot run a kernel"),
    ] {
        let ran = machine.gpuhost(&format!("{AXPY} --out z=z.npy {flags}")).says(words);
        assert!(matches!(ran.code, Some(1 | 2)), "{ran:?}");
    }
    machine.write("spin.cl", "__kernel void spin(__global volatile int *z) { while (*z == 0); }");
    machine.gpuhost("build spin.cl").exits(0);
    machine
        .gpuhost("run spin.cl --kernel spin --global 1 --out z=z.npy --timeout 1s")
        .exits(1)
        .says("no progress for 1s");
    assert_eq!((machine.read("z.npy").as_str(), files()), ("the old output", before + 1));
}

#[test]
#[cfg(unix)]
fn an_output_keeps_the_link_and_the_permissions_of_the_file_that_it_replaces() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let machine = prepared(Machine::with_pocl());
    let private = machine.write("results/private.npy", "");
    std::fs::set_permissions(&private, PermissionsExt::from_mode(0o600)).unwrap();
    symlink(&private, machine.path("z.npy")).unwrap();
    let flags = format!("{AXPY} --set alpha=0 --in x=x.npy --out z=z.npy");
    machine
        .gpuhost(&format!("{flags} --out y=results/private.npy"))
        .says("that file is written twice");
    machine.gpuhost(&flags).exits(0);
    numpy(&machine, "assert np.load('results/private.npy')[23] == 24");
    assert_eq!(private.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
#[cfg(unix)]
fn build_reports_each_device_with_its_log_and_fails_if_any_does() {
    let machine = with_real_drivers();
    machine.write("k.cl", "\n__kernel void one(__global double *x) { *x = 1; }");
    let builds =
        machine.gpuhost("build k.cl --json").exits(1).json()["builds"].as_array().unwrap().clone();
    assert_eq!(builds.iter().map(|it| it["ok"] == true).collect::<Vec<_>>(), [true, true, false]);
    assert!(builds[2]["log"].as_str().unwrap().contains("k.cl:2:"), "{builds:?}");
    machine.gpuhost("build k.cl --device pocl").exits(0).says("ok, from the cache");

    let bare = Machine::default();
    bare.write("k.cl", ADD);
    bare.gpuhost("build k.cl").exits(1).says("there is no device to build on");
    bare.gpuhost("run k.cl --kernel add --global 1").exits(1).says("driver");
}
