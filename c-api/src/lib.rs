//! libgpuhost, a thin layer over the public interface of `gpuhost`.
//!
//! `include/gpuhost.h` is generated from these items and their documentation, so the items have
//! their C names. The header's opening comment is the contract that makes each `unsafe` function
//! safe to call.
//!
//! Most functions have the same shape. They read their arguments with the helpers in `boundary`,
//! call the Rust library, and pass the result back through a helper in `results`. That helper turns
//! an error or a panic into a status, so nothing unwinds into C.

#![allow(unsafe_code, unsafe_op_in_unsafe_fn, non_camel_case_types)]
#![allow(clippy::missing_safety_doc, clippy::undocumented_unsafe_blocks)]

mod arena;
mod boundary;
pub mod buffers;
pub mod builds;
mod callback;
pub mod choices;
pub mod downloads;
pub mod error;
pub mod events;
pub mod host;
pub mod images;
pub mod jobs;
pub mod launches;
pub mod leases;
pub mod log;
pub mod pinned;
pub mod plugins;
pub mod programs;
pub mod properties;
pub mod requests;
mod results;
pub mod run;
pub mod state;
pub mod streams;
pub mod tasks;
pub mod types;
pub mod wake;
