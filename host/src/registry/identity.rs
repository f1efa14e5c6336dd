//! Which card a device is, and what it is called. Pure functions of what the drivers say.
//!
//! The settings refer to devices by id. So an id must survive an update of the driver, and must not
//! depend on the order in which different cards are listed.
//!
//! Two drivers may list one card, one with its UUID and the other with its PCI address. So a card
//! is known by a set of *keys*, one for each UUID and address that belongs to it. A *slice* is a
//! part of a card that its driver presents as a device of its own, as NVIDIA's MIG does. A
//! *platform* is the name that a driver gives itself, such as "NVIDIA CUDA".

use std::collections::{HashMap, HashSet};

use gpuhost_plugin_api::{DeviceId, DeviceInfo};

/// How many hexadecimal digits of its UUID's digest a device has in its id.
const UUID_DIGITS: usize = 8;

/// A platform's name that is longer than this is abbreviated.
const MAX_PLATFORM_LEN: usize = 16;
/// An abbreviation keeps this many characters of the first word, and this many further initials.
const PLATFORM_FIRST_WORD_LEN: usize = 12;
const PLATFORM_INITIALS: usize = 4;

/// A device's name that is longer than this is cut, and ends in a digest of the whole name.
const MAX_NAME_LEN: usize = 26;
const NAME_DIGITS: usize = 4;
/// What is left for the start of such a name, beside a hyphen and the digest.
const CUT_NAME_LEN: usize = MAX_NAME_LEN - 1 - NAME_DIGITS;

#[derive(Clone, Debug, PartialEq)]
pub struct Identity {
    pub id: DeviceId,
    pub card: Card,
}

/// Every key by which a card is known, a UUID first. Devices that are one card have the same keys.
/// Another process, which may see the card through fewer drivers, has at least some of them.
pub type Card = Vec<String>;

/// Gives each device its id, and works out which card it is. Each device comes with the index of
/// its driver.
///
/// Devices that share a UUID or a PCI address are one card, except for slices.
pub fn identify(devices: &[(usize, &DeviceInfo)]) -> Vec<Identity> {
    let sliced = sliced_addresses(devices);
    let mut ids = IdMaker::default();
    let mut card_keys = CardKeys::default();

    let mut identified = Vec::new();
    for &(driver, device) in devices {
        let id = ids.make(driver, device);

        // A card's keys are sorted. The prefixes `1-` and `2-` put its UUID before its address.
        let uuid_key = device.uuid.as_ref().map(|uuid| format!("1-uuid-{uuid}"));
        let address_key = match &device.pci_address {
            // Slices share an address, and each counts as a card of its own.
            Some(address) if uuid_key.is_some() && sliced.contains(address) => None,
            Some(address) => Some(format!("2-pci-{address}")),
            None => None,
        };
        // A device that has both shows that this UUID and this address are the same card.
        if let (Some(uuid_key), Some(address_key)) = (&uuid_key, &address_key) {
            card_keys.join(uuid_key, address_key);
        }
        // A device with neither is a card of its own, whose key is its id.
        let key = uuid_key.or(address_key).unwrap_or_else(|| id.clone());
        identified.push((id, key));
    }

    // A later device may join two keys, so the cards are complete only now.
    identified
        .into_iter()
        .map(|(id, key)| Identity { id: id.as_str().into(), card: card_keys.card_of(&key) })
        .collect()
}

/// The PCI addresses of cards that are split into slices. At such an address, one driver gives
/// several UUIDs.
fn sliced_addresses<'a>(devices: &[(usize, &'a DeviceInfo)]) -> HashSet<&'a String> {
    let mut uuids_at = HashMap::<_, HashSet<_>>::new();
    for &(driver, device) in devices {
        if let (Some(address), Some(uuid)) = (&device.pci_address, &device.uuid) {
            uuids_at.entry((driver, address)).or_default().insert(uuid);
        }
    }
    uuids_at
        .into_iter()
        .filter(|(_, uuids)| uuids.len() > 1)
        .map(|((_, address), _)| address)
        .collect()
}

