//! Every sort of argument reaches its kernel, and a wrong one is named before anything is queued.

use gpuhost::ErrorKind::{Invalid, Unsupported};
use gpuhost::{Addressing, Bytes, Format, KernelArg, Local, Null, Pod, Program, Sampler, Zeroable};

use crate::machines::*;

const SOURCE: &str = include_str!("arguments.cl");

#[derive(Clone, Copy, Pod, Zeroable)]
#[bytemuck(crate = "gpuhost::bytemuck")]
#[repr(C)]
struct Settings {
    count: i32,
    scale: f32,
}

#[test]
fn every_sort_of_argument_is_passed_and_checked_also_when_the_program_came_from_the_cache() {
    on_each_driver(|gpu| {
        let compiled = gpu.build(SOURCE).unwrap();
        let other_host = host();
        let cached = lease(&other_host, gpu.device_id().as_str()).build(SOURCE).unwrap();
        assert_eq!((compiled.was_cached(), cached.was_cached()), (false, true));
        assert_eq!(compiled.kernels(), cached.kernels());
        pass_and_check(&compiled);
        pass_and_check(&lease(&other_host, gpu.device_id().as_str()).build(SOURCE).unwrap());
    });
}

fn pass_and_check(program: &Program) {
    let (gpu, kernel) = (program.context(), program.kernel("report").unwrap());
    let (out, bytes) = (&gpu.buffer::<f32>(9).unwrap(), &gpu.upload(&[1u8, 2]).unwrap());
    let points = &gpu.upload(&[[0.0f32; 4], [8.0; 4]]).unwrap();
    let picture = &gpu.image(Format::RGBA_F32, 1, 1).unwrap();
    picture.write(picture.area(), &[0.0f32, 7.0, 0.0, 0.0], None).unwrap();
    let (settings, scratch) = (Settings { count: 2, scale: 2.5 }, Local::of::<f32>(2));
    let (large, vector, sampler) = (3u64 << 40, [0.0f32, 0.0, 4.0], Sampler::default());

    let tuple = (
        out, bytes, Null, -2i8, large, vector, settings, 6.0f32, scratch, picture, sampler, points,
    );
    kernel.launch(1, tuple).unwrap();
    assert_eq!(out.download().unwrap(), [2.0, -1.0, -2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0]);

    let right: [&dyn KernelArg; 12] = [
        &out, &bytes, &Null, &-2i8, &large, &vector, &settings, &6.0f32, &scratch, &picture,
        &sampler, &points,
    ];
    let with = |index: usize, argument: &dyn KernelArg| {
        let mut arguments = right;
        arguments[index] = argument;
        kernel.launch(1, &arguments[..])
    };
    let seen = |index: usize, argument: &dyn KernelArg, at: usize| {
        with(index, argument).unwrap();
        out.download().unwrap()[at]
    };
    assert_eq!(seen(2, &&gpu.upload(&[11i32]).unwrap(), 1), 11.0);
    assert_eq!(seen(2, &&gpu.buffer::<i32>(0).unwrap(), 1), -1.0);
    assert_eq!(seen(3, &Bytes(&[12]), 2), 12.0);
    assert_eq!(seen(4, &(13usize << 40), 3), 13.0);
    assert_eq!(seen(5, &[14.0f32; 4], 4), 14.0);

    let repeating = Sampler { addressing: Addressing::Repeat, ..sampler };
    let wrong: [(usize, &dyn KernelArg, &str); 12] = [
        (
            0,
            &1.0f32,
            "cannot launch `report`: argument 1 (float* out): it takes a buffer, and was given a value",
        ),
        (0, &bytes, "it takes a buffer of f32, and was given one of u8"),
        (0, &picture, "it takes a buffer, and was given an image"),
        (3, &1i32, "argument 4 (char small): it takes i8, and was given i32"),
        (3, &Null, "it takes a value, and was given null"),
        (4, &1isize, "it takes u64, and was given i64"),
        (4, &Bytes(&[0; 4]), "it takes u64, and was given 4 bytes"),
        (5, &[0.0f32; 2], "it takes [f32; 3], and was given [f32; 2]"),
        (8, &out, "it takes an amount of local memory, and was given a buffer"),
        (9, &sampler, "it takes an image, and was given a sampler"),
        (10, &repeating, "a sampler that repeats or mirrors needs normalized coordinates"),
        (11, &&gpu.buffer::<[f32; 3]>(4).unwrap(), "it needs a buffer of [f32; 4]"),
    ];
    for (index, argument, words) in wrong {
        fails(with(index, argument), Invalid, words);
    }
    fails(with(8, &Local::of::<f32>(1 << 30)), Unsupported, "it needs 4.0 GiB of local memory");
    fails(kernel.launch(1, &right[1..]), Invalid, "it takes 12 arguments, and was given 11");
    gpu.finish().unwrap();
}
