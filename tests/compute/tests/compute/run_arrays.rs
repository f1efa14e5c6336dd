//! `run` takes arrays as people have them, and shows what a kernel prints.

use gpuhost_harness::{Machine, Ran, built};

use crate::machines::*;
use crate::run_command::numpy;

const KERNELS: &str = "
    typedef double real;
    typedef struct { char tag; float weight; } item;
    typedef struct { float re, im; } pair;
    kernel void structs(global pair *v) { v[get_global_id(0)].re += 1; }
    typedef struct { float only; } single;
    kernel void singles(global single *v) { v[get_global_id(0)].only += 1; }
    struct incomplete;
    kernel void unknown(global struct incomplete *v) {}
    kernel void triples(global float3 *v) { v[get_global_id(0)] += (float3)(1, 2, 3); }
    kernel void pairs(global float2 *v) { v[get_global_id(0)] = v[get_global_id(0)].yx; }
    kernel void items(global item *v) { v[get_global_id(0)].weight += v[get_global_id(0)].tag; }
    kernel void bytes(global char *v) { v[get_global_id(0)] += 1; }
    kernel void floats(read_only image2d_t from, sampler_t s, write_only image2d_t v) {
        int2 at = (int2)(get_global_id(0), get_global_id(1));
        write_imagef(v, at, read_imagef(from, s, at + (int2)(1, 0)));
    }
    kernel void integers(read_only image2d_t from, write_only image2d_t v) {
        int2 at = (int2)(get_global_id(0), get_global_id(1));
        write_imageui(v, at, read_imageui(from, at) + 1);
    }
    kernel void reals(global real *v, real x) { v[get_global_id(0)] = x; }";

fn prepared(script: &str) -> Machine {
    let machine = Machine::with_pocl();
    machine.write("k.cl", KERNELS);
    numpy(&machine, script);
    machine
}

fn run(machine: &Machine, kernel: &str, flags: &str) -> Ran {
    machine.gpuhost(&format!("run k.cl --kernel {kernel} --global 4 --out v=out.npy {flags}"))
}

#[test]
fn records_complex_numbers_text_booleans_and_archives_are_read_and_written_back() {
    let machine = prepared(
        "
rows = x.ravel()[:12].reshape(4, 3); np.save('rows', rows); np.save('padded', x.ravel()[:16].reshape(4, 4))
np.save('xyz', rows.view([(it, 'f4') for it in 'xyz']).astype([(it, '>f4') for it in 'xyz']))
np.save('single', np.zeros(4, [('only', 'f4')]))
np.save('complex', np.array([1 + 2j] * 4, 'c8'))
np.save('items', np.array([(2, 0.5)] * 4, np.dtype([('tag', 'i1'), ('weight', 'f4')], align=True)))
np.save('text', np.array(b'HAL0')); np.save('flags', np.array([True, False] * 2))
np.save('titled', np.array([(1, 2)] * 4, [(('x', 's0'), 'f4'), (('y', 's1'), 'f4')]))
np.save('latin', np.array([(1, 2)] * 4, [('gr\\xf6\\xdfe', 'f4'), ('b', 'f4')]))
np.save('greek', np.array([(1, 2)] * 4, [('\\u03b1', 'f4'), ('\\u03b2', 'f4')]))
np.savez('weights', **{'dense/kernel:0': rows, 'dense/bias:0': rows + 1})
np.savez('one', rows); np.savez_compressed('many', v=rows, w=rows + 1)",
    );
    let rows = "np.array_equal(out, np.load('rows.npy') + [1, 2, 3])";
    for (kernel, flags, holds) in [
        ("triples", "--shape v=4,3", "out.tolist() == [[1, 2, 3]] * 4"),
        ("triples", "--in v=rows.npy", rows),
        ("triples", "--in v=one.npz", rows),
        ("triples", "--in v=many.npz", rows),
        ("triples", "--in v=many.npz:w", "out[3].tolist() == [11, 13, 15]"),
        ("triples", "--in v=padded.npy", "out[3, :3].tolist() == [13, 15, 17]"),
        ("triples", "--in v=xyz.npy", "out['z'].ravel().tolist() == [5, 8, 11, 14]"),
        ("triples", "--in v=weights.npz:dense/kernel:0", rows),
        ("pairs", "--in v=titled.npy", "out['x'][0] == 2 and out['s1'][0] == 1"),
        ("pairs", "--in v=latin.npy", r"out['gr\xf6\xdfe'][0] == 2"),
        ("pairs", "--in v=greek.npy", r"out['\u03b1'][0] == 2"),
        ("structs", "--in v:f32=complex.npy", "out.tolist() == [2 + 2j] * 4"),
        ("pairs", "--in v=complex.npy", "out.tolist() == [2 + 1j] * 4"),
        ("items", "--in v=items.npy", "out['weight'].tolist() == [2.5] * 4"),
        ("singles", "--in v=single.npy", "out['only'].tolist() == [1] * 4"),
        ("bytes", "--in v=text.npy", "out.item() == b'IBM1'"),
        ("bytes", "--in v=flags.npy", "out.tolist() == [2, 1, 2, 1]"),
        ("reals", "--set x=2.5", "out.dtype == 'f8' and out.tolist() == [2.5] * 4"),
    ] {
        assert_eq!(run(&machine, kernel, flags).exits(0).err, "");
        numpy(&machine, &format!("out = np.load('out.npy'); assert {holds}, out"));
    }
}

