//! A snapshot of everything that the settings page shows, converted to C structs.
//!
//! Each `convert_` function makes one such struct. Its strings and lists go into the *arena*, which
//! owns them until C frees the state. *Named work* is work whose request has a name, so that the
//! host can time it and learn where it is fastest.

use std::ffi::c_char;

use gpuhost::{
    Device, DeviceId, DriverStatus, Error, Host, LeaseStatus, Problem, Status, WorkOutlook,
    WorkTimings,
};

use crate::arena::Arena;
use crate::boundary::borrow;
use crate::error::{gpuhost_error, gpuhost_status};
use crate::host::gpuhost_host;
use crate::plugins::{convert_plugin, gpuhost_plugin};
use crate::results::{free_struct, return_struct};

/// A device. Software counts as a device, and is listed last.
#[repr(C)]
pub struct gpuhost_device {
    /// Its id, which stays the same from run to run.
    pub id: *const c_char,
    /// Its name for people.
    pub name: *const c_char,
    /// Its maker.
    pub vendor: *const c_char,
    /// Its OpenCL platform.
    pub platform: *const c_char,
    /// The name of its driver, or NULL.
    pub driver: *const c_char,
    /// The version of its driver.
    pub driver_version: *const c_char,
    /// `gpu`, `accelerator`, `cpu`, `software` or `unknown`.
    pub kind: *const c_char,
    /// `ready`, `failed`, `denied` or `absent`.
    pub state: *const c_char,
    /// Why it is not ready, or NULL.
    pub reason: *const gpuhost_error,
    /// The applications and programs that hold a lease on it.
    pub holders: *const *const c_char,
    /// The applications and programs that are waiting for a lease on it.
    pub waiters: *const *const c_char,
    /// The size of its memory.
    pub memory_bytes: u64,
    /// The size of its largest buffer.
    pub max_buffer_bytes: u64,
    /// The width and height of its largest image, or zeroes if it has none.
    pub max_image_size: [usize; 2],
    /// How many compute units it has.
    pub compute_units: u32,
    /// The clock rate of its compute units.
    pub clock_mhz: u32,
    /// Whether it shares the machine's memory.
    pub is_integrated: bool,
    /// Whether it has double precision.
    pub has_fp64: bool,
    /// Whether the user has it switched on.
    pub is_enabled: bool,
    /// Whether the next job would get it on an idle machine.
    pub is_selected: bool,
    /// Its extensions.
    pub extensions: *const *const c_char,
    /// The local memory of a work-group.
    pub local_memory_bytes: u64,
    /// The most items in a work-group.
    pub max_work_group_size: usize,
}

/// A driver.
#[repr(C)]
pub struct gpuhost_driver {
    /// Its name.
    pub name: *const c_char,
    /// Its library.
    pub library: *const c_char,
    /// `checking`, `ready`, `idle`, `failed` or `denied`.
    pub state: *const c_char,
    /// Why it offers no device, or NULL.
    pub reason: *const gpuhost_error,
    /// Its latest crash, hang or wrong answer in any application, or NULL.
    pub last_fault: *const c_char,
    /// Whether it may be loaded.
    pub is_enabled: bool,
}

/// Something that the user should know of.
#[repr(C)]
pub struct gpuhost_problem {
    /// Where the problem is, such as `driver nvidia`.
    pub source: *const c_char,
    /// What the problem is, and what to do about it.
    pub error: *const gpuhost_error,
}

/// A range of sizes at which one device is fastest at one named work.
#[repr(C)]
pub struct gpuhost_timing {
    /// The work's name.
    pub work: *const c_char,
    /// The device's id.
    pub device: *const c_char,
    /// The smallest size in the range.
    pub smallest: u64,
    /// The largest size in the range.
    pub largest: u64,
    /// Whether the comparison includes the time that drivers take to start.
    pub is_cold: bool,
}

/// Where the next job of one named work will go, if it is like the last.
#[repr(C)]
pub struct gpuhost_outlook {
    /// The work's name.
    pub work: *const c_char,
    /// The work's title, or its name if it has no title.
    pub title: *const c_char,
    /// The id of the device, or `software`.
    pub device: *const c_char,
    /// A sentence for the user that says where the job will go, and why.
    pub sentence: *const c_char,
}

