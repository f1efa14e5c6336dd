//! What a simulated device says about itself. None of it needs PoCL, so listing is instant.

use gpuhost_simulated_scenario::Device;
use opencl_sys::*;

use super::{handle, name_version, numeric_version, size, text, uint, ulong};
use crate::{Handle, Outcome};

const TOPOLOGY_AMD: cl_device_info = 0x4037;
const BOARD_NAME_AMD: cl_device_info = 0x4038;
const FLOATING_POINT: cl_device_fp_config = CL_FP_DENORM
    | CL_FP_INF_NAN
    | CL_FP_ROUND_TO_NEAREST
    | CL_FP_ROUND_TO_ZERO
    | CL_FP_ROUND_TO_INF
    | CL_FP_FMA;

/// The answer to `clGetDeviceInfo`.
pub fn answer(device: &Device, platform: Handle, parameter: cl_device_info) -> Outcome<Vec<u8>> {
    if parameter == CL_DEVICE_PLATFORM {
        return Ok(handle(platform));
    }
    from_scenario(device, parameter)
        .or_else(|| image_limit(device.images, parameter))
        .or_else(|| fixed(parameter))
        .or_else(|| absent_feature(parameter))
        .ok_or(CL_INVALID_VALUE)
}

fn from_scenario(device: &Device, parameter: cl_device_info) -> Option<Vec<u8>> {
    Some(match parameter {
        CL_DEVICE_NAME => text(device.name.as_bytes()),
        CL_DEVICE_VENDOR => text(device.vendor.as_bytes()),
        CL_DEVICE_VENDOR_ID => uint(device.vendor_id),
        CL_DEVICE_TYPE => ulong(device.type_bits),
        CL_DEVICE_VERSION => text(device.version.as_bytes()),
        CL_DEVICE_NUMERIC_VERSION => numeric_version(device.version.as_bytes()),
        CL_DRIVER_VERSION => text(device.driver_version.as_bytes()),
        CL_DEVICE_OPENCL_C_VERSION => text(device.c_version.as_bytes()),
        CL_DEVICE_OPENCL_C_ALL_VERSIONS => name_version("OpenCL C", device.c_version.as_bytes()),
        CL_DEVICE_GLOBAL_MEM_SIZE => ulong(device.global_memory),
        CL_DEVICE_LOCAL_MEM_SIZE => ulong(device.local_memory),
        CL_DEVICE_MAX_MEM_ALLOC_SIZE => ulong(device.allocation_limit()),
        CL_DEVICE_MAX_COMPUTE_UNITS => uint(device.compute_units),
        CL_DEVICE_MAX_CLOCK_FREQUENCY => uint(device.clock_mhz),
        CL_DEVICE_MAX_WORK_GROUP_SIZE => size(device.work_group_limit),
        CL_DEVICE_MAX_WORK_ITEM_SIZES => size(device.work_group_limit).repeat(3),
        CL_DEVICE_HOST_UNIFIED_MEMORY => uint(device.unified_memory),
        CL_DEVICE_AVAILABLE => uint(device.available),
        CL_DEVICE_IMAGE_SUPPORT => uint(device.images),
        CL_DEVICE_DOUBLE_FP_CONFIG => ulong(if device.fp64 { FLOATING_POINT } else { 0 }),
        CL_DEVICE_PREFERRED_VECTOR_WIDTH_DOUBLE | CL_DEVICE_NATIVE_VECTOR_WIDTH_DOUBLE => {
            uint(device.fp64)
        }
        CL_DEVICE_EXTENSIONS => text(extensions(device).join(" ")),
        CL_DEVICE_EXTENSIONS_WITH_VERSION => {
            extensions(device).iter().flat_map(|name| name_version(name, b"1.0")).collect()
        }
        CL_DEVICE_UUID_KHR => device.uuid?.into(),
        CL_DRIVER_UUID_KHR => device.uuid.and(Some(b"simulated driver".into()))?,
        CL_DEVICE_LUID_VALID_KHR | CL_DEVICE_NODE_MASK_KHR => device.uuid.and(Some(uint(false)))?,
        CL_DEVICE_LUID_KHR => device.uuid.and(Some(ulong(0)))?,
        BOARD_NAME_AMD => text(device.board_name.as_ref()?),
        TOPOLOGY_AMD if is_like_rocm(device) => {
            let pci = device.pci?;
            let address = [pci.bus, pci.device, pci.function].map(|part| part as u8);
            [&uint(1_u32)[..], &[0; 17], &address].concat()
        }
        CL_DEVICE_PCI_BUS_INFO_KHR => {
            let pci = device.pci?;
            [pci.domain, pci.bus, pci.device, pci.function].map(uint).concat()
        }
        _ => return None,
    })
}

