//! Leases between threads, applications and processes, on simulated GPUs.

#![allow(clippy::unwrap_used)]
#![cfg_attr(windows, allow(unused, reason = "some helpers serve only tests that need Linux"))]

mod all_devices;
mod bookings;
mod crowd;
mod exec;
mod saving;
mod scene;
mod several;
mod table;
mod waiting;
