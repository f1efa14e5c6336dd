//! The C constants for the types of values and of pixels, and their conversion to Rust's types.

use gpuhost::{ChannelType, Channels, Format, Result, Scalar};

use crate::boundary::look_up_constant;

/// The type of a value, or of a buffer's values. A launch checks it against the kernel's parameter.
pub type gpuhost_type = u32;
/// Any type that has no constant here, such as a vector or a struct. Only a value's size is
/// checked.
pub const GPUHOST_BYTES: gpuhost_type = 0;
/// `char`.
pub const GPUHOST_I8: gpuhost_type = 1;
/// `uchar`.
pub const GPUHOST_U8: gpuhost_type = 2;
/// `short`.
pub const GPUHOST_I16: gpuhost_type = 3;
/// `ushort`.
pub const GPUHOST_U16: gpuhost_type = 4;
/// `int`.
pub const GPUHOST_I32: gpuhost_type = 5;
/// `uint`.
pub const GPUHOST_U32: gpuhost_type = 6;
/// `long`.
pub const GPUHOST_I64: gpuhost_type = 7;
/// `ulong`.
pub const GPUHOST_U64: gpuhost_type = 8;
/// `float`.
pub const GPUHOST_F32: gpuhost_type = 9;
/// `double`.
pub const GPUHOST_F64: gpuhost_type = 10;
/// Add this to a number's type to describe a vector, an array or a complex number made of such
/// numbers. It is checked like GPUHOST_BYTES, but is also refused if the kernel would read floats
/// as another type, or another type as floats.
pub const GPUHOST_MADE_OF: gpuhost_type = 256;

/// Whether Rust gets a value of this type as plain bytes. That is so for everything but a single
/// number, since only those have a Rust type here.
pub(crate) fn is_untyped(value_type: gpuhost_type) -> bool {
    value_type == GPUHOST_BYTES || value_type & GPUHOST_MADE_OF != 0
}

/// The type of the numbers that a vector, an array or a complex number is made of. For example,
/// `GPUHOST_MADE_OF + GPUHOST_F32` gives `F32`.
///
/// Returns `None` if `value_type` lacks `GPUHOST_MADE_OF`, or if its parts are not numbers.
pub(crate) fn component_type(value_type: gpuhost_type) -> Result<Option<Scalar>> {
    use Scalar::*;
    /// In the order of the constants. The first is `GPUHOST_BYTES`, which is no number.
    const SCALARS: [Option<Scalar>; 11] = [
        None,
        Some(I8),
        Some(U8),
        Some(I16),
        Some(U16),
        Some(I32),
        Some(U32),
        Some(I64),
        Some(U64),
        Some(F32),
        Some(F64),
    ];

    if value_type & GPUHOST_MADE_OF == 0 {
        return Ok(None);
    }
    look_up_constant(&SCALARS, value_type - GPUHOST_MADE_OF, "type")
}

/// The channels of a pixel.
pub type gpuhost_channels = u32;
/// Red, green, blue and alpha.
pub const GPUHOST_RGBA: gpuhost_channels = 0;
/// Blue, green, red and alpha.
pub const GPUHOST_BGRA: gpuhost_channels = 1;
/// Red and green.
pub const GPUHOST_RG: gpuhost_channels = 2;
/// One channel.
pub const GPUHOST_R: gpuhost_channels = 3;

/// How a channel is stored.
pub type gpuhost_channel_type = u32;
/// A byte, read as 0 to 1.
pub const GPUHOST_CHANNEL_UNORM8: gpuhost_channel_type = 0;
/// 16 bits, read as 0 to 1.
pub const GPUHOST_CHANNEL_UNORM16: gpuhost_channel_type = 1;
/// A byte, read as -1 to 1.
pub const GPUHOST_CHANNEL_SNORM8: gpuhost_channel_type = 2;
/// 16 bits, read as -1 to 1.
pub const GPUHOST_CHANNEL_SNORM16: gpuhost_channel_type = 3;
/// `uchar`.
pub const GPUHOST_CHANNEL_U8: gpuhost_channel_type = 4;
/// `ushort`.
pub const GPUHOST_CHANNEL_U16: gpuhost_channel_type = 5;
/// `uint`.
pub const GPUHOST_CHANNEL_U32: gpuhost_channel_type = 6;
/// `char`.
pub const GPUHOST_CHANNEL_I8: gpuhost_channel_type = 7;
/// `short`.
pub const GPUHOST_CHANNEL_I16: gpuhost_channel_type = 8;
/// `int`.
pub const GPUHOST_CHANNEL_I32: gpuhost_channel_type = 9;
/// `half`.
pub const GPUHOST_CHANNEL_F16: gpuhost_channel_type = 10;
/// `float`.
pub const GPUHOST_CHANNEL_F32: gpuhost_channel_type = 11;

/// The pixel format that the two constants stand for.
pub(crate) fn convert_format(
    channels: gpuhost_channels,
    channel_type: gpuhost_channel_type,
) -> Result<Format> {
    use ChannelType::*;

    // Both lists are in the order of their constants.
    let all_channels = [Channels::Rgba, Channels::Bgra, Channels::Rg, Channels::R];
    let all_types = [Unorm8, Unorm16, Snorm8, Snorm16, U8, U16, U32, I8, I16, I32, F16, F32];
    Ok(Format {
        channels: look_up_constant(&all_channels, channels, "channels")?,
        channel_type: look_up_constant(&all_types, channel_type, "channel_type")?,
    })
}

/// Calls a generic function for the Rust type that a `gpuhost_type` stands for. For example,
/// `for_type!(GPUHOST_F32, f(x))` calls `f::<f32>(x)`. Any type but a single number is an error.
macro_rules! for_type {
    ($type:expr, $function:ident($($argument:expr),*)) => {
        match $type {
            $crate::types::GPUHOST_I8 => $function::<i8>($($argument),*),
            $crate::types::GPUHOST_U8 => $function::<u8>($($argument),*),
            $crate::types::GPUHOST_I16 => $function::<i16>($($argument),*),
            $crate::types::GPUHOST_U16 => $function::<u16>($($argument),*),
            $crate::types::GPUHOST_I32 => $function::<i32>($($argument),*),
            $crate::types::GPUHOST_U32 => $function::<u32>($($argument),*),
            $crate::types::GPUHOST_I64 => $function::<i64>($($argument),*),
            $crate::types::GPUHOST_U64 => $function::<u64>($($argument),*),
            $crate::types::GPUHOST_F32 => $function::<f32>($($argument),*),
            $crate::types::GPUHOST_F64 => $function::<f64>($($argument),*),
            other => Err(gpuhost::Error::invalid(format!("{other} is no value of `type`"))),
        }
    };
}
pub(crate) use for_type;
