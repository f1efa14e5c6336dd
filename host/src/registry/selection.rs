//! Which devices a request may have. A pure function of the listing, the choice and the request.
//!
//! - The *listing* is every known device, sorted with the best first.
//! - The *choice* is the device that the user has set, or that the application prefers. It may be
//!   `software`, or `auto`, which takes the best device that will do.
//! - An *obstacle* is a reason why a device cannot serve a request.
//! - A *detour* is the reason why the chosen or the best device was passed over.
//! - An *unavoidable* flaw is one that any kernel may meet.
//! - A request has a *fallback* if its caller can run the job in software instead.

use std::borrow::Cow;
use std::collections::HashSet;

use bytesize::ByteSize;
use gpuhost_plugin_api::wire::{Booking, Cards, Needs};
use gpuhost_plugin_api::{ActionKind, DeviceInfo, DeviceKind, Error, ErrorKind, Result, phrase};
use gpuhost_settings::{Choice, Settings};

use super::{Device, DeviceState, explain_flaw};

/// The language that a request is taken to use if it names none.
const USUAL_LANGUAGE: &str = "opencl-c";

/// Where a request should go.
#[derive(Debug, Default)]
pub struct Selection<'a> {
    /// The devices that would do, the best first, one for each card. The list is empty if software
    /// is chosen.
    pub devices: Vec<&'a Device>,
    /// Why the user's chosen device, or a better one with a flaw, is not among them.
    pub detour: Option<Error>,
}

/// The choice that holds for a request. The user's setting comes first. If that is `auto`, the
/// device that the application prefers counts, if there is one.
pub fn choice<'a>(settings: &'a Settings, needs: &Needs) -> Cow<'a, Choice> {
    match (&settings.device, needs.preferred_device()) {
        (Choice::Auto, Some(preferred)) => Cow::Owned(Choice::from_word(preferred)),
        (chosen, _) => Cow::Borrowed(chosen),
    }
}

/// Selects the devices that would do for a request, the best first. The list is empty if software
/// is chosen.
///
/// A device that the request names comes first, then the choice, and then `auto`. `nothing_ready`
/// makes the error for a machine on which no device works, or where acceleration is switched off.
pub fn select<'a>(
    listing: &'a [Device],
    settings: &Settings,
    needs: &Needs,
    wanted: Cards,
    nothing_ready: impl Fn() -> Error,
) -> Result<Selection<'a>> {
    // A request that names its device gets that device or an error. Software needs no acceleration,
    // so it is allowed even when that is switched off.
    if needs.device.as_ref().is_some_and(|id| id.is_software()) {
        return Ok(Selection::default());
    }
    if !settings.enabled {
        return Err(nothing_ready());
    }
    if let Some(id) = &needs.device {
        return select_by_id(listing, id.as_str(), settings, needs);
    }

    // Then comes the choice of the user or the application. If that device cannot be used, the
    // request is served as under `auto`.
    let mut detour = None;
    match &*choice(settings, needs) {
        Choice::Software => return Ok(Selection::default()),
        Choice::Device(id) if wanted == Cards::ONE => {
            match select_by_id(listing, id, settings, needs) {
                Ok(chosen) => return Ok(chosen),
                Err(reason) => {
                    let context = phrase!("choice.unusable", "the chosen device cannot be used");
                    detour = Some(reason.after(context));
                }
            }
        }
        // One chosen device is no answer to a request for several cards.
        Choice::Device(_) | Choice::Auto => {}
    }

    let suitable = suitable_devices(listing.iter(), settings, needs, wanted, &nothing_ready)?;
    let Some(flaw) = suitable.iter().find_map(|device| device.unavoidable_flaw()) else {
        return Ok(Selection { devices: suitable, detour });
    };

    // One of those devices has an unavoidable flaw, so select again without such devices.
    let flawless = listing.iter().filter(|device| device.unavoidable_flaw().is_none());
    match suitable_devices(flawless, settings, needs, wanted, &nothing_ready) {
        Ok(devices) => {
            let flaw_of_the_best = suitable.first().and_then(|best| best.unavoidable_flaw());
            Ok(Selection { devices, detour: detour.or(flaw_of_the_best) })
        }
        // The flawless devices are not enough. Software is safer than a flawed device, so only a
        // caller that has no fallback gets one.
        Err(_) if needs.has_fallback() => Err(flaw),
        Err(_) => Ok(Selection { devices: suitable, detour }),
    }
}

/// Selects the device with this id alone, or says why it cannot serve the request.
fn select_by_id<'a>(
    listing: &'a [Device],
    id: &str,
    settings: &Settings,
    needs: &Needs,
) -> Result<Selection<'a>> {
    let Some(device) = listing.iter().find(|device| device.id.as_str() == id) else {
        let message = phrase!("device.unknown", "there is no device {id}", id);
        let advice = "`gpuhost devices` lists them.";
        return Err(Error::phrased(ErrorKind::NoDevice, message).with_advice(advice));
    };
    match obstacle(device, settings, needs) {
        Some(obstacle) => Err(obstacle),
        None => Ok(Selection { devices: vec![device], detour: None }),
    }
}

