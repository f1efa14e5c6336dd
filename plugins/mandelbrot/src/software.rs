//! Rendering on every core, with the vector instructions that the CPU turns out to have.
//!
//! - A pixel's *count* is how many *steps* of `z = z² + c` it takes until `z` *escapes* from the
//!   disc of radius 2. `c` is the pixel's point, and its *orbit* is the state of that iteration.
//! - A *band* is some consecutive rows, which one thread renders.
//! - Several pixels are stepped side by side, each in a *lane*: one index of some arrays, whose
//!   loops the compiler turns into vector instructions.
//! - Lanes take a *block* of steps at a time, and are tested for escape only between blocks.
//!
//! What `count_band` calls is always inlined, so that it is compiled for each instruction set.
//! `FUSED` says whether that set has a fused multiply-add.

use gpuhost_plugin_api::Result;
use multiversion::multiversion;
use multiversion::target::target_cfg_f;

use crate::Count;
use crate::bands::Bands;
use crate::view::View;

/// How many steps the lanes take between tests for escape, as in the kernel.
const BLOCK: u32 = 64;
/// Most points outside the set escape within a few steps, and never need a lane.
const FIRST_STEPS: u32 = 8;
const PIXELS_PER_BAND: usize = 8192;

// The values of `FUSED`.
const WITH_FMA: bool = true;
const WITHOUT_FMA: bool = false;

/// Renders the waiting bands on every core.
pub fn render<T: Count>(view: &View, bands: &Bands<'_, T>) -> Result<()> {
    let rows_per_band = || PIXELS_PER_BAND / view.width;
    let work = || {
        bands.work(rows_per_band, |band| {
            let counts = count_band(view, band.first_row, band.counts.len());
            for (slot, count) in band.counts.iter_mut().zip(counts) {
                // `T` was chosen to hold the view's limit, so the conversion cannot fail.
                *slot = T::try_from(count).unwrap_or(T::zeroed());
            }
            Ok(())
        })
    };

    std::thread::scope(|scope| {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        // This thread works too. So if another cannot be started, the render is only slower.
        for _ in 1..cores {
            let _ = std::thread::Builder::new().spawn_scoped(scope, work);
        }
        work()
    })
}

/// The [`cost`] of a million pixels of the default view.
pub const COST_OF_A_MEGAPIXEL: u64 = 72_000_000;

/// About how many steps the whole view takes, estimated from a few sample pixels. The host needs
/// this measure of the work's size to compare one render's time with another's.
pub fn cost(view: &View) -> u64 {
    /// What a pixel costs apart from its steps, in steps.
    const OVERHEAD_PER_PIXEL: u64 = 40;
    const PIXELS_PER_SAMPLE: usize = 4096;
    /// The fractional part of the golden ratio. Each sample lies this fraction of the width to the
    /// right of the last, wrapping around. That spreads them evenly, and on no line of the set's
    /// symmetry.
    const GOLDEN_FRACTION: f64 = 0.618_034;

    let pixels = view.width * view.height;
    let samples = (pixels / PIXELS_PER_SAMPLE).clamp(32, 256);

    let mut total_steps = 0;
    for sample in 0..samples {
        let x = (sample as f64 * GOLDEN_FRACTION + 0.5).fract() * view.width as f64;
        // The picture is cut into one horizontal stripe for each sample. This is the stripe's
        // middle.
        let y = (2 * sample + 1) * view.height / (2 * samples);
        total_steps += u64::from(estimated_steps(view, view.point(x as usize, y)));
    }
    (total_steps / samples as u64 + OVERHEAD_PER_PIXEL) * pixels as u64
}

/// About how many steps rendering the point `c` takes.
fn estimated_steps(view: &View, c: [f64; 2]) -> u32 {
    /// The estimate must be cheap, so a point that lasts this long is taken never to escape.
    const MAX_STEPS: u32 = 10_000;

    // The renderers recognise such a point by a formula, and take no step for it.
    if never_escapes(c) {
        return 0;
    }
    let limit = view.iterations.min(MAX_STEPS);
    let orbit = walk::<WITHOUT_FMA>(Orbit { c, ..Orbit::default() }, limit);
    if orbit.steps == limit { view.iterations } else { orbit.steps }
}

