//! Which part of the plane is rendered, and how finely.

use std::str::FromStr;

use gpuhost_plugin_api::{Error, JobCall, Result};

const MAX_SIDE: usize = 65_536;
const MAX_PIXELS: usize = 1 << 28;
const MAX_ITERATIONS: u32 = 100_000_000;

/// A picture's size in pixels, and its place in the complex plane.
#[derive(Clone, Copy, Debug)]
pub struct View {
    pub width: usize,
    pub height: usize,
    pub center: [f64; 2],
    /// The distance in the plane from one pixel to the next.
    pub spacing: f64,
    /// The most steps of `z = z² + c` for one pixel. A point that has not escaped by then counts as
    /// in the set.
    pub iterations: u32,
}

impl View {
    /// Reads and checks the job's arguments.
    pub fn from_call(call: &JobCall) -> Result<Self> {
        let [width, height] = read_size(call)?;
        let center = read_center(call)?;
        let spacing = read_spacing(call, width)?;
        let iterations = read_iterations(call)?;
        Ok(View { width, height, center, spacing, iterations })
    }

    /// The point of the plane that a pixel shows.
    pub fn point(&self, x: usize, y: usize) -> [f64; 2] {
        let right = x as f64 - self.width as f64 / 2.0;
        let down = y as f64 - self.height as f64 / 2.0;
        [self.center[0] + right * self.spacing, self.center[1] - down * self.spacing]
    }

    /// Whether single precision is enough for this view. It must put each pixel's point within a
    /// thousandth of a pixel or so, and the coordinates must not be huge.
    pub fn suits_fp32(&self) -> bool {
        let is_coarse = self.spacing > f64::from(f32::EPSILON) * 1024.0;
        let [x, y] = self.center;
        let is_in_range = [x, y, self.spacing].iter().all(|value| value.abs() < 1e6);
        is_coarse && is_in_range
    }
}

/// Reads `--size`, such as `1920x1080`, and refuses a picture that is empty or too large.
fn read_size(call: &JobCall) -> Result<[usize; 2]> {
    let [width, height] = match pair::<usize>(call.text("size"), &['x', 'X', '×']) {
        Some(size) if !size.contains(&0) => size,
        _ => return Err(bad_argument(call, "size", "a width and a height, such as 1920x1080")),
    };
    if width.max(height) > MAX_SIDE || width * height > MAX_PIXELS {
        let wanted = format!("at most {MAX_SIDE} a side and {MAX_PIXELS} pixels in all");
        return Err(bad_argument(call, "size", &wanted));
    }
    Ok([width, height])
}

/// Reads `--center`, such as `-0.5,0`.
fn read_center(call: &JobCall) -> Result<[f64; 2]> {
    match pair::<f64>(call.text("center"), &[',']) {
        Some([x, y]) if x.is_finite() && y.is_finite() => Ok([x, y]),
        _ => Err(bad_argument(call, "center", "two numbers with decimal points, such as -0.5,0")),
    }
}

/// The distance between pixels. `--width` gives how much of the real axis the picture shows, and
/// that is divided among its `columns`.
fn read_spacing(call: &JobCall, columns: usize) -> Result<f64> {
    let spacing = call.argument::<f64>("width")? / columns as f64;
    if spacing > 0.0 && spacing.is_normal() {
        Ok(spacing)
    } else {
        Err(bad_argument(call, "width", "a number above zero"))
    }
}

fn read_iterations(call: &JobCall) -> Result<u32> {
    match call.argument::<u32>("iterations") {
        Ok(iterations @ 1..=MAX_ITERATIONS) => Ok(iterations),
        _ => Err(bad_argument(call, "iterations", &format!("a number from 1 to {MAX_ITERATIONS}"))),
    }
}

/// The error for the argument `name`, which says what was given and what is `wanted`.
fn bad_argument(call: &JobCall, name: &str, wanted: &str) -> Error {
    let given = call.text(name).unwrap_or_default();
    Error::invalid(format!("--{name} {given}: give {wanted}"))
}

/// Parses two values with one of the `separators` between them.
fn pair<T: FromStr>(text: Option<&str>, separators: &[char]) -> Option<[T; 2]> {
    let (first, second) = text?.split_once(separators)?;
    Some([first.trim().parse().ok()?, second.trim().parse().ok()?])
}
