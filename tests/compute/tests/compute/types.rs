//! Typedefs, structs and images are checked by what the compiler says of them.

use gpuhost::ErrorKind::Invalid;
use gpuhost::{Bytes, Format, Grid, KernelArg, Pod, Program, Zeroable};
use gpuhost_harness::Machine;

use crate::machines::*;

const SOURCE: &str = "
    typedef long wide; typedef float3 point; typedef read_only image3d_t volume;
    struct body { float4 place; int id; };
    kernel void k(global wide *o, wide w, point p, struct body b, global struct body *all,
                  global point *points, global char *text, global void *any) {
        *o = w + (long)p.z + b.id + all[1].id + (long)points[1].x + text[0];
    }
    kernel void plain(read_only image3d_t a) {}
    kernel void renamed(volume a) {}
    #define wide something else";

#[derive(Clone, Copy, Pod, Zeroable)]
#[bytemuck(crate = "gpuhost::bytemuck")]
#[repr(C)]
struct Padded([i32; 5], [i32; 3]);

#[derive(Clone, Copy, Pod, Zeroable)]
#[bytemuck(crate = "gpuhost::bytemuck")]
#[repr(C)]
struct Unpadded([i32; 5]);

#[test]
fn a_typedef_or_struct_of_another_size_or_type_is_refused_also_from_the_cache() {
    on_each_driver(|gpu| {
        check(&gpu.build(SOURCE).unwrap());
        let other_host = host();
        let gpu = lease(&other_host, gpu.device_id().as_str());
        let cached = gpu.build(SOURCE).unwrap();
        assert!(cached.was_cached());
        check(&cached);
    });
}

fn check(program: &Program) {
    let (gpu, kernel) = (program.context(), program.kernel("k").unwrap());
    let (body, unpadded) = (Padded([0, 0, 0, 0, 300], [0; 3]), Unpadded([0; 5]));
    let (out, all) = (&gpu.buffer::<i64>(1).unwrap(), &gpu.upload(&[body; 2]).unwrap());
    let (points, text) = (&gpu.upload(&[[4000.0f32; 4]; 2]).unwrap(), &gpu.upload(b"A").unwrap());
    let right: [&dyn KernelArg; 8] =
        [&out, &10_000i64, &[0.0f32, 0.0, 20.0], &body, &all, &points, &text, &out];
    let with = |index: usize, argument: &dyn KernelArg| {
        let mut arguments = right;
        arguments[index] = argument;
        kernel.launch(1, &arguments[..]).and_then(|_| out.download())
    };
    // The same bits in another spelling are no misreading.
    let alike: [(usize, &dyn KernelArg); 6] = [
        (0, &&out.cast::<u64>().unwrap()),
        (0, &&out.cast::<u8>().unwrap()),
        (1, &10_000u64),
        (3, &[0, 0, 0, 0, 300, 0, 0, 0]),
        (4, &&all.cast::<i32>().unwrap()),
        (5, &&points.cast::<f32>().unwrap()),
    ];
    for (index, argument) in alike {
        assert_eq!(with(index, argument).unwrap(), [14_685]);
    }
    let wrong: [(usize, &dyn KernelArg, &str); 9] = [
        (0, &&gpu.buffer::<i32>(2).unwrap(), "it takes a buffer of i64, and was given one of i32"),
        (1, &1i32, "(wide w): it takes i64, and was given i32"),
        (1, &1f64, "it takes i64, and was given f64"),
        (2, &Bytes(&[0; 12]), "it takes [f32; 3], and was given 12 bytes"),
        (3, &unpadded, "it takes 32 bytes, and was given 20 bytes"),
        (
            4,
            &&gpu.upload(&[unpadded; 8]).unwrap(),
            "values of 32 bytes, and `compute::types::Unpadded` has 20",
        ),
        (5, &&gpu.buffer::<[f32; 3]>(4).unwrap(), "takes the room of four"),
        (5, &&gpu.buffer::<f32>(6).unwrap(), "takes the room of four"),
        (5, &&gpu.upload(&[unpadded; 4]).unwrap(), "takes the room of four"),
    ];
    for (index, argument, words) in wrong {
        fails(with(index, argument), Invalid, words);
    }
    let image = gpu.image(Format::RGBA8, 1, 1).unwrap();
    for name in ["plain", "renamed"] {
        fails(
            program.kernel(name).unwrap().launch(1, (&image,)),
            Invalid,
            "no two-dimensional image",
        );
    }
}

const GROUP_SIZE: &str = "kernel void k(global int *o) { *o = get_local_size(0); }";

#[test]
#[cfg(unix)]
fn a_work_group_over_the_kernels_reported_limit_runs_if_the_driver_takes_it() {
    Machine::inside(with_real_drivers, |_| {
        let gpu = lease(&host(), "rusticl");
        let (kernel, out) =
            (gpu.build(GROUP_SIZE).unwrap().kernel("k").unwrap(), gpu.buffer::<i32>(1).unwrap());
        assert!(kernel.work_group_limit() < 64);
        kernel.launch(Grid::new(64).local(64), (&out,)).unwrap();
        assert_eq!(out.download().unwrap(), [64]);
    });
}
