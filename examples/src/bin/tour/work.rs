//! The stops that have a software version too.

use gpuhost::{Checked, Checker, Lease, Request, Result, Tolerance};
use gpuhost_examples::matrix::{self, Matrix};
use gpuhost_examples::{blur, reduction};

use crate::{Tour, check, noise, same};

/// Runs checked work, and says how its result was checked.
fn run<T>(
    tour: &Tour,
    request: Request,
    on_device: impl FnMut(&Lease) -> Result<T>,
    in_software: impl FnOnce() -> T,
    checker: Checker<'_, T>,
) -> Result<(T, &'static str)> {
    let done = tour.host.run_checked(request, on_device, || Ok(in_software()), checker)?;
    let how = if done.checked == Checked::Compared { ", and gpuhost compared it" } else { "" };
    Ok((done.value, how))
}

pub fn addition(tour: &Tour) -> Result<String> {
    let a: Vec<f32> = (0..tour.size(1001, 1_000_001)).map(|i| i as f32).collect();
    let b: Vec<f32> = a.iter().map(|a| a * 2.0).collect();
    let (sums, how) = run(
        tour,
        tour.request().work("addition", a.len()),
        |gpu| {
            let program = gpu.build(include_str!("add.cl"))?;
            let (x, y) = (gpu.upload(&a)?, gpu.upload(&b)?);
            let sum = gpu.buffer::<f32>(a.len())?;
            program.kernel("add")?.launch(a.len(), (&x, &y, &sum))?;
            sum.download()
        },
        || a.iter().zip(&b).map(|(a, b)| a + b).collect(),
        Checker::within(Tolerance::new(0.0, 1e-6)),
    )?;
    same(&sums, &a.iter().map(|a| a * 3.0).collect::<Vec<_>>())?;
    Ok(format!("{} sums are exact{how}", a.len()))
}

pub fn product(tour: &Tour) -> Result<String> {
    let (rows, inner, columns) = tour.size((19, 21, 30), (301, 250, 423));
    let (a, b) = (Matrix::random(rows, inner, 1), Matrix::random(inner, columns, 2));
    let request = tour.request().work("product", rows * inner * columns);
    let on_device = |gpu: &Lease| matrix::on_device(gpu, &a, &b);
    let reference = || matrix::in_software(&a, &b);
    let (product, how) = run(tour, request, on_device, reference, matrix::checker())?;
    same(&product.values, &reference().values)?;
    Ok(format!("{rows}x{inner} by {inner}x{columns} is exact{how}"))
}

pub fn sum(tour: &Tour) -> Result<String> {
    let mut random = fastrand::Rng::with_seed(3);
    let values: Vec<i64> = (0..tour.size(1001, 5_000_001)).map(|_| random.i32(..).into()).collect();
    let request = tour.request().work("sum", values.len());
    let on_device = |gpu: &Lease| reduction::on_device(gpu, &values);
    let reference = || reduction::in_software(&values);
    let (sum, how) = run(tour, request, on_device, reference, Checker::equal())?;
    same(&[sum], &[reference()])?;
    Ok(format!("{} values add up to {sum}{how}", values.len()))
}

pub fn blur(tour: &Tour) -> Result<String> {
    let size @ [width, height] = tour.size([23, 17], [801, 603]);
    let bytes = noise(width * height * 4);
    let pixels = bytes.as_chunks().0;
    let request = tour.request().images().work("blur", pixels.len());
    let on_device = |gpu: &Lease| blur::on_device(gpu, pixels, size, 4);
    let reference = || blur::in_software(pixels, size, 4);
    let (got, how) = run(tour, request, on_device, reference, blur::checker())?;
    check(blur::is_close(&got, &reference()), "a channel is off by more than 1")?;
    Ok(format!("{width}x{height} pixels, no channel off by more than 1{how}"))
}
