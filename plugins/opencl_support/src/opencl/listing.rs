//! Lists every platform's devices and what they can do.
//!
//! A *platform* is OpenCL's word for a driver's group of devices. ROCm is AMD's driver.

use cl3::device::*;
use cl3::error_codes::{CL_DEVICE_NOT_FOUND, CL_PLATFORM_NOT_FOUND_KHR};
use cl3::platform::{CL_PLATFORM_NAME, get_platform_data};
use gpuhost_plugin_api::{DeviceInfo, DeviceKind, Error, ErrorKind, Result, phrase};
use opencl3::device::Device;

use super::{codes, number, sizes, text};
use crate::machine::{Machine, Vendor};

/// The version of the back-end commands that this plugin carries out.
const COMMAND_SET: u32 = 2;

/// A device of this process's drivers.
pub struct Found {
    pub device: Device,
    pub info: DeviceInfo,
    /// Who made it, unless it is a CPU.
    pub vendor: Option<Vendor>,
    /// Why it cannot be used, if its description already shows that.
    pub defect: Option<Error>,
}

/// Every device of every platform. The list is never empty: finding no device is an error.
///
/// A platform that cannot list its devices is skipped, and its error is returned only if no other
/// has a device. `no_platform` makes the error for the case that there is no platform at all.
pub fn list(no_platform: impl FnOnce() -> Error) -> Result<Vec<Found>> {
    let failed = |doing, code| codes::failed_as(ErrorKind::DriverError, doing, code);
    let platforms = match opencl3::platform::get_platforms() {
        Ok(platforms) if !platforms.is_empty() => platforms,
        Err(error) if error.0 != CL_PLATFORM_NOT_FOUND_KHR => {
            return Err(failed("listing platforms", error.0));
        }
        _ => return Err(no_platform()),
    };

    let mut found = Vec::new();
    let mut failure = None;
    for platform in platforms {
        let name = text(&get_platform_data(platform.id(), CL_PLATFORM_NAME).unwrap_or_default());
        match platform.get_devices(CL_DEVICE_TYPE_ALL) {
            Ok(ids) => found.extend(ids.into_iter().map(|id| describe(Device::new(id), &name))),
            Err(error) if error.0 == CL_DEVICE_NOT_FOUND => {}
            Err(error) => {
                tracing::warn!(
                    platform = ?name,
                    code = error.0,
                    "a platform cannot list its devices"
                );
                failure = Some(failed("listing devices", error.0));
            }
        }
    }

    if !found.is_empty() {
        number_alike_devices(&mut found);
        return Ok(found);
    }
    Err(failure.unwrap_or_else(|| {
        let message = phrase!("driver.no_device", "it is installed, but finds no device");
        Error::phrased(ErrorKind::NoDevice, message)
    }))
}

/// Numbers the devices that have the same description, such as two cards of one model, from 0. That
/// ordinal is all that tells them apart.
fn number_alike_devices(found: &mut [Found]) {
    for index in 0..found.len() {
        let alike = found[..index].iter().filter(|other| other.info.is_like(&found[index].info));
        found[index].info.ordinal = alike.count() as u32;
    }
}

/// Asks the driver about one device. A query that fails reads as empty, or as zero.
#[derive(Clone, Copy)]
struct Queries(Device);

impl Queries {
    fn bytes(self, query: u32) -> Vec<u8> {
        get_device_data(self.0.id(), query).unwrap_or_default()
    }

    fn text(self, query: u32) -> String {
        text(&self.bytes(query))
    }

    fn number(self, query: u32) -> u64 {
        number(&self.bytes(query))
    }
}

