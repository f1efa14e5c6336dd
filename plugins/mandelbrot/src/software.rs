//! Rendering on every core, with the vector instructions that the CPU turns out to have.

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

pub fn render<T: Count>(view: &View, bands: &Bands<'_, T>) -> Result<()> {
    let work = || {
        bands.work(
            || PIXELS_PER_BAND / view.width,
            |band| {
                let counts = count_band(view, band.first_row, band.counts.len());
                band.counts
                    .iter_mut()
                    .zip(counts)
                    .for_each(|(slot, count)| *slot = T::try_from(count).unwrap_or(T::zeroed()));
                Ok(())
            },
        )
    };
    std::thread::scope(|scope| {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        (1..cores).for_each(|_| drop(std::thread::Builder::new().spawn_scoped(scope, work)));
        work()
    })
}

/// The [`cost`] of a million pixels of the default view.
pub const COST_OF_A_MEGAPIXEL: u64 = 72_000_000;

/// About how many steps the view takes, from a few of its pixels. A pixel itself counts as some.
pub fn cost(view: &View) -> u64 {
    const PER_PIXEL: u64 = 40;
    let (pixels, limit) = (view.width * view.height, view.iterations.min(10_000));
    let samples = (pixels / 4096).clamp(32, 256);
    let steps = |sample: usize| {
        // The golden ratio spreads them evenly, and on no line of the set's symmetry.
        let x = (sample as f64 * 0.618_034 + 0.5).fract() * view.width as f64;
        let c = view.point(x as usize, (2 * sample + 1) * view.height / (2 * samples));
        let orbit =
            (!never_escapes(c)).then(|| walk::<false>(Orbit { c, ..Orbit::default() }, limit));
        orbit.map_or(0, |it| if it.steps == limit { view.iterations } else { it.steps })
    };
    let total: u64 = (0..samples).map(|it| u64::from(steps(it))).sum();
    (total / samples as u64 + PER_PIXEL) * pixels as u64
}

/// There are enough lanes to keep the multipliers busy while each lane waits for its last result.
#[allow(clippy::ifs_same_cond, reason = "the conditions are constants that differ by target")]
#[multiversion(targets("x86_64+avx512f+avx2+fma", "x86_64+avx2+fma", "aarch64+neon"))]
fn count_band(view: &View, first_row: usize, pixels: usize) -> Vec<u32> {
    if target_cfg_f!(target_feature = "avx512f") {
        in_lanes::<48, true>(view, first_row, pixels)
    } else if target_cfg_f!(any(target_feature = "fma", target_feature = "neon")) {
        in_lanes::<20, true>(view, first_row, pixels)
    } else {
        in_lanes::<8, false>(view, first_row, pixels)
    }
}

/// A point on its way.
#[derive(Clone, Copy, Default)]
struct Orbit {
    pixel: usize,
    c: [f64; 2],
    z: [f64; 2],
    steps: u32,
}

/// Each lane follows one pixel, and takes the next as soon as that is settled.
#[inline(always)]
fn in_lanes<const LANES: usize, const FUSED: bool>(
    view: &View,
    first_row: usize,
    pixels: usize,
) -> Vec<u32> {
    let (limit, mut counts, mut next) = (view.iterations, vec![view.iterations; pixels], 0);
    let mut lanes: [Option<Orbit>; LANES] = [None; LANES];
    let [mut x, mut y, mut cx, mut cy] = [[0.0; LANES]; 4];
    loop {
        for (lane, slot) in lanes.iter_mut().enumerate() {
            if let Some(orbit) = slot {
                let stayed = is_inside([x[lane], y[lane]]);
                if stayed {
                    (orbit.z, orbit.steps) = ([x[lane], y[lane]], orbit.steps + BLOCK);
                }
                if stayed && limit - orbit.steps >= BLOCK {
                    continue;
                }
                counts[orbit.pixel] = walk::<FUSED>(*orbit, limit).steps;
                *slot = None;
            }
            while slot.is_none() && next < pixels {
                let start = Orbit {
                    pixel: next,
                    c: view.point(next % view.width, first_row + next / view.width),
                    ..Orbit::default()
                };
                next += 1;
                if !never_escapes(start.c) {
                    let orbit = walk::<FUSED>(
                        start,
                        if limit < FIRST_STEPS + BLOCK { limit } else { FIRST_STEPS },
                    );
                    counts[orbit.pixel] = orbit.steps;
                    *slot = (orbit.steps < limit && is_inside(orbit.z)).then_some(orbit);
                }
            }
            Orbit { z: [x[lane], y[lane]], c: [cx[lane], cy[lane]], .. } = slot.unwrap_or_default();
        }
        if lanes.iter().all(Option::is_none) {
            return counts;
        }
        let (mut ahead_x, mut ahead_y) = (x, y);
        for _ in 0..BLOCK {
            for lane in 0..LANES {
                [ahead_x[lane], ahead_y[lane]] =
                    step::<FUSED>([ahead_x[lane], ahead_y[lane]], [cx[lane], cy[lane]]);
            }
        }
        (x, y) = (ahead_x, ahead_y);
    }
}

#[inline(always)]
fn walk<const FUSED: bool>(mut orbit: Orbit, limit: u32) -> Orbit {
    while orbit.steps < limit && is_inside(orbit.z) {
        (orbit.z, orbit.steps) = (step::<FUSED>(orbit.z, orbit.c), orbit.steps + 1);
    }
    orbit
}

#[inline(always)]
fn step<const FUSED: bool>([x, y]: [f64; 2], [cx, cy]: [f64; 2]) -> [f64; 2] {
    if FUSED {
        [y.mul_add(-y, x.mul_add(x, cx)), (x + x).mul_add(y, cy)]
    } else {
        [x * x - y * y + cx, (x + x) * y + cy]
    }
}

#[inline(always)]
fn is_inside([x, y]: [f64; 2]) -> bool {
    x * x + y * y <= 4.0
}

/// Whether a point lies in the main cardioid or in the disc to its left.
#[inline(always)]
pub fn never_escapes([x, y]: [f64; 2]) -> bool {
    let (shifted, y2) = (x - 0.25, y * y);
    let q = shifted * shifted + y2;
    q * (q + shifted) < y2 / 4.0 || (x + 1.0) * (x + 1.0) + y2 < 0.0625
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cost_follows_the_view_and_not_only_its_limit() {
        let view = |center, step| View { width: 960, height: 540, center, step, iterations: 5000 };
        let [outside, whole, deep] =
            [view([9.0, 9.0], 1e-3), view([-0.5, 0.0], 3e-3), view([-0.1226, 0.7449], 1e-6)];
        assert!(cost(&outside) < cost(&whole) && 10 * cost(&whole) < cost(&deep));
        assert_eq!(cost(&View { iterations: 1 << 20, ..outside }), cost(&outside));
    }

    #[test]
    fn lanes_count_exactly_as_a_plain_loop_does_whatever_the_limit() {
        for iterations in [1, 7, 8, 71, 72, 73, 136, 500] {
            let view = View { width: 61, height: 37, center: [-0.6, 0.1], step: 0.06, iterations };
            let plain = |pixel: usize| {
                walk::<false>(
                    Orbit { c: view.point(pixel % 61, 3 + pixel / 61), ..Orbit::default() },
                    iterations,
                )
                .steps
            };
            assert_eq!(
                in_lanes::<8, false>(&view, 3, 61 * 34),
                (0..61 * 34).map(plain).collect::<Vec<_>>()
            );
        }
    }
}