#[test]
fn what_a_kernel_would_misread_is_refused() {
    let machine = prepared(
        "
np.save('flat', x.ravel()[:12]); np.save('wide', np.zeros(4, 'c16'))
np.save('empty', np.zeros((0, 2), 'f4')); np.save('doubles', np.zeros(4, [('a', 'f8')]))
np.save('packed', np.zeros(8, [('tag', 'i1'), ('weight', 'f4')]))
np.save('xyz', np.zeros(4, [(it, 'f4') for it in 'xyz']))",
    );
    for (kernel, flags, words) in [
        ("triples", "--in v=flat.npy", "a vector of three takes the room of four"),
        ("triples", "--shape v=12", "a vector of three takes the room of four"),
        ("pairs", "--in v=wide.npy", "it takes float32, and wide.npy holds '<c16'"),
        ("pairs", "--in v=xyz.npy", "it takes [f32; 2], and xyz.npy holds"),
        ("pairs", "--in v=empty.npy", "empty.npy is empty"),
        (
            "structs",
            "--in v=wide.npy",
            "no field of it has over 4 bytes, and wide.npy holds float64",
        ),
        ("structs", "--in v=doubles.npy", "no field of it has over 4 bytes"),
        ("items", "--in v=packed.npy", "each value takes 8 bytes, and packed.npy has 5"),
        ("reals", "--set x:f32=2.5", "it is of the type f64, not f32"),
        ("reals", "--set x=1 --in v=flat.npy", "it takes float64, and flat.npy holds float32"),
    ] {
        run(&machine, kernel, flags).exits(2).says(words);
    }
}

#[test]
fn an_archive_is_never_replaced_by_one_array() {
    let machine = prepared("np.savez('d', v=np.ones(8, 'f4'), labels=np.arange(9))");
    for output in ["d.npz", "d.npz:v"] {
        let words = format!("run k.cl --kernel pairs --global 4 --in v=d.npz --out v={output}");
        machine.gpuhost(&words).exits(2).says("is an archive");
    }
    numpy(&machine, "assert np.load('d.npz').files == ['v', 'labels']");
}

#[test]
fn a_grid_larger_than_an_input_gets_a_warning() {
    let machine = prepared("np.save('few', np.zeros(3, 'i1'))");
    machine.write("k.cl", "kernel void first(global char *v) { *v = 1; }");
    run(&machine, "first", "--in v=few.npy")
        .exits(0)
        .says("the grid has 4 items, and few.npy only 3");
}

