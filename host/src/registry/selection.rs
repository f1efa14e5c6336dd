//! Which devices a request may have. A pure function of the listing, the choice and the request.

use std::borrow::Cow;

use bytesize::ByteSize;
use gpuhost_plugin_api::wire::{Booking, Cards, Needs};
use gpuhost_plugin_api::{ActionKind, DeviceKind, Error, ErrorKind, Result, phrase};
use gpuhost_settings::{Choice, Settings};

use super::{Device, DeviceState, explain_flaw};

const USUAL_LANGUAGE: &str = "opencl-c";

/// Where a request should go.
#[derive(Debug, Default)]
pub struct Selection<'a> {
    /// The devices that would do, the best first, one for each card. None: software is chosen.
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

/// Selects among `listing`, which is ranked. `nothing_ready` explains a machine on which no device works.
pub fn select<'a>(
    listing: &'a [Device],
    settings: &Settings,
    needs: &Needs,
    wanted: Cards,
    nothing_ready: impl Fn() -> Error,
) -> Result<Selection<'a>> {
    let named = |id: &str| {
        let absent = || {
            Error::phrased(
                ErrorKind::NoDevice,
                phrase!("device.unknown", "there is no device {id}", id),
            )
            .with_advice("`gpuhost devices` lists them.")
        };
        let device = listing.iter().find(|device| device.id.as_str() == id).ok_or_else(absent)?;
        obstacle(device, settings, needs)
            .map_or(Ok(Selection { devices: vec![device], detour: None }), Err)
    };
    let mut detour = None;
    match (&needs.device, &*choice(settings, needs)) {
        (Some(id), _) if id.is_software() => return Ok(Selection::default()),
        _ if !settings.enabled => return Err(nothing_ready()),
        (Some(id), _) => return named(id.as_str()),
        (None, Choice::Software) => return Ok(Selection::default()),
        (None, Choice::Device(id)) if wanted == Cards::ONE => match named(id) {
            Ok(chosen) => return Ok(chosen),
            Err(reason) => {
                detour = Some(
                    reason.after(phrase!("choice.unusable", "the chosen device cannot be used")),
                )
            }
        },
        (None, _) => {}
    }

    let is_sound = |device: &&Device| device.unavoidable_flaw().is_none();
    let of_all = by_rank(listing.iter(), settings, needs, wanted, &nothing_ready);
    let Some(flaw) = of_all.iter().flatten().find_map(|device| device.unavoidable_flaw()) else {
        return of_all.map(|devices| Selection { devices, detour });
    };
    // A device with a flaw that any kernel may meet serves only a caller who has nothing else.
    match by_rank(listing.iter().filter(is_sound), settings, needs, wanted, &nothing_ready) {
        Ok(devices) => {
            let passed_over = of_all?.first().and_then(|best| best.unavoidable_flaw());
            Ok(Selection { devices, detour: detour.or(passed_over) })
        }
        Err(_) if needs.has_fallback() => Err(flaw),
        Err(_) => of_all.map(|devices| Selection { devices, detour }),
    }
}

/// The devices that would do under `auto`, the best first.
fn by_rank<'a>(
    listing: impl Iterator<Item = &'a Device> + Clone,
    settings: &Settings,
    needs: &Needs,
    wanted: Cards,
    nothing_ready: &impl Fn() -> Error,
) -> Result<Vec<&'a Device>> {
    // A request that names no language has OpenCL kernels, unless no device here takes them.
    let takes_opencl =
        |device: &Device| device.info.languages.iter().any(|it| it == USUAL_LANGUAGE);
    let is_for_opencl = match &needs.language {
        Some(language) => language == USUAL_LANGUAGE && listing.clone().any(takes_opencl),
        None => listing.clone().any(takes_opencl),
    };
    let listing = listing.filter(move |device| !is_for_opencl || takes_opencl(device));
    // Software beats a driver on the CPU, so that is for machines with no GPU, or for those who ask.
    let takes_cpu = wanted == Cards::All
        || needs.kind == Some(DeviceKind::Cpu)
        || !listing.clone().any(Device::is_working_gpu);
    let mut candidates = listing.filter(|device| {
        device.state == DeviceState::Ready
            && !device.id.is_software()
            && (takes_cpu || device.info.kind != DeviceKind::Cpu)
    });
    let mut cards = std::collections::HashSet::new();
    let suitable = |device: &&'a Device| {
        obstacle(device, settings, needs).is_none() && cards.insert(&device.card)
    };
    let devices: Vec<_> = candidates.clone().filter(suitable).collect();
    match (devices.len(), wanted.exactly()) {
        (0, _) => {
            let best =
                candidates.clone().find(|device| device.enabled).or_else(|| candidates.next());
            Err(best
                .and_then(|device| obstacle(device, settings, needs))
                .unwrap_or_else(nothing_ready))
        }
        (found, Some(count)) if found < count => Err(Error::new(
            ErrorKind::NoDevice,
            format!("{count} cards are wanted, and {found} would do"),
        )),
        _ => Ok(devices),
    }
}

/// How much of a device's memory can be booked.
pub fn bookable(device: &Device, settings: &Settings) -> u64 {
    device.info.memory_bytes.saturating_sub(settings.memory_headroom)
}

