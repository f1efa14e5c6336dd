//! Every choice that the settings page can make. Each is saved at once.

use std::ffi::c_char;

use gpuhost::DeviceId;

use crate::boundary::{get, optional_text, text};
use crate::error::{gpuhost_status, guard};
use crate::host::gpuhost_host;

/// Sets the master switch. Like each choice, it is saved at once. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_set_acceleration(
    host: *const gpuhost_host,
    on: bool,
) -> gpuhost_status {
    guard(|| get(host, "host")?.0.set_acceleration(on))
}

/// Sets whether named work is timed, and goes where it has proved fastest. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_set_learning(
    host: *const gpuhost_host,
    on: bool,
) -> gpuhost_status {
    guard(|| get(host, "host")?.0.set_learning(on))
}

/// Chooses where work goes: a device's id, `software`, or NULL for automatic. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_choose_device(
    host: *const gpuhost_host,
    id: *const c_char,
) -> gpuhost_status {
    guard(|| {
        get(host, "host")?.0.choose_device(optional_text(id, "id")?.map(DeviceId::from).as_ref())
    })
}

/// Switches a device on or off. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_set_device_enabled(
    host: *const gpuhost_host,
    id: *const c_char,
    on: bool,
) -> gpuhost_status {
    guard(|| get(host, "host")?.0.set_device_enabled(&text(id, "id")?.into(), on))
}

/// Switches a driver on or off. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_set_driver_enabled(
    host: *const gpuhost_host,
    name: *const c_char,
    on: bool,
) -> gpuhost_status {
    guard(|| get(host, "host")?.0.set_driver_enabled(text(name, "name")?, on).map(drop))
}

/// Switches a plugin on or off. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_set_plugin_enabled(
    host: *const gpuhost_host,
    id: *const c_char,
    on: bool,
) -> gpuhost_status {
    guard(|| get(host, "host")?.0.set_plugin_enabled(text(id, "id")?, on))
}

/// Sets one of a plugin's settings, or with NULL restores its default. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_set_plugin_setting(
    host: *const gpuhost_host,
    id: *const c_char,
    name: *const c_char,
    value: *const c_char,
) -> gpuhost_status {
    guard(|| {
        let (id, name) = (text(id, "id")?, text(name, "name")?);
        get(host, "host")?.0.set_plugin_setting(id, name, optional_text(value, "value")?)
    })
}

/// Verifies every driver afresh, and waits for that. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_rescan(host: *const gpuhost_host) -> gpuhost_status {
    guard(|| get(host, "host").map(|host| host.0.rescan()))
}

/// The same, without waiting. Events tell how it goes. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_start_rescan(host: *const gpuhost_host) -> gpuhost_status {
    guard(|| get(host, "host").map(|host| host.0.start_rescan()))
}

/// Empties the cache of compiled programs. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_clear_kernel_cache(host: *const gpuhost_host) -> gpuhost_status {
    guard(|| get(host, "host")?.0.clear_kernel_cache())
}

/// Forgets where named work has proved fastest. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_forget_timings(host: *const gpuhost_host) -> gpuhost_status {
    guard(|| get(host, "host").map(|host| host.0.forget_timings()))
}
