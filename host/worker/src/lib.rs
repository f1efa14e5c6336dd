//! The small program in which vendor code runs, and what it shares with the host.
//!
//! A worker does one [`Task`](protocol::Task): it inspects a plugin, verifies a driver, or serves a
//! device. Tasks, reports and handles go over a socket. A device's commands go
//! through [shared memory](channel), so that queuing one costs no system call.
//!
//! Host and worker are always built together, so the protocol has no version.

mod builder;
pub mod channel;
pub mod library;
pub mod memory;
pub mod protocol;
mod rhythm;
mod schedule;
pub mod serve;
pub mod views;
