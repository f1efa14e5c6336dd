//! Leases across processes: who has them, and handing one to another program.

use std::process::Command;
use std::time::Duration;

use gpuhost_plugin_api::wire::Booking;
use gpuhost_plugin_api::{DeviceId, Priority, Request, Result};
use gpuhost_system::identity::now;

use super::Host;
use crate::leases::{Loan, PROGRAM, booking_of, resources_of};
use crate::pool::Entry;
use crate::text::clean;

/// The most characters of an application's or a program's name that are shown.
const MAX_NAME_LENGTH: usize = 64;

/// A request, by any of the user's processes, that holds a lease or waits for one.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct LeaseStatus {
    /// The process that made it.
    pub pid: u32,
    /// That process's application.
    pub application: String,
    /// The program that the lease is for, if it was asked for through [`Host::lend`].
    pub program: Option<String>,
    /// Whether it holds; otherwise it waits.
    pub held: bool,
    /// The devices that it holds, or would take.
    pub devices: Vec<DeviceId>,
    /// Whether it books whole cards.
    pub whole_card: bool,
    /// The memory that it books on each.
    pub memory_bytes: Option<u64>,
    /// The registered resources that it takes, with their amounts.
    pub resources: Vec<(String, u64)>,
    /// Its place among waiters.
    pub priority: Priority,
    /// For how long it has held or waited.
    pub duration: Duration,
}

impl LeaseStatus {
    /// The name to show for the request: that of the program, or else that of the application.
    pub fn name(&self) -> &str {
        self.program.as_ref().unwrap_or(&self.application)
    }
}

impl Host {
    /// The holders, then the waiters, in all of the user's processes, each the oldest first.
    ///
    /// ```no_run
    /// # let host = gpuhost::Host::start("photo-lab")?;
    /// for lease in host.leases()? {
    ///     let verb = if lease.held { "holds" } else { "waits for" };
    ///     println!("{} {verb} {:?}", lease.name(), lease.devices);
    /// }
    /// # Ok::<(), gpuhost::Error>(())
    /// ```
    pub fn leases(&self) -> Result<Vec<LeaseStatus>> {
        self.core().leases.pool.entries().map(statuses)
    }

    /// As [`Host::leases`], for a thread that must not block, such as a user interface's. It waits
    /// for no other process, and is empty if the table of leases cannot be read.
    pub fn leases_without_waiting(&self) -> Vec<LeaseStatus> {
        statuses(self.core().leases.pool.glance())
    }

    /// Takes a lease for the program that `command` will run.
    ///
    /// If the card's vendor has a variable that hides cards, the program sees that card alone. On
    /// Linux it also sees that driver alone. `GPUHOST_DEVICE` holds the device's id.
    ///
    /// The lease lasts until the loan and `command` are dropped and every process that inherits it
    /// has ended. On Windows, any process that starts while the loan is kept inherits it.
    ///
    /// If software is chosen or acceleration is off, there is no lease, and the cards are hidden in
    /// the same way.
    ///
    /// ```no_run
    /// # let host = gpuhost::Host::start("photo-lab")?;
    /// let mut command = std::process::Command::new("render");
    /// let loan = host.lend(&mut command, gpuhost::Request::any().whole_card())?;
    /// println!("rendering on {}", loan.device());
    /// command.status()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn lend(&self, command: &mut Command, request: Request) -> Result<Loan> {
        self.core().leases.hand_over(&request, command)
    }

    /// As [`Host::lend`], and returns the device. On Windows a `Command` cannot hold a lease, so
    /// this process keeps it until it ends: a portable program calls `lend`.
    #[deprecated(since = "1.2.0", note = "use `lend`, which gives the lease back on every system")]
    pub fn lend_to(&self, command: &mut Command, request: Request) -> Result<DeviceId> {
        self.lend(command, request).map(Loan::keep)
    }
}

/// The pool's entries in the order of [`Host::leases`].
fn statuses(mut entries: Vec<Entry>) -> Vec<LeaseStatus> {
    entries.sort_by_key(|entry| (!entry.held, entry.since));
    entries.iter().map(status_of).collect()
}

/// Describes an entry of the pool's table for people. Another process wrote the entry, so its names
/// are cleaned of control characters and shortened before they are shown.
fn status_of(entry: &Entry) -> LeaseStatus {
    // The table's format is frozen, so the program's name is among the entry's extra values.
    let program = entry
        .extra
        .iter()
        .find(|(key, _)| key == PROGRAM)
        .map(|(_, name)| clean(&String::from_utf8_lossy(name), MAX_NAME_LENGTH));
    let booking = booking_of(entry);
    let memory_bytes = match booking {
        Booking::Memory(bytes) => Some(bytes),
        _ => None,
    };
    let priority =
        if entry.precedence.background { Priority::Background } else { Priority::Interactive };

    LeaseStatus {
        pid: entry.pid,
        application: clean(&entry.application, MAX_NAME_LENGTH),
        program,
        held: entry.held,
        devices: entry.demand.offers.iter().map(|offer| offer.device.as_str().into()).collect(),
        whole_card: booking == Booking::Whole,
        memory_bytes,
        resources: resources_of(entry),
        priority,
        duration: now().saturating_sub(entry.since),
    }
}
