//! What the driver says of a device or a kernel when it is asked.

use cl3::device::*;
use cl3::kernel::*;
use gpuhost_plugin_api::backend::ResourceId;
use gpuhost_plugin_api::{Error, Property, Result, Scalar};

use super::context::{OpenDevice, unknown};
use super::{codes, number};

impl OpenDevice {
    /// The raw value of a property of the device or, if `kernel` is given, of that kernel.
    /// A kernel is named by its program and its index there.
    pub fn property(
        &self,
        kernel: Option<(ResourceId, usize)>,
        property: Property,
    ) -> Result<Vec<u8>> {
        let code = match (property, kernel) {
            (Property::Native(code), _) => code,
            (Property::WorkGroupMultiple, Some(_)) => CL_KERNEL_PREFERRED_WORK_GROUP_SIZE_MULTIPLE,
            (Property::PrivateMemory, Some(_)) => CL_KERNEL_PRIVATE_MEM_SIZE,
            (Property::LocalMemory, Some(_)) => CL_KERNEL_LOCAL_MEM_SIZE,
            (Property::LocalMemory, None) => CL_DEVICE_LOCAL_MEM_SIZE,
            (Property::VectorWidth(scalar), None) => vector_width_query(scalar),
            // The driver's own answer is in bits, so it cannot be passed on as it is.
            (Property::ViewAlignment, None) => {
                return Ok((self.view_alignment() as u64).to_ne_bytes().into());
            }
            (_, Some(_)) => {
                return Err(Error::invalid(format!("{property:?} is no property of a kernel")));
            }
            (_, None) => {
                return Err(Error::invalid(format!("{property:?} is no property of a device")));
            }
        };
        let bytes = match kernel {
            None => get_device_data(self.device.id(), code),
            Some((program, index)) => {
                let kernels = &self.programs.get(&program).ok_or_else(|| unknown(program))?.kernels;
                let kernel = kernels.get(index).ok_or_else(|| unknown(program))?;
                get_kernel_work_group_data(kernel.handle.raw(), self.device.id(), code)
            }
        };
        bytes.map_err(|code| codes::failed(format_args!("asking for {property:?}"), code))
    }

    /// A view, which is a buffer over a range of another, must start at a multiple of this many
    /// bytes. The driver answers in bits.
    pub fn view_alignment(&self) -> usize {
        let reply = get_device_data(self.device.id(), CL_DEVICE_MEM_BASE_ADDR_ALIGN);
        let bits = number(&reply.unwrap_or_default()) as usize;
        (bits / 8).max(1)
    }
}

/// The query that asks a device for its preferred vector width for `scalar`.
fn vector_width_query(scalar: Scalar) -> u32 {
    match (scalar, scalar.size()) {
        (Scalar::F16, _) => CL_DEVICE_PREFERRED_VECTOR_WIDTH_HALF,
        (Scalar::F32, _) => CL_DEVICE_PREFERRED_VECTOR_WIDTH_FLOAT,
        (Scalar::F64, _) => CL_DEVICE_PREFERRED_VECTOR_WIDTH_DOUBLE,
        (_, 1) => CL_DEVICE_PREFERRED_VECTOR_WIDTH_CHAR,
        (_, 2) => CL_DEVICE_PREFERRED_VECTOR_WIDTH_SHORT,
        (_, 4) => CL_DEVICE_PREFERRED_VECTOR_WIDTH_INT,
        _ => CL_DEVICE_PREFERRED_VECTOR_WIDTH_LONG,
    }
}
