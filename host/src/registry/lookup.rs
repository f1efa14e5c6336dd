//! Finds the device that a person means.

use gpuhost_plugin_api::{Error, Result};

use super::Device;

/// The device with this id, else the only one whose id starts so, whose name is or holds the
/// text, or whose driver is called so. Letter case makes no difference.
pub fn find<'a>(listing: &'a [Device], text: &str) -> Result<&'a Device> {
    let wanted = text.trim().to_lowercase();
    let name = |device: &Device| device.info.label().to_lowercase();
    let ways: [&dyn Fn(&Device) -> bool; 4] = [
        &|device| device.id.as_str() == wanted,
        &|device| {
            let mut own = [&device.info.name].into_iter().chain(&device.info.product_name);
            own.any(|name| name.to_lowercase() == wanted)
        },
        &|device| device.id.as_str().starts_with(&wanted) || name(device).contains(&wanted),
        &|device| device.driver.as_ref().is_some_and(|driver| driver.to_lowercase() == wanted),
    ];
    let ids = |devices: &mut dyn Iterator<Item = &Device>| {
        let mark = |it: &Device| match it.state.reason() {
            Some(_) => format!("{} ({})", it.id, it.state.word()),
            None => it.id.to_string(),
        };
        devices.map(mark).collect::<Vec<_>>().join(", ")
    };
    for way in ways.iter().filter(|_| !wanted.is_empty()) {
        match listing.iter().filter(|device| way(device)).collect::<Vec<_>>()[..] {
            [] => {}
            [device] => return Ok(device),
            ref several => {
                let advice =
                    format!("Give one of these ids: {}.", ids(&mut several.iter().copied()));
                return Err(Error::invalid(format!("{text:?} matches {} devices", several.len()))
                    .with_advice(advice));
            }
        }
    }
    Err(Error::invalid(format!("no device matches {text:?}"))
        .with_advice(format!("The devices are: {}.", ids(&mut listing.iter()))))
}
