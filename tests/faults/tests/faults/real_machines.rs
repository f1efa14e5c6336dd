//! What Intel's, AMD's and NVIDIA's drivers and other distributions' loaders really do.

use std::fs;

use gpuhost::{ErrorKind, Request};
use gpuhost_harness::simulated::{Action, Device, Fault, Platform, Scenario, built_library};
use gpuhost_harness::{Machine, Ran, workers_of};

use crate::stage::*;

const ROCM: &str = "AMD Accelerated Parallel Processing";

fn on(platform: &str, device: Device) -> Scenario {
    Scenario::new().platform(Platform::new(platform).device(device))
}

fn iris() -> Scenario {
    on("Intel(R) OpenCL Graphics", Device::integrated_gpu("Iris").vendor_id(0x8086))
}

#[test]
#[cfg(unix)]
fn a_loaders_own_vendors_folder_is_read_so_that_a_bad_driver_fails_alone() {
    let (mut machine, own) = (Machine::default(), tempfile::tempdir_in("/tmp").unwrap());
    let usual = b"/etc/OpenCL/vendors";
    let mut loader = fs::read("/usr/lib/x86_64-linux-gnu/libOpenCL.so.1").unwrap();
    while let Some(at) = loader.windows(usual.len()).position(|bytes| bytes == usual) {
        loader[at..][..usual.len()]
            .copy_from_slice(format!("{:/<19}", own.path().display()).as_bytes());
    }
    machine.write("lib/libOpenCL.so.1", loader);
    let bad = gpu("Bad").fault(Fault::at_load(Action::Segfault));
    for (name, scenario) in [("good", gpu("Good")), ("bad", bad)] {
        scenario.install(&built_library().unwrap(), own.path(), name).unwrap();
    }
    machine.set("LD_LIBRARY_PATH", machine.path("lib"));
    machine.unset("OCL_ICD_VENDORS");
    let listing = Listing::of(&machine);
    assert_eq!(listing.ready(), ["Good"]);
    listing.has_problem("crashed", &["driver bad"]);
}

#[test]
fn a_verdict_is_kept_when_a_variable_changes_unless_the_driver_can_read_it() {
    let (mut machine, driver) = machine_with(&gpu("Alpha"));
    let library = [fs::read(driver.library()).unwrap(), b"ACME_TURBO\0KNOB_\0".into()].concat();
    fs::write(driver.library(), library).unwrap();
    machine.devices();
    for (name, is_asked_again) in [
        ("APPIMAGE_MOUNT_POINT", false),
        ("TMPDIR", false),
        ("SLURM_JOB_GPUS", true),
        ("ROC_ENABLE_PRE_VEGA", true),
        ("ACME_TURBO", true),
        ("KNOB_SEVEN", true),
    ] {
        driver.clear_journal().unwrap();
        machine.set(name, "/tmp");
        machine.devices();
        assert_eq!(driver.count("load").unwrap() > 0, is_asked_again, "{name}");
    }
}

#[test]
#[cfg(unix)]
fn a_library_path_counts_by_the_libraries_that_it_leads_to() {
    let (mut machine, driver) = machine_with(&gpu("Alpha"));
    machine.write("k.cl", "kernel void k(global int *o) { *o = 1; }");
    let mut loader = fs::read("/usr/lib/x86_64-linux-gnu/libOpenCL.so.1").unwrap();
    let mut mounts = 0;
    // As an AppImage that brings its own loader. Returns whether anything was compiled.
    let mut launch = |loader: &[u8], other_file: &str| {
        mounts += 1;
        let folder = format!("mount{mounts}");
        let library = machine.write(&format!("{folder}/libOpenCL.so.1"), loader);
        fs::File::open(library).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        machine.write(&format!("{folder}/{other_file}"), "");
        for name in ["APPDIR", "LD_LIBRARY_PATH"] {
            machine.set(name, machine.path(&folder));
        }
        driver.clear_journal().unwrap();
        machine.gpuhost("run k.cl --kernel k --global 1 --out o=o.npy").exits(0);
        fs::remove_dir_all(machine.path(&folder)).unwrap();
        driver.count("clCreateProgramWithSource").unwrap() > 0
    };
    assert!(launch(&loader, "icon.png"));
    assert!(!launch(&loader, "icon.png") && !launch(&loader, "another.png"));
    assert!(launch(&loader, "libnew.so"), "a driver may look for any library");
    loader.push(0);
    assert!(launch(&loader, "icon.png"), "a library that the driver loads has changed");
}

#[test]
fn only_intels_integrated_gpus_work_in_the_applications_memory() {
    Machine::inside(Machine::default, |machine| {
        let vendors = [("Iris", 0x8086), ("Radeon", 0x1002), ("Mali", 0x13b5)];
        let devices = vendors.map(|(name, id)| Device::integrated_gpu(name).vendor_id(id));
        machine.add_driver("acme", &Scenario::with_devices(devices));
        let host = start();
        let shares = vendors.map(|(name, _)| host.find_device(name).unwrap().info.shares_memory);
        assert_eq!(shares, [true, false, false]);
    });
}

#[test]
fn a_reset_that_no_poll_reports_is_noticed_long_before_the_hang_timeout() {
    Machine::inside(Machine::default, |machine| {
        let reset = once_armed(machine, Fault::at("clEnqueueNDRangeKernel", Action::Reset));
        machine.add_driver("intel", &iris().fault(reset));
        let host = start();
        let gpu = host.lease(Request::any()).unwrap();
        let kernel = gpu.build("kernel void k(void) {}").unwrap().kernel("k").unwrap();
        machine.write("armed", "");
        let why = kernel.launch(1, ()).unwrap().wait().unwrap_err();
        drop(gpu);
        assert_eq!(why.kind(), ErrorKind::DeviceLost);
        assert!(why.advice().unwrap().contains("was probably reset"), "{why:?}");
        assert!(run(&host, Request::any(), 1).fell_back.is_none());
    });
}

