//! Which simulated platform, devices and context each handle belongs to.

use std::collections::HashMap;
use std::fs::File;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, Mutex, PoisonError, RwLock};

use opencl_sys::{CL_INVALID_DEVICE, CL_MEM_OBJECT_ALLOCATION_FAILURE, cl_context_properties};

use crate::driver::{DRIVER, DeviceObject, PlatformObject};
use crate::{Handle, Outcome};

/// Entries are never removed: PoCL alone knows when an object dies, and a new object at the same
/// address replaces the entry.
static OWNERS: LazyLock<RwLock<HashMap<usize, Owner>>> = LazyLock::new(|| {
    let mut owners = HashMap::new();
    for platform in &DRIVER.platforms {
        let owner = Owner { platform: Some(platform), ..Owner::default() };
        for device in &platform.devices {
            owners.insert(device.handle().addr(), Owner { devices: vec![device], ..owner.clone() });
        }
        owners.insert(platform.handle().addr(), owner);
    }
    RwLock::new(owners)
});

/// What a handle belongs to. It is empty for a handle that is null or not this driver's.
#[derive(Clone, Default)]
pub struct Owner {
    /// The platform.
    pub platform: Option<&'static PlatformObject>,
    /// One device for a device, a queue or a command's event; otherwise those of the context.
    pub devices: Vec<&'static DeviceObject>,
    /// The context, for a context and all that is made in it.
    pub context: Option<Arc<Context>>,
}

/// What the simulation adds to a PoCL context.
pub struct Context {
    /// The properties as the application gave them.
    pub properties: Vec<cl_context_properties>,
    /// Whether a fault has lost the device.
    pub lost: AtomicBool,
    /// Whether a fault has reset it.
    pub reset: AtomicBool,
    /// Its hold on each exclusive device, until its first release.
    pub claims: Mutex<Vec<File>>,
}

impl Owner {
    /// The owner of `handle`.
    pub fn of(handle: Handle) -> Self {
        let owners = OWNERS.read().unwrap_or_else(PoisonError::into_inner);
        owners.get(&handle.addr()).cloned().unwrap_or_default()
    }

    /// Becomes the owner of `handle`.
    pub fn register(&self, handle: Handle) {
        OWNERS.write().unwrap_or_else(PoisonError::into_inner).insert(handle.addr(), self.clone());
    }

    /// This owner with only the `chosen` devices, which must all be its own. None means all.
    pub fn narrowed(&self, chosen: &[Handle]) -> Outcome<Self> {
        if chosen.is_empty() {
            return Ok(self.clone());
        }
        let find = |handle: &Handle| {
            let own = self.devices.iter().find(|device| device.handle() == *handle);
            own.copied().ok_or(CL_INVALID_DEVICE)
        };
        Ok(Self { devices: chosen.iter().map(find).collect::<Outcome<_>>()?, ..self.clone() })
    }

    /// The tightest of a limit among the devices.
    pub fn limit(&self, limit: impl Fn(&DeviceObject) -> u64) -> u64 {
        self.devices.iter().map(|device| limit(device)).min().unwrap_or(u64::MAX)
    }

    /// Whether a fault has lost the context.
    pub fn is_lost(&self) -> bool {
        self.context.as_ref().is_some_and(|context| context.lost.load(SeqCst))
    }

    /// Takes `bytes` of each device's memory.
    pub fn reserve(&self, bytes: u64) -> Outcome<Reservation> {
        let mut reservation = Reservation { devices: Vec::new(), bytes };
        for device in &self.devices {
            let add =
                |held: u64| held.checked_add(bytes).filter(|sum| *sum <= device.spec.global_memory);
            device
                .allocated
                .fetch_update(SeqCst, SeqCst, add)
                .or(Err(CL_MEM_OBJECT_ALLOCATION_FAILURE))?;
            reservation.devices.push(device);
        }
        Ok(reservation)
    }
}

/// Device memory that is given back when this is dropped.
pub struct Reservation {
    devices: Vec<&'static DeviceObject>,
    bytes: u64,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        for device in &self.devices {
            device.allocated.fetch_sub(self.bytes, SeqCst);
        }
    }
}
