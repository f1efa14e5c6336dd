//! PoCL's answers about its objects, amended wherever they would give the simulation away.

use opencl_sys::*;

use super::{as_size, handle, size, uint};
use crate::objects::Owner;

/// Put before the source of a program for a device without fp64, so that `double` is an error.
pub const WITHOUT_FP64: &str = "#undef cl_khr_fp64
#undef __opencl_c_fp64
#define double double_needs_cl_khr_fp64
#define double2 double
#define double3 double
#define double4 double
#define double8 double
#define double16 double
#line 1
";

/// The status with which the commands of a lost context end.
pub const LOST: cl_int = CL_OUT_OF_RESOURCES;

/// Amends the `real` answer to a query. OpenCL gives every parameter of every query its own number.
pub fn amend(owner: &Owner, parameter: cl_uint, real: Vec<u8>) -> Vec<u8> {
    match parameter {
        CL_CONTEXT_NUM_DEVICES | CL_PROGRAM_NUM_DEVICES => uint(owner.devices.len() as u32),
        CL_CONTEXT_DEVICES | CL_PROGRAM_DEVICES | CL_QUEUE_DEVICE => {
            owner.devices.iter().flat_map(|device| handle(device.handle())).collect()
        }
        CL_CONTEXT_PROPERTIES => {
            let properties = owner.context.iter().flat_map(|context| &context.properties);
            properties.flat_map(|property| property.to_ne_bytes()).collect()
        }
        CL_PROGRAM_BINARY_SIZES => real.repeat(owner.devices.len()),
        CL_PROGRAM_SOURCE => real.strip_prefix(WITHOUT_FP64.as_bytes()).unwrap_or(&real).into(),
        CL_KERNEL_WORK_GROUP_SIZE => {
            let limit = owner.limit(|device| device.spec.work_group_limit as u64);
            size(limit.min(as_size(&real) as u64) as usize)
        }
        CL_EVENT_COMMAND_EXECUTION_STATUS
            if owner.is_lost() && real == CL_COMPLETE.to_ne_bytes() =>
        {
            LOST.to_ne_bytes().into()
        }
        _ => real,
    }
}
