//! The cheap test of a device's picture: a few of its pixels are computed again.
//!
//! A pixel's *count* is how many *steps* of `z = z² + c` it takes until `z` *escapes* from the disc
//! of radius 2. `c` is the pixel's point, and the values of `z` are its *orbit*.
//!
//! Near the edge of the set, rounding changes a count by any amount. So each orbit is followed with
//! a bound on its error, and a count is wrong only if no rounding could have given it.

use crate::Count;
use crate::software::never_escapes;
use crate::view::View;

/// A fast card renders about 10,000 pixels while a core follows one, so this costs a few percent.
const PIXELS_PER_SAMPLE: usize = 1 << 18;
const MIN_SAMPLES: usize = 16;
const MAX_SAMPLES: usize = 256;

/// Whether a random sample of one device's pixels could be right. `counts` is the whole picture,
/// and `rows` are those that the device rendered. `fp64` says whether it used double precision.
pub fn passes<T: Count>(view: &View, counts: &[T], rows: &[usize], fp64: bool) -> bool {
    let epsilon = if fp64 { f64::EPSILON } else { f32::EPSILON.into() };
    let pixels = rows.len() * view.width;
    let samples = (pixels / PIXELS_PER_SAMPLE).clamp(MIN_SAMPLES, MAX_SAMPLES).min(pixels);

    // The device's pixels are divided into equal stretches, and one pixel is picked from each.
    // `unique` serves as the random number.
    (0..samples).all(|sample| {
        let stretch = sample * pixels / samples..(sample + 1) * pixels / samples;
        let pick = stretch.start + gpuhost_system::unique() as usize % stretch.len();
        let row = rows[pick / view.width];
        let pixel = row * view.width + pick % view.width;
        is_possible(view, pixel, counts[pixel].into(), epsilon)
    })
}

/// Whether a correct device could have counted `steps` for a pixel. `epsilon` is the relative error
/// of the device's arithmetic.
///
/// It follows the orbit for that many steps, with a bound on how far the device's orbit may have
/// drifted from it. The count is impossible if the device must have escaped earlier, or if it
/// claims an escape that cannot have happened.
fn is_possible(view: &View, pixel: usize, steps: u32, epsilon: f64) -> bool {
    let [cx, cy] = view.point(pixel % view.width, pixel / view.width);
    if steps > view.iterations {
        return false;
    }
    if steps == view.iterations && never_escapes([cx, cy]) {
        return true;
    }

    // This bounds the error that one step adds. A step rounds a few values that are at most
    // 4 + |c|, and c itself was rounded when it was computed from the centre.
    let magnitude = 4.0 + cx.hypot(cy) + view.center[0].hypot(view.center[1]);
    let rounding = 16.0 * epsilon * magnitude;

    // The device's orbit stays within `error` of this one, which is at `distance` from the origin.
    let mut x = 0.0;
    let mut y = 0.0;
    let mut distance = 0.0;
    let mut error = 0.0;
    let mut may_have_escaped = false;
    for _ in 0..steps {
        if distance - error > 2.0 {
            // The device's orbit has surely escaped, so it should have stopped counting.
            return false;
        }
        if error > 2.0 {
            // The device's orbit could be anywhere by now, so any count is possible.
            return true;
        }

        // Squaring turns an error e in z into at most 2|z|e + e², and the step adds its own
        // rounding.
        error = (2.0 * distance + error) * error + rounding;
        let next_x = x * x - y * y + cx;
        y = 2.0 * x * y + cy;
        x = next_x;
        distance = f64::sqrt(x * x + y * y);
        may_have_escaped = distance + error > 2.0 || distance.is_nan();
    }

    // A count below the limit claims that the last step escaped.
    steps == view.iterations || may_have_escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    const WHOLE: View =
        View { width: 96, height: 64, center: [-0.6, 0.01], spacing: 0.04, iterations: 300 };

    /// A pixel's count as a device without doubles might compute it.
    fn in_single_precision(view: &View, pixel: usize) -> u32 {
        let point = view.point(pixel % view.width, pixel / view.width);
        let [cx, cy] = point.map(|coordinate| coordinate as f32);
        let mut x = 0.0f32;
        let mut y = 0.0f32;
        let mut steps = 0;
        while steps < view.iterations && x * x + y * y <= 4.0 {
            let next_x = x.mul_add(x, cx) - y * y;
            y = 2.0 * x * y + cy;
            x = next_x;
            steps += 1;
        }
        steps
    }

    /// How many of the view's pixels pass the test after `change` is applied to their counts.
    fn possible_pixels(view: &View, change: impl Fn(u32) -> u32) -> usize {
        let is_possible = |&pixel: &usize| {
            is_possible(view, pixel, change(in_single_precision(view, pixel)), f32::EPSILON.into())
        };
        (0..view.width * view.height).filter(is_possible).count()
    }

    #[test]
    fn no_rounding_is_taken_for_a_wrong_count() {
        let edge = View { center: [-0.7453, 0.1127], spacing: 2e-4, iterations: 3000, ..WHOLE };
        let far = View { center: [9e5, 0.0], spacing: 1e5, ..WHOLE };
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
