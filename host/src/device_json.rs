//! The keys that a device has both in the command's JSON and in the page's.
//!
//! The page is part of the library and the command is a crate of its own, so each includes this
//! file as a module. That keeps the function out of the public interface. Both crates have `Device`
//! at their root.
//!
//! Other programs read both outputs, so keys may be added here, and never renamed or removed.

use serde_json::{Value, json};

use crate::Device;

/// A device as a JSON object, with the keys that both outputs have. `own_keys` is an object with
/// the keys that only the caller's output has, and they are added.
pub fn with_shared_keys(device: &Device, own_keys: Value) -> Value {
    let info = &device.info;
    let mut object = json!({
        "id": device.id,
        "name": info.name,
        "vendor": info.vendor,
        "platform": info.platform,
        "kind": info.kind,
        "integrated": info.integrated,
        "state": device.state.word(),
        "enabled": device.enabled,
        "selected": device.selected,
        "driver": device.driver,
        "driver_version": info.driver_version,
        "memory_bytes": info.memory_bytes,
        "compute_units": info.compute_units,
        "clock_mhz": info.clock_mhz,
        "fp64": info.fp64,
        "flaws": info.flaws,
    });

    debug_assert!(own_keys.is_object());
    if let Value::Object(own_keys) = own_keys {
        for (key, value) in own_keys {
            debug_assert!(object.get(&key).is_none(), "`{key}` is a shared key");
            object[key] = value;
        }
    }
    object
}
