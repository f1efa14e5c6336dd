//! Libraries, drivers and registrations that are missing or wrong.

use std::fs;
#[cfg(unix)]
use std::os::unix::fs::{PermissionsExt, chown, symlink};
#[cfg(unix)]
use std::os::unix::process::CommandExt;

use gpuhost_harness::simulated::{Device, Platform, Scenario, built_library};
use gpuhost_harness::{Machine, Ran, built};

use crate::stage::{Listing, gpu, machine_with};

fn renders_in_software(machine: &Machine, reason: &str) {
    let report = machine.gpuhost("mandelbrot --size 16x16 -o out.npy --json").exits(0).json();
    assert_eq!(report["ran_on"][0], "software");
    assert!(report["fell_back"].as_str().unwrap().contains(reason), "{report}");
}

pub fn plug_in(machine: &Machine, vendor: &str) {
    machine.write("sys/bus/pci/devices/0000:01:00.0/class", "0x030000\n");
    machine.write("sys/bus/pci/devices/0000:01:00.0/vendor", vendor);
}

#[test]
#[cfg(unix)]
fn without_the_opencl_library_work_runs_in_software_and_its_package_is_named() {
    let (mut machine, _) = machine_with(&gpu("Alpha"));
    // The dynamic linker gives up at the first file of that name.
    machine.write("lib/libOpenCL.so.1", "");
    machine.set("LD_LIBRARY_PATH", machine.path("lib"));
    Listing::of(&machine).has_problem("no_library", &["apt install ocl-icd-libopencl1"]);
    renders_in_software(&machine, "the OpenCL library (libOpenCL.so.1) is not installed");
}

#[test]
#[cfg(unix)]
fn without_a_driver_work_runs_in_software_and_a_package_is_named() {
    let machine = Machine::default();
    Listing::of(&machine).has_problem("no_driver", &["apt install pocl-opencl-icd"]);
    renders_in_software(&machine, "no driver is");
}

#[test]
fn without_a_device_work_runs_in_software_and_says_what_to_check() {
    let (machine, _) = machine_with(&Scenario::new().platform(Platform::new("Empty")));
    Listing::of(&machine).has_problem(
        "no_device",
        &["acme", if cfg!(windows) { "Device Manager" } else { "kernel module" }],
    );
    renders_in_software(&machine, "finds no device");
}

#[test]
fn an_icd_file_with_crlf_works_and_a_repeat_counts_once() {
    let (machine, driver) = machine_with(&gpu("Alpha"));
    fs::write(driver.icd(), format!("{}\r\n", driver.library().display())).unwrap();
    assert_eq!(Listing::of(&machine).ready(), ["Alpha"]);

    #[cfg(unix)]
    symlink(machine.vendors(), machine.path("alias")).unwrap();
    let alias = if cfg!(windows) { "etc/OpenCL/vendors/LIBACME.DLL" } else { "alias/libacme.so" };
    machine.write("etc/OpenCL/vendors/again.icd", machine.path(alias).to_str().unwrap());
    let listing = Listing::of(&machine);
    assert_eq!((listing.ready(), listing.problems()), (vec!["Alpha"], &[][..]));
}

#[test]
fn each_bad_icd_file_is_named_with_its_cause() {
    let (machine, driver) = machine_with(&gpu("Alpha"));
    let mut narrow = fs::read(driver.library()).unwrap();
    match narrow.windows(6).position(|it| it == b"PE\0\0\x64\x86").filter(|_| cfg!(windows)) {
        Some(header) => narrow[header + 4..][..2].copy_from_slice(&[0x4c, 0x01]), // The machine.
        None => narrow[4] = 1,                                                    // The ELF class.
    }
    let narrow = machine.write("libnarrow.so", &narrow[..4096]);
    let [absent, loader] = if cfg!(windows) {
        ["error 126", "OpenCL.dll"]
    } else {
        ["No such file", "libOpenCL.so.1"]
    };
    let cases = [
        ("empty", "\n", "is empty"),
        ("missing", "libgone.so.1", absent),
        ("narrow", narrow.to_str().unwrap(), "32-bit"),
        ("circular", loader, "names the OpenCL loader"),
    ];
    for (name, text, _) in cases {
        machine.write(&format!("etc/OpenCL/vendors/{name}.icd"), text);
    }
    let listing = Listing::of(&machine);
    assert_eq!(listing.ready(), ["Alpha"]);
    for (name, _, cause) in cases {
        listing.has_problem("no_driver", &[&format!("driver {name}"), cause]);
    }
}