#[test]
fn an_input_too_large_for_the_device_is_refused_by_its_header() {
    let machine = prepared(
        "
with open('huge.npy', 'wb') as file:
    np.lib.format.write_array_header_1_0(file, {'descr': '|i1', 'fortran_order': False, 'shape': (1 << 44,)})
    file.truncate(1 << 40)",
    );
    run(&machine, "bytes", "--in v=huge.npy").exits(1).says("cannot allocate 16.0 TiB");
}

#[test]
fn all_that_a_kernel_prints_is_shown_and_leaves_the_json_whole() {
    let machine = with_real_drivers();
    machine.write(
        "k.cl",
        r#"kernel void k(int n) { for (int i = 0; i < n; i++) printf("line   %d\n", i); }"#,
    );
    for (driver, lines) in [("pocl", 20_000), ("rusticl", 3), ("oclgrind", 3)] {
        let flags = format!("--global 1 --set n={lines} --device {driver} --json");
        let ran = machine.gpuhost(&format!("run k.cl --kernel k {flags}")).exits(0);
        assert_eq!(ran.json()["summary"], "ran k");
        ran.says("line   0\n").says(&format!("line   {}\n", lines - 1));
    }
}

#[test]
fn under_oclgrind_a_stray_write_is_reported() {
    let machine = Machine::with_pocl();
    machine.write("k.cl", "kernel void k(global int *o) { o[1] = 1; }");
    let mut command = machine.command("oclgrind");
    command.arg(built("gpuhost")).args("run k.cl --kernel k --global 1 --out o=o.npy".split(' '));
    Ran::of(&mut command).exits(0).says("Invalid write").says("on Oclgrind");
}

#[test]
fn arrays_are_images_of_the_type_that_the_kernel_reads() {
    let machine = prepared(
        "
rgba = np.arange(24, dtype='u1').reshape(2, 3, 4); np.save('rgba', np.asfortranarray(rgba))
np.save('rgb', rgba[..., :3]); np.save('grey', rgba[..., 0].astype('>f4'))",
    );
    let run = |flags: &str| machine.gpuhost(&format!("run k.cl --global 3,2 --kernel {flags}"));
    for (flags, holds) in [
        (
            "floats --in from:f32=rgba.npy --set s=clamp --out v:f32=out.npy",
            "np.allclose(out * 255, np.load('rgba.npy')[:, [1, 2, 2]])",
        ),
        (
            "floats --in from=grey.npy --set s=Nearest,border --out v:f32=out.npy --shape v=2,3",
            "out.tolist() == [[4, 8, 0], [16, 20, 0]]",
        ),
        (
            "floats --in from:f32=rgba.npy --set s=clamp --out v:u8=out.npy",
            "np.array_equal(out, np.load('rgba.npy')[:, [1, 2, 2]])",
        ),
        (
            "integers --in from:u32=rgba.npy --out v:u8=out.npy",
            "out.dtype == 'u1' and (out == np.load('rgba.npy') + 1).all()",
        ),
    ] {
        run(flags).exits(0);
        numpy(&machine, &format!("out = np.load('out.npy'); assert {holds}, out"));
    }
    for (flags, words) in [
        ("integers --in from=rgba.npy --out v:u8=out.npy", "`:u32` for read_imageui"),
        ("integers --in from:u32=grey.npy --out v:u8=out.npy", "is read as u32"),
        ("integers --in from=grey.npy --out v:u8=out.npy", "is read as u32"),
        ("integers --in from:u32=rgba.npy --out v:f32=out.npy", "or written so"),
        ("integers --in from:u32=rgb.npy --out v:u8=out.npy", "fourth channel"),
        ("integers --in from:u32=rgba.npy --out v=out.npy", "--out v:TYPE="),
        (
            "floats --in from=grey.npy --set s=clamp,border --out v:f32=out.npy",
            "\"border\" does not fit",
        ),
    ] {
        assert!(run(flags).exits(2).err.contains(words), "{flags}");
    }
}
