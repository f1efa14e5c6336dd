//! Which devices a `CUDA_VISIBLE_DEVICES` mask leaves, and in which order.

use gpuhost_simulated_scenario::Device;

/// The indices of the devices that `mask` names. The list ends at the first entry that names no
/// device, several devices or one already named.
pub fn select(mask: &str, devices: &[Device]) -> Vec<usize> {
    let mut selected = Vec::new();
    for entry in mask.split(',') {
        match find(entry.trim(), devices) {
            Some(index) if !selected.contains(&index) => selected.push(index),
            _ => break,
        }
    }
    selected
}

fn find(entry: &str, devices: &[Device]) -> Option<usize> {
    let Some(uuid) = entry.strip_prefix("GPU-") else {
        return entry.parse().ok().filter(|index| *index < devices.len());
    };
    let prefix = uuid.replace('-', "").to_ascii_lowercase();
    let has_prefix = |uuid| format!("{:032x}", u128::from_be_bytes(uuid)).starts_with(&prefix);
    let mut found = (0..devices.len()).filter(|index| devices[*index].uuid.is_some_and(has_prefix));
    found.next().filter(|_| found.next().is_none())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mask_selects_by_index_or_uuid_until_its_first_bad_entry() {
        let devices = [0x0a, 0x0b, 0xcc].map(|byte| Device::gpu("Twin").uuid([byte; 16]));
        let cases: [(&str, &[usize]); 7] = [
            ("", &[]),
            ("-1", &[]),
            ("2,0", &[2, 0]),
            ("1,7,0", &[1]),
            ("GPU-0b0b0b0b-0b0b-0b0b-0b0b-0b0b0b0b0b0b", &[1]),
            ("GPU-cc,0", &[2, 0]),
            ("GPU-0", &[]),
        ];
        for (mask, expected) in cases {
            assert_eq!(select(mask, &devices), expected, "{mask:?}");
        }
    }
}
