//! Puts a kernel's arguments on a device, launches the kernel, and reads its outputs back.

use std::time::{Duration, Instant};

use gpuhost::bytemuck::{self, Pod, Zeroable};
use gpuhost::{Buffer, Bytes, Grid, Image, KernelArg, Lease, Local, Null, Result, Source};

use super::bindings::Bindings;
use super::given::{Argument, OutputFile};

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

/// Builds the kernel, uploads its inputs, runs it once, and downloads its outputs.
pub fn launch<'a>(
    gpu: &Lease,
    source: &Source,
    kernel: &str,
    grid: Grid,
    bindings: &'a Bindings,
) -> Result<Launched<'a>> {
    let kernel = gpu.build(source)?.kernel(kernel)?;
    let arguments = bindings.bind(&kernel)?;

    // All memory is allocated first, so that no file is read for a device that lacks the room.
    let memories: Vec<_> =
        arguments.iter().map(|argument| allocate(gpu, argument)).collect::<Result<_>>()?;
    for (argument, memory) in arguments.iter().zip(&memories) {
        upload(argument, memory)?;
    }
    let kernel_args: Vec<_> = arguments
        .iter()
        .zip(&memories)
        .map(|(argument, memory)| kernel_arg(argument, memory))
        .collect();

    // The uploads must have ended, or they would count towards the kernel's time.
    gpu.finish()?;
    let start = Instant::now();
    kernel.launch(grid, &kernel_args[..])?.wait()?;
    let elapsed = start.elapsed();
    // These borrow `arguments`, which the downloads consume.
    drop(kernel_args);

    let mut outputs = Vec::new();
    for (argument, memory) in arguments.into_iter().zip(&memories) {
        if let Some(output) = download(argument, memory)? {
            outputs.push(output);
        }
    }
    Ok(Launched { outputs, elapsed })
}

/// Makes the buffer or the image that an argument needs on the device, if it needs one.
fn allocate(gpu: &Lease, argument: &Argument<'_>) -> Result<Memory> {
    match *argument {
        Argument::Buffer { layout, .. } => gpu.buffer(layout.bytes).map(Memory::Buffer),
        Argument::Scratch(bytes) => gpu.buffer(bytes).map(Memory::Buffer),
        Argument::Image { format, size: [width, height], .. } => {
            gpu.image(format, width, height).map(Memory::Image)
        }
        Argument::Sampler(_) | Argument::Value(_) | Argument::Local(_) => Ok(Memory::None),
    }
}

/// Fills an argument's memory from its input file, if it has one.
fn upload(argument: &Argument<'_>, memory: &Memory) -> Result<()> {
    match (argument, memory) {
        (Argument::Buffer { layout, input: Some(input), .. }, Memory::Buffer(buffer)) => {
            // The layout adds any padding that vectors of three need.
            let bytes = layout.to_buffer(input.values()?);
            buffer.write(0, bytemuck::cast_slice(&bytes))
        }
        (Argument::Image { input: Some(input), .. }, Memory::Image(image)) => {
            image.write(image.area(), input.values()?, None)
        }
        _ => Ok(()),
    }
}

/// What the launch is given for an argument: its memory if it has any, and otherwise its value.
fn kernel_arg<'a>(argument: &'a Argument<'_>, memory: &'a Memory) -> Box<dyn KernelArg + 'a> {
    match (argument, memory) {
        (_, Memory::Buffer(buffer)) => Box::new(buffer),
        (_, Memory::Image(image)) => Box::new(image),
        (Argument::Sampler(sampler), _) => Box::new(*sampler),
        (Argument::Value(bytes), _) => Box::new(Bytes(bytes)),
        (Argument::Local(bytes), _) => Box::new(Local::of::<u8>(*bytes)),
        // This is not reached, since every other argument has memory.
        _ => Box::new(Null),
    }
}

/// Reads an argument's memory back, if it has an output file.
fn download<'a>(argument: Argument<'a>, memory: &Memory) -> Result<Option<OutputArray<'a>>> {
    match (argument, memory) {
        (Argument::Buffer { layout, output: Some(file), .. }, Memory::Buffer(buffer)) => {
            // The layout takes out any padding of vectors of three.
            let bytes = layout.to_array(buffer.cast()?.download()?);
            Ok(Some(OutputArray { file, bytes }))
        }
        (Argument::Image { output: Some(file), .. }, Memory::Image(image)) => {
            let bytes = image.download()?;
            Ok(Some(OutputArray { file, bytes }))
        }
        _ => Ok(None),
    }
}
