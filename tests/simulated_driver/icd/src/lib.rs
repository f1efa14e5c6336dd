//! The simulated driver's library: an OpenCL ICD that plays the scenario in the file beside it.
//!
//! Platforms and devices are this library's own objects. Every other object is PoCL's, *adopted*:
//! its first word, which `cl_khr_icd` reserves for the dispatch table, is pointed at ours. Calls on
//! it then come here first, while handles in wait lists, kernel arguments and callbacks need no
//! translation.
//!
//! Each function in `entries` passes the `gate`, which keeps the journal and plays the faults.

mod answers;
mod driver;
mod entries;
mod gate;
mod lifecycle;
mod mishaps;
mod objects;
mod ordering;
mod pocl;
mod raw;
mod visibility;

/// A value, or an OpenCL error code.
type Outcome<T = ()> = Result<T, opencl_sys::cl_int>;

/// Any OpenCL object.
type Handle = *mut std::ffi::c_void;

/// Reports a fault in the test's own set-up, for which OpenCL has no channel.
fn complain(problem: impl std::fmt::Display) {
    use std::io::Write;
    // `eprintln!` would panic, and so abort, when the stream is closed.
    let _ = writeln!(std::io::stderr(), "simulated driver: {problem}");
}
