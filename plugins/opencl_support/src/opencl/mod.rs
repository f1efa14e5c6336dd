//! Every call into OpenCL.
//!
//! Only OpenCL 1.2 calls are used, but for SPIR-V. Most go through `cl3` rather than the wrappers of `opencl3`,
//! which panic on a failed release, an odd reply or a bad argument.

#![allow(unsafe_code)]

mod codes;
mod context;
mod device;
mod events;
mod formats;
mod grid;
mod handle;
mod known_answer;
mod launch;
mod listing;
mod loading;
mod memory;
#[cfg(windows)]
mod one_driver;
mod pinned;
mod program;
mod properties;
mod signature;
mod transfers;
mod types;

pub use self::device::{find, open};
pub use self::known_answer::verify_device;
pub use self::listing::list;
pub use self::loading::{load, load_loader};

/// A driver's string, up to its first NUL.
fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

/// A driver's number, whatever width it chose; zero for a reply of any other size.
fn number(bytes: &[u8]) -> u64 {
    let narrow = || bytes.try_into().map_or(0, u32::from_ne_bytes).into();
    bytes.try_into().map_or_else(|_| narrow(), u64::from_ne_bytes)
}

/// A driver's array of `size_t`.
fn sizes(bytes: &[u8]) -> Vec<usize> {
    bytes.chunks_exact(size_of::<usize>()).map(|each| number(each) as usize).collect()
}
