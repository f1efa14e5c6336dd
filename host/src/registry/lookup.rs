//! Finds the device or the driver that a person means.

use gpuhost_plugin_api::{Error, Result};

use super::{Device, DriverEntry};

type Way<'a, T> = &'a dyn Fn(&T, &str) -> bool;

/// The device with this id, else the only one whose id starts so, whose name is or holds the
/// text, or whose driver is called so. Letter case makes no difference.
pub fn find_device<'a>(listing: &'a [Device], text: &str) -> Result<&'a Device> {
    let ways: [Way<'_, Device>; 4] = [
        &|device, wanted| device.id.as_str() == wanted,
        &|device, wanted| {
            let mut own = [&device.info.name].into_iter().chain(&device.info.product_name);
            own.any(|name| name.to_lowercase() == wanted)
        },
        &|device, wanted| {
            device.id.as_str().starts_with(wanted)
                || device.info.label().to_lowercase().contains(wanted)
        },
        &|device, wanted| device.driver.as_ref().is_some_and(|it| it.to_lowercase() == wanted),
    ];
    let shown = |it: &Device| match it.state.reason() {
        Some(_) => format!("{} ({})", it.id, it.state.word()),
        None => it.id.to_string(),
    };
    find(listing, text, &ways, ["device", "ids"], shown)
}

/// The driver with this name, else the only one whose name, or else library, holds the text.
pub fn find_driver<'a>(drivers: &'a [DriverEntry], text: &str) -> Result<&'a DriverEntry> {
    let ways: [Way<'_, DriverEntry>; 4] = [
        &|driver, _| driver.named.name() == text,
        &|driver, wanted| driver.named.name().to_lowercase() == wanted,
        &|driver, wanted| driver.named.name().to_lowercase().contains(wanted),
        &|driver, wanted| driver.named.driver.library.to_lowercase().contains(wanted),
    ];
    find(drivers, text, &ways, ["driver", "names"], |it| it.named.name())
}

/// The one item that the first of `ways` to match any matches.
fn find<'a, T>(
    items: &'a [T],
    text: &str,
    ways: &[Way<'_, T>],
    [noun, names]: [&str; 2],
    shown: impl Fn(&T) -> String,
) -> Result<&'a T> {
    let wanted = text.trim().to_lowercase();
    let list = |items: Vec<&T>| items.into_iter().map(&shown).collect::<Vec<_>>().join(", ");
    for way in ways.iter().filter(|_| !wanted.is_empty()) {
        let found: Vec<_> = items.iter().filter(|item| way(item, &wanted)).collect();
        match found[..] {
            [] => {}
            [item] => return Ok(item),
            _ => {
                return Err(Error::invalid(format!("{text:?} matches {} {noun}s", found.len()))
                    .with_advice(format!("Give one of these {names}: {}.", list(found))));
            }
        }
    }
    let all = if items.is_empty() { "none".into() } else { list(items.iter().collect()) };
    Err(Error::invalid(format!("no {noun} matches {text:?}"))
        .with_advice(format!("The {noun}s are: {all}.")))
}
