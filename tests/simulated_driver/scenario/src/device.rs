//! A simulated device: what it reports and the limits that it enforces.

use serde::{Deserialize, Serialize};

use crate::setters;

/// A string as a driver reports it: any bytes, to which the driver adds the final NUL.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Text {
    /// Valid UTF-8; a string in JSON.
    Utf8(String),
    /// Anything else; an array of numbers in JSON.
    Bytes(Vec<u8>),
}

impl Text {
    /// The bytes, without the final NUL.
    pub fn as_bytes(&self) -> &[u8] {
        match self {
            Self::Utf8(text) => text.as_bytes(),
            Self::Bytes(bytes) => bytes,
        }
    }
}

impl<T: AsRef<[u8]>> From<T> for Text {
    fn from(bytes: T) -> Self {
        String::from_utf8(bytes.as_ref().to_vec())
            .map_or_else(|invalid| Self::Bytes(invalid.into_bytes()), Self::Utf8)
    }
}

/// Where a device sits on the PCI bus.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PciAddress {
    /// The PCI domain.
    pub domain: u32,
    /// The bus within the domain.
    pub bus: u32,
    /// The slot on the bus.
    pub device: u32,
    /// The function within the slot.
    pub function: u32,
}

/// One device of a [`Platform`](crate::Platform).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Device {
    /// `CL_DEVICE_NAME`.
    pub name: Text,
    /// `CL_DEVICE_VENDOR`.
    pub vendor: Text,
    /// `CL_DEVICE_VENDOR_ID`.
    pub vendor_id: u32,
    /// `CL_DEVICE_TYPE`: [`Device::CPU`], [`Device::GPU`], [`Device::ACCELERATOR`] or any mix.
    pub type_bits: u64,
    /// `CL_DEVICE_VERSION`.
    pub version: Text,
    /// `CL_DRIVER_VERSION`.
    pub driver_version: Text,
    /// `CL_DEVICE_OPENCL_C_VERSION`.
    pub c_version: Text,
    /// The bytes that one process may hold in buffers and images at once.
    pub global_memory: u64,
    /// The bytes of local memory that one launch may use.
    pub local_memory: u64,
    /// The bytes of the largest buffer; a quarter of the global memory when unset.
    pub largest_allocation: Option<u64>,
    /// `CL_DEVICE_MAX_COMPUTE_UNITS`.
    pub compute_units: u32,
    /// `CL_DEVICE_MAX_CLOCK_FREQUENCY`.
    pub clock_mhz: u32,
    /// The most work items in one work group.
    pub work_group_limit: usize,
    /// Whether the device shares the host's memory, as an integrated GPU does.
    pub unified_memory: bool,
    /// Whether kernels may use `double`.
    pub fp64: bool,
    /// Whether images and samplers can be made.
    pub images: bool,
    /// Extensions to report besides those that follow from `fp64`, `uuid` and `pci`.
    pub extensions: Vec<String>,
    /// The UUID reported through `cl_khr_device_uuid`.
    pub uuid: Option<[u8; 16]>,
    /// The address reported through `cl_khr_pci_bus_info`, or in its place through
    /// `cl_amd_device_attribute_query` if that is among the `extensions`.
    pub pci: Option<PciAddress>,
    /// Whether a context can be made on the device.
    pub available: bool,
    /// Whether it admits one context among all processes, as NVIDIA's exclusive mode does.
    pub exclusive: bool,
    /// `CL_DEVICE_BOARD_NAME_AMD`.
    pub board_name: Option<String>,
}

impl Default for Device {
    fn default() -> Self {
        Self {
            name: "Simulated GPU".into(),
            vendor: "Simulated".into(),
            vendor_id: 0x5151,
            type_bits: Self::GPU,
            version: "OpenCL 1.2 Simulated".into(),
            driver_version: "1.0".into(),
            c_version: "OpenCL C 1.2".into(),
            global_memory: 8 << 30,
            local_memory: 48 << 10,
            largest_allocation: None,
            compute_units: 32,
            clock_mhz: 1500,
            work_group_limit: 1024,
            unified_memory: false,
            fp64: true,
            images: true,
            extensions: vec![
                "cl_khr_byte_addressable_store".into(),
                "cl_khr_global_int32_base_atomics".into(),
                "cl_khr_local_int32_base_atomics".into(),
            ],
            uuid: None,
            pci: None,
            available: true,
            exclusive: false,
            board_name: None,
        }
    }
}

impl Device {
    /// The type bit of a processor.
    pub const CPU: u64 = 1 << 1;
    /// The type bit of a graphics card.
    pub const GPU: u64 = 1 << 2;
    /// The type bit of an accelerator.
    pub const ACCELERATOR: u64 = 1 << 3;

    /// A discrete GPU with 8 GiB, fp64 and images, and with no UUID or PCI address.
    pub fn gpu(name: impl Into<Text>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// A GPU that shares the host's memory.
    pub fn integrated_gpu(name: impl Into<Text>) -> Self {
        Self::gpu(name).unified_memory(true)
    }

    /// A processor.
    pub fn cpu(name: impl Into<Text>) -> Self {
        Self::integrated_gpu(name).type_bits(Self::CPU)
    }

    setters! {
        vendor: impl Into<Text>,
        vendor_id: u32,
        type_bits: u64,
        version: impl Into<Text>,
        driver_version: impl Into<Text>,
        c_version: impl Into<Text>,
        global_memory: u64,
        local_memory: u64,
        largest_allocation: u64,
        compute_units: u32,
        clock_mhz: u32,
        work_group_limit: usize,
        unified_memory: bool,
        fp64: bool,
        images: bool,
        uuid: [u8; 16],
        available: bool,
        exclusive: bool,
    }

    /// A card as ROCm describes it: by its `architecture`, with its `product` in another query.
    pub fn rocm(architecture: &str, product: &str) -> Self {
        let device =
            Self::gpu(architecture).vendor("Advanced Micro Devices, Inc.").vendor_id(0x1002);
        Self {
            board_name: Some(product.into()),
            ..device.extension("cl_amd_device_attribute_query")
        }
    }

    /// Reports one more extension.
    #[must_use]
    pub fn extension(mut self, name: impl Into<String>) -> Self {
        self.extensions.push(name.into());
        self
    }

    /// Places the device on the PCI bus.
    #[must_use]
    pub fn pci(mut self, domain: u32, bus: u32, device: u32, function: u32) -> Self {
        self.pci = Some(PciAddress { domain, bus, device, function });
        self
    }

    /// The bytes of the largest buffer, whether set or derived.
    pub fn allocation_limit(&self) -> u64 {
        self.largest_allocation.unwrap_or(self.global_memory / 4)
    }
}