/// Makes the ids of one listing, and keeps them distinct.
#[derive(Default)]
struct IdMaker {
    /// How many devices have been identified by name, for each driver, platform and name.
    names: HashMap<(usize, String, String), usize>,
    /// How many devices have come to each id.
    ids: HashMap<String, usize>,
}

impl IdMaker {
    /// Makes a device's id: the platform's short name, and a suffix that tells the device from
    /// others.
    ///
    /// The suffix comes from the most stable thing that the driver gives: the UUID, else the PCI
    /// address, else the name with a running number. If two devices still get the same id, the
    /// later ones have `.1`, `.2` and so on appended.
    fn make(&mut self, driver: usize, device: &DeviceInfo) -> String {
        let platform = short_platform(&device.platform);
        let suffix = if let Some(uuid) = &device.uuid {
            // The UUID is hashed, and not just cut short, because some vendors' UUIDs differ only
            // in a few bytes in the middle.
            digest(uuid, UUID_DIGITS)
        } else if let Some(address) = &device.pci_address {
            lowercase_words(address).join("-")
        } else {
            let name = short_name(&device.name);
            let ordinal = next_ordinal(&mut self.names, (driver, platform.clone(), name.clone()));
            format!("{name}-{ordinal}")
        };

        let id = format!("{platform}-{suffix}");
        match next_ordinal(&mut self.ids, id.clone()) {
            0 => id,
            duplicates => format!("{id}.{duplicates}"),
        }
    }
}

/// Counts `key`, and returns how many times it was counted before.
fn next_ordinal<K: std::hash::Hash + Eq>(counts: &mut HashMap<K, usize>, key: K) -> usize {
    let count = counts.entry(key).or_insert(0);
    let ordinal = *count;
    *count += 1;
    ordinal
}

/// Groups the keys that mean one card, as a union-find structure. The root of a group is the key
/// that sorts first, which is a UUID if the card has one.
#[derive(Default)]
struct CardKeys {
    /// For each key that is no root, another key of its group that sorts before it.
    parents: HashMap<String, String>,
}

impl CardKeys {
    /// The key that stands for the whole group of `key`. Two keys mean one card if they have the
    /// same root.
    fn root<'a>(&'a self, mut key: &'a str) -> &'a str {
        while let Some(parent) = self.parents.get(key) {
            key = parent;
        }
        key
    }

    /// All the keys of the card that has this one, sorted.
    fn card_of(&self, key: &str) -> Card {
        let root = self.root(key);
        let mut keys: Vec<_> =
            self.parents.keys().filter(|other| self.root(other) == root).cloned().collect();
        // The root has no parent, so it was not among those.
        keys.push(root.into());
        keys.sort();
        keys
    }

    /// Notes that two keys mean the same card, by merging their groups. The root that sorts first
    /// becomes the root of both.
    fn join(&mut self, one: &str, other: &str) {
        let mut roots = [self.root(one).to_owned(), self.root(other).to_owned()];
        roots.sort();
        let [earlier, later] = roots;
        if earlier != later {
            self.parents.insert(later, earlier);
        }
    }
}

/// The first `digits` hexadecimal digits of a hash of `text`.
fn digest(text: &str, digits: usize) -> String {
    blake3::hash(text.as_bytes()).to_hex()[..digits].into()
}

/// The runs of ASCII letters and digits in `text`, in lower case.
fn lowercase_words(text: &str) -> Vec<String> {
    text.split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(str::to_ascii_lowercase)
        .collect()
}

/// The words of a name that outlast an update of the driver, in lower case.
///
/// "(R)" and "(TM)" are left out, and so is each word or parenthesis that holds a version.
/// "Radeon(TM) RX 6800 (navi21, LLVM 15.0.6)" gives `radeon`, `rx` and `6800`.
fn lasting_words(name: &str) -> Vec<String> {
    // First drop whole parentheses, and then single words.
    let mut kept = String::new();
    let mut rest = name;
    while let Some((before, from_inside)) = rest.split_once('(') {
        let (inside, after) = from_inside.split_once(')').unwrap_or((from_inside, ""));
        let is_trademark = matches!(inside.to_lowercase().as_str(), "r" | "tm");
        kept.push_str(before);
        kept.push(' ');
        if !is_trademark && !has_version(inside) {
            kept.push_str(inside);
            kept.push(' ');
        }
        rest = after;
    }
    kept.push_str(rest);

    kept.split_whitespace().filter(|word| !has_version(word)).flat_map(lowercase_words).collect()
}

