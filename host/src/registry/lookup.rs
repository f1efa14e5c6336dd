//! Finds the device or the driver that a person means.

use gpuhost_plugin_api::{Error, Result};

use super::{Device, DriverEntry};

/// One way of telling whether an item is meant. It gets the person's text trimmed, in lower case.
type Matcher<'a, T> = &'a dyn Fn(&T, &str) -> bool;

/// The words that error messages use for what is looked up.
struct Wording {
    /// What one item is called.
    noun: &'static str,
    /// What the items are listed by, in the plural.
    listed_by: &'static str,
}

/// Finds the device that `text` means. Letter case makes no difference. These are tried in order:
///
/// 1. its id,
/// 2. its name or its product name,
/// 3. the start of its id, or a part of its label,
/// 4. the name of its driver.
pub fn find_device<'a>(listing: &'a [Device], text: &str) -> Result<&'a Device> {
    let matchers: [Matcher<'_, Device>; 4] = [
        &|device, wanted| device.id.as_str() == wanted,
        &|device, wanted| {
            let is_wanted = |name: &String| name.to_lowercase() == wanted;
            is_wanted(&device.info.name) || device.info.product_name.as_ref().is_some_and(is_wanted)
        },
        &|device, wanted| {
            device.id.as_str().starts_with(wanted)
                || device.info.label().to_lowercase().contains(wanted)
        },
        &|device, wanted| device.driver.as_ref().is_some_and(|name| name.to_lowercase() == wanted),
    ];
    // An error lists devices by id, with the state of each that is not ready.
    let label = |device: &Device| match device.state.reason() {
        Some(_) => format!("{} ({})", device.id, device.state.word()),
        None => device.id.to_string(),
    };
    find(listing, text, &matchers, Wording { noun: "device", listed_by: "ids" }, label)
}

/// Finds the driver that `text` means. These are tried in order:
///
/// 1. its exact name,
/// 2. its name in any letter case,
/// 3. a part of its name,
/// 4. a part of the name of its library.
pub fn find_driver<'a>(drivers: &'a [DriverEntry], text: &str) -> Result<&'a DriverEntry> {
    let matchers: [Matcher<'_, DriverEntry>; 4] = [
        &|driver, _| driver.named.name() == text,
        &|driver, wanted| driver.named.name().to_lowercase() == wanted,
        &|driver, wanted| driver.named.name().to_lowercase().contains(wanted),
        &|driver, wanted| driver.named.driver.library.to_lowercase().contains(wanted),
    ];
    let label = |driver: &DriverEntry| driver.named.name();
    find(drivers, text, &matchers, Wording { noun: "driver", listed_by: "names" }, label)
}

/// Finds the one item that `text` means. `matchers` go from the strictest to the loosest, and the
/// first that matches anything decides.
///
/// It is an error if that matcher matches several items, or if no matcher matches any. The error's
/// advice lists the items to choose from, each by its `label`.
fn find<'a, T>(
    items: &'a [T],
    text: &str,
    matchers: &[Matcher<'_, T>],
    wording: Wording,
    label: impl Fn(&T) -> String,
) -> Result<&'a T> {
    let Wording { noun, listed_by } = wording;
    let list = |items: Vec<&T>| items.into_iter().map(&label).collect::<Vec<_>>().join(", ");

    // An empty text is a part of every name, so it is taken to match nothing.
    let wanted = text.trim().to_lowercase();
    if !wanted.is_empty() {
        for matches in matchers {
            let found: Vec<_> = items.iter().filter(|item| matches(item, &wanted)).collect();
            match found[..] {
                [] => {}
                [only] => return Ok(only),
                _ => {
                    let message = format!("{text:?} matches {} {noun}s", found.len());
                    let advice = format!("Give one of these {listed_by}: {}.", list(found));
                    return Err(Error::invalid(message).with_advice(advice));
                }
            }
        }
    }

    let all = if items.is_empty() { "none".into() } else { list(items.iter().collect()) };
    let message = format!("no {noun} matches {text:?}");
    Err(Error::invalid(message).with_advice(format!("The {noun}s are: {all}.")))
}