/// Filters `listing` down to the devices that `auto` may give to the request, and keeps their
/// order. Fails if there are fewer than are `wanted`.
///
/// Where two drivers list one card, only the first suitable device is kept, so that no card counts
/// twice.
fn suitable_devices<'a>(
    listing: impl Iterator<Item = &'a Device> + Clone,
    settings: &Settings,
    needs: &Needs,
    wanted: Cards,
    nothing_ready: &impl Fn() -> Error,
) -> Result<Vec<&'a Device>> {
    let mut candidates = considered_by_auto(listing, needs, wanted);

    let mut seen_cards = HashSet::new();
    let mut devices = Vec::new();
    for device in candidates.clone() {
        if obstacle(device, settings, needs).is_none() && seen_cards.insert(&device.card) {
            devices.push(device);
        }
    }

    if devices.is_empty() {
        // For the error, take the obstacle of the best candidate that the user has enabled. If all
        // are disabled, take that of the best one.
        let best = candidates.clone().find(|device| device.enabled).or_else(|| candidates.next());
        let reason = best.and_then(|device| obstacle(device, settings, needs));
        return Err(reason.unwrap_or_else(nothing_ready));
    }
    if let Some(count) = wanted.exactly()
        && devices.len() < count
    {
        let message = format!("{count} cards are wanted, and {} would do", devices.len());
        return Err(Error::new(ErrorKind::NoDevice, message));
    }
    Ok(devices)
}

/// The devices that `auto` considers at all for a request: those that are ready, less the two sorts
/// that are left out below. They may still have an obstacle.
fn considered_by_auto<'a>(
    listing: impl Iterator<Item = &'a Device> + Clone,
    needs: &Needs,
    wanted: Cards,
) -> impl Iterator<Item = &'a Device> + Clone {
    // A request that names no language is taken to have OpenCL kernels. For such kernels, leave out
    // the devices of other APIs, unless the machine has no OpenCL device at all.
    let takes_opencl =
        |device: &Device| device.info.languages.iter().any(|language| language == USUAL_LANGUAGE);
    let language = needs.language.as_deref().unwrap_or(USUAL_LANGUAGE);
    let is_for_opencl = language == USUAL_LANGUAGE && listing.clone().any(takes_opencl);
    let listing = listing.filter(move |device| !is_for_opencl || takes_opencl(device));

    // Leave out devices that run on the CPU, since the caller's own software is usually faster.
    // They count only if the request asks for every card or for a CPU, or if no GPU works.
    let allows_cpu = wanted == Cards::All
        || needs.kind == Some(DeviceKind::Cpu)
        || !listing.clone().any(Device::is_working_gpu);
    listing.filter(move |device| {
        device.state == DeviceState::Ready
            && !device.id.is_software()
            && (allows_cpu || device.info.kind != DeviceKind::Cpu)
    })
}

/// How much of a device's memory requests can reserve: all but the headroom that the settings keep
/// free.
pub fn bookable(device: &Device, settings: &Settings) -> u64 {
    device.info.memory_bytes.saturating_sub(settings.memory_headroom)
}

/// Why a device cannot serve a request, if it cannot.
pub fn obstacle(device: &Device, settings: &Settings, needs: &Needs) -> Option<Error> {
    let info = &device.info;
    if let Some(reason) = device.state.reason() {
        return Some(reason.clone().about(info.label()));
    }
    if !device.enabled {
        let message = phrase!("device.disabled", "{device} is disabled", device = info.label());
        let action = ActionKind::EnableDevice.on(&device.id);
        return Some(Error::phrased(ErrorKind::NoDevice, message).with_action(action));
    }
    if needs.except.contains(&device.id) {
        return Some(unsuitable(info, "was passed over"));
    }
    missing_capability(info, needs).or_else(|| exceeded_limit(device, settings, needs))
}

/// The first capability that a request needs and the device lacks, as an error.
fn missing_capability(info: &DeviceInfo, needs: &Needs) -> Option<Error> {
    if let Some(kind) = needs.kind
        && kind != info.kind
    {
        return Some(unsuitable(info, &format!("is not of the kind {kind}")));
    }
    if let Some(language) = &needs.language
        && !info.languages.contains(language)
    {
        return Some(unsuitable(info, &format!("does not take {language}")));
    }
    if needs.fp64 && !info.fp64 {
        return Some(missing_feature(info, "fp64", "has no double precision (fp64)"));
    }
    if needs.images && info.max_image_size.is_none() {
        return Some(unsuitable(info, "has no images"));
    }
    for extension in &needs.extensions {
        if !info.extensions.contains(extension) {
            return Some(missing_feature(info, extension, &format!("lacks {extension}")));
        }
    }
    // A plugin that was built for a later release may have needs that this host has never heard of.
    // Those arrive in `requirements`, and no device can be known to meet them.
    if let Some(unknown) = needs.requirements.keys().next() {
        let detail = format!("is not known to have `{unknown}`, which needs a newer gpuhost");
        return Some(unsuitable(info, &detail));
    }
    None
}

