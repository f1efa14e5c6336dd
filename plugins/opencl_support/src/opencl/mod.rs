//! Every call into OpenCL.
//!
//! Only OpenCL 1.2 calls are used, except to load SPIR-V. Most calls go through `cl3`, because the
//! wrappers of `opencl3` panic on a failed release, an odd reply or a bad argument.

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
pub use self::loading::{load, load_loader, refuse_untrusted_loader};

/// Reads a driver's reply as a string, up to its first NUL.
fn text(bytes: &[u8]) -> String {
    let before_nul = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(before_nul).into_owned()
}

/// Reads a driver's reply as a number of 64 or 32 bits. A reply of any other size gives zero.
fn number(bytes: &[u8]) -> u64 {
    if let Ok(wide) = bytes.try_into() {
        u64::from_ne_bytes(wide)
    } else if let Ok(narrow) = bytes.try_into() {
        u32::from_ne_bytes(narrow).into()
    } else {
        0
    }
}

/// Reads a driver's reply as an array of `size_t`.
fn sizes(bytes: &[u8]) -> Vec<usize> {
    bytes.chunks_exact(size_of::<usize>()).map(|each| number(each) as usize).collect()
}
