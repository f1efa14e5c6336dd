//! Rendering bands on one device.

use std::ops::Range;
use std::time::Instant;

use gpuhost_plugin_api::{Context, Grid, Result, Source};

use crate::Count;
use crate::bands::Bands;
use crate::view::View;

/// A band may take this many steps for each estimated GFLOP/s: some 20 ms at the full rate, and
/// under a second on a card with slow double precision, which a desktop's watchdog allows.
const STEPS_PER_GFLOPS: u64 = 2_500_000;
const MAX_BAND_BYTES: u64 = 128 << 20;
/// Pixels that are close take about as many steps, so a square keeps a group's items together.
const GROUP: [usize; 2] = [8, 8];

/// What one device has rendered.
#[derive(Default)]
pub struct Rendered {
    pub rows: Vec<usize>,
    /// From the start of the first finished band to the end of the last, read-back included.
    pub time: Option<Range<Instant>>,
    pub fp64: bool,
}

/// Renders bands of at most `share` of what is left, and notes them in `done`.
pub fn render<T: Count>(
    gpu: &Context,
    view: &View,
    bands: &Bands<'_, T>,
    share: f64,
    done: &mut Rendered,
) -> Result<()> {
    let device = gpu.device();
    let source = Source::new()
        .text("mandelbrot.cl", include_str!("mandelbrot.cl"))
        .define("FP64", u8::from(device.fp64))
        .define("COUNT", if size_of::<T>() == 2 { "ushort" } else { "uint" });
    let kernel = gpu.build(source)?.kernel("mandelbrot")?;

    let by_time = device.estimated_gflops.max(10).saturating_mul(STEPS_PER_GFLOPS)
        / u64::from(view.iterations);
    let by_memory = MAX_BAND_BYTES.min(device.max_buffer_bytes).min(gpu.available_memory()?)
        / size_of::<T>() as u64;
    let most_rows = (by_time.min(by_memory) as usize / view.width).clamp(1, view.height);
    let counts = gpu.buffer::<T>(most_rows * view.width)?;
    let group = if kernel.work_group_limit() >= GROUP[0] * GROUP[1] { GROUP } else { [1, 1] };
    let launch = |first_row: usize, rows: usize| {
        let grid = Grid::new([
            view.width.next_multiple_of(group[0]),
            rows.max(1).next_multiple_of(group[1]),
        ])
        .local(group);
        let shape = [view.width, view.height, first_row, rows].map(|n| n as u32);
        let plane = [view.center[0], view.center[1], view.step, 0.0];
        match device.fp64 {
            true => kernel.launch(grid, (&counts, shape, plane, view.iterations)),
            false => {
                kernel.launch(grid, (&counts, shape, plane.map(|it| it as f32), view.iterations))
            }
        }
    };
    // The first launch and the first transfer set things up, which is no part of the render's time.
    launch(0, 0)?;
    counts.download_range(..1)?;

    let rows = || most_rows.min((bands.rows_left() as f64 * share).ceil() as usize);
    bands.work(rows, |band| {
        let start = done.time.as_ref().map_or_else(Instant::now, |time| time.start);
        let rows = band.counts.len() / view.width;
        launch(band.first_row, rows)?;
        counts.read(0, band.counts)?;
        done.time = Some(start..Instant::now());
        done.rows.extend(band.first_row..band.first_row + rows);
        Ok(())
    })
}
