//! Arrays as images, and words as samplers.

use gpuhost::{
    Addressing, ChannelType, Channels, Error, Filtering, Format, Result, Sampler, Scalar,
};

use super::array::Form;

/// The format, width and height of the image that holds an array. A driver does not tell whether a
/// kernel takes pixels as floats or as integers, so for an array of integers `seen_as` must.
pub fn layout(form: &Form, seen_as: Option<Scalar>) -> Result<(Format, [usize; 2])> {
    use {ChannelType as Stored, Scalar::*};
    let (size, channels) = match form.shape[..] {
        [height, width] | [height, width, 1] => ([width, height], Channels::R),
        [height, width, 2] => ([width, height], Channels::Rg),
        [height, width, 4] => ([width, height], Channels::Rgba),
        _ => {
            let message = format!(
                "an image has the shape (height, width), with a last axis of 1, 2 or 4 channels, not {:?}",
                form.shape
            );
            return Err(
                Error::invalid(message).with_advice("Add a fourth channel to an RGB picture.")
            );
        }
    };
    let stored = form.item.scalar().filter(|it| it.size() == form.item.size);
    let channel_type = match (stored, seen_as) {
        (Some(F16), None | Some(F16 | F32)) => Stored::F16,
        (Some(F32), None | Some(F32)) => Stored::F32,
        (Some(U8), Some(F32)) => Stored::Unorm8,
        (Some(U16), Some(F32)) => Stored::Unorm16,
        (Some(I8), Some(F32)) => Stored::Snorm8,
        (Some(I16), Some(F32)) => Stored::Snorm16,
        (Some(U8), Some(U8 | U32)) => Stored::U8,
        (Some(U16), Some(U16 | U32)) => Stored::U16,
        (Some(U32), Some(U32)) => Stored::U32,
        (Some(I8), Some(I8 | I32)) => Stored::I8,
        (Some(I16), Some(I16 | I32)) => Stored::I16,
        (Some(I32), Some(I32)) => Stored::I32,
        _ => {
            let held = &form.item.description;
            return Err(match seen_as {
                Some(seen_as) => Error::invalid(format!(
                    "no image of {held} is read as {seen_as}, or written so"
                )),
                None => {
                    Error::invalid(format!("it is not known how the kernel reads pixels of {held}"))
                }
            }
            .with_advice(
                "Put `:f32` after the name for read_imagef, `:u32` for read_imageui or `:i32` for \
                 read_imagei. Images hold integers of up to 32 bits, float16 and float32.",
            ));
        }
    };
    Ok((Format { channels, channel_type }, size))
}

/// What is not said is as in [`Sampler::default`].
pub fn sampler(words: &str) -> Result<Sampler> {
    let (mut addressing, mut filtering, mut normalized) = (None, None, false);
    for word in words.split(',').map(|word| word.trim().to_lowercase()) {
        let is_repeated = match &*word {
            "clamp" => addressing.replace(Addressing::ClampToEdge).is_some(),
            "border" => addressing.replace(Addressing::Border).is_some(),
            "repeat" => addressing.replace(Addressing::Repeat).is_some(),
            "mirror" => addressing.replace(Addressing::Mirror).is_some(),
            "nearest" => filtering.replace(Filtering::Nearest).is_some(),
            "linear" => filtering.replace(Filtering::Linear).is_some(),
            "normalized" => std::mem::replace(&mut normalized, true),
            _ => true,
        };
        if is_repeated {
            return Err(Error::invalid(format!("{word:?} does not fit in the sampler {words:?}"))
                .with_advice(
                    "Give one of clamp, border, repeat and mirror, one of nearest and linear, and \
                 normalized if it is, between commas.",
                ));
        }
    }
    Ok(Sampler {
        normalized,
        addressing: addressing.unwrap_or_default(),
        filtering: filtering.unwrap_or_default(),
    })
}
