//! A matrix product in tiles: a two-dimensional grid, work-groups and local memory.
//!
//! A *tile* is the square part of the product that one work-group computes.

use gpuhost::{Checker, Context, Grid, Local, Result, Source, Tolerance};

/// The side of the largest square of the product that one work-group computes.
const MAX_TILE: usize = 16;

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
    /// A matrix of small random whole numbers. Their products add up exactly in any order, so
    /// results can be compared for equality.
    pub fn random(rows: usize, columns: usize, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let values = (0..rows * columns).map(|_| random.i8(-9..=9).into()).collect();
        Matrix { rows, columns, values }
    }
}

/// Multiplies `a` by `b` on a device. `b` must have as many rows as `a` has columns.
pub fn on_device(gpu: &Context, a: &Matrix, b: &Matrix) -> Result<Matrix> {
    assert_eq!(a.columns, b.rows);
    let rows = a.rows;
    let inner = a.columns;
    let columns = b.columns;

    let source = Source::new().text("matrix.cl", include_str!("matrix.cl"));
    let kernel = gpu.build(source)?.kernel("product")?;

    // A work-group has one work-item for each cell of its tile. The most that it may have depends
    // on both the kernel and the device, so it is asked for, not assumed.
    let tile = kernel.work_group_limit().isqrt().min(MAX_TILE);
    // The grid must be whole work-groups, so it is padded. The kernel skips the extra items.
    let padded_size = [columns.next_multiple_of(tile), rows.next_multiple_of(tile)];
    let grid = Grid::new(padded_size).local([tile, tile]);
    // Each work-group gets local memory for one tile of `a`, and again for one of `b`.
    let scratch = Local::of::<f32>(tile * tile);

    let a = gpu.upload(&a.values)?;
    let b = gpu.upload(&b.values)?;
    let product = gpu.buffer::<f32>(rows * columns)?;
    let arguments = (&a, &b, &product, rows as u32, inner as u32, columns as u32, scratch, scratch);
    kernel.launch(grid, arguments)?;

    Ok(Matrix { rows, columns, values: product.download()? })
}

/// Multiplies `a` by `b` on the CPU.
pub fn in_software(a: &Matrix, b: &Matrix) -> Matrix {
    assert_eq!(a.columns, b.rows);
    let rows = a.rows;
    let inner = a.columns;
    let columns = b.columns;

    let cell = |index: usize| {
        let row = index / columns;
        let column = index % columns;
        (0..inner).map(|k| a.values[row * inner + k] * b.values[k * columns + column]).sum()
    };
    Matrix { rows, columns, values: (0..rows * columns).map(cell).collect() }
}

/// How a device's result is checked. A device may round a sum differently from the CPU.
pub fn checker() -> Checker<'static, Matrix> {
    let tolerance = Tolerance::new(1e-3, 1e-4);
    Checker::<Matrix>::comparing(move |device, software| {
        tolerance.accepts(&device.values, &software.values)
    })
}