/// The counts of `pixels` pixels, from the start of `first_row` on. `multiversion` compiles this
/// once for each instruction set, and picks the best one that the CPU has.
///
/// Each step must wait for the result of the one before. So each instruction set gets enough lanes
/// (48, 20 or 8) to keep its multipliers busy during that wait.
#[allow(clippy::ifs_same_cond, reason = "the conditions are constants that differ by target")]
#[multiversion(targets("x86_64+avx512f+avx2+fma", "x86_64+avx2+fma", "aarch64+neon"))]
fn count_band(view: &View, first_row: usize, pixels: usize) -> Vec<u32> {
    if target_cfg_f!(target_feature = "avx512f") {
        in_lanes::<48, WITH_FMA>(view, first_row, pixels)
    } else if target_cfg_f!(any(target_feature = "fma", target_feature = "neon")) {
        in_lanes::<20, WITH_FMA>(view, first_row, pixels)
    } else {
        in_lanes::<8, WITHOUT_FMA>(view, first_row, pixels)
    }
}

/// The state of one pixel's iteration.
#[derive(Clone, Copy, Default)]
struct Orbit {
    /// The pixel's index in its band.
    pixel: usize,
    /// The pixel's point.
    c: [f64; 2],
    /// The value after `steps` steps.
    z: [f64; 2],
    steps: u32,
}

/// The counts of `pixels` pixels, from the start of `first_row` on, computed in `LANES` lanes.
///
/// Each round has two halves. First, every lane whose pixel is done stores its count and takes the
/// next pixel. Then all the lanes take a [`BLOCK`] of steps together, with no test for escape.
#[inline(always)]
fn in_lanes<const LANES: usize, const FUSED: bool>(
    view: &View,
    first_row: usize,
    pixels: usize,
) -> Vec<u32> {
    let limit = view.iterations;
    // A pixel that is known never to escape keeps this count.
    let mut counts = vec![limit; pixels];
    let mut next_pixel = 0;

    // Each lane's orbit as it was before the latest block.
    let mut lanes: [Option<Orbit>; LANES] = [None; LANES];
    // The lanes' `z` and `c`, with one array for each coordinate, as vector instructions need them.
    let [mut x, mut y, mut cx, mut cy] = [[0.0; LANES]; 4];

    loop {
        for (lane, slot) in lanes.iter_mut().enumerate() {
            if let Some(orbit) = slot {
                // If the pixel is still inside, the block counts. It then keeps its lane, provided
                // that another whole block fits within the limit.
                let z = [x[lane], y[lane]];
                if is_inside(z) {
                    orbit.z = z;
                    orbit.steps += BLOCK;
                    if limit - orbit.steps >= BLOCK {
                        continue;
                    }
                }
                // It escaped within the block, or less than a block is left. Single steps from its
                // last value inside give the exact count.
                counts[orbit.pixel] = walk::<FUSED>(*orbit, limit).steps;
                *slot = None;
            }

            // Many pixels are done after their first few steps, so go on until one needs the lane.
            while slot.is_none() && next_pixel < pixels {
                *slot = start_pixel::<FUSED>(view, first_row, next_pixel, &mut counts);
                next_pixel += 1;
            }

            // A lane without a pixel steps the origin, which does no harm.
            let orbit = slot.unwrap_or_default();
            [x[lane], y[lane]] = orbit.z;
            [cx[lane], cy[lane]] = orbit.c;
        }

        if lanes.iter().all(Option::is_none) {
            return counts;
        }

        // The block works on copies, which the compiler can keep in registers.
        let mut ahead_x = x;
        let mut ahead_y = y;
        for _ in 0..BLOCK {
            for lane in 0..LANES {
                [ahead_x[lane], ahead_y[lane]] =
                    step::<FUSED>([ahead_x[lane], ahead_y[lane]], [cx[lane], cy[lane]]);
            }
        }
        x = ahead_x;
        y = ahead_y;
    }
}

