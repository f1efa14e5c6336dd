//! Which card a device is, and what it is called. Pure functions of what the drivers say.

use std::collections::{HashMap, HashSet};

use gpuhost_plugin_api::{DeviceId, DeviceInfo};

#[derive(Clone, Debug, PartialEq)]
pub struct Identity {
    pub id: DeviceId,
    pub card: Card,
}

/// Every key by which a card is known, a UUID first. The devices that are one card have the same,
/// and another process that sees it through fewer drivers has some of them.
pub type Card = Vec<String>;

/// The identity of each device, given with the number of its driver.
pub fn identify(devices: &[(usize, &DeviceInfo)]) -> Vec<Identity> {
    // One driver giving several UUIDs for one address means a card that is split into slices.
    let mut uuids_at = HashMap::<_, HashSet<_>>::new();
    for &(driver, device) in devices {
        if let (Some(address), Some(uuid)) = (&device.pci_address, &device.uuid) {
            uuids_at.entry((driver, address)).or_default().insert(uuid);
        }
    }
    let sliced: HashSet<_> = uuids_at
        .iter()
        .filter(|(_, uuids)| uuids.len() > 1)
        .map(|((_, address), _)| *address)
        .collect();

    let mut cards = Cards::default();
    let (mut ordinals, mut taken) = (HashMap::new(), HashMap::new());
    let named: Vec<_> = devices
        .iter()
        .map(|&(driver, device)| {
            let uuid = device.uuid.as_ref().map(|uuid| format!("1-uuid-{uuid}"));
            let address = device
                .pci_address
                .as_ref()
                .filter(|address| uuid.is_none() || !sliced.contains(address));
            let address = address.map(|address| format!("2-pci-{address}"));
            let key = match (&device.uuid, &device.pci_address) {
                (Some(uuid), _) => digest(uuid, 8),
                (None, Some(address)) => slug(address).join("-"),
                (None, None) => {
                    let name = short_name(&device.name);
                    let ordinal = count(
                        &mut ordinals,
                        (driver, short_platform(&device.platform), name.clone()),
                    );
                    format!("{name}-{ordinal}")
                }
            };
            let id = format!("{}-{key}", short_platform(&device.platform));
            let id = match count(&mut taken, id.clone()) {
                0 => id,
                earlier => format!("{id}.{earlier}"),
            };
            if let Some((uuid, address)) = uuid.as_ref().zip(address.as_ref()) {
                cards.join(uuid, address);
            }
            (uuid.or(address).unwrap_or_else(|| id.clone()), id)
        })
        .collect();
    named
        .into_iter()
        .map(|(key, id)| Identity { id: id.as_str().into(), card: cards.keys(&key) })
        .collect()
}

/// Keys that mean one card. The card is known by the first in order, which is a UUID if it has one.
#[derive(Default)]
struct Cards(HashMap<String, String>);

impl Cards {
    fn first(&self, key: &str) -> String {
        self.0.get(key).map_or_else(|| key.into(), |earlier| self.first(earlier))
    }

    fn keys(&self, key: &str) -> Card {
        let first = self.first(key);
        let mut keys: Vec<_> =
            self.0.keys().filter(|it| self.first(it) == first).cloned().collect();
        keys.push(first);
        keys.sort();
        keys
    }

    fn join(&mut self, a: &str, b: &str) {
        let (a, b) = (self.first(a), self.first(b));
        if a != b {
            self.0.insert(a.clone().max(b.clone()), a.min(b));
        }
    }
}

/// How many times `key` was counted before.
fn count<K: std::hash::Hash + Eq>(counts: &mut HashMap<K, usize>, key: K) -> usize {
    *counts.entry(key).and_modify(|count| *count += 1).or_insert(0)
}

/// A digest, since some vendors' UUIDs differ only in a few bytes in the middle.
fn digest(text: &str, digits: usize) -> String {
    blake3::hash(text.as_bytes()).to_hex()[..digits].into()
}

fn slug(text: &str) -> Vec<String> {
    text.split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(str::to_ascii_lowercase)
        .collect()
}

/// The words of a name, less trademark signs and whatever holds a version.
fn lasting_words(name: &str) -> Vec<String> {
    let has_version = |text: &str| {
        text.as_bytes().windows(3).any(|it| matches!(it, [b'0'..=b'9', b'.', b'0'..=b'9']))
    };
    let (mut kept, mut rest) = (String::new(), name);
    while let Some((before, after)) = rest.split_once('(') {
        let (inside, after) = after.split_once(')').unwrap_or((after, ""));
        let is_noise = has_version(inside) || ["r", "tm"].contains(&&*inside.to_lowercase());
        kept = format!("{kept}{before} {} ", if is_noise { "" } else { inside });
        rest = after;
    }
    (kept + rest).split_whitespace().filter(|word| !has_version(word)).flat_map(slug).collect()
}

