//! All that the settings page shows, as structs.

use std::ffi::c_char;

use gpuhost::{
    Device, DeviceId, DriverStatus, Error, LeaseStatus, Problem, WorkOutlook, WorkTimings,
};

use crate::boundary::{Arena, Shown, free, get, show};
use crate::error::{gpuhost_error, gpuhost_status};
use crate::host::gpuhost_host;
use crate::plugins::{gpuhost_plugin, plugin};

/// A device. Software is one, and the last.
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
    /// That driver's version.
    pub driver_version: *const c_char,
    /// `gpu`, `accelerator`, `cpu`, `software` or `unknown`.
    pub kind: *const c_char,
    /// `ready`, `failed`, `denied` or `absent`.
    pub state: *const c_char,
    /// Why it is not ready, or NULL.
    pub reason: *const gpuhost_error,
    /// The applications and programs that hold a lease on it.
    pub holders: *const *const c_char,
    /// Those that wait for one.
    pub waiters: *const *const c_char,
    /// Its memory.
    pub memory_bytes: u64,
    /// The size of its largest buffer.
    pub max_buffer_bytes: u64,
    /// The width and height of its largest image, or zeroes if it has none.
    pub max_image_size: [usize; 2],
    /// How many compute units it has.
    pub compute_units: u32,
    /// Their clock.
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
    /// What has it, such as `driver nvidia`.
    pub source: *const c_char,
    /// What it is, and what to do.
    pub error: *const gpuhost_error,
}

/// A range of sizes at which one device is fastest at one named work.
#[repr(C)]
pub struct gpuhost_timing {
    /// The work's name.
    pub work: *const c_char,
    /// The device's id.
    pub device: *const c_char,
    /// The first size.
    pub smallest: u64,
    /// The last size.
    pub largest: u64,
    /// Whether this counts the time that drivers take to start.
    pub is_cold: bool,
}

/// Where the next job of one named work will go, if it is like the last.
#[repr(C)]
pub struct gpuhost_outlook {
    /// The work's name.
    pub work: *const c_char,
    /// Its title, or else its name.
    pub title: *const c_char,
    /// The id of the device, or `software`.
    pub device: *const c_char,
    /// Where and why, in a sentence for people.
    pub sentence: *const c_char,
}

/// A host at one moment.
#[repr(C)]
pub struct gpuhost_state {
    /// Where choices are saved. Empty if you keep them yourself.
    pub settings_file: *const c_char,
    /// The id of the device that the user chose, or NULL for automatic.
    pub chosen: *const c_char,
    /// The id of the one that work would go to now.
    pub next_device: *const c_char,
    /// Why no device can be lent, or NULL.
    pub no_device: *const gpuhost_error,
    /// Each setting that the environment fixes, followed by its variable.
    pub fixed: *const *const c_char,
    /// The devices, the best first.
    pub devices: *const *const gpuhost_device,
    /// The drivers.
    pub drivers: *const *const gpuhost_driver,
    /// The plugins.
    pub plugins: *const *const gpuhost_plugin,
    /// The problems.
    pub problems: *const *const gpuhost_problem,
    /// What was learned of named work.
    pub timings: *const *const gpuhost_timing,
    /// The size of the cache of compiled programs.
    pub kernel_cache_bytes: u64,
    /// How many those are.
    pub kernel_cache_entries: u64,
    /// The size past which the least recently used go.
    pub kernel_cache_limit_bytes: u64,
    /// The master switch.
    pub is_accelerated: bool,
    /// Whether drivers are still being verified.
    pub is_detecting: bool,
    /// The user's choices as a text to save, if the host was started with `own_settings`, or else NULL.
    pub own_settings: *const c_char,
    /// Where each named work goes, which need not be `next_device`.
    pub outlooks: *const *const gpuhost_outlook,
    /// Whether named work is timed, and goes where it has proved fastest.
    pub is_learning: bool,
}