#[test]
#[cfg(unix)]
fn a_vendors_unregistered_driver_is_used_unless_the_user_narrowed_the_drivers() {
    let mut machine = Machine::default();
    plug_in(&machine, "0x10de\n");
    let folder = machine.path("lib");
    let card = Device::gpu("Card").vendor("NVIDIA Corporation").pci(0, 1, 0, 0);
    Scenario::with_devices([card]).install(&built_library().unwrap(), &folder, "x").unwrap();
    for suffix in ["", ".json"] {
        let to = folder.join(format!("libnvidia-opencl.so.1{suffix}"));
        fs::rename(folder.join(format!("libx.so{suffix}")), to).unwrap();
    }
    machine.set("LD_LIBRARY_PATH", folder);
    assert_eq!(Listing::of(&machine).ready(), [""; 0]);

    machine.unset("OCL_ICD_VENDORS");
    assert_eq!(Listing::of(&machine).ready(), ["Card"]);
    let doctor = machine.gpuhost("doctor").exits(0).says("other programs will not find it");
    doctor.says("echo libnvidia-opencl.so.1 | sudo tee /etc/OpenCL/vendors/nvidia-opencl.icd");

    machine.set("OCL_ICD_FILENAMES", "libnvidia-opencl.so.1");
    machine.gpuhost("doctor").exits(0).says("named only in OCL_ICD_FILENAMES");
}

#[test]
#[cfg(unix)]
fn a_card_without_a_driver_gets_the_package_for_this_distribution() {
    let (mut machine, _) = machine_with(&Scenario::new());
    machine.unset("OCL_ICD_VENDORS");
    plug_in(&machine, "0x1002\n");
    for (release, command) in [
        ("ID=debian", "apt install rocm-opencl-icd"),
        ("ID=rocky\nID_LIKE=\"rhel centos\"", "dnf install rocm-opencl"),
        ("ID=arch", "pacman -S rocm-opencl-runtime"),
    ] {
        machine.write("etc/os-release", release);
        Listing::of(&machine).has_problem("no_driver", &["AMD GPU at 0000:01:00.0", command]);
    }
}

#[test]
#[cfg(unix)]
fn a_device_node_that_is_closed_to_the_user_is_named_with_its_group() {
    let machine = Machine::default();
    let node = machine.write("dev/dri/renderD128", "");
    machine.write("etc/group", "render:x:107:\n");
    // Its owner is refused too, and root, whom nothing refuses, becomes another user.
    fs::set_permissions(&node, fs::Permissions::from_mode(0o060)).unwrap();
    let is_root = chown(&node, Some(0), Some(107)).is_ok();
    fs::set_permissions(machine.path(""), fs::Permissions::from_mode(0o777)).unwrap();
    fs::copy(built("gpuhost"), machine.path("gpuhost")).unwrap();
    // Through a shell, and again if need be: another test's fork may still hold the copy open.
    let ran = gpuhost_harness::eventually("the copy runs", || {
        let mut command = machine.command("sh");
        command.args(["-c", "./gpuhost doctor"]);
        Some(Ran::of(if is_root { command.uid(65534).gid(65534) } else { &mut command }))
            .filter(|ran| ran.code != Some(126))
    });
    let advice = if is_root { "sudo usermod -aG render $USER" } else { "sudo usermod -aG" };
    ran.exits(1).says(&format!("may not open {}", node.display())).says(advice);
}
