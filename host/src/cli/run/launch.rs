//! Puts a kernel's arguments on a device, launches the kernel, and reads its outputs back.

use std::time::{Duration, Instant};

use gpuhost::bytemuck::{self, Pod, Zeroable};
use gpuhost::{Buffer, Bytes, Grid, Image, KernelArg, Lease, Local, Null, Result, Source};

use super::bindings::Bindings;
use super::given::{Bound, OutputFile};

/// What a launch gave.
pub struct Launched<'a> {
    pub outputs: Vec<OutputArray<'a>>,
    /// The time from the launch to its end, without building or transfers.
    pub elapsed: Duration,
}

/// An output's values, and the file that they are for.
pub struct OutputArray<'a> {
    pub file: OutputFile<'a>,
    pub bytes: Vec<u8>,
}

/// A byte whose type a launch does not check. The files' types have been checked already, with
/// better advice than a launch could give.
#[derive(Clone, Copy, Pod, Zeroable)]
#[bytemuck(crate = "gpuhost::bytemuck")]
#[repr(transparent)]
struct Untyped(u8);

/// What an argument has on the device.
enum Memory {
    Buffer(Buffer<Untyped>),
    Image(Image),
    None,
}

/// Builds the kernel and runs it once.
pub fn launch<'a>(
    gpu: &Lease,
    source: &Source,
    kernel: &str,
    grid: Grid,
    bindings: &'a Bindings,
) -> Result<Launched<'a>> {
    let kernel = gpu.build(source)?.kernel(kernel)?;
    let bound_arguments = bindings.bind(&kernel)?;

    // All memory is allocated first, so that no file is read for a device that lacks the room.
    let memories: Vec<_> =
        bound_arguments.iter().map(|bound| allocate(gpu, bound)).collect::<Result<_>>()?;
    for (bound, memory) in bound_arguments.iter().zip(&memories) {
        upload(bound, memory)?;
    }
    let arguments: Vec<_> = bound_arguments
        .iter()
        .zip(&memories)
        .map(|(bound, memory)| kernel_argument(bound, memory))
        .collect();

    // The uploads must have ended, or they would count towards the kernel's time.
    gpu.finish()?;
    let start = Instant::now();
    kernel.launch(grid, &arguments[..])?.wait()?;
    let elapsed = start.elapsed();
    drop(arguments);

    let mut outputs = Vec::new();
    for (bound, memory) in bound_arguments.into_iter().zip(&memories) {
        if let Some(output) = download(bound, memory)? {
            outputs.push(output);
        }
    }
    Ok(Launched { outputs, elapsed })
}

fn allocate(gpu: &Lease, bound: &Bound<'_>) -> Result<Memory> {
    match *bound {
        Bound::Buffer { layout, .. } => gpu.buffer(layout.bytes).map(Memory::Buffer),
        Bound::Scratch(bytes) => gpu.buffer(bytes).map(Memory::Buffer),
        Bound::Image { format, size: [width, height], .. } => {
            gpu.image(format, width, height).map(Memory::Image)
        }
        Bound::Sampler(_) | Bound::Value(_) | Bound::Local(_) => Ok(Memory::None),
    }
}

/// Fills an argument's memory from its input file, if it has one.
fn upload(bound: &Bound<'_>, memory: &Memory) -> Result<()> {
    match (bound, memory) {
        (Bound::Buffer { layout, input: Some(input), .. }, Memory::Buffer(buffer)) => {
            let bytes = layout.to_buffer(input.values()?);
            buffer.write(0, bytemuck::cast_slice(&bytes))
        }
        (Bound::Image { input: Some(input), .. }, Memory::Image(image)) => {
            image.write(image.area(), input.values()?, None)
        }
        _ => Ok(()),
    }
}

fn kernel_argument<'a>(bound: &'a Bound<'_>, memory: &'a Memory) -> Box<dyn KernelArg + 'a> {
    match (bound, memory) {
        (_, Memory::Buffer(buffer)) => Box::new(buffer),
        (_, Memory::Image(image)) => Box::new(image),
        (Bound::Sampler(sampler), _) => Box::new(*sampler),
        (Bound::Value(bytes), _) => Box::new(Bytes(bytes)),
        (Bound::Local(bytes), _) => Box::new(Local::of::<u8>(*bytes)),
        // This is not reached, since every other argument has memory.
        _ => Box::new(Null),
    }
}

/// Reads an argument's memory back, if it has an output file.
fn download<'a>(bound: Bound<'a>, memory: &Memory) -> Result<Option<OutputArray<'a>>> {
    match (bound, memory) {
        (Bound::Buffer { layout, output: Some(file), .. }, Memory::Buffer(buffer)) => {
            let bytes = layout.to_array(buffer.cast()?.download()?);
            Ok(Some(OutputArray { file, bytes }))
        }
        (Bound::Image { output: Some(file), .. }, Memory::Image(image)) => {
            let bytes = image.download()?;
            Ok(Some(OutputArray { file, bytes }))
        }
        _ => Ok(None),
    }
}
