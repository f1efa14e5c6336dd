//! What runs under plain OpenCL runs here too, and advice names what is really in the way.

use gpuhost::Request;
use gpuhost_harness::simulated::{Action, Fault};
use gpuhost_harness::{Machine, Ran, built, workers_of};

use crate::installation::plug_in;
use crate::stage::{Listing, gpu, machine_with, run, start};

#[test]
fn private_arrays_fit_under_an_unlimited_stack() {
    let machine = Machine::with_pocl();
    machine.write(
        "k.cl",
        "kernel void k(global uint *o) { uint own[4096];
            for (int i = 0; i < 4096; i++) own[i] = i * get_global_id(0);
            barrier(CLK_LOCAL_MEM_FENCE); o[get_global_id(0)] = own[o[get_global_id(0)] + 5]; }",
    );
    let script = "ulimit -s unlimited && exec \"$0\" run k.cl --kernel k --global 512 --local 256 --out o=o.npy";
    Ran::of(machine.command("sh").args(["-c", script]).arg(built("gpuhost"))).exits(0);
}

#[test]
fn local_memory_that_rusticl_overstates_is_not_refused() {
    let mut machine = Machine::default();
    machine.add_real_driver("rusticl");
    machine.set("RUSTICL_ENABLE", "llvmpipe");
    let run_with = |words: usize| {
        let source = format!(
            "kernel void k(global uint *o) {{ local uint all[{words}]; all[o[0]] = 7;
                barrier(CLK_LOCAL_MEM_FENCE); o[0] = all[o[0] / 2]; }}"
        );
        machine.write("k.cl", source);
        machine.gpuhost("run k.cl --kernel k --global 1 --out o=o.npy --device rusticl")
    };
    run_with(5120).exits(0);
    run_with(9000).exits(1).says("of local memory");
}

#[test]
fn the_kernel_takes_a_worker_first_when_memory_runs_out() {
    Machine::inside(Machine::with_pocl, |_| {
        let host = start();
        run(&host, Request::any(), 0);
        let score = |pid| std::fs::read_to_string(format!("/proc/{pid}/oom_score_adj")).ok();
        assert!(
            workers_of(std::process::id()).into_iter().filter_map(score).any(|it| it == "1000\n")
        );
    });
}

#[test]
fn a_folder_that_a_driver_cannot_compile_in_is_named() {
    let mut machine = Machine::with_pocl();
    machine.set("POCL_CACHE_DIR", "/proc/pocl");
    Listing::of(&machine).has_problem("no_device", &["/proc/pocl, which cannot be written"]);

    let mut machine = Machine::default();
    let refusal = Fault::at("clBuildProgram", Action::Error(-11));
    machine.add_driver("amdocl64", &gpu("gfx1030").fault(refusal));
    machine.set("TMPDIR", "/proc");
    Listing::of(&machine).has_problem("build_failed", &["ROCm compiles in /proc", "TMPDIR"]);

    let mut machine = Machine::default();
    machine.add_driver("pocl", &gpu("cpu").fault(Fault::at("clBuildProgram", Action::Error(-11))));
    machine.set("POCL_CACHE_DIR", machine.path("cache"));
    let mounts = format!("a / ext4 rw 0 0\nb {} nfs rw,noexec 0 0\n", machine.path("").display());
    machine.write("proc/self/mounts", mounts);
    Listing::of(&machine).has_problem("build_failed", &["is mounted `noexec`"]);
}

#[test]
fn inside_a_sandbox_the_advice_is_for_the_sandbox() {
    for (file, text, said) in [
        (".flatpak-info", "[Application]", "`flatpak update`"),
        ("etc/os-release", "ID=ubuntu-core", "`snap connections`"),
    ] {
        let mut machine = Machine::default();
        machine.set("SNAP_NAME", "lab");
        plug_in(&machine, "0x10de");
        machine.write(file, text);
        let listing = Listing::of(&machine);
        listing.has_problem("no_driver", &[said]);
        assert!(!listing.0.to_string().contains("apt install"), "{}", listing.0);
    }
}

#[test]
fn error_999_from_making_a_context_names_the_drivers_state() {
    let (machine, _) =
        machine_with(&gpu("Alpha").fault(Fault::at("clCreateContext", Action::Error(999))));
    let listing = Listing::of(&machine);
    listing.has_problem("driver_error", &["the driver is in a state", "after a suspend"]);
    assert!(!listing.0.to_string().contains("out-of-bounds"));
}
