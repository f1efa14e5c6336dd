//! Asking the driver about a device or a kernel.

use serde::{Deserialize, Serialize};

use super::context::wrong_reply;
use super::{Context, Kernel, Scalar};
use crate::backend::{Command, Reply, ResourceId};
use crate::{Error, Result};

/// Something that a driver knows. It is inside commands, so variants may only be appended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Property {
    /// Of a kernel: the number of items that its work-groups had best be a multiple of.
    WorkGroupMultiple,
    /// Of a kernel: the bytes of private memory that each item uses.
    PrivateMemory,
    /// The bytes of local memory that a kernel uses, or that a device has.
    LocalMemory,
    /// Of a device: how many lanes its vectors of this type had best have.
    VectorWidth(Scalar),
    /// Of a device: the bytes that the start of a [view](crate::Buffer::view_of) must be a multiple
    /// of.
    ViewAlignment,
    /// By the API's own code. For OpenCL, a `cl_device_info` or a `cl_kernel_work_group_info`.
    Native(u32),
}

impl Context {
    /// A property of the device that is a number. For any other, use [`Context::property_bytes`].
    pub fn property(&self, property: Property) -> Result<u64> {
        let bytes = self.property_bytes(property)?;
        decode_number(&bytes, property)
    }

    /// A property of the device as the driver gives it, such as a text or an array. For a number,
    /// use [`Context::property`].
    pub fn property_bytes(&self, property: Property) -> Result<Vec<u8>> {
        self.query_property(None, property)
    }

    /// Asks the driver about a kernel, given its program and its index, or with `None` about the
    /// device.
    fn query_property(
        &self,
        kernel: Option<(ResourceId, usize)>,
        property: Property,
    ) -> Result<Vec<u8>> {
        self.require_newer_commands("tell properties")?;
        match self.api().call(&Command::Property { kernel, property })? {
            Reply::Bytes(bytes) => Ok(bytes),
            _ => Err(wrong_reply()),
        }
    }
}

impl Kernel {
    /// A property of the kernel on its device that is a number. For any other, use
    /// [`Kernel::property_bytes`].
    pub fn property(&self, property: Property) -> Result<u64> {
        let bytes = self.property_bytes(property)?;
        decode_number(&bytes, property)
    }

    /// A property of the kernel as the driver gives it. For a number, use [`Kernel::property`].
    pub fn property_bytes(&self, property: Property) -> Result<Vec<u8>> {
        let kernel = (self.program.owned.id, self.index);
        self.program.context().query_property(Some(kernel), property)
    }
}

/// Reads a property's value as a number, which a driver gives in 64 or 32 bits.
fn decode_number(bytes: &[u8], property: Property) -> Result<u64> {
    if let Ok(eight_bytes) = bytes.try_into() {
        return Ok(u64::from_ne_bytes(eight_bytes));
    }
    if let Ok(four_bytes) = bytes.try_into() {
        return Ok(u32::from_ne_bytes(four_bytes).into());
    }
    let message = format!("{property:?} is no number, but {} bytes", bytes.len());
    Err(Error::invalid(message).with_advice("Ask with `property_bytes`."))
}
