//! A Gaussian blur in two passes: images of two formats, and a sampler that handles the edges.
//!
//! The first pass blurs along the rows, and the second along the columns. A *tap* is the index of
//! one weight, and so of one neighbour: tap 0 is `radius` pixels before the centre.

use gpuhost::{Checker, Context, Format, Result, Sampler, Source, Tolerance};

/// The step from one pixel to the next in each of the two passes.
const ACROSS: [i32; 2] = [1, 0];
const DOWN: [i32; 2] = [0, 1];

/// Blurs RGBA `pixels`, of the given width and height, over `radius` pixels to each side.
pub fn on_device(
    gpu: &Context,
    pixels: &[[u8; 4]],
    [width, height]: [usize; 2],
    radius: u8,
) -> Result<Vec<[u8; 4]>> {
    let source = Source::new().text("blur.cl", include_str!("blur.cl"));
    let kernel = gpu.build(source)?.kernel("blur")?;

    // The image between the passes holds floats, so that the result is rounded only once.
    let picture = gpu.image(Format::RGBA8, width, height)?;
    let between = gpu.image(Format::RGBA_F32, width, height)?;
    picture.write(picture.area(), pixels, None)?;
    let weights = gpu.upload(&weights(radius))?;

    for (from, to, step) in [(&picture, &between, ACROSS), (&between, &picture, DOWN)] {
        let arguments = (from, to, Sampler::default(), &weights, i32::from(radius), step);
        kernel.launch([width, height], arguments)?;
    }
    picture.download()
}

/// Does the blur of [`on_device`] on the CPU. Rounding can make a channel differ by one.
pub fn in_software(pixels: &[[u8; 4]], [width, height]: [usize; 2], radius: u8) -> Vec<[u8; 4]> {
    let weights = weights(radius);
    // Which column or row a weight applies to. Past an edge it is the edge, as with the sampler.
    let neighbour = |centre: usize, tap: usize, len: usize| {
        (centre + tap).saturating_sub(radius.into()).min(len - 1)
    };

    let across = blur_pass([width, height], &weights, |x, y, tap| {
        pixels[y * width + neighbour(x, tap, width)].map(f32::from)
    });
    let down = blur_pass([width, height], &weights, |x, y, tap| {
        across[neighbour(y, tap, height) * width + x]
    });
    down.iter().map(|pixel| pixel.map(|channel| channel.round() as u8)).collect()
}

/// Makes each pixel the weighted sum of its neighbours. `read(x, y, tap)` gives the neighbour of
/// the pixel at `x` and `y` that `weights[tap]` applies to.
fn blur_pass(
    [width, height]: [usize; 2],
    weights: &[f32],
    read: impl Fn(usize, usize, usize) -> [f32; 4],
) -> Vec<[f32; 4]> {
    let mut blurred = Vec::with_capacity(width * height);
    for y in 0..height {
        for x in 0..width {
            let mut sum = [0.0; 4];
            for (tap, weight) in weights.iter().enumerate() {
                for (total, channel) in sum.iter_mut().zip(read(x, y, tap)) {
                    *total += weight * channel;
                }
            }
            blurred.push(sum);
        }
    }
    blurred
}

/// Whether two results differ only by rounding.
pub fn is_close(device: &[[u8; 4]], software: &[[u8; 4]]) -> bool {
    Tolerance::new(1.0, 0.0).accepts(device.as_flattened(), software.as_flattened())
}

/// How a device's result is checked.
pub fn checker() -> Checker<'static, Vec<[u8; 4]>> {
    Checker::<Vec<_>>::comparing(|device, software| is_close(device, software))
}

/// A bell curve from `-radius` to `radius`, whose values add up to one.
fn weights(radius: u8) -> Vec<f32> {
    let reach = i16::from(radius);
    let sigma = f32::from(radius.max(1)) / 2.0;
    let bell = (-reach..=reach).map(|offset| (-0.5 * (f32::from(offset) / sigma).powi(2)).exp());

    let total: f32 = bell.clone().sum();
    bell.map(|weight| weight / total).collect()
}
