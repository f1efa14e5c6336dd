//! The tour's demos in which commands overlap. Each result must be as if they had run in order.
//!
//! A *demo* is a function that shows one feature and checks its result. It returns a line that says
//! what it saw, which the tour prints.
//!
//! The kernel `mix_into` scrambles each input value for a number of *rounds*, and adds it to the
//! output. More rounds make it slower. [`mix`] does the same scrambling on the CPU.

use gpuhost::{Error, Result};
use gpuhost_examples::graph::{self, KERNEL, mix};

use crate::{Tour, check, check_equal};

/// Gives the device many random commands, and compares each read with a copy that the CPU keeps.
pub fn random_commands(tour: &Tour) -> Result<String> {
    let gpu = tour.host.lease(tour.request())?;
    let seeds = tour.size(2, 20);
    let commands = tour.size(40, 300);
    let len = tour.size(256, 1 << 18);

    let mut reads = 0;
    for seed in 0..seeds {
        reads += graph::check(&gpu, seed, commands, len)?;
    }
    Ok(format!("{reads} reads are as if all ran in order"))
}

/// Pushes frames (arrays of input) through a stream, which overlaps their uploads, launches and
/// downloads. The results must come out in the same order.
pub fn stream(tour: &Tour) -> Result<String> {
    const ROUNDS: u32 = 9;

    let frames = tour.size(9, 40);
    // The frames' lengths differ, as those of a picture's last tiles do.
    let frame_len = |number: usize| tour.size(100, 1 << 20) - number % 3;

    let mut stream = tour.host.stream::<u32, u32>(
        tour.request(),
        |gpu, from, to| {
            let kernel = gpu.build(KERNEL)?.kernel("mix_into")?;
            kernel.launch(to.len(), (to, from, ROUNDS))?;
            Ok(())
        },
        // The request names a device, so the stream never falls back on this software version.
        |_, _| Err(Error::invalid("the tour names its device")),
    );

    // Keep the stream full, and take a result out only to make room. Each frame holds its number.
    let mut pushed = 0;
    let mut popped = 0;
    while popped < frames {
        if pushed < frames && !stream.is_full() {
            let input = vec![pushed as u32; frame_len(pushed)];
            let output_len = input.len();
            stream.push(&input, output_len)?;
            pushed += 1;
        } else {
            let output = stream.pop()?.unwrap_or_default();
            check_equal(output, &vec![mix(popped as u32, ROUNDS); frame_len(popped)])?;
            popped += 1;
        }
    }

    check(stream.pop()?.is_none(), "there is a frame too many")?;
    Ok(format!("{frames} frames came out in order"))
}

/// Overwrites a slow kernel's input and reads its output, right after launching it. Both must wait
/// for the kernel.
pub fn slow_kernel(tour: &Tour) -> Result<String> {
    let gpu = tour.host.lease(tour.request())?;
    let len = tour.size(4, 1 << 16);
    let rounds = tour.size(50, 20_000);
    let output = gpu.buffer::<u32>(len)?;
    let input = gpu.upload(&vec![3u32; len])?;

    gpu.build(KERNEL)?.kernel("mix_into")?.launch(len, (&output, &input, rounds))?;
    input.write(0, &vec![4; len])?;

    check_equal(&output.download()?, &vec![mix(3, rounds); len])?;
    Ok("its input and its output wait for it".into())
}
