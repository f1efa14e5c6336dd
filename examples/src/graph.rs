//! Random commands on a few buffers, compared with carrying them out in order on the CPU.

use gpuhost::{Buffer, Context, Error, ErrorKind, HostBuffer, Property, Result, Task};

/// The source of `mix_into(to, from, rounds)`, which adds [`mix`] of each value of `from` to `to`.
pub const KERNEL: &str = include_str!("graph.cl");

/// What the kernel makes of a value.
pub fn mix(value: u32, rounds: u32) -> u32 {
    (0..rounds).fold(value, |it, i| (it ^ (it >> 15)).wrapping_mul(2_654_435_761).wrapping_add(i))
}

/// Gives `count` commands on buffers of at most `len` values, and returns how many reads it has
/// checked. Each command names the whole of a buffer, or a view of its second half.
pub fn check(gpu: &Context, seed: u64, count: usize, len: usize) -> Result<usize> {
    let (mut random, kernel) =
        (fastrand::Rng::with_seed(seed), gpu.build(KERNEL)?.kernel("mix_into")?);
    let half = (len / 2).next_multiple_of(gpu.property(Property::ViewAlignment)? as usize / 4);
    let mut pinned = [gpu.host_buffer::<u32>(2 * half)?, gpu.host_buffer(2 * half)?];
    let mut buffers: Vec<_> = pinned.iter().map(|it| Buffer::clone(it)).collect();
    buffers.extend([gpu.buffer(2 * half)?, gpu.buffer(2 * half)?]);
    let (mut model, mut checked) = (vec![vec![0u32; 2 * half]; buffers.len()], 0);
    let mut later: Vec<(Task<Vec<u32>>, Vec<u32>)> = Vec::new();
    let mut compare = |got: &[u32], wanted: &[u32]| {
        checked += 1;
        let wrong = || {
            Error::new(ErrorKind::WrongAnswer, format!("read {checked} of seed {seed} is wrong"))
        };
        if got == wanted { Ok(()) } else { Err(wrong()) }
    };
    for _ in 0..count {
        let a = random.usize(..buffers.len());
        let b = (a + random.usize(1..buffers.len())) % buffers.len();
        let start = half * random.usize(..2);
        let target = if start == 0 { buffers[a].clone() } else { buffers[a].view_of(start..)? };
        let (value, part) = (random.u32(..), target.len() >> (random.usize(..3) * 4));
        let (source, place) = (model[b][..part].to_vec(), &mut model[a][start..][..part]);
        match random.usize(..10) {
            0..3 => {
                let rounds = random.u32(..8);
                kernel.launch(part, (&target, &buffers[b], rounds))?;
                place
                    .iter_mut()
                    .zip(source)
                    .for_each(|(to, from)| *to = to.wrapping_add(mix(from, rounds)));
            }
            3 => {
                place.fill_with(|| random.u32(..));
                target.write(0, place)?;
            }
            4 => target.fill(..part, value).map(|()| place.fill(value))?,
            5 => {
                target.copy_from(0, &buffers[b], ..part).map(|()| place.copy_from_slice(&source))?
            }
            6 => compare(&target.download_range(..part)?, place)?,
            7 => later.push((target.download_async(..part), place.to_vec())),
            _ => match pinned.get_mut(a) {
                Some(buffer) if random.bool() => compare(HostBuffer::view(buffer)?, &model[a])?,
                Some(buffer) => {
                    buffer.fill_with(|it| [it, &mut model[a]].map(|it| it.fill(value))).map(drop)?
                }
                None => (buffers[a], model[a]) = (gpu.buffer(2 * half)?, vec![0; 2 * half]),
            },
        }
    }
    later.extend(buffers.iter().map(|it| it.download_async(..)).zip(model));
    later.into_iter().try_for_each(|(task, wanted)| compare(&task.wait()?, &wanted))?;
    Ok(checked)
}
