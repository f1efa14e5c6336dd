//! The known answer of an image format: a kernel reads a row of pixels, and writes them again.
//!
//! A *sample* is the test value of one channel of one pixel.

use cl3::error_codes::{
    CL_MEM_OBJECT_ALLOCATION_FAILURE, CL_OUT_OF_HOST_MEMORY, CL_OUT_OF_RESOURCES,
};
use cl3::types::cl_kernel;
use gpuhost_plugin_api::{ChannelType, Channels, Format, Result};

use super::tester::{Tester, only_kernel};
use crate::opencl::{codes, formats};

/// How many pixels the test's image has.
const WIDTH: usize = 4;
/// A kernel reads four channels from every pixel, however many the format stores.
const CHANNELS_READ: usize = 4;
/// A normalised value may be converted with a small error.
const TOLERANCE: f64 = 1e-5;

/// How a kernel reads a format. The numbers are those of `pixels.cl`.
#[derive(Clone, Copy)]
enum ReadAs {
    Float = 0,
    Signed = 1,
    Unsigned = 2,
}

/// A test value for one channel.
struct Sample {
    /// How the image stores it, in the low bytes.
    bits: i64,
    /// What a kernel should read.
    value: f64,
}

impl Tester {
    /// Those of `formats` that a kernel reads or writes wrongly.
    pub fn wrong_formats(&self, formats: &[Format]) -> Result<Vec<Format>> {
        let program = self.compiler.compile_text(include_str!("pixels.cl"))?;
        let mut wrong = Vec::new();
        for &format in formats {
            if self.gets_wrong(only_kernel(&program)?, format)? {
                wrong.push(format);
            }
        }
        Ok(wrong)
    }

    /// Whether `kernel` reads or writes pixels of `format` wrongly. A format that the driver
    /// refuses is not wrong, since it gives no result at all.
    fn gets_wrong(&self, kernel: cl_kernel, format: Format) -> Result<bool> {
        let Some(native) = formats::to_opencl(format) else { return Ok(false) };
        // Every channel of every pixel gets a different value, so that a mix-up shows.
        let order = stored_order(format.channels);
        let samples: Vec<_> =
            (1..=WIDTH * order.len()).map(|n| sample(format.channel_type, n as i64)).collect();
        let pixels = stored_bytes(&samples, format.pixel_bytes() / order.len());

        // The source image holds those values, and the target starts as zeroes.
        let blank = vec![0; pixels.len()];
        let source = self.upload_row(native, WIDTH, &pixels);
        let target = self.upload_row(native, WIDTH, &blank);
        let (source, target) = match (source, target) {
            (Ok(source), Ok(target)) => (source, target),
            (Err(code), _) | (_, Err(code)) if is_temporary(code) => {
                return Err(codes::allocation_failed("making the test's image", code));
            }
            _ => return Ok(false),
        };

        // The kernel copies the source to the target, and stores each channel that it has read in
        // `seen`. So `seen` tests the reading, and the target tests the writing.
        let seen = self.upload(&[0; CHANNELS_READ * WIDTH])?;
        let read_as = read_as(format.channel_type);
        self.launch(
            kernel,
            &[&source.image, &target.image, &seen],
            read_as as u32,
            0..WIDTH,
            None,
        )?;
        let seen = self.download(&seen, CHANNELS_READ * WIDTH)?;

        let is_read_correctly = samples.iter().enumerate().all(|(index, sample)| {
            let pixel = index / order.len();
            let channel = order[index % order.len()];
            let value = read_as.value(seen[CHANNELS_READ * pixel + channel]);
            (value - sample.value).abs() <= TOLERANCE
        });
        Ok(!is_read_correctly || self.download_row(&target)? != pixels)
    }
}

impl ReadAs {
    /// The number that a kernel has read, from the bits that it wrote back.
    fn value(self, word: u32) -> f64 {
        match self {
            ReadAs::Float => f32::from_bits(word).into(),
            ReadAs::Signed => (word as i32).into(),
            ReadAs::Unsigned => word.into(),
        }
    }
}

/// The samples as an image stores them, in `channel_bytes` each.
fn stored_bytes(samples: &[Sample], channel_bytes: usize) -> Vec<u8> {
    samples
        .iter()
        .flat_map(|sample| sample.bits.to_le_bytes().into_iter().take(channel_bytes))
        .collect()
}

/// Whether an error is a shortage that may pass, and so says nothing about the format.
fn is_temporary(code: i32) -> bool {
    [CL_MEM_OBJECT_ALLOCATION_FAILURE, CL_OUT_OF_RESOURCES, CL_OUT_OF_HOST_MEMORY].contains(&code)
}

/// For each channel in the order that the image stores them, its position in the red, green, blue
/// and alpha that a kernel reads.
fn stored_order(channels: Channels) -> &'static [usize] {
    match channels {
        Channels::R => &[0],
        Channels::Rg => &[0, 1],
        Channels::Bgra => &[2, 1, 0, 3],
        _ => &[0, 1, 2, 3],
    }
}

/// Whether a kernel must read channels of this type as integers or as floats.
fn read_as(channel_type: ChannelType) -> ReadAs {
    match channel_type {
        ChannelType::I8 | ChannelType::I16 | ChannelType::I32 => ReadAs::Signed,
        ChannelType::U8 | ChannelType::U16 | ChannelType::U32 => ReadAs::Unsigned,
        _ => ReadAs::Float,
    }
}

/// The `n`th of 16 different test values of a channel type, counted from 1. Each type's factor is
/// chosen so that the 16 values spread over its whole range.
fn sample(channel_type: ChannelType, n: i64) -> Sample {
    // A signed type needs both signs, so it counts -1, 1, -2, 2 and so on.
    let signed = if n % 2 == 0 { n / 2 } else { -n / 2 - 1 };
    // `bits_of_one` is the stored number that a kernel reads as 1.
    let scaled = |bits: i64, bits_of_one: f64| Sample { bits, value: bits as f64 / bits_of_one };
    let float = 1.0 + n as f64 / 16.0;
    match channel_type {
        ChannelType::Unorm8 => scaled(n * 15, 255.0),
        ChannelType::Unorm16 => scaled(n * 4001, 65_535.0),
        ChannelType::Snorm8 => scaled(signed * 15, 127.0),
        ChannelType::Snorm16 => scaled(signed * 4001, 32_767.0),
        ChannelType::U8 => scaled(n * 15, 1.0),
        ChannelType::U16 => scaled(n * 4001, 1.0),
        ChannelType::U32 => scaled(n * 268_000_001, 1.0),
        ChannelType::I8 => scaled(signed * 15, 1.0),
        ChannelType::I16 => scaled(signed * 4001, 1.0),
        ChannelType::I32 => scaled(signed * 268_000_001, 1.0),
        // A half stores 1.0 as 0x3c00. It has ten bits of fraction, so 64 more is 1/16 more.
        ChannelType::F16 => Sample { bits: 0x3c00 + n * 64, value: float },
        _ => Sample { bits: (float as f32).to_bits().into(), value: float },
    }
}
