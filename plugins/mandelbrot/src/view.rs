//! Which part of the plane is rendered, and how finely.

use std::str::FromStr;

use gpuhost_plugin_api::{Error, JobCall, Result};

const MAX_SIDE: usize = 65_536;
const MAX_PIXELS: usize = 1 << 28;
const MAX_ITERATIONS: u32 = 100_000_000;

#[derive(Clone, Copy, Debug)]
pub struct View {
    pub width: usize,
    pub height: usize,
    pub center: [f64; 2],
    /// The distance between pixels.
    pub step: f64,
    pub iterations: u32,
}

impl View {
    pub fn from_call(call: &JobCall) -> Result<Self> {
        let wrong = |name, wanted: &str| {
            Error::invalid(format!(
                "--{name} {}: give {wanted}",
                call.text(name).unwrap_or_default()
            ))
        };
        let size = pair(call.text("size"), &['x', 'X', '×'])
            .filter(|size: &[usize; 2]| !size.contains(&0));
        let [width, height] =
            size.ok_or_else(|| wrong("size", "a width and a height, such as 1920x1080"))?;
        if width.max(height) > MAX_SIDE || width * height > MAX_PIXELS {
            return Err(wrong(
                "size",
                &format!("at most {MAX_SIDE} a side and {MAX_PIXELS} pixels in all"),
            ));
        }
        let center = pair(call.text("center"), &[','])
            .filter(|center: &[f64; 2]| center.iter().all(|it| it.is_finite()));
        let center = center
            .ok_or_else(|| wrong("center", "two numbers with decimal points, such as -0.5,0"))?;
        let step = call.argument::<f64>("width")? / width as f64;
        if !(step > 0.0 && step.is_normal()) {
            return Err(wrong("width", "a number above zero"));
        }
        let iterations =
            call.argument("iterations").ok().filter(|it| (1..=MAX_ITERATIONS).contains(it));
        let iterations = iterations
            .ok_or_else(|| wrong("iterations", &format!("a number from 1 to {MAX_ITERATIONS}")))?;
        Ok(View { width, height, center, step, iterations })
    }

    /// The point of a pixel.
    pub fn point(&self, x: usize, y: usize) -> [f64; 2] {
        let (right, down) =
            (x as f64 - self.width as f64 / 2.0, y as f64 - self.height as f64 / 2.0);
        [self.center[0] + right * self.step, self.center[1] - down * self.step]
    }

    /// Whether single precision puts a pixel's point within a thousandth of a pixel or so.
    pub fn suits_fp32(&self) -> bool {
        self.step > f64::from(f32::EPSILON) * 1024.0
            && self.center.iter().chain([&self.step]).all(|it| it.abs() < 1e6)
    }
}

fn pair<T: FromStr>(text: Option<&str>, separators: &[char]) -> Option<[T; 2]> {
    let (a, b) = text?.split_once(separators)?;
    Some([a.trim().parse().ok()?, b.trim().parse().ok()?])
}
