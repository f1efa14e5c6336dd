//! Kernels as people write them, on lengths and crops that are not round.
//!
//! The yardstick is the same kernel with a guard, on a grid that is padded to good work-groups.

use crate::plain::set_arguments;
use crate::report::{Unit, in_turns, percentile, time};
use crate::{Bench, Result, check, random};

const GAMMA: &str = "
uint gamma_of(uint value) { return (uint)(powr((value & 65535) / 65535.0f, 0.45f) * 65535.0f); }

kernel void as_written(global const uint *from, global uint *to, uint width, uint height) {
    size_t at = get_global_id(1) * width + get_global_id(0);
    to[at] = gamma_of(from[at]);
}

kernel void guarded(global const uint *from, global uint *to, uint width, uint height) {
    if (get_global_id(0) >= width || get_global_id(1) >= height) return;
    size_t at = get_global_id(1) * width + get_global_id(0);
    to[at] = gamma_of(from[at]);
}";
const SHAPES: usize = 100;
const PHOTO: [usize; 2] = [6000, 4000];
/// Launches that are timed together, so that the wait for the last counts for little.
const BATCH: usize = 10;

/// `most_bytes` shrinks the shapes for a slow device.
pub fn measure(bench: &mut Bench, most_bytes: usize) -> Result {
    let scale = (most_bytes as f64 / (4 * PHOTO[0] * PHOTO[1]) as f64).min(1.0).sqrt();
    let [width, height] = PHOTO.map(|side| (side as f64 * scale) as usize);
    let mut sizes = fastrand::Rng::with_seed(1);
    let mut up_to = |most: usize, part: usize| sizes.usize(most / part..=most);
    let lengths: Vec<_> = (0..SHAPES).map(|_| vec![up_to(width * height, 24)]).collect();
    let crops: Vec<_> = (0..SHAPES).map(|_| vec![up_to(width, 4), up_to(height, 4)]).collect();

    let data = random(width * height);
    for (name, shapes) in [("lengths", lengths), ("crops", crops)] {
        let [plain, ours] = against_padded(bench, &data, &shapes)?;
        for (which, percent) in [("median", 50), ("worst", 100)] {
            let row = format!("{SHAPES} random {name}, time against padded and guarded, {which}");
            let samples = [&plain, &ours].map(|ratios| vec![percentile(ratios, percent)]);
            bench.report.add(&row, Unit::Ratio, None, samples);
        }
    }
    Ok(())
}

/// For each shape, the time of plain OpenCL and of gpuhost over the yardstick's.
fn against_padded(bench: &Bench, data: &[u32], shapes: &[Vec<usize>]) -> Result<[Vec<f64>; 2]> {
    let (plain, gpu) = (&bench.plain, bench.lease()?);
    let (as_written, guarded) =
        (plain.kernel(GAMMA, "as_written")?, plain.kernel(GAMMA, "guarded")?);
    let (their_input, their_output) = (plain.upload(data)?, plain.buffer(data.len())?);
    let kernel = gpu.build(GAMMA)?.kernel("as_written")?;
    let (input, output) = (gpu.upload(data)?, gpu.buffer::<u32>(data.len())?);

    let mut ratios = [Vec::new(), Vec::new()];
    for shape in shapes {
        let (width, height) = (shape[0], shape.get(1).copied().unwrap_or(1));
        let (grid, group): (gpuhost::Grid, &[usize]) = match shape.len() {
            1 => (width.into(), &[256]),
            _ => ([width, height].into(), &[32, 8]),
        };
        let padded: Vec<_> =
            shape.iter().zip(group).map(|(n, &by)| n.next_multiple_of(by)).collect();
        set_arguments!(as_written, their_input, their_output, width as u32, height as u32);
        set_arguments!(guarded, their_input, their_output, width as u32, height as u32);
        let batch = |launch: &dyn Fn() -> Result, finish: &dyn Fn() -> Result| {
            time(|| (0..BATCH).try_for_each(|_| launch()).and_then(|()| finish()))
        };
        let yardstick =
            || batch(&|| plain.launch_in(&guarded, &padded, Some(group)), &|| plain.finish());
        let theirs = || batch(&|| plain.launch(&as_written, shape), &|| plain.finish());
        let arguments = (&input, &output, width as u32, height as u32);
        let ours =
            || batch(&|| Ok(kernel.launch(grid, arguments).map(drop)?), &|| Ok(gpu.finish()?));

        let samples = [in_turns((1, 1), yardstick, theirs)?, in_turns((3, 3), yardstick, ours)?];
        for (ratios, [yardstick, measured]) in ratios.iter_mut().zip(samples) {
            ratios.push(percentile(&measured, 50) / percentile(&yardstick, 50));
        }
        let mut expected = vec![0; width * height];
        plain.read(&their_output, &mut expected)?;
        check(output.download()?[..expected.len()] == expected, "a gamma curve")?;
        output.fill(.., 0)?;
    }
    Ok(ratios)
}
