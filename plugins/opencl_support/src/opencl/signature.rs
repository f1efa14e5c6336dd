//! What a driver says of a kernel's parameters and limits.

use cl3::kernel::*;
use cl3::types::{cl_device_id, cl_int, cl_kernel};
use gpuhost_plugin_api::{Parameter, ParameterKind, Signature};

use super::{number, sizes, text, types};

pub fn signature(name: &str, kernel: cl_kernel, device: cl_device_id) -> Result<Signature, cl_int> {
    let group = |what| get_kernel_work_group_data(kernel, device, what);
    let count = number(&get_kernel_data(kernel, CL_KERNEL_NUM_ARGS)?) as u32;
    let required =
        sizes(&group(CL_KERNEL_COMPILE_WORK_GROUP_SIZE).unwrap_or_default()).try_into().ok();
    Ok(Signature {
        name: name.into(),
        parameters: (0..count).map(|index| parameter(kernel, index)).collect(),
        work_group_limit: number(&group(CL_KERNEL_WORK_GROUP_SIZE)?) as usize,
        required_work_group: required.filter(|sizes: &[usize; 3]| !sizes.contains(&0)),
        local_memory_bytes: number(&group(CL_KERNEL_LOCAL_MEM_SIZE).unwrap_or_default()),
    })
}

/// The most items that a work-group of this kernel is sure to take, or 0 if the driver does not say.
pub fn work_group_limit(kernel: cl_kernel, device: cl_device_id) -> usize {
    let limit = get_kernel_work_group_data(kernel, device, CL_KERNEL_WORK_GROUP_SIZE);
    number(&limit.unwrap_or_default()) as usize
}

fn parameter(kernel: cl_kernel, index: u32) -> Parameter {
    let query = |what| get_kernel_arg_data(kernel, index, what).unwrap_or_default();
    let type_name = text(&query(CL_KERNEL_ARG_TYPE_NAME));
    let element = types::element(type_name.trim_end_matches(['*', ' ']));
    let has_access = (CL_KERNEL_ARG_ACCESS_READ_ONLY..=CL_KERNEL_ARG_ACCESS_READ_WRITE)
        .contains(&(number(&query(CL_KERNEL_ARG_ACCESS_QUALIFIER)) as u32));
    let kind = match number(&query(CL_KERNEL_ARG_ADDRESS_QUALIFIER)) as u32 {
        _ if type_name == "sampler_t" => ParameterKind::Sampler,
        _ if has_access && !type_name.ends_with('*') && element.is_none() => ParameterKind::Image,
        CL_KERNEL_ARG_ADDRESS_GLOBAL | CL_KERNEL_ARG_ADDRESS_CONSTANT => ParameterKind::Buffer,
        CL_KERNEL_ARG_ADDRESS_LOCAL => ParameterKind::Local,
        CL_KERNEL_ARG_ADDRESS_PRIVATE => ParameterKind::Value,
        _ => ParameterKind::Unknown,
    };
    Parameter { name: text(&query(CL_KERNEL_ARG_NAME)), type_name, kind, element }
}

pub fn is_read_only(kernel: cl_kernel, index: u32, parameter: &Parameter) -> bool {
    let query = |what| number(&get_kernel_arg_data(kernel, index, what).unwrap_or_default());
    match parameter.kind {
        ParameterKind::Image => {
            query(CL_KERNEL_ARG_ACCESS_QUALIFIER) == u64::from(CL_KERNEL_ARG_ACCESS_READ_ONLY)
        }
        ParameterKind::Buffer => {
            query(CL_KERNEL_ARG_TYPE_QUALIFIER) & u64::from(CL_KERNEL_ARG_TYPE_CONST) != 0
                || query(CL_KERNEL_ARG_ADDRESS_QUALIFIER)
                    == u64::from(CL_KERNEL_ARG_ADDRESS_CONSTANT)
        }
        _ => false,
    }
}
