//! What a simulated platform says about itself.

use gpuhost_simulated_scenario::Platform;
use opencl_sys::*;

use super::{name_version, numeric_version, text, ulong};
use crate::Outcome;

/// The answer to `clGetPlatformInfo`.
pub fn answer(platform: &Platform, parameter: cl_platform_info) -> Outcome<Vec<u8>> {
    Ok(match parameter {
        CL_PLATFORM_PROFILE => text("FULL_PROFILE"),
        CL_PLATFORM_NAME => text(platform.name.as_bytes()),
        CL_PLATFORM_VENDOR => text(platform.vendor.as_bytes()),
        CL_PLATFORM_VERSION => text(platform.version.as_bytes()),
        CL_PLATFORM_NUMERIC_VERSION => numeric_version(platform.version.as_bytes()),
        CL_PLATFORM_EXTENSIONS => text("cl_khr_icd"),
        CL_PLATFORM_EXTENSIONS_WITH_VERSION => name_version("cl_khr_icd", b"1.0"),
        CL_PLATFORM_ICD_SUFFIX_KHR => text("SIM"),
        CL_PLATFORM_HOST_TIMER_RESOLUTION => ulong(0),
        _ => return Err(CL_INVALID_VALUE),
    })
}
