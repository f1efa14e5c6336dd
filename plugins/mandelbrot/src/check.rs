//! The cheap test of a device's picture: a few of its pixels are computed again.
//!
//! Near the edge of the set, rounding changes a count by any amount. So each orbit is followed with a
//! bound on its error, and a count is wrong only if no rounding could have given it.

use std::ops::Range;

use crate::Count;
use crate::software::never_escapes;
use crate::view::View;

/// A fast card renders about 10,000 pixels while a core follows one, so this costs a few percent.
const PIXELS_PER_SAMPLE: usize = 1 << 18;
const SAMPLES: Range<usize> = 16..256;

/// Whether some pixels of `rows`, other ones each time, could be right on a device with or without
/// double precision.
pub fn passes<T: Count>(view: &View, counts: &[T], rows: &[usize], fp64: bool) -> bool {
    let epsilon = if fp64 { f64::EPSILON } else { f32::EPSILON.into() };
    let pixels = rows.len() * view.width;
    let samples = (pixels / PIXELS_PER_SAMPLE).clamp(SAMPLES.start, SAMPLES.end).min(pixels);
    (0..samples).all(|sample| {
        let stretch = sample * pixels / samples..(sample + 1) * pixels / samples;
        let place = stretch.start + gpuhost_system::unique() as usize % stretch.len();
        let pixel = rows[place / view.width] * view.width + place % view.width;
        is_possible(view, pixel, counts[pixel].into(), epsilon)
    })
}

/// Whether arithmetic with this `epsilon` could count `steps` for a pixel.
fn is_possible(view: &View, pixel: usize, steps: u32, epsilon: f64) -> bool {
    let c @ [cx, cy] = view.point(pixel % view.width, pixel / view.width);
    if steps > view.iterations {
        return false;
    } else if steps == view.iterations && never_escapes(c) {
        return true;
    }
    // A step rounds a few values that are at most 4 + |c|, and c itself comes from the centre.
    let magnitude = 4.0 + cx.hypot(cy) + view.center[0].hypot(view.center[1]);
    let rounding = 16.0 * epsilon * magnitude;

    // The device's orbit is within `error` of this one.
    let (mut x, mut y, mut size, mut error) = (0.0, 0.0, 0.0, 0.0);
    let mut may_have_escaped = false;
    for _ in 0..steps {
        if size - error > 2.0 {
            return false;
        } else if error > 2.0 {
            return true;
        }
        error = (2.0 * size + error) * error + rounding;
        (x, y) = (x * x - y * y + cx, 2.0 * x * y + cy);
        size = f64::sqrt(x * x + y * y);
        may_have_escaped = size + error > 2.0 || size.is_nan();
    }
    steps == view.iterations || may_have_escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    const WHOLE: View =
        View { width: 96, height: 64, center: [-0.6, 0.01], step: 0.04, iterations: 300 };

    fn in_single_precision(view: &View, pixel: usize) -> u32 {
        let [cx, cy] = view.point(pixel % view.width, pixel / view.width).map(|it| it as f32);
        let (mut x, mut y, mut steps) = (0.0f32, 0.0f32, 0);
        while steps < view.iterations && x * x + y * y <= 4.0 {
            (x, y, steps) = (x.mul_add(x, cx) - y * y, 2.0 * x * y + cy, steps + 1);
        }
        steps
    }

    fn possible_pixels(view: &View, change: impl Fn(u32) -> u32) -> usize {
        let is_possible = |&pixel: &usize| {
            is_possible(view, pixel, change(in_single_precision(view, pixel)), f32::EPSILON.into())
        };
        (0..view.width * view.height).filter(is_possible).count()
    }

    #[test]
    fn no_rounding_is_taken_for_a_wrong_count() {
        let edge = View { center: [-0.7453, 0.1127], step: 2e-4, iterations: 3000, ..WHOLE };
        let far = View { center: [9e5, 0.0], step: 1e5, ..WHOLE };
        for view in [WHOLE, edge, far] {
            assert_eq!(possible_pixels(&view, |steps| steps), 96 * 64);
        }
    }

    #[test]
    fn a_count_that_is_off_by_one_is_nearly_always_noticed() {
        assert!(possible_pixels(&WHOLE, |steps| steps + 1) < 96 * 64 / 20);
        assert!(possible_pixels(&WHOLE, |steps| steps - 1) < 96 * 64 / 20);
    }
}
