//! Random commands on a few buffers, compared with carrying them out in order on the CPU.
//!
//! gpuhost overlaps commands where it can, but every read must give what it would give if they had
//! run one after another. The CPU's copy of the buffers, the *model*, says what that is.
//!
//! A *host buffer* is one whose memory the CPU can read and write in place. A *view* is a part of a
//! buffer that shares its memory.

use fastrand::Rng;
use gpuhost::{Buffer, Context, Error, ErrorKind, HostBuffer, Kernel, Property, Result, Task};

/// The source of `mix_into(to, from, rounds)`, which adds [`mix`] of each value of `from` to `to`.
pub const KERNEL: &str = include_str!("graph.cl");

/// Scrambles a value as the kernel does. More `rounds` take longer.
pub fn mix(mut value: u32, rounds: u32) -> u32 {
    for round in 0..rounds {
        value = (value ^ (value >> 15)).wrapping_mul(2_654_435_761).wrapping_add(round);
    }
    value
}

/// Gives `count` random commands on buffers of about `len` values, and fails if any read differs
/// from the model. It returns how many reads it has checked. The same `seed` gives the same
/// commands.
pub fn check(gpu: &Context, seed: u64, count: usize, len: usize) -> Result<usize> {
    let mut test = RandomTest::new(gpu, seed, len)?;
    for _ in 0..count {
        test.give_a_command()?;
    }
    test.finish()
}

/// The buffers on the device, and their model.
struct RandomTest<'a> {
    gpu: &'a Context,
    random: Rng,
    reads: Reads,
    /// Downloads that are checked only at the end, each with the values that it must give.
    downloads: Vec<(Task<Vec<u32>>, Vec<u32>)>,
    /// What each of `buffers` must hold once the commands so far have finished.
    model: Vec<Vec<u32>>,
    /// The first of them are the buffers of `host_buffers`, in the same order.
    buffers: Vec<Buffer<u32>>,
    host_buffers: [HostBuffer<u32>; 2],
    kernel: Kernel,
    /// How many values each buffer has.
    buffer_len: usize,
}

impl<'a> RandomTest<'a> {
    /// Makes four zeroed buffers of about `len` values, two of them host buffers, and their model.
    fn new(gpu: &'a Context, seed: u64, len: usize) -> Result<Self> {
        let kernel = gpu.build(KERNEL)?.kernel("mix_into")?;

        // Commands use views of a buffer's second half, and a view must start at an aligned place.
        // So the length is rounded up until the middle is one.
        let alignment = gpu.property(Property::ViewAlignment)? as usize / size_of::<u32>();
        let buffer_len = 2 * (len / 2).next_multiple_of(alignment);

        let host_buffers = [gpu.host_buffer::<u32>(buffer_len)?, gpu.host_buffer(buffer_len)?];
        let mut buffers: Vec<_> = host_buffers.iter().map(|buffer| Buffer::clone(buffer)).collect();
        buffers.extend([gpu.buffer(buffer_len)?, gpu.buffer(buffer_len)?]);

        Ok(RandomTest {
            gpu,
            random: Rng::with_seed(seed),
            reads: Reads { seed, checked: 0 },
            downloads: Vec::new(),
            model: vec![vec![0; buffer_len]; buffers.len()],
            buffers,
            host_buffers,
            kernel,
            buffer_len,
        })
    }

    /// Gives the device one random command, and does the same to the model.
    fn give_a_command(&mut self) -> Result<()> {
        let RandomTest { random, buffers, model, .. } = self;

        // Pick two different buffers.
        let target_index = random.usize(..buffers.len());
        let source_index = (target_index + random.usize(1..buffers.len())) % buffers.len();
        let source = &buffers[source_index];

        // The target is all of its buffer, or the second half.
        let start = self.buffer_len / 2 * random.usize(..2);
        let whole = &buffers[target_index];
        let target = if start == 0 { whole.clone() } else { whole.view_of(start..)? };

        // This is for the commands that fill.
        let value = random.u32(..);
        // The command covers all of the target, a 16th or a 256th, so that some finish far sooner.
        let len = target.len() >> (random.usize(..3) * 4);
        let source_model = model[source_index][..len].to_vec();
        let target_model = &mut model[target_index][start..][..len];

        // Three commands in ten are launches. Then come a write, a fill, a copy, a read, and a read
        // that is checked later. The last two in ten act on the target's whole buffer.
        match random.usize(..10) {
            0..3 => {
                let rounds = random.u32(..8);
                self.kernel.launch(len, (&target, source, rounds))?;
                for (to, from) in target_model.iter_mut().zip(source_model) {
                    *to = to.wrapping_add(mix(from, rounds));
                }
            }
            3 => {
                target_model.fill_with(|| random.u32(..));
                target.write(0, target_model)?;
            }
            4 => {
                target.fill(..len, value)?;
                target_model.fill(value);
            }
            5 => {
                target.copy_from(0, source, ..len)?;
                target_model.copy_from_slice(&source_model);
            }
            6 => self.reads.compare(&target.download_range(..len)?, target_model)?,
            7 => self.downloads.push((target.download_async(..len), target_model.to_vec())),
            _ if target_index < self.host_buffers.len() => {
                self.use_in_place(target_index, value)?
            }
            _ => self.replace_buffer(target_index)?,
        }
        Ok(())
    }

    /// Tosses a coin, and either checks a host buffer in place or fills it in place with `value`.
    fn use_in_place(&mut self, index: usize, value: u32) -> Result<()> {
        let buffer = &mut self.host_buffers[index];
        if self.random.bool() {
            self.reads.compare(buffer.view()?, &self.model[index])
        } else {
            self.model[index].fill(value);
            buffer.fill_with(|values| values.fill(value))
        }
    }

    /// Drops a buffer that commands may still be using, which must do them no harm, and puts a new,
    /// zeroed one in its place.
    fn replace_buffer(&mut self, index: usize) -> Result<()> {
        self.buffers[index] = self.gpu.buffer(self.buffer_len)?;
        self.model[index].fill(0);
        Ok(())
    }

    /// Checks the waiting downloads and every buffer's last values, and counts all the reads.
    fn finish(mut self) -> Result<usize> {
        for (buffer, wanted) in self.buffers.iter().zip(self.model) {
            self.downloads.push((buffer.download_async(..), wanted));
        }
        for (download, wanted) in self.downloads {
            self.reads.compare(&download.wait()?, &wanted)?;
        }
        Ok(self.reads.checked)
    }
}

/// Counts the reads, so that an error can say which one of which seed was wrong.
struct Reads {
    seed: u64,
    checked: usize,
}

impl Reads {
    /// Counts a read, and fails if it did not give the `wanted` values.
    fn compare(&mut self, got: &[u32], wanted: &[u32]) -> Result<()> {
        self.checked += 1;
        if got != wanted {
            let message = format!("read {} of seed {} is wrong", self.checked, self.seed);
            return Err(Error::new(ErrorKind::WrongAnswer, message));
        }
        Ok(())
    }
}