/// Takes the host's state. With `waits` every driver has its verdict first, and without it this
/// returns at once, as a window's thread needs. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_get_state(
    host: *const gpuhost_host,
    waits: bool,
    state: *mut *mut gpuhost_state,
) -> gpuhost_status {
    show(state, |arena| {
        let host = &get(host, "host")?.0;
        let status = if waits { host.settled_status() } else { host.status() };
        let (leases, timings, cache) =
            (host.leases_without_waiting(), host.timings(), host.kernel_cache());
        let timings: Vec<_> = timings.iter().flat_map(|it| ranges(arena, it)).collect();
        Ok(gpuhost_state {
            settings_file: arena.text(status.settings_file.to_string_lossy()),
            chosen: arena.optional(status.chosen.as_ref().map(DeviceId::as_str)),
            next_device: arena.text(status.next_device.as_str()),
            no_device: arena.error(status.no_device.as_ref()),
            fixed: arena.texts(status.fixed.iter().flat_map(|(key, variable)| [key, variable])),
            devices: arena.list(&status.devices, |arena, it| device(arena, it, &leases)),
            drivers: arena.list(&status.drivers, driver),
            plugins: arena.list(&status.plugins, |arena, it| plugin(arena, it, &status)),
            problems: arena.list(&status.problems, problem),
            timings: arena.list(timings, |_, it| it),
            kernel_cache_bytes: cache.bytes,
            kernel_cache_entries: cache.entries as u64,
            kernel_cache_limit_bytes: cache.limit_bytes,
            is_accelerated: status.acceleration,
            is_detecting: status.detecting,
            own_settings: arena.optional(host.own_settings()),
            outlooks: arena.list(&status.work, outlook),
            is_learning: status.learning,
        })
    })
}

/// Frees it. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_state_free(it: *mut gpuhost_state) {
    free(it.cast::<Shown<gpuhost_state>>());
}

fn device(arena: &mut Arena, device: &Device, leases: &[LeaseStatus]) -> gpuhost_device {
    let users = |held| {
        let own =
            leases.iter().filter(move |it| it.held == held && it.devices.contains(&device.id));
        own.map(LeaseStatus::name)
    };
    let info = &device.info;
    gpuhost_device {
        id: arena.text(device.id.as_str()),
        name: arena.text(info.label()),
        vendor: arena.text(&info.vendor),
        platform: arena.text(&info.platform),
        driver: arena.optional(device.driver.as_ref()),
        driver_version: arena.text(&info.driver_version),
        kind: arena.text(info.kind.to_string()),
        state: arena.text(device.state.word()),
        reason: arena.error(device.state.reason()),
        holders: arena.texts(users(true)),
        waiters: arena.texts(users(false)),
        memory_bytes: info.memory_bytes,
        max_buffer_bytes: info.max_buffer_bytes,
        max_image_size: info.max_image_size.unwrap_or_default(),
        compute_units: info.compute_units,
        clock_mhz: info.clock_mhz,
        is_integrated: info.integrated,
        has_fp64: info.fp64,
        is_enabled: device.enabled,
        is_selected: device.selected,
        extensions: arena.texts(&info.extensions),
        local_memory_bytes: info.local_memory_bytes,
        max_work_group_size: info.max_work_group_size,
    }
}

fn driver(arena: &mut Arena, driver: &DriverStatus) -> gpuhost_driver {
    gpuhost_driver {
        name: arena.text(&driver.name),
        library: arena.text(&driver.library),
        state: arena.text(driver.state.word()),
        reason: arena.error(driver.reason.as_ref()),
        last_fault: arena.optional(driver.last_fault.as_ref().map(|it| &it.message)),
        is_enabled: driver.enabled,
    }
}

fn problem(arena: &mut Arena, problem: &Problem) -> gpuhost_problem {
    let error = Error::new(problem.kind, &problem.message).with_advice(&problem.advice);
    let mut error = gpuhost_error::new(arena, &error, problem.remedy.clone());
    error.message_phrases = arena.phrases(&problem.phrases);
    gpuhost_problem { source: arena.text(&problem.source), error: arena.keep(vec![error]) }
}

fn outlook(arena: &mut Arena, outlook: &WorkOutlook) -> gpuhost_outlook {
    gpuhost_outlook {
        work: arena.text(&outlook.work),
        title: arena.text(&outlook.title),
        device: arena.text(outlook.device.as_str()),
        sentence: arena.text(outlook.to_string()),
    }
}

fn ranges(arena: &mut Arena, timings: &WorkTimings) -> Vec<gpuhost_timing> {
    let (work, mut ranges) = (arena.text(&timings.work), Vec::new());
    for own in &timings.devices {
        let device = arena.text(own.device.as_str());
        for (is_cold, sizes) in [(false, &own.fastest_at), (true, &own.fastest_cold_at)] {
            let ends = sizes.iter().cloned().map(|it| it.into_inner());
            ranges.extend(ends.map(|(smallest, largest)| gpuhost_timing {
                work,
                device,
                smallest,
                largest,
                is_cold,
            }));
        }
    }
    ranges
}
