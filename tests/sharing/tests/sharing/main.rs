//! Leases between threads, applications and processes, on simulated GPUs.

#![allow(clippy::unwrap_used)]

mod all_devices;
mod bookings;
mod crowd;
mod exec;
mod saving;
mod scene;
mod several;
mod table;
mod waiting;
