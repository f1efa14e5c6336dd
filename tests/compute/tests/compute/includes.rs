//! The driver's compiler does the preprocessing, and no cache outlives a file that it read.

use std::fs;

use gpuhost::{Lease, Source};
use gpuhost_harness::Machine;

use crate::machines::*;
use crate::programs::write;

/// What a program with `text` before its kernel makes of `N`, and whether it was cached.
fn n(gpu: &Lease, source: Source) -> (i32, bool) {
    let source = source.text("kernel.cl", "kernel void k(global int *o) { *o = N; }");
    let (program, out) = (gpu.build(source).unwrap(), gpu.buffer::<i32>(1).unwrap());
    program.kernel("k").unwrap().launch(1, (&out,)).unwrap();
    (out.download().unwrap()[0], program.was_cached())
}

#[test]
fn a_header_that_a_macro_names_is_cached_until_it_changes() {
    on_each_driver(|gpu| {
        let folder = std::env::current_dir().unwrap().join("named");
        let options = format!("-D TEXT(x)=#x -D NAME(x)=TEXT(x) -D DIR={}", folder.display());
        let source = || Source::from("#include NAME(DIR/outer.h)").options(&options);
        write("named/outer.h", "#define INNER NAME(DIR/inner.h)\n#include INNER");
        for value in [7, 8] {
            write("named/inner.h", &format!("#define N {value}"));
            assert_eq!([n(gpu, source()), n(gpu, source())], [(value, false), (value, true)]);
        }
    });
}

#[test]
fn a_header_that_cannot_be_foreseen_is_compiled_each_time() {
    on_each_driver(|gpu| {
        let text = "#define S(x) #x\n#define NAME(x) S(x)\n#include NAME(v/__ENDIAN_LITTLE__/n.h)";
        for value in [1, 2, 2] {
            write("v/1/n.h", &format!("#define N {value}"));
            assert_eq!(n(gpu, text.into()), (value, false));
        }
    });
}

#[test]
fn has_include_sees_files_and_in_memory_headers_come_and_go() {
    on_each_driver(|gpu| {
        let text = "#if __has_include(<n.h>)\n#include <n.h>\n#else\n#define N 1\n#endif";
        let source = || Source::from(text).include_folder("a b");
        assert_eq!(n(gpu, source()), (1, false));
        assert_eq!(n(gpu, source().header("n.h", "#define N 3")), (3, false));
        write("a b/n.h", "#define N 2");
        assert_eq!(n(gpu, source()), (2, false));
        fs::remove_dir_all("a b").unwrap();
        assert_eq!(n(gpu, source()), (1, true));
    });
}

#[test]
fn every_driver_searches_memory_then_beside_then_the_folders_then_the_working_folder() {
    on_each_driver(|gpu| {
        write("own/main.cl", "#include \"outer.h\"");
        write("own/outer.h", "#pragma once\n#include \"middle.h\"\n#include \"outer.h\"");
        write("own/middle.h", "#include \"n.h\"");
        let places = [("own/n.h", 2), ("folder/n.h", 3), ("./n.h", 4)];
        places.iter().for_each(|(path, value)| write(path, &format!("#define N {value}")));
        let source = || Source::new().file("own/main.cl").unwrap().include_folder("folder");
        assert_eq!(n(gpu, source().header("n.h", "#define N 1")).0, 1);
        for (path, value) in places {
            assert_eq!(n(gpu, source()).0, value);
            fs::remove_file(path).unwrap();
        }
    });
}

#[test]
fn characters_in_options_and_bytes_in_literals_are_kept() {
    on_each_driver(|gpu| {
        assert_eq!(
            n(gpu, Source::new().options(r#"-DN='1'+'\n'+sizeof(S) -DS=\"ab\""#)).0,
            49 + 10 + 3
        );
        fs::write("latin.h", b"constant char h[] = \"\xe9\";").unwrap();
        fs::write("latin.cl", b"#include \"latin.h\"\nconstant char c[] = \"\xe9\xe9\";").unwrap();
        let source = Source::new().file("latin.cl").unwrap();
        assert_eq!(n(gpu, source.define("N", "10 * sizeof h + sizeof c")).0, 23);
    });
}

#[test]
fn a_large_header_in_many_branches_counts_once() {
    Machine::inside(Machine::with_pocl, |_| {
        write("./large.h", &format!("{}#define N MODE", "// padding\n".repeat(45_000)));
        let branch = |mode| format!("#if MODE == {mode}\n#include \"large.h\"\n#endif\n");
        let source = Source::from((0..40).map(branch).collect::<String>()).define("MODE", 17);
        assert_eq!(n(&lease(&host(), "pocl"), source).0, 17);
    });
}

#[test]
#[cfg(unix)]
fn a_program_is_cached_for_its_own_variables_whatever_the_terminal_job_or_mask() {
    let mut machine = Machine::with_pocl();
    machine.write("k.cl", "#include <n.h>\nkernel void k(global int *o) { *o = GAIN * N; }");
    let result = |machine: &Machine| {
        let cached =
            machine.gpuhost("build k.cl --json").exits(0).json()["builds"][0]["cached"] == true;
        machine.gpuhost("run k.cl --kernel k --global 1 --out o=o.npy").exits(0);
        (*fs::read(machine.path("o.npy")).unwrap().iter().nth_back(3).unwrap(), cached)
    };
    machine.write("n.h", "#define N 1");
    for gain in [2, 3] {
        machine.set("POCL_EXTRA_BUILD_FLAGS", format!("-DGAIN={gain}"));
        assert_eq!(result(&machine), (gain, false));
    }
    for name in
        ["TMUX_PANE", "SSH_TTY", "SLURM_ARRAY_TASK_ID", "SLURM_JOB_GPUS", "CUDA_VISIBLE_DEVICES"]
    {
        machine.set(name, "7");
    }
    assert_eq!(result(&machine), (3, true));
    // No prefix of PoCL's gives this one away, but its compiler reads it.
    machine.set("LLVM_OVERRIDE_PRODUCER", "1");
    assert_eq!(result(&machine), (3, false));

    fs::remove_file(machine.path("n.h")).unwrap();
    machine.set("POCL_EXTRA_BUILD_FLAGS", "-DGAIN=1 -Ielsewhere");
    for value in [4, 5] {
        machine.write("elsewhere/n.h", format!("#define N {value}"));
        assert_eq!(result(&machine), (value, false));
    }
}
