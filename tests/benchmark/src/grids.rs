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

/// The seconds that one launch of a shape takes, and that the yardstick takes beside it.
struct Timing {
    measured: f64,
    yardstick: f64,
}

impl Timing {
    fn ratio(&self) -> f64 {
        self.measured / self.yardstick
    }

    fn lost(&self) -> f64 {
        self.measured - self.yardstick
    }
}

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
        let sides = against_padded(bench, &data, &shapes)?;
        let mut add_row = |name: &str, unit, percent, figure: fn(&Timing) -> f64| {
            let samples = sides.each_ref().map(|timings| {
                let figures: Vec<f64> = timings.iter().map(figure).collect();
                vec![percentile(&figures, percent)]
            });
            bench.report.add(name, unit, None, samples);
        };
        let row = format!("{SHAPES} random {name}, time against padded and guarded");
        add_row(&format!("{row}, median"), Unit::Ratio, 50, Timing::ratio);
        add_row(&format!("{row}, worst"), Unit::Ratio, 100, Timing::ratio);
        add_row(&format!("{row}, most lost in one launch"), Unit::Seconds, 100, Timing::lost);
    }
    Ok(())
}

/// Times each shape in plain OpenCL, and in gpuhost.
fn against_padded(bench: &Bench, data: &[u32], shapes: &[Vec<usize>]) -> Result<[Vec<Timing>; 2]> {
    let (plain, gpu) = (&bench.plain, bench.lease()?);
    let (as_written, guarded) =
        (plain.kernel(GAMMA, "as_written")?, plain.kernel(GAMMA, "guarded")?);
    let (their_input, their_output) = (plain.upload(data)?, plain.buffer(data.len())?);
    let kernel = gpu.build(GAMMA)?.kernel("as_written")?;
    let (input, output) = (gpu.upload(data)?, gpu.buffer::<u32>(data.len())?);

    let mut sides = [Vec::new(), Vec::new()];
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
        let one_launch = |batches: &[f64]| percentile(batches, 50) / BATCH as f64;
        for (timings, [yardstick, measured]) in sides.iter_mut().zip(samples) {
            timings.push(Timing {
                measured: one_launch(&measured),
                yardstick: one_launch(&yardstick),
            });
        }
        let mut expected = vec![0; width * height];
        plain.read(&their_output, &mut expected)?;
        check(output.download()?[..expected.len()] == expected, "a gamma curve")?;
        output.fill(.., 0)?;
    }
    Ok(sides)
}
