//! Every choice that the settings page can make. Each is saved at once.

use std::ffi::c_char;

use gpuhost::DeviceId;

use crate::boundary::{borrow, optional_text, required_text};
use crate::error::{gpuhost_status, return_status};
use crate::host::gpuhost_host;

/// Turns the master switch for acceleration on or off. Like every choice, this is saved at once.
/// Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_set_acceleration(
    host: *const gpuhost_host,
    on: bool,
) -> gpuhost_status {
    return_status(|| borrow(host, "host")?.inner.set_acceleration(on))
}

/// Switches learning on or off. While it is on, work whose request has a name is timed, and goes
/// where it has proved fastest. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_set_learning(
    host: *const gpuhost_host,
    on: bool,
) -> gpuhost_status {
    return_status(|| borrow(host, "host")?.inner.set_learning(on))
}

/// Chooses where work goes. `id` is a device's id, `software`, or NULL for automatic. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_choose_device(
    host: *const gpuhost_host,
    id: *const c_char,
) -> gpuhost_status {
    return_status(|| {
        let host = &borrow(host, "host")?.inner;
        let id = optional_text(id, "id")?.map(DeviceId::from);
        host.choose_device(id.as_ref())
    })
}

/// Switches a device on or off. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_set_device_enabled(
    host: *const gpuhost_host,
    id: *const c_char,
    on: bool,
) -> gpuhost_status {
    return_status(|| {
        let host = &borrow(host, "host")?.inner;
        let id = DeviceId::from(required_text(id, "id")?);
        host.set_device_enabled(&id, on)
    })
}

/// Switches a driver on or off. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_set_driver_enabled(
    host: *const gpuhost_host,
    name: *const c_char,
    on: bool,
) -> gpuhost_status {
    return_status(|| {
        let host = &borrow(host, "host")?.inner;
        host.set_driver_enabled(required_text(name, "name")?, on)?;
        Ok(())
    })
}

/// Switches a plugin on or off. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_set_plugin_enabled(
    host: *const gpuhost_host,
    id: *const c_char,
    on: bool,
) -> gpuhost_status {
    return_status(|| {
        let host = &borrow(host, "host")?.inner;
        host.set_plugin_enabled(required_text(id, "id")?, on)
    })
}

/// Sets one of a plugin's settings. A NULL `value` restores the default. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_set_plugin_setting(
    host: *const gpuhost_host,
    id: *const c_char,
    name: *const c_char,
    value: *const c_char,
) -> gpuhost_status {
    return_status(|| {
        let id = required_text(id, "id")?;
        let name = required_text(name, "name")?;
        let host = &borrow(host, "host")?.inner;
        let value = optional_text(value, "value")?;
        host.set_plugin_setting(id, name, value)
    })
}

/// Checks every driver again, and waits for the results. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_rescan(host: *const gpuhost_host) -> gpuhost_status {
    return_status(|| {
        borrow(host, "host")?.inner.rescan();
        Ok(())
    })
}

/// Like `gpuhost_rescan`, but returns at once. Events report the progress. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_start_rescan(host: *const gpuhost_host) -> gpuhost_status {
    return_status(|| {
        borrow(host, "host")?.inner.start_rescan();
        Ok(())
    })
}

/// Empties the cache of compiled programs. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_clear_kernel_cache(host: *const gpuhost_host) -> gpuhost_status {
    return_status(|| borrow(host, "host")?.inner.clear_kernel_cache())
}

/// Forgets where named work has proved fastest. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_forget_timings(host: *const gpuhost_host) -> gpuhost_status {
    return_status(|| {
        borrow(host, "host")?.inner.forget_timings();
        Ok(())
    })
}
