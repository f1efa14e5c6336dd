//! A Gaussian blur in two passes: images of two formats, and a sampler that handles the edges.

use gpuhost::{Checker, Context, Format, Result, Sampler, Source, Tolerance};

/// Blurs RGBA `pixels`, of the given width and height, over `radius` pixels to each side.
pub fn on_device(
    gpu: &Context,
    pixels: &[[u8; 4]],
    [width, height]: [usize; 2],
    radius: u8,
) -> Result<Vec<[u8; 4]>> {
    let kernel =
        gpu.build(Source::new().text("blur.cl", include_str!("blur.cl")))?.kernel("blur")?;
    let picture = gpu.image(Format::RGBA8, width, height)?;
    let between = gpu.image(Format::RGBA_F32, width, height)?;
    picture.write(picture.area(), pixels, None)?;
    let weights = gpu.upload(&weights(radius))?;
    for (from, to, step) in [(&picture, &between, [1, 0]), (&between, &picture, [0, 1])] {
        let arguments = (from, to, Sampler::default(), &weights, i32::from(radius), step);
        kernel.launch([width, height], arguments)?;
    }
    picture.download()
}

/// The same on the CPU. Rounding can make a channel differ by one.
pub fn in_software(pixels: &[[u8; 4]], [width, height]: [usize; 2], radius: u8) -> Vec<[u8; 4]> {
    let weights = weights(radius);
    let near =
        |at: usize, tap: usize, len: usize| (at + tap).saturating_sub(radius.into()).min(len - 1);
    let pass = |read: &dyn Fn(usize, usize, usize) -> [f32; 4]| -> Vec<[f32; 4]> {
        let pixel = |i| {
            weights.iter().enumerate().fold([0.0; 4], |sum, (tap, weight)| {
                let pixel = read(i % width, i / width, tap);
                std::array::from_fn(|channel| sum[channel] + weight * pixel[channel])
            })
        };
        (0..width * height).map(pixel).collect()
    };
    let across = pass(&|x, y, tap| pixels[y * width + near(x, tap, width)].map(f32::from));
    let down = pass(&|x, y, tap| across[near(y, tap, height) * width + x]);
    down.iter().map(|pixel| pixel.map(|channel| channel.round() as u8)).collect()
}

/// Whether two results differ only by rounding.
pub fn is_close(device: &[[u8; 4]], software: &[[u8; 4]]) -> bool {
    Tolerance::new(1.0, 0.0).accepts(device.as_flattened(), software.as_flattened())
}

/// How a device's result is checked.
pub fn checker() -> Checker<'static, Vec<[u8; 4]>> {
    Checker::<Vec<_>>::comparing(|device, software| is_close(device, software))
}

fn weights(radius: u8) -> Vec<f32> {
    let (reach, sigma) = (i16::from(radius), f32::from(radius.max(1)) / 2.0);
    let bell = (-reach..=reach).map(|i| (-0.5 * (f32::from(i) / sigma).powi(2)).exp());
    let total: f32 = bell.clone().sum();
    bell.map(|weight| weight / total).collect()
}
