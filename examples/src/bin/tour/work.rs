//! The tour's demos that have a software version too.
//!
//! A *demo* is a function that shows one feature and checks its result. It returns a line that says
//! what it saw, which the tour prints.
//!
//! Each gives its work a name and a size with `Request::work`. gpuhost then compares the device's
//! first results for that work with software's, by the rule in a [`Checker`].

use gpuhost::{Checked, Checker, Lease, Request, Result, Tolerance};
use gpuhost_examples::matrix::{self, Matrix};
use gpuhost_examples::{blur, reduction};

use crate::{Tour, check, check_equal, noise};

/// Runs the work with `run_checked`, and returns its result. It also returns a remark for the end
/// of the demo's line, which is empty unless gpuhost compared this result with software's.
fn run<T>(
    tour: &Tour,
    request: Request,
    on_device: impl FnMut(&Lease) -> Result<T>,
    in_software: impl FnOnce() -> T,
    checker: Checker<'_, T>,
) -> Result<(T, &'static str)> {
    let done = tour.host.run_checked(request, on_device, || Ok(in_software()), checker)?;
    let remark = if done.checked == Checked::Compared { ", and gpuhost compared it" } else { "" };
    Ok((done.value, remark))
}

/// Adds two vectors: the smallest complete use of a device.
pub fn addition(tour: &Tour) -> Result<String> {
    let a: Vec<f32> = (0..tour.size(1001, 1_000_001)).map(|i| i as f32).collect();
    let b: Vec<f32> = a.iter().map(|a| a * 2.0).collect();

    let request = tour.request().work("addition", a.len());
    let on_device = |gpu: &Lease| {
        let program = gpu.build(include_str!("add.cl"))?;
        let x = gpu.upload(&a)?;
        let y = gpu.upload(&b)?;
        let sum = gpu.buffer::<f32>(a.len())?;
        program.kernel("add")?.launch(a.len(), (&x, &y, &sum))?;
        sum.download()
    };
    let in_software = || a.iter().zip(&b).map(|(a, b)| a + b).collect();
    let checker = Checker::within(Tolerance::new(0.0, 1e-6));
    let (sums, remark) = run(tour, request, on_device, in_software, checker)?;

    let wanted: Vec<f32> = a.iter().map(|a| a * 3.0).collect();
    check_equal(&sums, &wanted)?;
    Ok(format!("{} sums are exact{remark}", a.len()))
}

/// Multiplies two matrices. The kernel works in square tiles, and the sides are chosen not to be
/// whole numbers of tiles, so that its edges are tested too.
pub fn product(tour: &Tour) -> Result<String> {
    let (rows, inner, columns) = tour.size((19, 21, 30), (301, 250, 423));
    let a = Matrix::random(rows, inner, 1);
    let b = Matrix::random(inner, columns, 2);

    let request = tour.request().work("product", rows * inner * columns);
    let on_device = |gpu: &Lease| matrix::on_device(gpu, &a, &b);
    let in_software = || matrix::in_software(&a, &b);
    let (product, remark) = run(tour, request, on_device, in_software, matrix::checker())?;

    check_equal(&product.values, &in_software().values)?;
    Ok(format!("{rows}x{inner} by {inner}x{columns} is exact{remark}"))
}

/// Adds up many integers, and checks the sum against the CPU's.
pub fn sum(tour: &Tour) -> Result<String> {
    let mut random = fastrand::Rng::with_seed(3);
    let values: Vec<i64> = (0..tour.size(1001, 5_000_001)).map(|_| random.i32(..).into()).collect();

    let request = tour.request().work("sum", values.len());
    let on_device = |gpu: &Lease| reduction::on_device(gpu, &values);
    let in_software = || reduction::in_software(&values);
    let (sum, remark) = run(tour, request, on_device, in_software, Checker::equal())?;

    check_equal(&[sum], &[in_software()])?;
    Ok(format!("{} values add up to {sum}{remark}", values.len()))
}

/// Blurs a picture of noise, and checks that it differs from the CPU's blur only by rounding.
pub fn blur(tour: &Tour) -> Result<String> {
    const RADIUS: u8 = 4;

    let size = tour.size([23, 17], [801, 603]);
    let [width, height] = size;
    let bytes = noise(width * height * 4);
    let (pixels, _) = bytes.as_chunks::<4>();

    let request = tour.request().images().work("blur", pixels.len());
    let on_device = |gpu: &Lease| blur::on_device(gpu, pixels, size, RADIUS);
    let in_software = || blur::in_software(pixels, size, RADIUS);
    let (got, remark) = run(tour, request, on_device, in_software, blur::checker())?;

    check(blur::is_close(&got, &in_software()), "a channel is off by more than 1")?;
    Ok(format!("{width}x{height} pixels, no channel off by more than 1{remark}"))
}
