//! Lists every platform's devices and what they can do.

use cl3::device::*;
use cl3::error_codes::{CL_DEVICE_NOT_FOUND, CL_PLATFORM_NOT_FOUND_KHR};
use cl3::platform::{CL_PLATFORM_NAME, get_platform_data};
use gpuhost_plugin_api::{DeviceInfo, DeviceKind, Error, ErrorKind, Result, phrase};
use opencl3::device::Device;

use super::{codes, number, sizes, text};
use crate::machine::{Machine, Vendor};

/// A device of this process's drivers.
pub struct Found {
    pub device: Device,
    pub info: DeviceInfo,
    /// Who made it, unless it is a CPU.
    pub vendor: Option<Vendor>,
    /// Why it cannot be used, if its description already shows that.
    pub defect: Option<Error>,
}

/// Every device. A platform that fails is skipped, unless no other has a device.
pub fn list(no_platform: impl FnOnce() -> Error) -> Result<Vec<Found>> {
    let failed = |doing, code| codes::failed_as(ErrorKind::DriverError, doing, code);
    let platforms = match opencl3::platform::get_platforms() {
        Ok(platforms) if !platforms.is_empty() => platforms,
        Err(error) if error.0 != CL_PLATFORM_NOT_FOUND_KHR => {
            return Err(failed("listing platforms", error.0));
        }
        _ => return Err(no_platform()),
    };
    let (mut found, mut failure) = (Vec::<Found>::new(), None);
    for platform in platforms {
        let name = text(&get_platform_data(platform.id(), CL_PLATFORM_NAME).unwrap_or_default());
        match platform.get_devices(CL_DEVICE_TYPE_ALL) {
            Ok(ids) => found.extend(ids.into_iter().map(|id| describe(Device::new(id), &name))),
            Err(error) if error.0 == CL_DEVICE_NOT_FOUND => {}
            Err(error) => {
                tracing::warn!(platform = ?name, code = error.0, "a platform cannot list its devices");
                failure = Some(failed("listing devices", error.0));
            }
        }
    }
    for index in 0..found.len() {
        let alike = found[..index].iter().filter(|other| other.info.is_like(&found[index].info));
        found[index].info.ordinal = alike.count() as u32;
    }
    let none = || {
        Error::phrased(
            ErrorKind::NoDevice,
            phrase!("driver.no_device", "it is installed, but finds no device"),
        )
    };
    if found.is_empty() { Err(failure.unwrap_or_else(none)) } else { Ok(found) }
}

