//! libgpuhost, a thin layer over the public interface of `gpuhost`.
//!
//! `include/gpuhost.h` is generated from these items and their documentation, so they have their C
//! names. Its opening comment is the contract that makes each `unsafe` function safe to call.

#![allow(unsafe_code, unsafe_op_in_unsafe_fn, non_camel_case_types)]
#![allow(clippy::missing_safety_doc, clippy::undocumented_unsafe_blocks)]

mod boundary;
pub mod buffers;
pub mod builds;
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
pub mod run;
pub mod state;
pub mod streams;
pub mod tasks;
pub mod types;
pub mod wake;
