//! Reading the registry, and listing the devices that are plugged in.

use std::ptr::{null, null_mut};

use windows_sys::Win32::Devices::DeviceAndDriverInstallation::*;
use windows_sys::Win32::Foundation::{ERROR_NO_MORE_ITEMS, ERROR_SUCCESS, INVALID_HANDLE_VALUE};
use windows_sys::Win32::System::Registry::*;
use windows_sys::core::GUID;

use super::wide;
use crate::registry::Hardware;

/// The longest value that is read, in characters.
const ROOM: usize = 4096;

/// The texts that `read` puts in a buffer of this many bytes, each ended by a NUL.
fn texts(read: impl FnOnce(*mut u16, u32) -> bool) -> Vec<String> {
    let mut buffer = vec![0; ROOM];
    let is_read = read(buffer.as_mut_ptr(), 2 * ROOM as u32);
    let texts = buffer.split(|&unit| unit == 0).take_while(|text| is_read && !text.is_empty());
    texts.map(String::from_utf16_lossy).collect()
}

fn texts_in(root: HKEY, key: &str, name: &str) -> Vec<String> {
    let (key, name, kinds) = (wide(key), wide(name), RRF_RT_REG_SZ | RRF_RT_REG_MULTI_SZ);
    // SAFETY: the names end in a NUL, and the buffer has that size.
    texts(|buffer, mut size| unsafe {
        RegGetValueW(root, key.as_ptr(), name.as_ptr(), kinds, null_mut(), buffer.cast(), &mut size)
            == ERROR_SUCCESS
    })
}

pub fn text(key: &str, name: &str) -> String {
    texts_in(HKEY_LOCAL_MACHINE, key, name).pop().unwrap_or_default()
}

pub fn number(key: &str, name: &str) -> Option<u32> {
    numbers(key).into_iter().find(|it| it.0 == name).map(|it| it.1)
}

/// The names and numbers in a key under `HKEY_LOCAL_MACHINE`.
pub fn numbers(key: &str) -> Vec<(String, u32)> {
    let (mut open, mut found) = (null_mut(), Vec::new());
    // SAFETY: the name ends in a NUL, each buffer has the size given, and the key is closed once.
    unsafe {
        if RegOpenKeyExW(HKEY_LOCAL_MACHINE, wide(key).as_ptr(), 0, KEY_READ, &mut open)
            != ERROR_SUCCESS
        {
            return found;
        }
        for index in 0..1024 {
            let (mut kind, mut value, mut status) = (0, 0u32, ERROR_SUCCESS);
            let name = texts(|name, _| {
                let (mut room, data, mut size) = (ROOM as u32, (&raw mut value).cast(), 4);
                status =
                    RegEnumValueW(open, index, name, &mut room, null(), &mut kind, data, &mut size);
                status == ERROR_SUCCESS && kind == REG_DWORD
            });
            found.extend(name.into_iter().next().map(|name| (name, value)));
            if status == ERROR_NO_MORE_ITEMS {
                break;
            }
        }
        RegCloseKey(open);
    }
    found
}

/// The devices of a setup class, each with the value of this name in its driver's key.
pub fn hardware(class: u128, value: &str) -> Vec<Hardware> {
    let size = size_of::<SP_DEVINFO_DATA>() as u32;
    // SAFETY: each buffer has the size given, and the list and each key are closed once.
    unsafe {
        let list = SetupDiGetClassDevsW(&GUID::from_u128(class), null(), null_mut(), DIGCF_PRESENT);
        if list == INVALID_HANDLE_VALUE as isize {
            return Vec::new();
        }
        let describe = |index| {
            let mut device = SP_DEVINFO_DATA { cbSize: size, ..Default::default() };
            (SetupDiEnumDeviceInfo(list, index, &mut device) != 0).then_some(())?;
            let read = |property, buffer: *mut u8, size| {
                SetupDiGetDeviceRegistryPropertyW(
                    list,
                    &device,
                    property,
                    null_mut(),
                    buffer,
                    size,
                    null_mut(),
                ) != 0
            };
            let text =
                |property| texts(|buffer, size| read(property, buffer.cast(), size)).concat();
            let number = |property| {
                let mut number = 0u32;
                read(property, (&raw mut number).cast(), 4);
                number
            };
            let id = texts(|buffer, size| {
                SetupDiGetDeviceInstanceIdW(list, &device, buffer, size / 2, null_mut()) != 0
            });
            let key = SetupDiOpenDevRegKey(list, &device, DICS_FLAG_GLOBAL, 0, DIREG_DRV, KEY_READ);
            let mut texts = Vec::new();
            if key != INVALID_HANDLE_VALUE {
                texts = texts_in(key, "", value);
                RegCloseKey(key);
            }
            let (name, service) = (text(SPDRP_DEVICEDESC), text(SPDRP_SERVICE));
            Some(Hardware {
                id: id.concat(),
                name,
                service,
                address: [SPDRP_BUSNUMBER, SPDRP_ADDRESS].map(number),
                awaits_restart: awaits_restart(&device),
                texts,
            })
        };
        let found = (0..).map_while(describe).collect();
        SetupDiDestroyDeviceInfoList(list);
        found
    }
}

fn awaits_restart(device: &SP_DEVINFO_DATA) -> bool {
    let mut status = 0;
    let mut problem = 0;
    // SAFETY: each result is one number.
    unsafe { CM_Get_DevNode_Status(&mut status, &mut problem, device.DevInst, 0) };
    let is_stopped_for_it = status & DN_HAS_PROBLEM != 0 && problem == CM_PROB_NEED_RESTART;
    is_stopped_for_it || status & DN_NEED_RESTART != 0
}
