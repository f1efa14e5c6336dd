//! This copy of the driver: its scenario, and the platforms and devices that it shows.

use std::env;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicU64};

use gpuhost_simulated_scenario::{Device, Files, Platform, Scenario};
use opencl_sys::{CL_DEVICE_TYPE_ALL, CL_DEVICE_TYPE_DEFAULT, cl_device_type};

use crate::entries::{TABLE, Table};
use crate::{Handle, complain, lifecycle, visibility};

/// The driver, set up when the library is loaded.
pub static DRIVER: LazyLock<Driver> = LazyLock::new(Driver::load);

/// The scenario and how far this process has played it.
pub struct Driver {
    /// The files beside the library.
    pub files: Files,
    /// What to play.
    pub scenario: Scenario,
    /// The platforms that this process may see.
    pub platforms: Vec<PlatformObject>,
    /// For each fault, how many calls it has matched.
    pub matched: Vec<AtomicU64>,
    /// Whether to abort on finding another simulated driver in the process.
    pub intolerant: AtomicBool,
}

/// What a `cl_platform_id` points to.
#[repr(C)]
pub struct PlatformObject {
    table: &'static Table,
    /// Its place in the scenario.
    pub index: usize,
    /// What it reports.
    pub spec: Platform,
    /// The devices that this process may see.
    pub devices: Vec<DeviceObject>,
}

/// What a `cl_device_id` points to.
#[repr(C)]
pub struct DeviceObject {
    table: &'static Table,
    /// Its place in its platform, before any mask is applied.
    pub index: usize,
    /// What it reports and enforces.
    pub spec: Device,
    /// The bytes that this process holds on it.
    pub allocated: AtomicU64,
}

impl Driver {
    fn load() -> Self {
        let files = Files::beside(lifecycle::own_path().unwrap_or_default());
        let scenario = files.read_scenario().unwrap_or_else(|error| {
            complain(format_args!("cannot use {}: {error}", files.scenario_path().display()));
            Scenario::new()
        });
        Self {
            platforms: scenario.platforms.iter().enumerate().filter_map(visible_platform).collect(),
            matched: scenario.faults.iter().map(|_| AtomicU64::new(0)).collect(),
            intolerant: AtomicBool::new(false),
            files,
            scenario,
        }
    }
}

fn visible_platform((index, spec): (usize, &Platform)) -> Option<PlatformObject> {
    let visible = match env::var_os("CUDA_VISIBLE_DEVICES") {
        Some(mask) if spec.honour_cuda_visible_devices => {
            let selected = visibility::select(&mask.to_string_lossy(), &spec.devices);
            (!selected.is_empty()).then_some(selected)?
        }
        _ => (0..spec.devices.len()).collect(),
    };
    let devices = visible.into_iter().map(|index| DeviceObject {
        table: &TABLE,
        index,
        spec: spec.devices[index].clone(),
        allocated: AtomicU64::new(0),
    });
    Some(PlatformObject { table: &TABLE, index, spec: spec.clone(), devices: devices.collect() })
}

impl PlatformObject {
    /// The `cl_platform_id`.
    pub fn handle(&self) -> Handle {
        std::ptr::from_ref(self).cast_mut().cast()
    }

    /// The devices of the `wanted` types. The first device is the default one.
    pub fn devices_of_type(&self, wanted: cl_device_type) -> Vec<&DeviceObject> {
        let is_wanted = |(place, device): &(usize, &DeviceObject)| {
            let default = if *place == 0 { CL_DEVICE_TYPE_DEFAULT } else { 0 };
            wanted == CL_DEVICE_TYPE_ALL || wanted & (device.spec.type_bits | default) != 0
        };
        self.devices.iter().enumerate().filter(is_wanted).map(|(_, device)| device).collect()
    }
}

impl DeviceObject {
    /// The `cl_device_id`.
    pub fn handle(&self) -> Handle {
        std::ptr::from_ref(self).cast_mut().cast()
    }
}