/// A snapshot of a host at one moment.
#[repr(C)]
pub struct gpuhost_state {
    /// The file in which choices are saved. It is empty if you keep the choices yourself.
    pub settings_file: *const c_char,
    /// The id of the device that the user chose, or NULL for automatic.
    pub chosen: *const c_char,
    /// The id of the device that work would go to now.
    pub next_device: *const c_char,
    /// Why no device can be lent, or NULL.
    pub no_device: *const gpuhost_error,
    /// The settings that the environment fixes. Each is followed by the name of its variable.
    pub fixed: *const *const c_char,
    /// The devices, the best first.
    pub devices: *const *const gpuhost_device,
    /// The drivers.
    pub drivers: *const *const gpuhost_driver,
    /// The plugins.
    pub plugins: *const *const gpuhost_plugin,
    /// The problems.
    pub problems: *const *const gpuhost_problem,
    /// What the host has learned about where named work is fastest.
    pub timings: *const *const gpuhost_timing,
    /// The size of the cache of compiled programs.
    pub kernel_cache_bytes: u64,
    /// The number of programs in that cache.
    pub kernel_cache_entries: u64,
    /// The size above which the cache deletes its least recently used programs.
    pub kernel_cache_limit_bytes: u64,
    /// Whether the master switch for acceleration is on.
    pub is_accelerated: bool,
    /// Whether drivers are still being verified.
    pub is_detecting: bool,
    /// The user's choices as a text for you to save, or NULL unless the host was started with
    /// `own_settings`.
    pub own_settings: *const c_char,
    /// Where each named work goes, which need not be `next_device`.
    pub outlooks: *const *const gpuhost_outlook,
    /// Whether named work is timed, and goes where it has proved fastest.
    pub is_learning: bool,
}

/// Takes a snapshot of the host's state. If `waits` is true, it first waits until every driver has
/// been checked. Otherwise it returns at once, as a window's thread needs. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_get_state(
    host: *const gpuhost_host,
    waits: bool,
    state: *mut *mut gpuhost_state,
) -> gpuhost_status {
    return_struct(state, |arena| {
        let host = &borrow(host, "host")?.inner;
        let status = if waits { host.settled_status() } else { host.status() };
        Ok(convert_state(arena, host, &status))
    })
}

/// Frees a state, with all of its lists and strings. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_state_free(it: *mut gpuhost_state) {
    free_struct(it);
}

/// Makes the C struct from `status`, and adds what a `Status` lacks: the leases, the timings, the
/// cache's size and the settings' text.
fn convert_state(arena: &mut Arena, host: &Host, status: &Status) -> gpuhost_state {
    // A window's thread may be the caller, so this must not wait for another process.
    let leases = host.leases_without_waiting();
    let timings = host.timings();
    let cache = host.kernel_cache();

    // C gets one flat list of the ranges of all named work.
    let ranges: Vec<_> = timings.iter().flat_map(|work| fastest_ranges(arena, work)).collect();
    gpuhost_state {
        settings_file: arena.text(status.settings_file.to_string_lossy()),
        chosen: arena.optional_text(status.chosen.as_ref().map(DeviceId::as_str)),
        next_device: arena.text(status.next_device.as_str()),
        no_device: arena.error(status.no_device.as_ref()),
        fixed: arena.text_list(status.fixed.iter().flat_map(|(key, variable)| [key, variable])),
        devices: arena
            .list(&status.devices, |arena, device| convert_device(arena, device, &leases)),
        drivers: arena.list(&status.drivers, convert_driver),
        plugins: arena.list(&status.plugins, |arena, plugin| convert_plugin(arena, plugin, status)),
        problems: arena.list(&status.problems, convert_problem),
        timings: arena.list(ranges, |_, converted| converted),
        kernel_cache_bytes: cache.bytes,
        kernel_cache_entries: cache.entries as u64,
        kernel_cache_limit_bytes: cache.limit_bytes,
        is_accelerated: status.acceleration,
        is_detecting: status.detecting,
        own_settings: arena.optional_text(host.own_settings()),
        outlooks: arena.list(&status.work, convert_outlook),
        is_learning: status.learning,
    }
}

