//! Linux.

mod draft;

pub use draft::Draft;
