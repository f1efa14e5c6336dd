//! Translates between gpuhost's image formats and samplers and OpenCL's constants.

use cl3::memory::*;
use cl3::types::{cl_addressing_mode, cl_filter_mode};
use gpuhost_plugin_api::{Addressing, ChannelType, Channels, Filtering, Format, Sampler};

const CHANNELS: [(Channels, u32); 4] = [
    (Channels::R, CL_R),
    (Channels::Rg, CL_RG),
    (Channels::Rgba, CL_RGBA),
    (Channels::Bgra, CL_BGRA),
];

const TYPES: [(ChannelType, u32); 12] = [
    (ChannelType::Unorm8, CL_UNORM_INT8),
    (ChannelType::Unorm16, CL_UNORM_INT16),
    (ChannelType::Snorm8, CL_SNORM_INT8),
    (ChannelType::Snorm16, CL_SNORM_INT16),
    (ChannelType::U8, CL_UNSIGNED_INT8),
    (ChannelType::U16, CL_UNSIGNED_INT16),
    (ChannelType::U32, CL_UNSIGNED_INT32),
    (ChannelType::I8, CL_SIGNED_INT8),
    (ChannelType::I16, CL_SIGNED_INT16),
    (ChannelType::I32, CL_SIGNED_INT32),
    (ChannelType::F16, CL_HALF_FLOAT),
    (ChannelType::F32, CL_FLOAT),
];

/// OpenCL's name for `format`, if it has one.
pub fn to_opencl(format: Format) -> Option<cl_image_format> {
    let &(_, order) = CHANNELS.iter().find(|(channels, _)| *channels == format.channels)?;
    let &(_, data_type) = TYPES.iter().find(|(listed, _)| *listed == format.channel_type)?;
    Some(cl_image_format { image_channel_order: order, image_channel_data_type: data_type })
}

/// gpuhost's name for `format`, if it has one.
pub fn from_opencl(format: &cl_image_format) -> Option<Format> {
    let &(channels, _) = CHANNELS.iter().find(|(_, code)| *code == format.image_channel_order)?;
    let &(channel_type, _) =
        TYPES.iter().find(|(_, code)| *code == format.image_channel_data_type)?;
    Some(Format { channels, channel_type })
}

/// OpenCL's constant for what a sampler reads outside the image.
pub fn addressing_mode(sampler: Sampler) -> cl_addressing_mode {
    match sampler.addressing {
        Addressing::Border => CL_ADDRESS_CLAMP,
        Addressing::Repeat => CL_ADDRESS_REPEAT,
        Addressing::Mirror => CL_ADDRESS_MIRRORED_REPEAT,
        _ => CL_ADDRESS_CLAMP_TO_EDGE,
    }
}

pub fn filter_mode(sampler: Sampler) -> cl_filter_mode {
    if sampler.filtering == Filtering::Linear { CL_FILTER_LINEAR } else { CL_FILTER_NEAREST }
}
