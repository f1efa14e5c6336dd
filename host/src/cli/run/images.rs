//! Finds the image format that holds an array, and reads a sampler from the words of `--set`.
//!
//! An array's *form* is its shape and the type of its items. An *item* is one entry of the array: a
//! number, or a NumPy *record*, which has fields as a struct does.

use gpuhost::{
    Addressing, ChannelType, Channels, Error, Filtering, Format, Result, Sampler, Scalar,
};

use super::array::Form;

/// The format, width and height of the image that holds an array.
///
/// `seen_as` is the type as which the kernel reads or writes the pixels. An array of integers needs
/// it, since a kernel can take those as floats or as integers, and each needs another format.
pub fn format_and_size(form: &Form, seen_as: Option<Scalar>) -> Result<(Format, [usize; 2])> {
    let (size, channels) = match form.shape[..] {
        [height, width] | [height, width, 1] => ([width, height], Channels::R),
        [height, width, 2] => ([width, height], Channels::Rg),
        [height, width, 4] => ([width, height], Channels::Rgba),
        _ => {
            let message = format!(
                "an image has the shape (height, width), with a last axis of 1, 2 or 4 channels, \
                 not {:?}",
                form.shape
            );
            return Err(
                Error::invalid(message).with_advice("Add a fourth channel to an RGB picture.")
            );
        }
    };

    // Each item must be a single number, since the channels are on an axis.
    let stored = form.item.scalar().filter(|scalar| scalar.size() == form.item.size);
    match channel_type(stored, seen_as) {
        Some(channel_type) => Ok((Format { channels, channel_type }, size)),
        None => Err(no_channel_type(&form.item.description, seen_as)),
    }
}

/// The channel type that holds `stored` numbers and gives a kernel `seen_as` ones, if there is one.
/// Integers that are seen as floats are normalized: a `u8` of 255 is seen as 1.0.
fn channel_type(stored: Option<Scalar>, seen_as: Option<Scalar>) -> Option<ChannelType> {
    use Scalar::*;
    Some(match (stored, seen_as) {
        (Some(F16), None | Some(F16 | F32)) => ChannelType::F16,
        (Some(F32), None | Some(F32)) => ChannelType::F32,
        (Some(U8), Some(F32)) => ChannelType::Unorm8,
        (Some(U16), Some(F32)) => ChannelType::Unorm16,
        (Some(I8), Some(F32)) => ChannelType::Snorm8,
        (Some(I16), Some(F32)) => ChannelType::Snorm16,
        (Some(U8), Some(U8 | U32)) => ChannelType::U8,
        (Some(U16), Some(U16 | U32)) => ChannelType::U16,
        (Some(U32), Some(U32)) => ChannelType::U32,
        (Some(I8), Some(I8 | I32)) => ChannelType::I8,
        (Some(I16), Some(I16 | I32)) => ChannelType::I16,
        (Some(I32), Some(I32)) => ChannelType::I32,
        _ => return None,
    })
}

/// The error for an array that no image can hold. `held` is the type of its items.
fn no_channel_type(held: &str, seen_as: Option<Scalar>) -> Error {
    let message = match seen_as {
        Some(seen_as) => format!("no image of {held} is read as {seen_as}, or written so"),
        None => format!("it is not known how the kernel reads pixels of {held}"),
    };
    Error::invalid(message).with_advice(
        "Put `:f32` after the name for read_imagef, `:u32` for read_imageui or `:i32` for \
         read_imagei. Images hold integers of up to 32 bits, float16 and float32.",
    )
}

/// Reads a sampler from words between commas, such as `linear,repeat,normalized`. What is not said
/// is as in [`Sampler::default`].
pub fn sampler(words: &str) -> Result<Sampler> {
    let mut addressing = None;
    let mut filtering = None;
    let mut normalized = false;
    for word in words.split(',').map(|word| word.trim().to_lowercase()) {
        match word.as_str() {
            "clamp" if addressing.is_none() => addressing = Some(Addressing::ClampToEdge),
            "border" if addressing.is_none() => addressing = Some(Addressing::Border),
            "repeat" if addressing.is_none() => addressing = Some(Addressing::Repeat),
            "mirror" if addressing.is_none() => addressing = Some(Addressing::Mirror),
            "nearest" if filtering.is_none() => filtering = Some(Filtering::Nearest),
            "linear" if filtering.is_none() => filtering = Some(Filtering::Linear),
            "normalized" if !normalized => normalized = true,
            // The word is unknown, or an earlier one has made the same choice.
            _ => {
                let message = format!("{word:?} does not fit in the sampler {words:?}");
                return Err(Error::invalid(message).with_advice(
                    "Give one of clamp, border, repeat and mirror, one of nearest and linear, and \
                     normalized if it is, between commas.",
                ));
            }
        }
    }
    Ok(Sampler {
        normalized,
        addressing: addressing.unwrap_or_default(),
        filtering: filtering.unwrap_or_default(),
    })
}
