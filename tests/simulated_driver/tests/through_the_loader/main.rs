//! Tests of the simulated driver through the system's OpenCL loader, each in a child process.
#![allow(unsafe_code)]
// On Windows no variable keeps the loader to one folder of drivers.
#![cfg(unix)]

mod faults;
mod listing;
mod machine;
mod ordering;
mod session;
mod work;