fn is_like_rocm(device: &Device) -> bool {
    device.extensions.iter().any(|name| name == "cl_amd_device_attribute_query")
}

fn extensions(device: &Device) -> Vec<&str> {
    let implied = [
        device.fp64.then_some("cl_khr_fp64"),
        device.uuid.map(|_| "cl_khr_device_uuid"),
        device.pci.filter(|_| !is_like_rocm(device)).map(|_| "cl_khr_pci_bus_info"),
    ];
    device.extensions.iter().map(String::as_str).chain(implied.into_iter().flatten()).collect()
}

/// The least that OpenCL 1.2 allows, which PoCL can serve on any machine.
fn image_limit(supported: bool, parameter: cl_device_info) -> Option<Vec<u8>> {
    let limit = match parameter {
        CL_DEVICE_MAX_READ_IMAGE_ARGS => uint(128_u32),
        CL_DEVICE_MAX_WRITE_IMAGE_ARGS => uint(8_u32),
        CL_DEVICE_MAX_SAMPLERS => uint(16_u32),
        CL_DEVICE_IMAGE2D_MAX_WIDTH | CL_DEVICE_IMAGE2D_MAX_HEIGHT => size(8192),
        CL_DEVICE_IMAGE3D_MAX_WIDTH
        | CL_DEVICE_IMAGE3D_MAX_HEIGHT
        | CL_DEVICE_IMAGE3D_MAX_DEPTH
        | CL_DEVICE_IMAGE_MAX_ARRAY_SIZE => size(2048),
        CL_DEVICE_IMAGE_MAX_BUFFER_SIZE => size(65536),
        _ => return None,
    };
    Some(if supported { limit } else { vec![0; limit.len()] })
}

fn fixed(parameter: cl_device_info) -> Option<Vec<u8>> {
    Some(match parameter {
        CL_DEVICE_PROFILE => text("FULL_PROFILE"),
        CL_DEVICE_COMPILER_AVAILABLE
        | CL_DEVICE_LINKER_AVAILABLE
        | CL_DEVICE_PREFERRED_INTEROP_USER_SYNC => uint(true),
        CL_DEVICE_ENDIAN_LITTLE => uint(cfg!(target_endian = "little")),
        CL_DEVICE_ADDRESS_BITS => uint(usize::BITS),
        CL_DEVICE_REFERENCE_COUNT
        | CL_DEVICE_PREFERRED_VECTOR_WIDTH_CHAR..=CL_DEVICE_PREFERRED_VECTOR_WIDTH_FLOAT
        | CL_DEVICE_NATIVE_VECTOR_WIDTH_CHAR..=CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT => uint(1_u32),
        CL_DEVICE_MAX_WORK_ITEM_DIMENSIONS => uint(3_u32),
        CL_DEVICE_MAX_PARAMETER_SIZE => size(1024),
        CL_DEVICE_MEM_BASE_ADDR_ALIGN => uint(1024_u32),
        CL_DEVICE_MIN_DATA_TYPE_ALIGN_SIZE | CL_DEVICE_GLOBAL_MEM_CACHELINE_SIZE => uint(128_u32),
        CL_DEVICE_SINGLE_FP_CONFIG => ulong(FLOATING_POINT),
        CL_DEVICE_GLOBAL_MEM_CACHE_TYPE => uint(CL_READ_WRITE_CACHE),
        CL_DEVICE_GLOBAL_MEM_CACHE_SIZE => ulong(1 << 20),
        CL_DEVICE_MAX_CONSTANT_BUFFER_SIZE => ulong(64 << 10),
        CL_DEVICE_MAX_CONSTANT_ARGS => uint(8_u32),
        CL_DEVICE_LOCAL_MEM_TYPE => uint(CL_LOCAL),
        CL_DEVICE_PROFILING_TIMER_RESOLUTION => size(1),
        CL_DEVICE_PREFERRED_WORK_GROUP_SIZE_MULTIPLE => size(8),
        CL_DEVICE_PRINTF_BUFFER_SIZE => size(1 << 20),
        CL_DEVICE_EXECUTION_CAPABILITIES => ulong(CL_EXEC_KERNEL),
        CL_DEVICE_QUEUE_ON_HOST_PROPERTIES => {
            ulong(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE | CL_QUEUE_PROFILING_ENABLE)
        }
        CL_DEVICE_ATOMIC_MEMORY_CAPABILITIES | CL_DEVICE_ATOMIC_FENCE_CAPABILITIES => {
            ulong(CL_DEVICE_ATOMIC_ORDER_RELAXED | CL_DEVICE_ATOMIC_SCOPE_WORK_GROUP)
        }
        _ => return None,
    })
}

