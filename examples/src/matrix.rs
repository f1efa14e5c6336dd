//! A matrix product in tiles: a two-dimensional grid, work-groups and local memory.

use gpuhost::{Checker, Context, Grid, Local, Result, Source, Tolerance};

/// A matrix, stored row by row.
#[derive(Clone, Debug, PartialEq)]
pub struct Matrix {
    /// How many rows it has.
    pub rows: usize,
    /// How many columns it has.
    pub columns: usize,
    /// Its values.
    pub values: Vec<f32>,
}

impl Matrix {
    /// Small whole numbers, whose products add up exactly in any order.
    pub fn random(rows: usize, columns: usize, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let values = (0..rows * columns).map(|_| random.i8(-9..=9).into()).collect();
        Matrix { rows, columns, values }
    }
}

/// `a` times `b`, which has as many rows as `a` has columns.
pub fn on_device(gpu: &Context, a: &Matrix, b: &Matrix) -> Result<Matrix> {
    assert_eq!(a.columns, b.rows);
    let (rows, inner, columns) = (a.rows, a.columns, b.columns);
    let source = Source::new().text("matrix.cl", include_str!("matrix.cl"));
    let kernel = gpu.build(source)?.kernel("product")?;

    // The limit belongs to the kernel and the device together, so it is asked for, not assumed.
    let tile = kernel.work_group_limit().isqrt().min(16);
    let grid = Grid::new([columns, rows].map(|n| n.next_multiple_of(tile))).local([tile, tile]);
    let scratch = Local::of::<f32>(tile * tile);

    let (a, b) = (gpu.upload(&a.values)?, gpu.upload(&b.values)?);
    let c = gpu.buffer::<f32>(rows * columns)?;
    kernel
        .launch(grid, (&a, &b, &c, rows as u32, inner as u32, columns as u32, scratch, scratch))?;
    Ok(Matrix { rows, columns, values: c.download()? })
}

/// The same on the CPU.
pub fn in_software(a: &Matrix, b: &Matrix) -> Matrix {
    assert_eq!(a.columns, b.rows);
    let (rows, inner, columns) = (a.rows, a.columns, b.columns);
    let cell = |i: usize| {
        let (row, column) = (i / columns, i % columns);
        (0..inner).map(|k| a.values[row * inner + k] * b.values[k * columns + column]).sum()
    };
    Matrix { rows, columns, values: (0..rows * columns).map(cell).collect() }
}

/// How a device's result is checked. It may round the terms of a sum differently.
pub fn checker() -> Checker<'static, Matrix> {
    let tolerance = Tolerance::new(1e-3, 1e-4);
    Checker::<Matrix>::comparing(move |device, software| {
        tolerance.accepts(&device.values, &software.values)
    })
}