/// Takes a pixel's first few steps one by one, since most points escape at once and need no lane.
///
/// Returns its orbit if it does need a lane. At least a [`BLOCK`] of steps is then left. Otherwise
/// the pixel is done, and its entry in `counts` is final.
#[inline(always)]
fn start_pixel<const FUSED: bool>(
    view: &View,
    first_row: usize,
    pixel: usize,
    counts: &mut [u32],
) -> Option<Orbit> {
    let c = view.point(pixel % view.width, first_row + pixel / view.width);
    if never_escapes(c) {
        // Its entry in `counts` is the limit already.
        return None;
    }

    let limit = view.iterations;
    // If the limit leaves no room for a block after the first steps, all the steps are taken here.
    let first_steps = if limit < FIRST_STEPS + BLOCK { limit } else { FIRST_STEPS };
    let orbit = walk::<FUSED>(Orbit { pixel, c, ..Orbit::default() }, first_steps);
    counts[pixel] = orbit.steps;

    if orbit.steps < limit && is_inside(orbit.z) { Some(orbit) } else { None }
}

/// Steps an orbit until it escapes, or has taken `limit` steps in all.
#[inline(always)]
fn walk<const FUSED: bool>(mut orbit: Orbit, limit: u32) -> Orbit {
    while orbit.steps < limit && is_inside(orbit.z) {
        orbit.z = step::<FUSED>(orbit.z, orbit.c);
        orbit.steps += 1;
    }
    orbit
}

/// `z² + c`.
#[inline(always)]
fn step<const FUSED: bool>([x, y]: [f64; 2], [cx, cy]: [f64; 2]) -> [f64; 2] {
    if FUSED {
        [y.mul_add(-y, x.mul_add(x, cx)), (x + x).mul_add(y, cy)]
    } else {
        [x * x - y * y + cx, (x + x) * y + cy]
    }
}

/// Whether a value has not escaped: it is within the disc of radius 2.
#[inline(always)]
fn is_inside([x, y]: [f64; 2]) -> bool {
    x * x + y * y <= 4.0
}

/// Whether a point lies in one of the set's two largest shapes: the main cardioid, or the disc of
/// radius 1/4 around -1. Such a point would take the most steps, and these well-known formulas
/// spare them. `false` says nothing: the point may still be in the set.
#[inline(always)]
pub fn never_escapes([x, y]: [f64; 2]) -> bool {
    let shifted = x - 0.25;
    let y2 = y * y;
    let q = shifted * shifted + y2;
    q * (q + shifted) < y2 / 4.0 || (x + 1.0) * (x + 1.0) + y2 < 0.0625
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cost_follows_the_view_and_not_only_its_limit() {
        let view =
            |center, spacing| View { width: 960, height: 540, center, spacing, iterations: 5000 };
        let outside = view([9.0, 9.0], 1e-3);
        let whole = view([-0.5, 0.0], 3e-3);
        let deep = view([-0.1226, 0.7449], 1e-6);
        assert!(cost(&outside) < cost(&whole) && 10 * cost(&whole) < cost(&deep));
        assert_eq!(cost(&View { iterations: 1 << 20, ..outside }), cost(&outside));
    }

    #[test]
    fn lanes_count_exactly_as_a_plain_loop_does_whatever_the_limit() {
        for iterations in [1, 7, 8, 71, 72, 73, 136, 500] {
            let view =
                View { width: 61, height: 37, center: [-0.6, 0.1], spacing: 0.06, iterations };
            let plain = |pixel: usize| {
                let c = view.point(pixel % 61, 3 + pixel / 61);
                walk::<WITHOUT_FMA>(Orbit { c, ..Orbit::default() }, iterations).steps
            };
            let expected: Vec<_> = (0..61 * 34).map(plain).collect();
            assert_eq!(in_lanes::<8, WITHOUT_FMA>(&view, 3, 61 * 34), expected);
        }
    }
}