fn describe(device: Device, platform: &str) -> Found {
    let query = |what| get_device_data(device.id(), what);
    let bytes = |what| query(what).unwrap_or_default();
    let (text, number) = (|what| text(&bytes(what)), |what| number(&bytes(what)));
    let mut info = DeviceInfo::default();
    info.platform = platform.into();
    info.name = text(CL_DEVICE_NAME);
    info.vendor = text(CL_DEVICE_VENDOR);
    // A simulator sets every bit, and runs on the CPU.
    info.kind = match number(CL_DEVICE_TYPE) {
        bits if bits & CL_DEVICE_TYPE_CPU != 0 => DeviceKind::Cpu,
        bits if bits & CL_DEVICE_TYPE_GPU != 0 => DeviceKind::Gpu,
        _ => DeviceKind::Accelerator,
    };
    info.integrated = number(CL_DEVICE_HOST_UNIFIED_MEMORY) != 0;
    info.device_version = text(CL_DEVICE_VERSION);
    info.driver_version = text(CL_DRIVER_VERSION);
    info.languages = vec!["opencl-c".into()];
    let has_il = !info.device_version.starts_with("OpenCL 1")
        && text(CL_DEVICE_IL_VERSION).contains("SPIR-V");
    info.languages.extend(has_il.then(|| "spir-v".into()));
    info.command_set = 2;
    info.language_version = text(CL_DEVICE_OPENCL_C_VERSION);
    info.memory_bytes = number(CL_DEVICE_GLOBAL_MEM_SIZE);
    info.local_memory_bytes = number(CL_DEVICE_LOCAL_MEM_SIZE);
    info.max_buffer_bytes = number(CL_DEVICE_MAX_MEM_ALLOC_SIZE);
    info.compute_units = number(CL_DEVICE_MAX_COMPUTE_UNITS) as u32;
    info.clock_mhz = number(CL_DEVICE_MAX_CLOCK_FREQUENCY) as u32;
    info.max_work_group_size = number(CL_DEVICE_MAX_WORK_GROUP_SIZE) as usize;
    info.max_work_item_sizes = sizes(&bytes(CL_DEVICE_MAX_WORK_ITEM_SIZES));
    info.max_image_size = (number(CL_DEVICE_IMAGE_SUPPORT) != 0).then(|| {
        [CL_DEVICE_IMAGE2D_MAX_WIDTH, CL_DEVICE_IMAGE2D_MAX_HEIGHT]
            .map(|what| number(what) as usize)
    });
    info.extensions = text(CL_DEVICE_EXTENSIONS).split_whitespace().map(str::to_owned).collect();
    let offered = |extension: &str, what| {
        info.extensions.iter().any(|it| it == extension).then(|| bytes(what))
    };
    info.fp64 = info.extensions.iter().any(|extension| extension == "cl_khr_fp64");
    let uuid = offered("cl_khr_device_uuid", CL_DEVICE_UUID_KHR).and_then(|bytes| uuid(&bytes));
    // NVIDIA's own query is left out: it disagrees with the standard one, which is right.
    let address = offered("cl_khr_pci_bus_info", CL_DEVICE_PCI_BUS_INFO_KHR)
        .and_then(|bytes| pci_address(&bytes))
        .or_else(|| {
            amd_address(&offered("cl_amd_device_attribute_query", CL_DEVICE_TOPOLOGY_AMD)?)
        });
    (info.uuid, info.pci_address) = (uuid, address);

    let vendor = Vendor::from_id(number(CL_DEVICE_VENDOR_ID) as u32)
        .filter(|_| info.kind != DeviceKind::Cpu);
    if vendor == Some(Vendor::Amd) {
        info.product_name = Some(text(CL_DEVICE_BOARD_NAME_AMD))
            .filter(|product| !product.trim().is_empty() && *product != info.name);
    }
    let vendor = crate::machine::correct(&mut info, vendor);

    let essentials = [CL_DEVICE_TYPE, CL_DEVICE_GLOBAL_MEM_SIZE, CL_DEVICE_MAX_MEM_ALLOC_SIZE];
    let defect = match essentials.into_iter().find_map(|what| query(what).err()) {
        Some(code) => Some(codes::failed_as(ErrorKind::DriverError, "describing the device", code)),
        None if info.memory_bytes.min(info.max_buffer_bytes) == 0 => Some(Error::phrased(
            ErrorKind::DriverError,
            phrase!("device.no_memory", "the driver says that the device has no memory"),
        )),
        None if query(CL_DEVICE_AVAILABLE).is_ok_and(|bytes| bytes == [0; 4]) => {
            Some(Error::phrased(
                ErrorKind::Busy,
                phrase!("device.unavailable", "the driver says that the device is not available"),
            ))
        }
        None => None,
    };
    Found { device, info, vendor, defect }
}

fn uuid(bytes: &[u8]) -> Option<String> {
    let value = Some(u128::from_be_bytes(bytes.try_into().ok()?)).filter(|&value| value != 0)?;
    let hex = format!("{value:032x}");
    Some([&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-"))
}

fn pci_address(bytes: &[u8]) -> Option<String> {
    let parts: Vec<_> = bytes.chunks(4).map(number).collect();
    let (&[domain, bus, device, function], 16) = (&parts[..], bytes.len()) else { return None };
    // All zeroes is the host bridge, so it means that the driver does not know.
    (domain | bus | device | function != 0)
        .then(|| format!("{domain:04x}:{bus:02x}:{device:02x}.{function:x}"))
}

/// ROCm has neither standard query, and its own leaves out the PCI domain. So it counts only where
/// one card of the machine fits it.
fn amd_address(topology: &[u8]) -> Option<String> {
    const PCIE: u64 = 1;
    let &[bus, device, function] = topology.get(21..)? else { return None };
    let (ending, machine) = (format!(":{bus:02x}:{device:02x}.{function:x}"), Machine::current());
    let cards = machine.pci_gpus().iter().filter(|card| card.vendor == Vendor::Amd);
    let mut fitting = cards.filter(|card| card.address.ends_with(&ending));
    let only =
        fitting.next().filter(|_| fitting.next().is_none() && number(&topology[..4]) == PCIE);
    only.map(|card| card.address.clone())
}