/// The first of the device's limits on memory that a request exceeds, as an error.
fn exceeded_limit(device: &Device, settings: &Settings, needs: &Needs) -> Option<Error> {
    let info = &device.info;
    let booked = if let Booking::Memory(bytes) = needs.booking { bytes } else { 0 };
    let limits = [
        ("has a memory of", info.memory_bytes, needs.memory_bytes),
        ("has a largest buffer of", info.max_buffer_bytes, needs.buffer_bytes),
        ("can be booked up to", bookable(device, settings), booked),
    ];
    for (wording, limit, needed) in limits {
        if needed > limit {
            let detail = format!(
                "{wording} {}, and the request needs {}",
                ByteSize(limit),
                ByteSize(needed)
            );
            return Some(unsuitable(info, &detail));
        }
    }
    None
}

/// The error for a feature that the device lacks. gpuhost hides a feature, such as fp64, that the
/// device has been shown to get wrong. In that case the error explains the flaw. Otherwise it gives
/// `detail`.
fn missing_feature(info: &DeviceInfo, feature: &str, detail: &str) -> Error {
    let Some(flaw) = info.flaws.iter().find(|flaw| flaw.feature.as_deref() == Some(feature)) else {
        return unsuitable(info, detail);
    };
    let explanation = explain_flaw(info, flaw);
    Error::new(ErrorKind::NoDevice, explanation.message()).with_advice_of(&explanation)
}

/// An error whose message is the device's name followed by `detail`.
fn unsuitable(info: &DeviceInfo, detail: &str) -> Error {
    let message = phrase!("device.unsuitable", "{device} {detail}", device = info.label(), detail);
    Error::phrased(ErrorKind::NoDevice, message)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Up to five devices of every sort, ranked. Their ids are `0`, `1` and so on.
    fn listing() -> impl Strategy<Value = Vec<Device>> {
        prop::collection::vec(any::<([bool; 5], u8)>(), 0..6).prop_map(|described| {
            let mut listing = Vec::new();
            for (number, (flags, speed)) in described.into_iter().enumerate() {
                let [cpu, integrated, fp64, works, enabled] = flags;
                let mut info = DeviceInfo::default();
                info.kind = if cpu { DeviceKind::Cpu } else { DeviceKind::Gpu };
                info.integrated = integrated;
                info.fp64 = fp64;
                info.estimated_gflops = speed.into();

                let failure = if works { None } else { Some(Error::invalid("broken")) };
                let id = number.to_string().as_str().into();
                let device = Device::new(id, info.into(), DeviceState::after(failure));
                listing.push(Device { enabled, ..device });
            }
            listing.sort_by_key(Device::rank);
            listing
        })
    }

    /// The selection for one card. It is empty if no device will do.
    fn select_one<'a>(listing: &'a [Device], settings: &Settings, needs: &Needs) -> Selection<'a> {
        select(listing, settings, needs, Cards::ONE, || Error::invalid("none")).unwrap_or_default()
    }

    fn is_usable(device: &Device) -> bool {
        device.enabled && device.state == DeviceState::Ready
    }

    proptest! {
        #[test]
        fn auto_gives_every_usable_gpu_discrete_first_and_a_cpu_only_without_a_gpu(
            listing in listing(),
            fp64: bool,
        ) {
            let needs = Needs { fp64, ..Needs::default() };
            let got = select_one(&listing, &Settings::default(), &needs).devices;

            let is_gpu = |device: &Device| device.info.kind == DeviceKind::Gpu;
            let has_gpu = listing.iter().any(|it| is_gpu(it) && it.state == DeviceState::Ready);
            for device in &listing {
                let suits = is_usable(device) && (device.info.fp64 || !fp64);
                prop_assert_eq!(got.contains(&device), suits && is_gpu(device) == has_gpu);
            }

            let is_ranked = got.is_sorted_by_key(|device| {
                (device.info.integrated, u64::MAX - device.info.estimated_gflops)
            });
            prop_assert!(!has_gpu || is_ranked);
        }

        #[test]
        fn a_chosen_device_is_the_only_one_or_is_replaced_with_a_reason(
            listing in listing(),
            chosen in 0..6u8,
        ) {
            let chosen = chosen.to_string();
            let needs = Needs::default();
            let automatic = Settings::default();
            let settings = Settings { device: Choice::Device(chosen.clone()), ..automatic.clone() };
            let got = select_one(&listing, &settings, &needs);

            match listing.iter().find(|device| device.id.as_str() == chosen && is_usable(device)) {
                Some(device) => prop_assert_eq!((got.devices, got.detour), (vec![device], None)),
                None => {
                    prop_assert_eq!(got.detour.is_some(), !got.devices.is_empty());
                    prop_assert_eq!(got.devices, select_one(&listing, &automatic, &needs).devices);
                }
            }
        }
    }
}