/// All that the driver says of a device, corrected where drivers are known to be wrong.
fn describe(device: Device, platform: &str) -> Found {
    let ask = Queries(device);
    let mut info = DeviceInfo::default();
    info.platform = platform.into();
    read_model(ask, &mut info);
    read_languages(ask, &mut info);
    read_limits(ask, &mut info);
    read_extensions(ask, &mut info);

    let vendor_id = ask.number(CL_DEVICE_VENDOR_ID) as u32;
    let vendor = if info.kind == DeviceKind::Cpu { None } else { Vendor::from_id(vendor_id) };
    if vendor == Some(Vendor::Amd) {
        // ROCm names a device by its architecture, and has a query of its own for the product.
        let product = ask.text(CL_DEVICE_BOARD_NAME_AMD);
        if !product.trim().is_empty() && product != info.name {
            info.product_name = Some(product);
        }
    }
    let vendor = crate::machine::correct(&mut info, vendor);

    let defect = find_defect(device, &info);
    Found { device, info, vendor, defect }
}

/// Fills in the device's names, kind and versions.
fn read_model(ask: Queries, info: &mut DeviceInfo) {
    info.name = ask.text(CL_DEVICE_NAME);
    info.vendor = ask.text(CL_DEVICE_VENDOR);
    // The CPU's bit is tested first, because a simulator sets every bit, and runs on the CPU.
    info.kind = match ask.number(CL_DEVICE_TYPE) {
        bits if bits & CL_DEVICE_TYPE_CPU != 0 => DeviceKind::Cpu,
        bits if bits & CL_DEVICE_TYPE_GPU != 0 => DeviceKind::Gpu,
        _ => DeviceKind::Accelerator,
    };
    info.integrated = ask.number(CL_DEVICE_HOST_UNIFIED_MEMORY) != 0;
    info.device_version = ask.text(CL_DEVICE_VERSION);
    info.driver_version = ask.text(CL_DRIVER_VERSION);
}

/// Fills in which kernel languages the device takes, and which of gpuhost's commands. The device's
/// version must be in `info` already, because gpuhost offers SPIR-V only from OpenCL 2 on.
fn read_languages(ask: Queries, info: &mut DeviceInfo) {
    info.languages = vec!["opencl-c".into()];
    let is_opencl_1 = info.device_version.starts_with("OpenCL 1");
    if !is_opencl_1 && ask.text(CL_DEVICE_IL_VERSION).contains("SPIR-V") {
        info.languages.push("spir-v".into());
    }
    info.command_set = COMMAND_SET;
    info.language_version = ask.text(CL_DEVICE_OPENCL_C_VERSION);
}

/// Fills in the device's sizes and its clock.
fn read_limits(ask: Queries, info: &mut DeviceInfo) {
    info.memory_bytes = ask.number(CL_DEVICE_GLOBAL_MEM_SIZE);
    info.local_memory_bytes = ask.number(CL_DEVICE_LOCAL_MEM_SIZE);
    info.max_buffer_bytes = ask.number(CL_DEVICE_MAX_MEM_ALLOC_SIZE);
    info.compute_units = ask.number(CL_DEVICE_MAX_COMPUTE_UNITS) as u32;
    info.clock_mhz = ask.number(CL_DEVICE_MAX_CLOCK_FREQUENCY) as u32;
    info.max_work_group_size = ask.number(CL_DEVICE_MAX_WORK_GROUP_SIZE) as usize;
    info.max_work_item_sizes = sizes(&ask.bytes(CL_DEVICE_MAX_WORK_ITEM_SIZES));

    if ask.number(CL_DEVICE_IMAGE_SUPPORT) != 0 {
        let width = ask.number(CL_DEVICE_IMAGE2D_MAX_WIDTH) as usize;
        let height = ask.number(CL_DEVICE_IMAGE2D_MAX_HEIGHT) as usize;
        info.max_image_size = Some([width, height]);
    }
}