/// `nvidia-cuda`, or for a long name its first word and the initials of the rest: `amd-app`.
fn short_platform(name: &str) -> String {
    let words = lasting_words(name);
    let whole = words.join("-");
    match words.split_first() {
        None => "platform".into(),
        Some(_) if whole.len() <= 16 => whole,
        Some((first, rest)) => {
            let initials: String = rest.iter().take(4).map(|word| &word[..1]).collect();
            format!("{first:.12}-{initials}").trim_end_matches('-').into()
        }
    }
}

fn short_name(name: &str) -> String {
    match lasting_words(name).join("-") {
        whole if whole.is_empty() => "device".into(),
        whole if whole.len() <= 26 => whole,
        whole => format!("{}-{}", whole[..21].trim_end_matches('-'), digest(&whole, 4)),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn device(platform: &str, name: &str, uuid: Option<&str>, address: Option<&str>) -> DeviceInfo {
        let mut device = DeviceInfo::default();
        (device.platform, device.name) = (platform.into(), name.into());
        (device.uuid, device.pci_address) = (uuid.map(Into::into), address.map(Into::into));
        device
    }

    fn cards(devices: &[(usize, DeviceInfo)]) -> usize {
        let devices: Vec<_> = devices.iter().map(|(driver, device)| (*driver, device)).collect();
        identify(&devices).into_iter().map(|identity| identity.card).collect::<HashSet<_>>().len()
    }

    #[test]
    fn devices_that_match_on_uuid_or_address_are_one_card() {
        let through = |driver, uuid, address| (driver, device("P", "N", uuid, address));
        assert_eq!(
            cards(&[
                through(0, Some("a"), None),
                through(1, None, Some("x")),
                through(2, Some("a"), Some("x"))
            ]),
            1
        );
        assert_eq!(cards(&[through(0, Some("a"), Some("x")), through(1, Some("b"), Some("x"))]), 1);
        assert_eq!(cards(&[through(0, Some("a"), Some("x")), through(0, Some("b"), Some("x"))]), 2);
        assert_eq!(
            cards(&[
                through(0, None, Some("0000:01:00.0")),
                through(0, None, Some("0001:01:00.0"))
            ]),
            2
        );
        assert_eq!(cards(&[through(0, None, None), through(0, None, None)]), 2);
    }

    #[test]
    fn an_id_survives_a_version_in_the_name() {
        let id = |name| {
            identify(&[(0, &device("AMD Accelerated Parallel Processing", name, None, None))])[0]
                .id
                .to_string()
        };
        assert_eq!(id("Radeon(TM) RX 6800"), "amd-app-radeon-rx-6800-0");
        assert_eq!(
            id("Radeon RX 6800 (navi21, LLVM 15.0.6, DRM 3.49, 6.1.0-13-amd64)"),
            id("Radeon RX 6800 6.8.0-31")
        );
    }

    proptest! {
        #[test]
        fn ids_are_distinct_short_and_safe_in_a_shell(
            described in prop::collection::vec((0..2usize, "P|.{0,60}", "N|N 0|.{0,200}", prop::option::of("[ab]"), prop::option::of("[xy]")), 1..10),
        ) {
            let devices: Vec<_> = described.iter().map(|it| device(&it.1, &it.2, it.3.as_deref(), it.4.as_deref())).collect();
            let identities = identify(&described.iter().map(|it| it.0).zip(&devices).collect::<Vec<_>>());
            let ids: HashSet<_> = identities.iter().map(|identity| identity.id.as_str()).collect();
            prop_assert_eq!(ids.len(), devices.len());
            for id in ids {
                prop_assert!(id.len() <= 50 && !id.starts_with('-'), "{}", id);
                prop_assert!(id.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.')), "{}", id);
            }
        }

        #[test]
        fn the_order_of_cards_changes_no_identity(order in Just((0..6usize).collect::<Vec<_>>()).prop_shuffle()) {
            let devices = [Some("a"), Some("b")].map(|uuid| device("P", "N", uuid, None)).into_iter()
                .chain([Some("x"), Some("y")].map(|address| device("P", "N", None, address)))
                .chain(["M", "N"].map(|name| device("P", name, None, None)))
                .collect::<Vec<_>>();
            let before = identify(&devices.iter().map(|device| (0, device)).collect::<Vec<_>>());
            let after = identify(&order.iter().map(|&index| (0, &devices[index])).collect::<Vec<_>>());
            prop_assert_eq!(after, order.iter().map(|&index| before[index].clone()).collect::<Vec<_>>());
        }
    }
}
