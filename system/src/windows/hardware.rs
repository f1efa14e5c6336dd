//! Reading the registry, and listing the devices that are plugged in.
//!
//! A *setup class* is a kind of device as Device Manager groups them, such as display adapters.
//! Each device's driver has a key in the registry, where it names its OpenCL library, for example.

use std::ptr::{null, null_mut};

use windows_sys::Win32::Devices::DeviceAndDriverInstallation::*;
use windows_sys::Win32::Foundation::{ERROR_NO_MORE_ITEMS, ERROR_SUCCESS, INVALID_HANDLE_VALUE};
use windows_sys::Win32::System::Registry::*;
use windows_sys::core::GUID;

use super::wide;
use crate::registry::Hardware;

/// The longest value that is read, in UTF-16 units.
const MAX_VALUE_UNITS: u32 = 4096;
const MAX_VALUE_BYTES: u32 = MAX_VALUE_UNITS * size_of::<u16>() as u32;
/// The most values of one key that are read.
const MAX_VALUES: u32 = 1024;

/// Calls `read` with a buffer of [`MAX_VALUE_UNITS`], and returns the NUL-terminated strings that
/// it writes there. There are none if `read` returns false.
fn read_texts(read: impl FnOnce(*mut u16) -> bool) -> Vec<String> {
    let mut buffer = vec![0; MAX_VALUE_UNITS as usize];
    if !read(buffer.as_mut_ptr()) {
        return Vec::new();
    }
    // An empty string ends the list.
    let texts = buffer.split(|&unit| unit == 0).take_while(|text| !text.is_empty());
    texts.map(String::from_utf16_lossy).collect()
}

/// The strings of the registry value `name`, in the subkey `key` of `root`. A value holds one
/// string or a list of them. There are none if it is missing, or has another type.
fn texts_in(root: HKEY, key: &str, name: &str) -> Vec<String> {
    let key = wide(key);
    let name = wide(name);
    let kinds = RRF_RT_REG_SZ | RRF_RT_REG_MULTI_SZ;
    read_texts(|buffer| {
        let mut size = MAX_VALUE_BYTES;
        // SAFETY: the names end in a NUL, and the buffer has that size.
        let status = unsafe {
            RegGetValueW(
                root,
                key.as_ptr(),
                name.as_ptr(),
                kinds,
                null_mut(),
                buffer.cast(),
                &mut size,
            )
        };
        status == ERROR_SUCCESS
    })
}

/// The string `name` in a key under `HKEY_LOCAL_MACHINE`. It is empty if there is no such value.
pub fn text(key: &str, name: &str) -> String {
    texts_in(HKEY_LOCAL_MACHINE, key, name).pop().unwrap_or_default()
}

/// The number `name` in a key under `HKEY_LOCAL_MACHINE`.
pub fn number(key: &str, name: &str) -> Option<u32> {
    let (_, number) = numbers(key).into_iter().find(|(found, _)| found == name)?;
    Some(number)
}

/// Lists the values of a key under `HKEY_LOCAL_MACHINE` that are 32-bit numbers, each with its
/// name. The list is empty if the key cannot be opened.
pub fn numbers(key: &str) -> Vec<(String, u32)> {
    let mut open_key = null_mut();
    // SAFETY: the name ends in a NUL.
    let status = unsafe {
        RegOpenKeyExW(HKEY_LOCAL_MACHINE, wide(key).as_ptr(), 0, KEY_READ, &mut open_key)
    };
    if status != ERROR_SUCCESS {
        return Vec::new();
    }

    let mut found = Vec::new();
    for index in 0..MAX_VALUES {
        let mut status = ERROR_SUCCESS;
        let mut number = 0u32;
        // One call reads a value's name and its data. `names` gets that one name, or stays empty if
        // the value is not a number.
        let names = read_texts(|name| {
            let mut name_units = MAX_VALUE_UNITS;
            let mut kind = 0;
            let data = (&raw mut number).cast();
            let mut data_size = size_of::<u32>() as u32;
            // SAFETY: the key is open, and each buffer has the size given.
            status = unsafe {
                RegEnumValueW(
                    open_key,
                    index,
                    name,
                    &mut name_units,
                    null(),
                    &mut kind,
                    data,
                    &mut data_size,
                )
            };
            status == ERROR_SUCCESS && kind == REG_DWORD
        });

        if status == ERROR_NO_MORE_ITEMS {
            break;
        }
        if let Some(name) = names.into_iter().next() {
            found.push((name, number));
        }
    }

    // SAFETY: the key is open, and is not used again.
    unsafe { RegCloseKey(open_key) };
    found
}