/// Fills in the device's extensions, and what depends on them: double precision, its UUID and its
/// PCI address.
fn read_extensions(ask: Queries, info: &mut DeviceInfo) {
    info.extensions =
        ask.text(CL_DEVICE_EXTENSIONS).split_whitespace().map(str::to_owned).collect();
    let has_extension = |name: &str| info.extensions.iter().any(|extension| extension == name);

    info.fp64 = has_extension("cl_khr_fp64");
    if has_extension("cl_khr_device_uuid") {
        info.uuid = uuid(&ask.bytes(CL_DEVICE_UUID_KHR));
    }

    // NVIDIA has a query of its own for the address too. It is not used, because it disagrees with
    // the standard query, which is right.
    if has_extension("cl_khr_pci_bus_info") {
        info.pci_address = pci_address(&ask.bytes(CL_DEVICE_PCI_BUS_INFO_KHR));
    }
    if info.pci_address.is_none() && has_extension("cl_amd_device_attribute_query") {
        info.pci_address = amd_address(&ask.bytes(CL_DEVICE_TOPOLOGY_AMD));
    }
}

/// Why the device cannot be used, if the driver's answers already show that.
fn find_defect(device: Device, info: &DeviceInfo) -> Option<Error> {
    // Most queries may fail without harm, but a device cannot be used without these.
    let essentials = [CL_DEVICE_TYPE, CL_DEVICE_GLOBAL_MEM_SIZE, CL_DEVICE_MAX_MEM_ALLOC_SIZE];
    for query in essentials {
        if let Err(code) = get_device_data(device.id(), query) {
            return Some(codes::failed_as(ErrorKind::DriverError, "describing the device", code));
        }
    }

    if info.memory_bytes == 0 || info.max_buffer_bytes == 0 {
        let message = phrase!("device.no_memory", "the driver says that the device has no memory");
        return Some(Error::phrased(ErrorKind::DriverError, message));
    }

    let available = get_device_data(device.id(), CL_DEVICE_AVAILABLE);
    if available.is_ok_and(|bytes| bytes == 0u32.to_ne_bytes()) {
        let message =
            phrase!("device.unavailable", "the driver says that the device is not available");
        return Some(Error::phrased(ErrorKind::Busy, message));
    }
    None
}

/// A UUID in its usual spelling. All zeroes counts as no UUID.
fn uuid(bytes: &[u8]) -> Option<String> {
    let value = u128::from_be_bytes(bytes.try_into().ok()?);
    if value == 0 {
        return None;
    }
    let hex = format!("{value:032x}");
    Some([&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-"))
}

/// The PCI address, such as `0000:01:00.0`, in a driver's `cl_device_pci_bus_info_khr`. That is
/// four 32-bit numbers.
fn pci_address(bytes: &[u8]) -> Option<String> {
    let (&[domain, bus, device, function], []) = bytes.as_chunks::<4>() else { return None };
    let parts = [domain, bus, device, function].map(u32::from_ne_bytes);
    // No card has the address zero, which is the host bridge's. It means the driver does not know.
    if parts == [0; 4] {
        return None;
    }
    let [domain, bus, device, function] = parts;
    Some(format!("{domain:04x}:{bus:02x}:{device:02x}.{function:x}"))
}

/// The PCI address of an AMD card, from the driver's `cl_device_topology_amd`.
///
/// ROCm lacks the standard query, and this one of its own leaves out the first part of the address,
/// the domain. So the full address is looked up among the machine's AMD cards. It is `None` unless
/// exactly one of them matches.
fn amd_address(topology: &[u8]) -> Option<String> {
    /// The first four bytes give the type of topology.
    const TYPE_PCIE: u64 = 1;
    /// Where the last three bytes start: the bus, the device and the function.
    const BUS_OFFSET: usize = 21;

    let &[bus, device, function] = topology.get(BUS_OFFSET..)? else { return None };
    if number(&topology[..4]) != TYPE_PCIE {
        return None;
    }

    let ending = format!(":{bus:02x}:{device:02x}.{function:x}");
    let machine = Machine::current();
    let cards = machine.pci_gpus().iter().filter(|card| card.vendor == Vendor::Amd);
    let matching: Vec<_> = cards.filter(|card| card.address.ends_with(&ending)).collect();
    match matching[..] {
        [only] => Some(only.address.clone()),
        _ => None,
    }
}
