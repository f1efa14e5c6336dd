//! Building programs: from several files and headers, with logs, and in the background.

use gpuhost::ErrorKind::{BuildFailed, Invalid, Io};
use gpuhost::Source;
use gpuhost_harness::simulated::{Device, Scenario};
use gpuhost_harness::{Machine, eventually};

use crate::machines::*;

pub fn write(path: &str, text: &str) {
    std::fs::create_dir_all(std::path::Path::new(path).parent().unwrap()).unwrap();
    std::fs::write(path, text).unwrap();
}

#[test]
fn a_program_comes_from_files_headers_folders_defines_and_options_and_keeps_its_warnings() {
    on_each_driver(|gpu| {
        write(
            "my kernels/first.cl",
            "\u{feff}#include \"near.h\"\r\n#include <far.h>\r\n#warning mind the gap\r\n",
        );
        write("my kernels/near.h", "#pragma once\n#define NEAR 1");
        write("more headers/far.h", "#include \"memory.h\"\n#define FAR 20\n");
        let kernel = "__kernel void sum(__global int *out) { *out = NEAR + FAR + MEMORY + DEFINED + OPTION; }";
        let source = Source::new().file("my kernels/first.cl").unwrap().text("second.cl", kernel);
        let source = source.include_folder("more headers").header("memory.h", "#define MEMORY 300");
        let source =
            source.define("DEFINED", "(2000 + 2000)").options("-cl-mad-enable -D OPTION=50000");

        let (program, out) = (gpu.build(&source).unwrap(), gpu.buffer::<i32>(1).unwrap());
        program.kernel("sum").unwrap().launch(1, (&out,)).unwrap();
        assert_eq!(out.download().unwrap(), [54321]);
        // rusticl's compiler gives no warnings.
        let warned = program.log().contains("my kernels/first.cl:3:");
        assert!(warned || gpu.device().platform == "rusticl", "{}", program.log());
        let cached = lease(&host(), gpu.device_id().as_str()).build(&source).unwrap();
        assert_eq!((cached.was_cached(), cached.log()), (true, program.log()));
        fails(program.kernel("Sum"), Invalid, "the program has no kernel `Sum`; it has sum");
    });
}

#[test]
fn a_failed_build_names_the_users_files_and_lines_and_spares_the_context() {
    Machine::inside(with_real_drivers, |_| {
        write(
            "kernels/main.cl",
            "#if 0\n#include \"absent.h\"\n#endif\n#include \"parts/outer.h\"\nint c() { return z; }\n",
        );
        write("kernels/parts/outer.h", "\r\n#include \"inner.h\"\r\nint b() { return y; }\r\n");
        write("kernels/parts/inner.h", "/* A\ncomment */\n\nint a() { return x; }");
        let source = Source::new().define("A", 1).file("kernels/main.cl").unwrap();
        let (source, host) = (source.text("last.cl", "\nint d() { return w; }"), host());
        for driver in REAL_DRIVERS {
            let gpu = lease(&host, driver);
            let error = fails(gpu.build(&source), BuildFailed, "(CL_BUILD_PROGRAM_FAILURE, -11)");
            for place in [
                "kernels/parts/inner.h:4:",
                "kernels/parts/outer.h:3:",
                "kernels/main.cl:5:",
                "last.cl:2:",
            ] {
                assert!(error.log().unwrap().contains(place), "no {place} in {error}");
            }
            let error = fails(gpu.build("\n#include \"absent.h\""), BuildFailed, "source:2:");
            assert!(error.log().unwrap().contains("'absent.h' file not found"));
            fails(
                gpu.build(Source::from(ADD).options("-no-such-option")),
                BuildFailed,
                "no-such-option",
            );
            fails(gpu.build(Source::from(ADD).define("A B", 1)), Invalid, "cannot define \"A B\"");
            fails(gpu.build("").and_then(|it| it.kernel("add")), Invalid, "it has none");
            assert_eq!(add(&gpu).unwrap(), SUM);
        }
        fails(Source::new().file("absent.cl"), Io, "cannot read absent.cl");
    });
}

#[test]
fn a_background_build_reports_each_enabled_device_and_fills_the_cache() {
    let devices = [Device::gpu("Alpha"), Device::gpu("Beta").fp64(false), Device::gpu("Gamma")];
    Machine::inside(
        || simulating(|_| Scenario::with_devices(devices)),
        |_| {
            let (host, source) = (host(), "__kernel void one(__global double *x) { *x = 1; }");
            let [alpha, beta, gamma] =
                ["alpha", "beta", "gamma"].map(|it| host.find_device(it).unwrap().id);
            host.set_device_enabled(&gamma, false).unwrap();
            // It needs no lease, so it goes on while the application works.
            let gpu = lease(&host, "alpha");
            let (mut builds, mut reports) = (host.build_everywhere(source).unwrap(), Vec::new());
            eventually("the builds have finished", || {
                reports.extend(builds.ready());
                builds.is_finished().then_some(())
            });
            reports.sort_by_key(|it| it.device.clone());
            let seen: Vec<_> = reports
                .iter()
                .map(|it| (&it.device, it.total, it.failure.as_ref().map(|it| it.kind())))
                .collect();
            assert_eq!(seen, [(&alpha, 2, None), (&beta, 2, Some(BuildFailed))]);
            assert!(reports[1].log.contains("double"), "{}", reports[1].log);
            assert!(gpu.build(source).unwrap().was_cached());

            host.set_acceleration(false).unwrap();
            let mut builds = host.build_everywhere(source).unwrap();
            assert!(builds.next().is_none() && builds.is_finished());
        },
    );
}

#[test]
#[cfg(unix)]
fn a_folder_whose_name_is_not_utf_8_is_named_as_the_cause() {
    Machine::inside(Machine::with_pocl, |_| {
        let folder = <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(b"caf\xe9");
        let built = lease(&host(), "pocl").build(gpuhost::Source::from(ADD).include_folder(folder));
        fails(built, gpuhost::ErrorKind::Invalid, "its name is not UTF-8");
    });
}

/// No driver that Debian has takes SPIR-V.
#[test]
#[cfg(windows)]
fn a_spir_v_module_builds_and_runs() {
    // kernel void k(global uint *o, uint x) { *o = x + x; }
    const MODULE: &[u32] = &[
        119734787, 65536, 458752, 10, 0, 131089, 4, 131089, 6, 196622, 2, 2, 262159, 6, 1, 107,
        196613, 2, 111, 196613, 3, 120, 131091, 4, 262165, 5, 32, 0, 262176, 6, 5, 5, 327713, 7, 4,
        6, 5, 327734, 4, 1, 0, 7, 196663, 6, 2, 196663, 5, 3, 131320, 8, 327808, 5, 9, 3, 3,
        327742, 2, 9, 2, 4, 65789, 65592,
    ];
    Machine::inside(Machine::with_pocl, |_| {
        let (gpu, source) =
            (lease(&host(), "pocl"), Source::spirv(gpuhost::bytemuck::cast_slice(MODULE)));
        let (program, sum) = (gpu.build(source.unwrap()).unwrap(), gpu.buffer::<u32>(1).unwrap());
        program.kernel("k").unwrap().launch(1, (&sum, 21u32)).unwrap();
        assert_eq!(sum.download().unwrap(), [42]);
    });
}
