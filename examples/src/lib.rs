//! Small pieces of work for a device, each with the CPU code that an application falls back on.
//!
//! The programs in `src/bin/` run them: `tour`, `editor` and `sgemm`.

pub mod blur;
pub mod editor;
pub mod graph;
pub mod matrix;
pub mod reduction;