/// Makes the C struct for a device. `leases` are those of all devices. The ones on this device tell
/// who holds it and who is waiting for it.
fn convert_device(arena: &mut Arena, device: &Device, leases: &[LeaseStatus]) -> gpuhost_device {
    let on_device = leases.iter().filter(|lease| lease.devices.contains(&device.id));
    let holders = on_device.clone().filter(|lease| lease.held).map(LeaseStatus::name);
    let waiters = on_device.filter(|lease| !lease.held).map(LeaseStatus::name);

    let info = &device.info;
    gpuhost_device {
        id: arena.text(device.id.as_str()),
        name: arena.text(info.label()),
        vendor: arena.text(&info.vendor),
        platform: arena.text(&info.platform),
        driver: arena.optional_text(device.driver.as_ref()),
        driver_version: arena.text(&info.driver_version),
        kind: arena.text(info.kind.to_string()),
        state: arena.text(device.state.word()),
        reason: arena.error(device.state.reason()),
        holders: arena.text_list(holders),
        waiters: arena.text_list(waiters),
        memory_bytes: info.memory_bytes,
        max_buffer_bytes: info.max_buffer_bytes,
        max_image_size: info.max_image_size.unwrap_or_default(),
        compute_units: info.compute_units,
        clock_mhz: info.clock_mhz,
        is_integrated: info.integrated,
        has_fp64: info.fp64,
        is_enabled: device.enabled,
        is_selected: device.selected,
        extensions: arena.text_list(&info.extensions),
        local_memory_bytes: info.local_memory_bytes,
        max_work_group_size: info.max_work_group_size,
    }
}

/// Makes the C struct for a driver.
fn convert_driver(arena: &mut Arena, driver: &DriverStatus) -> gpuhost_driver {
    gpuhost_driver {
        name: arena.text(&driver.name),
        library: arena.text(&driver.library),
        state: arena.text(driver.state.word()),
        reason: arena.error(driver.reason.as_ref()),
        last_fault: arena.optional_text(driver.last_fault.as_ref().map(|fault| &fault.message)),
        is_enabled: driver.enabled,
    }
}

/// Makes the C struct for a problem. Its details become a `gpuhost_error`, so that C can show it
/// like any other error.
fn convert_problem(arena: &mut Arena, problem: &Problem) -> gpuhost_problem {
    let error = Error::new(problem.kind, &problem.message).with_advice(&problem.advice);
    let mut converted = gpuhost_error::new(arena, &error, problem.remedy.clone());
    // Phrases are the parts of a message in the form that an application can translate. `error` was
    // made from the message's plain text and has lost them, so they are taken from the problem.
    converted.message_phrases = arena.phrases(&problem.phrases);
    gpuhost_problem { source: arena.text(&problem.source), error: arena.keep(vec![converted]) }
}

/// Makes the C struct that says where the next job of one named work will go.
fn convert_outlook(arena: &mut Arena, outlook: &WorkOutlook) -> gpuhost_outlook {
    gpuhost_outlook {
        work: arena.text(&outlook.work),
        title: arena.text(&outlook.title),
        device: arena.text(outlook.device.as_str()),
        sentence: arena.text(outlook.to_string()),
    }
}

/// Lists the ranges of sizes at which each device is fastest at one named work.
///
/// A device has two sets of ranges. The *warm* ones compare devices that have started already. The
/// *cold* ones include the time that each takes to start, as in a short-lived process.
fn fastest_ranges(arena: &mut Arena, timings: &WorkTimings) -> Vec<gpuhost_timing> {
    let work = arena.text(&timings.work);
    let mut ranges = Vec::new();
    for on_device in &timings.devices {
        let device = arena.text(on_device.device.as_str());
        let warm_and_cold = [(false, &on_device.fastest_at), (true, &on_device.fastest_cold_at)];
        for (is_cold, size_ranges) in warm_and_cold {
            for sizes in size_ranges {
                let smallest = *sizes.start();
                let largest = *sizes.end();
                ranges.push(gpuhost_timing { work, device, smallest, largest, is_cold });
            }
        }
    }
    ranges
}