/// The optional features, up to OpenCL 3.0, that no simulated device has.
fn absent_feature(parameter: cl_device_info) -> Option<Vec<u8>> {
    Some(match parameter {
        CL_DEVICE_ERROR_CORRECTION_SUPPORT
        | CL_DEVICE_PREFERRED_VECTOR_WIDTH_HALF
        | CL_DEVICE_NATIVE_VECTOR_WIDTH_HALF
        | CL_DEVICE_PARTITION_MAX_SUB_DEVICES
        | CL_DEVICE_IMAGE_PITCH_ALIGNMENT
        | CL_DEVICE_IMAGE_BASE_ADDRESS_ALIGNMENT
        | CL_DEVICE_MAX_READ_WRITE_IMAGE_ARGS
        | CL_DEVICE_QUEUE_ON_DEVICE_PREFERRED_SIZE..=CL_DEVICE_MAX_ON_DEVICE_EVENTS
        | CL_DEVICE_MAX_PIPE_ARGS..=CL_DEVICE_PREFERRED_LOCAL_ATOMIC_ALIGNMENT
        | CL_DEVICE_MAX_NUM_SUB_GROUPS
        | CL_DEVICE_SUB_GROUP_INDEPENDENT_FORWARD_PROGRESS
        | CL_DEVICE_NON_UNIFORM_WORK_GROUP_SUPPORT
        | CL_DEVICE_WORK_GROUP_COLLECTIVE_FUNCTIONS_SUPPORT
        | CL_DEVICE_GENERIC_ADDRESS_SPACE_SUPPORT
        | CL_DEVICE_PIPE_SUPPORT => uint(0_u32),
        CL_DEVICE_HALF_FP_CONFIG
        | CL_DEVICE_PARTITION_AFFINITY_DOMAIN
        | CL_DEVICE_QUEUE_ON_DEVICE_PROPERTIES
        | CL_DEVICE_SVM_CAPABILITIES
        | CL_DEVICE_DEVICE_ENQUEUE_CAPABILITIES => ulong(0),
        CL_DEVICE_PARENT_DEVICE
        | CL_DEVICE_PARTITION_PROPERTIES
        | CL_DEVICE_MAX_GLOBAL_VARIABLE_SIZE
        | CL_DEVICE_GLOBAL_VARIABLE_PREFERRED_TOTAL_SIZE => size(0),
        CL_DEVICE_BUILT_IN_KERNELS
        | CL_DEVICE_IL_VERSION
        | CL_DEVICE_LATEST_CONFORMANCE_VERSION_PASSED => text(""),
        CL_DEVICE_PARTITION_TYPE
        | CL_DEVICE_ILS_WITH_VERSION
        | CL_DEVICE_BUILT_IN_KERNELS_WITH_VERSION
        | CL_DEVICE_OPENCL_C_FEATURES => Vec::new(),
        _ => return None,
    })
}
