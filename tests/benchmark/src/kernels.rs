//! The kernels that both sides run.

/// Adds to every value.
pub const BUMP: &str = "
    __kernel void bump(__global uint *values, uint by) { values[get_global_id(0)] += by; }";

/// One step of an editor's pipeline, which takes its setting from a small table.
pub const STAGE: &str = "
    __kernel void stage(__global uint *pixels, __global const uint *table, uint step) {
        pixels[get_global_id(0)] += table[step];
    }";

/// Runs for as long as it is told to.
pub const SPIN: &str = "
    __kernel void spin(__global uint *values, uint rounds) {
        uint value = values[0];
        for (uint i = 0; i < rounds; i++) value = (value ^ (value >> 15)) * 2654435761u + i;
        values[0] = value;
    }";

/// A filter whose cost is set by `rounds`.
pub const MIX: &str = "
    __kernel void mix_values(__global const uint *from, __global uint *to, uint rounds) {
        uint value = from[get_global_id(0)];
        for (uint i = 0; i < rounds; i++) value = (value ^ (value >> 15)) * 2654435761u + i;
        to[get_global_id(0)] = value;
    }";

/// What [`MIX`] makes of one value.
pub fn mix(value: u32, rounds: u32) -> u32 {
    (0..rounds).fold(value, |it, i| (it ^ (it >> 15)).wrapping_mul(2_654_435_761).wrapping_add(i))
}

/// The Mandelbrot set as one would first write it.
pub const MANDELBROT: &str = "
    #pragma OPENCL EXTENSION cl_khr_fp64 : enable
    __kernel void mandelbrot(__global uint *counts, double x0, double y0, double s, uint limit) {
        size_t i = get_global_id(0), j = get_global_id(1), w = get_global_size(0), h = get_global_size(1);
        double cx = x0 + (i - w / 2.0) * s, cy = y0 - (j - h / 2.0) * s, x = 0, y = 0;
        uint n = 0;
        for (; n < limit && x * x + y * y <= 4.0; n++) {
            double next = x * x - y * y + cx;
            y = 2.0 * x * y + cy;
            x = next;
        }
        counts[j * w + i] = n;
    }";
