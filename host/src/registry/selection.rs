//! Which devices a request may have. A pure function of the listing, the choice and the request.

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

/// The device that is chosen for a request: by the user, or else by the application.
pub fn choice<'a>(settings: &'a Settings, needs: &Needs) -> Cow<'a, Choice> {
    match (&settings.device, needs.preferred_device()) {
        (Choice::Auto, Some(preferred)) => Cow::Owned(Choice::from_word(preferred)),
        (chosen, _) => Cow::Borrowed(chosen),
    }
}

/// Selects the devices for a request from `listing`, which is ranked. `nothing_ready` makes the
/// error for a machine on which no device works.
pub fn select<'a>(
    listing: &'a [Device],
    settings: &Settings,
    needs: &Needs,
    wanted: Cards,
    nothing_ready: impl Fn() -> Error,
) -> Result<Selection<'a>> {
    // The request's own word comes first.
    if needs.device.as_ref().is_some_and(|id| id.is_software()) {
        return Ok(Selection::default());
    }
    if !settings.enabled {
        return Err(nothing_ready());
    }
    if let Some(id) = &needs.device {
        return by_id(listing, id.as_str(), settings, needs);
    }

    // Then comes the choice of the user or the application. If that device cannot be used, the
    // request is served as under `auto`.
    let mut detour = None;
    match &*choice(settings, needs) {
        Choice::Software => return Ok(Selection::default()),
        Choice::Device(id) if wanted == Cards::ONE => match by_id(listing, id, settings, needs) {
            Ok(chosen) => return Ok(chosen),
            Err(reason) => {
                let context = phrase!("choice.unusable", "the chosen device cannot be used");
                detour = Some(reason.after(context));
            }
        },
        Choice::Device(_) | Choice::Auto => {}
    }

    let ranked = by_rank(listing.iter(), settings, needs, wanted, &nothing_ready)?;
    let Some(flaw) = ranked.iter().find_map(|device| device.unavoidable_flaw()) else {
        return Ok(Selection { devices: ranked, detour });
    };

    // A device with a flaw that any kernel may meet serves only a caller who has nothing else.
    let flawless = listing.iter().filter(|device| device.unavoidable_flaw().is_none());
    match by_rank(flawless, settings, needs, wanted, &nothing_ready) {
        Ok(devices) => {
            let flaw_of_the_best = ranked.first().and_then(|best| best.unavoidable_flaw());
            Ok(Selection { devices, detour: detour.or(flaw_of_the_best) })
        }
        Err(_) if needs.has_fallback() => Err(flaw),
        Err(_) => Ok(Selection { devices: ranked, detour }),
    }
}

/// Selects the device with this id alone, or says why it cannot serve the request.
fn by_id<'a>(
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

/// The devices that would do under `auto`, the best first, one for each card. Fails if there are
/// fewer than are `wanted`.
fn by_rank<'a>(
    listing: impl Iterator<Item = &'a Device> + Clone,
    settings: &Settings,
    needs: &Needs,
    wanted: Cards,
    nothing_ready: &impl Fn() -> Error,
) -> Result<Vec<&'a Device>> {
    let mut candidates = candidates(listing, needs, wanted);

    let mut seen_cards = HashSet::new();
    let mut devices = Vec::new();
    for device in candidates.clone() {
        if obstacle(device, settings, needs).is_none() && seen_cards.insert(&device.card) {
            devices.push(device);
        }
    }

    if devices.is_empty() {
        // Say why the best candidate will not do, and prefer one that the user has enabled.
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

/// The ready devices that `auto` considers at all for a request. They may still have an obstacle.
fn candidates<'a>(
    listing: impl Iterator<Item = &'a Device> + Clone,
    needs: &Needs,
    wanted: Cards,
) -> impl Iterator<Item = &'a Device> + Clone {
    // A request that names no language has OpenCL kernels, unless no device here takes them.
    let takes_opencl =
        |device: &Device| device.info.languages.iter().any(|language| language == USUAL_LANGUAGE);
    let language = needs.language.as_deref().unwrap_or(USUAL_LANGUAGE);
    let is_for_opencl = language == USUAL_LANGUAGE && listing.clone().any(takes_opencl);
    let listing = listing.filter(move |device| !is_for_opencl || takes_opencl(device));

    // Software beats a driver on the CPU. So such a driver is only for requests that ask for it,
    // and for machines with no GPU.
    let allows_cpu = wanted == Cards::All
        || needs.kind == Some(DeviceKind::Cpu)
        || !listing.clone().any(Device::is_working_gpu);
    listing.filter(move |device| {
        device.state == DeviceState::Ready
            && !device.id.is_software()
            && (allows_cpu || device.info.kind != DeviceKind::Cpu)
    })
}

/// How much of a device's memory can be booked.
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
    // Requirements are needs that a later release has added, so this one can meet none of them.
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

/// The error for a feature that the device lacks. If the feature was taken away for a flaw, the
/// error explains that flaw. Otherwise it gives `detail`.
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
