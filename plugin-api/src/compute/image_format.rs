//! How an image's pixels are stored and sampled.
//!
//! These types are inside commands, so variants may only be appended. An older caller cannot decode
//! a variant that it does not know. So a new variant must not appear in the reply to an existing
//! command, and needs a new command to list it.

use serde::{Deserialize, Serialize};

/// The channels of a pixel, in the order of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Channels {
    R,
    Rg,
    Rgba,
    Bgra,
}

/// How each channel is stored. Kernels see `Unorm` as 0 to 1, and `Snorm` as -1 to 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum ChannelType {
    Unorm8,
    Unorm16,
    Snorm8,
    Snorm16,
    U8,
    U16,
    U32,
    I8,
    I16,
    I32,
    F16,
    F32,
}

/// The format of an image's pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Format {
    /// Which channels a pixel has.
    pub channels: Channels,
    /// How each is stored.
    pub channel_type: ChannelType,
}

impl Format {
    /// Four bytes a pixel, which kernels see as 0 to 1.
    pub const RGBA8: Self = Format { channels: Channels::Rgba, channel_type: ChannelType::Unorm8 };
    /// Four `f32` a pixel.
    pub const RGBA_F32: Self = Format { channels: Channels::Rgba, channel_type: ChannelType::F32 };

    /// The size of a pixel in bytes.
    pub fn pixel_bytes(self) -> usize {
        use ChannelType::*;
        let channels = match self.channels {
            Channels::R => 1,
            Channels::Rg => 2,
            Channels::Rgba | Channels::Bgra => 4,
        };
        match self.channel_type {
            Unorm8 | Snorm8 | U8 | I8 => channels,
            Unorm16 | Snorm16 | U16 | I16 | F16 => channels * 2,
            U32 | I32 | F32 => channels * 4,
        }
    }

    /// The bytes that a box of this many pixels takes, unpadded. It saturates on overflow.
    pub(super) fn box_bytes(self, size: [usize; 3]) -> usize {
        size.into_iter().fold(self.pixel_bytes(), usize::saturating_mul)
    }
}

/// What a sampler reads outside an image.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Addressing {
    /// The nearest pixel on the edge.
    #[default]
    ClampToEdge,
    /// Transparent black.
    Border,
    /// The image, tiled. Needs normalized coordinates.
    Repeat,
    /// The image, tiled and mirrored. Needs normalized coordinates.
    Mirror,
}

/// What a sampler reads between pixels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Filtering {
    /// The nearest pixel.
    #[default]
    Nearest,
    /// A blend of the four nearest.
    Linear,
}

/// How a kernel reads an image. It is a plain value, passed as an argument.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Sampler {
    /// Whether coordinates run from 0 to 1, rather than counting pixels.
    pub normalized: bool,
    /// What is read outside the image.
    pub addressing: Addressing,
    /// What is read between pixels.
    pub filtering: Filtering,
}