/// Whether `text` has a dot between two digits.
fn has_version(text: &str) -> bool {
    text.as_bytes().windows(3).any(|bytes| matches!(bytes, [b'0'..=b'9', b'.', b'0'..=b'9']))
}

/// A platform's name for an id, such as `nvidia-cuda`. A long name becomes its first word and the
/// initials of the rest, such as `amd-app`.
fn short_platform(name: &str) -> String {
    let words = lasting_words(name);
    let Some((first, rest)) = words.split_first() else { return "platform".into() };
    let whole = words.join("-");
    if whole.len() <= MAX_PLATFORM_LEN {
        return whole;
    }

    let initials: String = rest.iter().take(PLATFORM_INITIALS).map(|word| &word[..1]).collect();
    let abbreviation = format!("{first:.PLATFORM_FIRST_WORD_LEN$}-{initials}");
    abbreviation.trim_end_matches('-').into()
}

/// A device's name for an id, such as `radeon-rx-6800`. A long name is cut, and ends in a hash of
/// the whole name, so that names which start alike stay distinct.
fn short_name(name: &str) -> String {
    let whole = lasting_words(name).join("-");
    if whole.is_empty() {
        return "device".into();
    }
    if whole.len() <= MAX_NAME_LEN {
        return whole;
    }
    let start = whole[..CUT_NAME_LEN].trim_end_matches('-');
    format!("{start}-{}", digest(&whole, NAME_DIGITS))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn device(platform: &str, name: &str, uuid: Option<&str>, address: Option<&str>) -> DeviceInfo {
        let mut device = DeviceInfo::default();
        device.platform = platform.into();
        device.name = name.into();
        device.uuid = uuid.map(Into::into);
        device.pci_address = address.map(Into::into);
        device
    }

    /// How many different cards these devices are.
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

    /// A device and the index of its driver. Several of them often share names, UUIDs or addresses.
    fn any_device() -> impl Strategy<Value = (usize, DeviceInfo)> {
        let uuids = prop::option::of("[ab]");
        let addresses = prop::option::of("[xy]");
        let parts = (0..2usize, "P|.{0,60}", "N|N 0|.{0,200}", uuids, addresses);
        parts.prop_map(|(driver, platform, name, uuid, address)| {
            (driver, device(&platform, &name, uuid.as_deref(), address.as_deref()))
        })
    }

    proptest! {
        #[test]
        fn ids_are_distinct_short_and_safe_in_a_shell(
            devices in prop::collection::vec(any_device(), 1..10),
        ) {
            let devices: Vec<_> = devices.iter().map(|(driver, info)| (*driver, info)).collect();
            let identities = identify(&devices);
            let ids: HashSet<_> = identities.iter().map(|identity| identity.id.as_str()).collect();
            prop_assert_eq!(ids.len(), devices.len());

            let is_safe = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.');
            for id in ids {
                prop_assert!(id.len() <= 50 && !id.starts_with('-'), "{}", id);
                prop_assert!(id.bytes().all(is_safe), "{}", id);
            }
        }

        #[test]
        fn the_order_of_cards_changes_no_identity(
            order in Just((0..6usize).collect::<Vec<_>>()).prop_shuffle(),
        ) {
            let devices = [
                device("P", "N", Some("a"), None),
                device("P", "N", Some("b"), None),
                device("P", "N", None, Some("x")),
                device("P", "N", None, Some("y")),
                device("P", "M", None, None),
                device("P", "N", None, None),
            ];
            let in_order: Vec<_> = devices.iter().map(|device| (0, device)).collect();
            let shuffled: Vec<_> = order.iter().map(|&index| in_order[index]).collect();

            let before = identify(&in_order);
            let expected: Vec<_> = order.iter().map(|&index| before[index].clone()).collect();
            prop_assert_eq!(identify(&shuffled), expected);
        }
    }
}