/// Lists the devices of a setup class that are plugged in. `class` is its GUID. For each device, it
/// also reads the registry value named `value` from its driver's key, into [`Hardware::texts`].
pub fn hardware(class: u128, value: &str) -> Vec<Hardware> {
    let class = GUID::from_u128(class);
    // SAFETY: the only pointer is to the class, which outlives the call.
    let list = unsafe { SetupDiGetClassDevsW(&class, null(), null_mut(), DIGCF_PRESENT) };
    if list == INVALID_HANDLE_VALUE as isize {
        return Vec::new();
    }

    let devices = (0..).map_while(|index| ListedDevice::at(list, index));
    let found = devices.map(|device| device.describe(value)).collect();

    // SAFETY: the list is open, and is not used again.
    unsafe { SetupDiDestroyDeviceInfoList(list) };
    found
}

/// One device in a device list. The list must stay open for as long as this is used.
struct ListedDevice {
    list: HDEVINFO,
    info: SP_DEVINFO_DATA,
}

impl ListedDevice {
    /// The device at `index`, or `None` past the end of the list.
    fn at(list: HDEVINFO, index: u32) -> Option<Self> {
        let size = size_of::<SP_DEVINFO_DATA>() as u32;
        let mut info = SP_DEVINFO_DATA { cbSize: size, ..Default::default() };
        // SAFETY: the list is open, and `info` has the size that it states.
        let exists = unsafe { SetupDiEnumDeviceInfo(list, index, &mut info) } != 0;
        if exists { Some(ListedDevice { list, info }) } else { None }
    }

    /// Reads what Windows records about the device. `driver_value` names the registry value in its
    /// driver's key whose strings become [`Hardware::texts`].
    fn describe(&self, driver_value: &str) -> Hardware {
        Hardware {
            id: self.instance_id(),
            texts: self.driver_texts(driver_value),
            name: self.text_property(SPDRP_DEVICEDESC),
            service: self.text_property(SPDRP_SERVICE),
            address: [self.number_property(SPDRP_BUSNUMBER), self.number_property(SPDRP_ADDRESS)],
            awaits_restart: awaits_restart(&self.info),
        }
    }

    /// The id by which Windows knows the device, such as `PCI\VEN_10DE&DEV_2330&…`. It is empty if
    /// it cannot be read.
    fn instance_id(&self) -> String {
        // SAFETY: the list is open, and the buffer has that length.
        let read = |buffer| unsafe {
            SetupDiGetDeviceInstanceIdW(self.list, &self.info, buffer, MAX_VALUE_UNITS, null_mut())
                != 0
        };
        read_texts(read).concat()
    }

    /// The strings of the value `name` in the key of the device's driver.
    fn driver_texts(&self, name: &str) -> Vec<String> {
        // SAFETY: the list is open.
        let key = unsafe {
            SetupDiOpenDevRegKey(self.list, &self.info, DICS_FLAG_GLOBAL, 0, DIREG_DRV, KEY_READ)
        };
        if key == INVALID_HANDLE_VALUE {
            return Vec::new();
        }

        let texts = texts_in(key, "", name);
        // SAFETY: the key is open, and is not used again.
        unsafe { RegCloseKey(key) };
        texts
    }

    /// A property that is a string. It is empty if it cannot be read.
    fn text_property(&self, property: u32) -> String {
        // SAFETY: the buffer has that size.
        let texts = read_texts(|buffer| unsafe {
            self.read_property(property, buffer.cast(), MAX_VALUE_BYTES)
        });
        texts.concat()
    }

    /// A property that is a number. It is 0 if it cannot be read.
    fn number_property(&self, property: u32) -> u32 {
        let mut number = 0u32;
        // SAFETY: the number has that size.
        unsafe { self.read_property(property, (&raw mut number).cast(), size_of::<u32>() as u32) };
        number
    }

    /// Reads a property into `buffer`, and returns whether that worked.
    ///
    /// # Safety
    ///
    /// `buffer` must have room for `size` bytes.
    unsafe fn read_property(&self, property: u32, buffer: *mut u8, size: u32) -> bool {
        // SAFETY: the list is open, and the caller promises that the buffer has that size.
        let status = unsafe {
            SetupDiGetDeviceRegistryPropertyW(
                self.list,
                &self.info,
                property,
                null_mut(),
                buffer,
                size,
                null_mut(),
            )
        };
        status != 0
    }
}

/// Whether the device's driver has changed, and Windows must restart before it can be used.
fn awaits_restart(device: &SP_DEVINFO_DATA) -> bool {
    let mut status = 0;
    let mut problem = 0;
    // SAFETY: each result is one number.
    unsafe { CM_Get_DevNode_Status(&mut status, &mut problem, device.DevInst, 0) };
    // Windows says so in two ways: as the problem that has stopped the device, or as a flag.
    let is_stopped_until_restart = status & DN_HAS_PROBLEM != 0 && problem == CM_PROB_NEED_RESTART;
    is_stopped_until_restart || status & DN_NEED_RESTART != 0
}
