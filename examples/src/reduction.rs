//! A sum in several passes, whose partial results never leave the device.

use gpuhost::{Context, Grid, Local, Result, Source};

/// Adds up `values` on a device.
pub fn on_device(gpu: &Context, values: &[i64]) -> Result<i64> {
    let source = Source::new().text("reduction.cl", include_str!("reduction.cl"));
    let kernel = gpu.build(source)?.kernel("add_up")?;

    // The kernel adds in pairs, so a work-group's size is a power of two from 2 to 256: the largest
    // that the device allows. A device that allows only groups of one refuses the launch, and
    // `Host::run` passes it over.
    let group_size = 1 << kernel.work_group_limit().clamp(2, 256).ilog2();

    // Each pass leaves one sum for each work-group, until only one is left.
    let mut values = gpu.upload(values)?;
    while values.len() > 1 {
        let sums = gpu.buffer::<i64>(values.len().div_ceil(group_size))?;
        let grid = Grid::new(sums.len() * group_size).local(group_size);
        kernel.launch(grid, (&values, values.len() as u64, &sums, Local::of::<i64>(group_size)))?;
        // The device keeps a dropped buffer until the launches that use it have finished.
        values = sums;
    }
    Ok(values.download()?.pop().unwrap_or(0))
}

/// Adds up `values` on the CPU.
pub fn in_software(values: &[i64]) -> i64 {
    values.iter().sum()
}
