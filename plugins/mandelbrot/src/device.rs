//! Rendering bands on one device.
//!
//! A *band* is some consecutive rows of the picture, and takes one launch. A pixel's *count* is how
//! many *steps* of `z = z² + c` its point takes to escape.

use std::ops::Range;
use std::time::Instant;

use gpuhost_plugin_api::{Buffer, Context, Grid, Kernel, Result, Source};

use crate::Count;
use crate::bands::Bands;
use crate::view::View;

/// A band may take this many steps for each estimated GFLOP/s. That is some 20 ms at the full rate.
/// On a card with slow double precision it is still under a second, as a desktop's watchdog needs.
const STEPS_PER_GFLOPS: u64 = 2_500_000;
/// A device that is estimated to be slower than this, or not at all, is taken to have this speed.
const MIN_GFLOPS: u64 = 10;
const MAX_BAND_BYTES: u64 = 128 << 20;
/// Neighbouring pixels take about as many steps, so the items of a square group finish together.
const GROUP: [usize; 2] = [8, 8];

/// What one device has rendered.
#[derive(Default)]
pub struct Rendered {
    pub rows: Vec<usize>,
    /// From the start of the first finished band to the end of the last, read-back included.
    pub time: Option<Range<Instant>>,
    /// Whether the device computed in double precision.
    pub fp64: bool,
}

/// Renders bands on `gpu` until none is waiting. Each finished band is noted in `done`, so the
/// caller knows of it even if a later band fails.
///
/// A band takes at most the fraction `share` of the rows that are left, which leaves work for other
/// devices.
pub fn render<T: Count>(
    gpu: &Context,
    view: &View,
    bands: &Bands<'_, T>,
    share: f64,
    done: &mut Rendered,
) -> Result<()> {
    let kernel = build_kernel::<T>(gpu)?;
    let max_rows = max_band_rows::<T>(gpu, view)?;
    let counts = gpu.buffer::<T>(max_rows * view.width)?;

    // A driver's first launch and first transfer are slow, since they set things up. An empty
    // launch and a tiny download get that done before the clock starts.
    launch(gpu, &kernel, view, 0..0, &counts)?;
    counts.download_range(..1)?;

    let band_rows = || {
        let own_share = (bands.rows_left() as f64 * share).ceil() as usize;
        own_share.min(max_rows)
    };
    bands.work(band_rows, |band| {
        // The time runs from the start of the device's first band.
        let start = match &done.time {
            Some(time) => time.start,
            None => Instant::now(),
        };
        let rows = band.first_row..band.first_row + band.counts.len() / view.width;
        launch(gpu, &kernel, view, rows.clone(), &counts)?;
        counts.read(0, band.counts)?;

        done.time = Some(start..Instant::now());
        done.rows.extend(rows);
        Ok(())
    })
}

/// Builds the kernel for counts of type `T`, in the best precision that the device has.
fn build_kernel<T: Count>(gpu: &Context) -> Result<Kernel> {
    let count_type = if size_of::<T>() == 2 { "ushort" } else { "uint" };
    let source = Source::new()
        .text("mandelbrot.cl", include_str!("mandelbrot.cl"))
        .define("FP64", u8::from(gpu.device().fp64))
        .define("COUNT", count_type);
    gpu.build(source)?.kernel("mandelbrot")
}

/// The most rows that a band may have on this device, and at least one.
///
/// A band must fit in the device's memory. It must also be quick even if every pixel takes the most
/// steps, because a desktop resets a GPU whose launch runs for seconds.
fn max_band_rows<T: Count>(gpu: &Context, view: &View) -> Result<usize> {
    let device = gpu.device();
    let max_steps = device.estimated_gflops.max(MIN_GFLOPS).saturating_mul(STEPS_PER_GFLOPS);
    let pixels_by_time = max_steps / u64::from(view.iterations);

    let max_bytes = MAX_BAND_BYTES.min(device.max_buffer_bytes).min(gpu.available_memory()?);
    let pixels_by_memory = max_bytes / size_of::<T>() as u64;

    let pixels = pixels_by_time.min(pixels_by_memory) as usize;
    Ok((pixels / view.width).clamp(1, view.height))
}

/// Queues the rendering of `rows` into the start of `counts`. The kernel is launched even for no
/// rows, so that an empty range can warm the device up.
fn launch<T: Count>(
    gpu: &Context,
    kernel: &Kernel,
    view: &View,
    rows: Range<usize>,
    counts: &Buffer<T>,
) -> Result<()> {
    // The grid is padded to whole work-groups, and the kernel skips the items outside the band.
    let group = if kernel.work_group_limit() >= GROUP[0] * GROUP[1] { GROUP } else { [1, 1] };
    let grid_width = view.width.next_multiple_of(group[0]);
    let grid_height = rows.len().max(1).next_multiple_of(group[1]);
    let grid = Grid::new([grid_width, grid_height]).local(group);

    // `mandelbrot.cl` takes these as two vectors of four, so `plane` is padded with a zero. It is
    // in the precision that the kernel was built for.
    let shape = [view.width, view.height, rows.start, rows.len()].map(|value| value as u32);
    let plane = [view.center[0], view.center[1], view.spacing, 0.0];
    if gpu.device().fp64 {
        kernel.launch(grid, (counts, shape, plane, view.iterations))?;
    } else {
        let plane = plane.map(|value| value as f32);
        kernel.launch(grid, (counts, shape, plane, view.iterations))?;
    }
    Ok(())
}