#[test]
fn a_build_that_runs_out_of_resources_fails_with_its_log_and_spares_the_context() {
    Machine::inside(Machine::default, |machine| {
        let refusal = once_armed(machine, Fault::at("clBuildProgram", Action::FailAfterwards(-5)));
        machine.add_driver("intel", &iris().fault(refusal));
        let gpu = start().lease(Request::any()).unwrap();
        gpu.buffer::<u8>(1).unwrap();
        machine.write("armed", "");
        let error = gpu.build("#warning too much\nkernel void k(void) {}").unwrap_err();
        assert_eq!(error.kind(), ErrorKind::BuildFailed);
        assert!(
            error.message().contains("local memory") && error.log().unwrap().contains("too much")
        );
        assert_eq!(triple(&gpu, &[1]).unwrap(), [3]);
    });
}

#[test]
fn an_fpga_emulator_ranks_below_the_cpu() {
    let emulator = Device::gpu("Intel(R) FPGA Emulation Device").type_bits(Device::ACCELERATOR);
    let (machine, _) =
        machine_with(&on("Intel(R) FPGA Emulation Platform", emulator.compute_units(999)));
    machine.add_driver("cpu", &on("Intel(R) OpenCL", Device::cpu("Core").compute_units(1)));
    assert_eq!(Listing::of(&machine).selected()["name"], "Core");
}

#[test]
fn a_rocm_card_is_found_and_denied_by_either_name_and_keeps_its_id() {
    let (machine, _) = machine_with(&on(ROCM, Device::rocm("gfx1030", "AMD Radeon RX 6800")));
    for name in ["Radeon", "gfx1030"] {
        let chosen = machine.gpuhost(&format!("use {name}")).exits(0);
        chosen.says("AMD Radeon RX 6800 (gfx1030) (amd-app-gfx1030-0)");
    }
    for pattern in ["^gfx1030$", "Radeon RX"] {
        machine.write("home/settings.toml", format!("[[deny]]\nname = '{pattern}'"));
        assert_eq!(machine.device("gfx1030")["state"], "denied");
    }
}

#[test]
fn rocm_outranks_mesa_on_one_card_and_its_apu_does_not_outrank_a_discrete_card() {
    let mesa = Device::gpu("AMD Radeon (radeonsi, navi21)").vendor_id(0x1002).compute_units(60);
    let (machine, _) = machine_with(&on("rusticl", mesa));
    machine.add_driver("rocm", &on(ROCM, Device::rocm("gfx1030", "Radeon").compute_units(30)));
    machine.add_driver("apu", &on(ROCM, Device::rocm("gfx90c:xnack-", "Vega").compute_units(999)));
    assert_eq!(Listing::of(&machine).selected()["name"], "gfx1030");
    assert_eq!(machine.device("gfx90c:xnack-")["integrated"], true);
}

#[test]
fn a_rocm_that_makes_no_queue_is_broken_and_not_busy() {
    let no_queue = Fault::at("clCreateCommandQueue", Action::Error(-6));
    let (machine, _) = machine_with(&on(ROCM, Device::rocm("gfx1030", "Radeon")).fault(no_queue));
    Listing::of(&machine).has_problem("driver_error", &["making a queue", "reinstall ROCm"]);
}

#[test]
fn a_card_in_exclusive_mode_is_free_as_soon_as_its_lease_ends() {
    Machine::inside(Machine::default, |machine| {
        machine.add_driver(
            "nvidia",
            &on("NVIDIA CUDA", Device::gpu("Card").vendor_id(0x10de).exclusive(true)),
        );
        machine.write("a.cl", "kernel void k(void) {}");
        let other = "run a.cl --kernel k --global 1 --device card";
        let host = start();
        let gpu = host.lease(Request::any()).unwrap();
        assert!(gpu.device().exclusive && triple(&gpu, &[1]).unwrap() == [3]);
        let waiter = std::thread::scope(|scope| {
            let waiter = scope.spawn(|| machine.gpuhost(other));
            gpuhost_harness::eventually("it waits", || {
                (host.leases().unwrap().len() == 2).then_some(())
            });
            drop(gpu);
            waiter.join().unwrap()
        });
        waiter.exits(0);
        assert!(run(&host, Request::any(), 0).fell_back.is_none());
        assert_eq!(workers_of(std::process::id()), [0; 0]);
    });
}

#[test]
#[cfg(unix)]
fn a_program_under_a_lease_sees_no_other_vendors_card() {
    let (machine, _) = machine_with(&iris());
    machine.add_driver(
        "nvidia",
        &on("NVIDIA CUDA", Device::gpu("GeForce").vendor_id(0x10de).uuid([1; 16])),
    );
    let masks = |device: &str| {
        let mut command = machine.gpuhost_command(&format!("exec --device {device} -- sh -c"));
        Ran::of(command.arg("echo [${CUDA_VISIBLE_DEVICES-all}] [${ROCR_VISIBLE_DEVICES-all}]")).out
    };
    assert_eq!(masks("Iris"), "[] []\n");
    assert_eq!(masks("GeForce"), "[GPU-01010101-0101-0101-0101-010101010101] []\n");
}
