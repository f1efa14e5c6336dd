//! The stops in which commands overlap.

use gpuhost::{Error, Result};
use gpuhost_examples::graph::{self, KERNEL, mix};

use crate::{Tour, check, same};

pub fn random_commands(tour: &Tour) -> Result<String> {
    let (gpu, mut reads) = (tour.host.lease(tour.request())?, 0);
    for seed in 0..tour.size(2, 20) {
        reads += graph::check(&gpu, seed, tour.size(40, 300), tour.size(256, 1 << 18))?;
    }
    Ok(format!("{reads} reads are as if all ran in order"))
}

pub fn stream(tour: &Tour) -> Result<String> {
    let (len, frames) = (tour.size(100, 1 << 20), tour.size(9, 40));
    let mut stream = tour.host.stream::<u32, u32>(
        tour.request(),
        |gpu, from, to| {
            gpu.build(KERNEL)?.kernel("mix_into")?.launch(to.len(), (to, from, 9u32)).map(drop)
        },
        |_, _| Err(Error::invalid("the tour names its device")),
    );
    // Their lengths differ, as those of a picture's last tiles do.
    let frame = |number: usize, value| vec![value; len - number % 3];
    let (mut pushed, mut popped) = (0, 0);
    while popped < frames {
        if pushed < frames && !stream.is_full() {
            stream.push(&frame(pushed, pushed as u32), len - pushed % 3)?;
            pushed += 1;
        } else {
            same(stream.pop()?.unwrap_or_default(), &frame(popped, mix(popped as u32, 9)))?;
            popped += 1;
        }
    }
    check(stream.pop()?.is_none(), "there is a frame too many")?;
    Ok(format!("{frames} frames came out in order"))
}

/// Reads at once what a slow kernel is writing, and overwrites at once what it is reading.
pub fn slow_kernel(tour: &Tour) -> Result<String> {
    let (gpu, len, rounds) =
        (tour.host.lease(tour.request())?, tour.size(4, 1 << 16), tour.size(50, 20_000));
    let (to, from) = (gpu.buffer::<u32>(len)?, gpu.upload(&vec![3u32; len])?);
    gpu.build(KERNEL)?.kernel("mix_into")?.launch(len, (&to, &from, rounds))?;
    from.write(0, &vec![4; len])?;
    same(&to.download()?, &vec![mix(3, rounds); len])?;
    Ok("its input and its output wait for it".into())
}