/// Why a device cannot serve a request, if it cannot.
pub fn obstacle(device: &Device, settings: &Settings, needs: &Needs) -> Option<Error> {
    let (info, id) = (&device.info, &device.id);
    if let Some(reason) = device.state.reason() {
        return Some(reason.clone().about(info.label()));
    }
    let lack = |detail: String| {
        let message =
            phrase!("device.unsuitable", "{device} {detail}", device = info.label(), detail);
        Some(Error::phrased(ErrorKind::NoDevice, message))
    };
    let over = |what, wanted, limit| {
        lack(format!("{what} {}, and the request needs {}", ByteSize(limit), ByteSize(wanted)))
    };
    let lost = |feature: &str| {
        let flaw = info.flaws.iter().find(|flaw| flaw.feature.as_deref() == Some(feature))?;
        let finding = explain_flaw(info, flaw);
        Some(Error::new(ErrorKind::NoDevice, finding.message()).with_advice_of(&finding))
    };
    let booked = if let Booking::Memory(bytes) = needs.booking { bytes } else { 0 };
    if !device.enabled {
        let message = phrase!("device.disabled", "{device} is disabled", device = info.label());
        Some(
            Error::phrased(ErrorKind::NoDevice, message)
                .with_action(ActionKind::EnableDevice.on(id)),
        )
    } else if needs.except.contains(id) {
        lack("was passed over".into())
    } else if let Some(kind) = needs.kind.filter(|&kind| kind != info.kind) {
        lack(format!("is not of the kind {kind}"))
    } else if let Some(language) =
        needs.language.as_ref().filter(|language| !info.languages.contains(language))
    {
        lack(format!("does not take {language}"))
    } else if needs.fp64 && !info.fp64 {
        lost("fp64").or_else(|| lack("has no double precision (fp64)".into()))
    } else if needs.images && info.max_image_size.is_none() {
        lack("has no images".into())
    } else if let Some(extension) =
        needs.extensions.iter().find(|extension| !info.extensions.contains(extension))
    {
        lost(extension).or_else(|| lack(format!("lacks {extension}")))
    } else if let Some(unknown) = needs.requirements.keys().next() {
        lack(format!("is not known to have `{unknown}`, which needs a newer gpuhost"))
    } else if needs.memory_bytes > info.memory_bytes {
        over("has a memory of", needs.memory_bytes, info.memory_bytes)
    } else if needs.buffer_bytes > info.max_buffer_bytes {
        over("has a largest buffer of", needs.buffer_bytes, info.max_buffer_bytes)
    } else if booked > bookable(device, settings) {
        over("can be booked up to", booked, bookable(device, settings))
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use gpuhost_plugin_api::DeviceInfo;
    use proptest::prelude::*;

    use super::*;

    fn listing() -> impl Strategy<Value = Vec<Device>> {
        prop::collection::vec(any::<([bool; 5], u8)>(), 0..6).prop_map(|described| {
            let device = |(id, ([cpu, integrated, fp64, works, enabled], speed)): (
                usize,
                ([bool; 5], u8),
            )| {
                let mut info = DeviceInfo::default();
                info.kind = if cpu { DeviceKind::Cpu } else { DeviceKind::Gpu };
                (info.integrated, info.fp64, info.estimated_gflops) =
                    (integrated, fp64, speed.into());
                let state = DeviceState::after((!works).then(|| Error::invalid("broken")));
                Device {
                    enabled,
                    ..Device::new(id.to_string().as_str().into(), info.into(), state)
                }
            };
            let mut listing: Vec<_> = described.into_iter().enumerate().map(device).collect();
            listing.sort_by_key(Device::rank);
            listing
        })
    }

    proptest! {
        #[test]
        fn auto_gives_every_usable_gpu_discrete_first_and_a_cpu_only_without_a_gpu(listing in listing(), fp64: bool) {
            let needs = Needs { fp64, ..Needs::default() };
            let got = select(&listing, &Settings::default(), &needs, Cards::ONE, || Error::invalid("none")).unwrap_or_default().devices;
            let has_gpu = listing.iter().any(|it| it.info.kind == DeviceKind::Gpu && it.state == DeviceState::Ready);
            for device in &listing {
                let usable = device.enabled && device.state == DeviceState::Ready && (device.info.fp64 || !fp64);
                prop_assert_eq!(got.contains(&device), usable && (device.info.kind == DeviceKind::Gpu) == has_gpu);
            }
            prop_assert!(!has_gpu || got.is_sorted_by_key(|it| (it.info.integrated, u64::MAX - it.info.estimated_gflops)));
        }

        #[test]
        fn a_chosen_device_is_the_only_one_or_is_replaced_with_a_reason(listing in listing(), chosen in 0..6u8) {
            let settings = Settings { device: Choice::Device(chosen.to_string()), ..Settings::default() };
            let under = |settings| select(&listing, settings, &Needs::default(), Cards::ONE, || Error::invalid("none")).unwrap_or_default();
            let (got, automatic) = (under(&settings), Settings::default());
            match listing.iter().find(|it| it.id.as_str() == chosen.to_string() && it.enabled && it.state == DeviceState::Ready) {
                Some(device) => prop_assert_eq!((got.devices, got.detour), (vec![device], None)),
                None => {
                    prop_assert_eq!(got.detour.is_some(), !got.devices.is_empty());
                    prop_assert_eq!(got.devices, under(&automatic).devices);
                }
            }
        }
    }
}
