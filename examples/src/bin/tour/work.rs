//! The stops that have a software version too.

use gpuhost::Result;
use gpuhost_examples::matrix::{self, Matrix};
use gpuhost_examples::{blur, reduction};

use crate::{Tour, check, noise, same};

pub fn addition(tour: &Tour) -> Result<String> {
    let a: Vec<f32> = (0..tour.size(1001, 1_000_001)).map(|i| i as f32).collect();
    let b: Vec<f32> = a.iter().map(|a| a * 2.0).collect();
    let done = tour.host.run(
        tour.request(),
        |gpu| {
            let program = gpu.build(include_str!("add.cl"))?;
            let (x, y) = (gpu.upload(&a)?, gpu.upload(&b)?);
            let sum = gpu.buffer::<f32>(a.len())?;
            program.kernel("add")?.launch(a.len(), (&x, &y, &sum))?;
            sum.download()
        },
        || a.iter().zip(&b).map(|(a, b)| a + b).collect(),
    )?;
    same(&done.value, &a.iter().map(|a| a * 3.0).collect::<Vec<_>>())?;
    Ok(format!("{} sums are exact", a.len()))
}

pub fn product(tour: &Tour) -> Result<String> {
    let (rows, inner, columns) = tour.size((19, 21, 30), (301, 250, 423));
    let (a, b) = (Matrix::random(rows, inner, 1), Matrix::random(inner, columns, 2));
    let reference = || matrix::in_software(&a, &b);
    let done = tour.host.run(tour.request(), |gpu| matrix::on_device(gpu, &a, &b), reference)?;
    same(&done.value.values, &reference().values)?;
    Ok(format!("{rows}x{inner} by {inner}x{columns} is exact"))
}

pub fn sum(tour: &Tour) -> Result<String> {
    let mut random = fastrand::Rng::with_seed(3);
    let values: Vec<i64> = (0..tour.size(1001, 5_000_001)).map(|_| random.i32(..).into()).collect();
    let reference = || reduction::in_software(&values);
    let done =
        tour.host.run(tour.request(), |gpu| reduction::on_device(gpu, &values), reference)?;
    same(&[done.value], &[reference()])?;
    Ok(format!("{} values add up to {}", values.len(), done.value))
}

pub fn blur(tour: &Tour) -> Result<String> {
    let size @ [width, height] = tour.size([23, 17], [801, 603]);
    let bytes = noise(width * height * 4);
    let pixels = bytes.as_chunks().0;
    let reference = || blur::in_software(pixels, size, 4);
    let on_device = |gpu: &gpuhost::Lease| blur::on_device(gpu, pixels, size, 4);
    let (got, wanted) =
        (tour.host.run(tour.request().images(), on_device, reference)?.value, reference());
    let channels = got.as_flattened().iter().zip(wanted.as_flattened());
    let worst = channels.map(|(got, wanted)| got.abs_diff(*wanted)).max().unwrap_or(0);
    check(got.len() == wanted.len() && worst <= 1, format!("a channel is off by {worst}"))?;
    Ok(format!("{width}x{height} pixels, no channel off by more than {worst}"))
}
