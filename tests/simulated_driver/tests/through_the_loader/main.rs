//! Tests of the simulated driver through the system's OpenCL loader, each in a child process.
#![allow(unsafe_code)]

mod faults;
mod listing;
mod machine;
mod session;
mod work;
