//! What a driver says of a kernel's parameters and limits.

use cl3::kernel::*;
use cl3::types::{cl_device_id, cl_int, cl_kernel};
use gpuhost_plugin_api::{Parameter, ParameterKind, Signature};

use super::{number, sizes, text, types};

/// Asks the driver for a kernel's parameters and limits.
pub fn signature(name: &str, kernel: cl_kernel, device: cl_device_id) -> Result<Signature, cl_int> {
    let ask = |query| get_kernel_work_group_data(kernel, device, query);
    let parameter_count = number(&get_kernel_data(kernel, CL_KERNEL_NUM_ARGS)?) as u32;

    // The driver answers with zeroes if the kernel requires no particular work-group.
    let required_work_group =
        match sizes(&ask(CL_KERNEL_COMPILE_WORK_GROUP_SIZE).unwrap_or_default())[..] {
            [x, y, z] if x != 0 && y != 0 && z != 0 => Some([x, y, z]),
            _ => None,
        };

    Ok(Signature {
        name: name.into(),
        parameters: (0..parameter_count).map(|index| parameter(kernel, index)).collect(),
        work_group_limit: number(&ask(CL_KERNEL_WORK_GROUP_SIZE)?) as usize,
        required_work_group,
        local_memory_bytes: number(&ask(CL_KERNEL_LOCAL_MEM_SIZE).unwrap_or_default()),
    })
}

/// The most items that a work-group of this kernel can have, or 0 if the driver does not say.
pub fn work_group_limit(kernel: cl_kernel, device: cl_device_id) -> usize {
    let limit = get_kernel_work_group_data(kernel, device, CL_KERNEL_WORK_GROUP_SIZE);
    number(&limit.unwrap_or_default()) as usize
}

/// Asks the driver for the name, type and kind of one parameter. A query that fails reads as empty
/// or zero, so a parameter that the driver does not describe is of the kind `Unknown`.
fn parameter(kernel: cl_kernel, index: u32) -> Parameter {
    let ask = |query| get_kernel_arg_data(kernel, index, query).unwrap_or_default();
    let type_name = text(&ask(CL_KERNEL_ARG_TYPE_NAME));
    let access = number(&ask(CL_KERNEL_ARG_ACCESS_QUALIFIER)) as u32;
    let address_space = number(&ask(CL_KERNEL_ARG_ADDRESS_QUALIFIER)) as u32;
    let element = types::element(type_name.trim_end_matches(['*', ' ']));

    // A typedef can hide the name of an image's type. So an image is known by having an access
    // qualifier, such as `read_only`, while being neither a pointer nor a scalar or vector.
    let has_access =
        (CL_KERNEL_ARG_ACCESS_READ_ONLY..=CL_KERNEL_ARG_ACCESS_READ_WRITE).contains(&access);
    let is_image = has_access && !type_name.ends_with('*') && element.is_none();

    let kind = if type_name == "sampler_t" {
        ParameterKind::Sampler
    } else if is_image {
        ParameterKind::Image
    } else {
        match address_space {
            CL_KERNEL_ARG_ADDRESS_GLOBAL | CL_KERNEL_ARG_ADDRESS_CONSTANT => ParameterKind::Buffer,
            CL_KERNEL_ARG_ADDRESS_LOCAL => ParameterKind::Local,
            CL_KERNEL_ARG_ADDRESS_PRIVATE => ParameterKind::Value,
            _ => ParameterKind::Unknown,
        }
    };
    Parameter { name: text(&ask(CL_KERNEL_ARG_NAME)), type_name, kind, element }
}

/// Whether a parameter is declared as a `read_only` image, or as a `const` or `__constant` buffer.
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
