//! The bytes with which info queries are answered.

pub mod adopted;
pub mod device;
pub mod platform;

use crate::Handle;

fn text(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    [bytes.as_ref(), &[0]].concat()
}

fn uint(value: impl Into<u32>) -> Vec<u8> {
    value.into().to_ne_bytes().into()
}

fn ulong(value: u64) -> Vec<u8> {
    value.to_ne_bytes().into()
}

fn size(value: usize) -> Vec<u8> {
    value.to_ne_bytes().into()
}

fn handle(value: Handle) -> Vec<u8> {
    size(value.expose_provenance())
}

/// Reads a reply that is one `size_t`.
pub fn as_size(bytes: &[u8]) -> usize {
    bytes.try_into().map_or(0, usize::from_ne_bytes)
}

/// Packs the number in a string such as "OpenCL 3.0 CUDA" as a `cl_version`; 1.2 if it has none.
fn numeric_version(version: &[u8]) -> Vec<u8> {
    let parse = |word: &str| {
        let (major, minor) = word.split_once('.')?;
        Some((major.parse::<u8>().ok()?, minor.parse::<u8>().ok()?))
    };
    let (major, minor) =
        String::from_utf8_lossy(version).split(' ').find_map(parse).unwrap_or((1, 2));
    uint(u32::from(major) << 22 | u32::from(minor) << 12)
}

/// One `cl_name_version`.
fn name_version(name: &str, version: &[u8]) -> Vec<u8> {
    let mut entry = numeric_version(version);
    entry.extend(name.bytes().take(63));
    entry.resize(68, 0);
    entry
}
