//! The resource pool: named semaphores shared by all of a user's processes, with no daemon.
//!
//! Every request is an entry in one [table](table). Whoever changes the table runs the pure
//! [granting function](policy::grant) and wakes those it served.

mod policy;
mod system;
mod table;

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use gpuhost_plugin_api::{Error, ErrorKind, Result};

pub use self::policy::{Claim, Demand, Entry, Offer, Standing};
pub use self::system::{now, unique};
use self::table::Table;

/// A process that dies wakes nobody, but every change of the table removes the dead. So waiters
/// check on the holders only once it has been left alone for this long.
const QUIET: Duration = Duration::from_millis(20);
/// After this long one of them reads the whole table, which also finds dead waiters.
const SWEEP: Duration = Duration::from_millis(250);

pub struct Pool {
    folder: PathBuf,
    file: OnceLock<PathBuf>,
    /// A table in memory for this host alone, and why the shared one cannot be used.
    private: OnceLock<(io::Result<OwnedFd>, Error)>,
}

impl Pool {
    pub fn new(folder: PathBuf) -> Self {
        Pool { folder, file: OnceLock::new(), private: OnceLock::new() }
    }

    /// Why leases are not shared with other processes, if they are not.
    pub fn trouble(&self) -> Option<&Error> {
        self.private.get().map(|(_, why)| why)
    }

    /// Joins the queue, and is served at once if that is possible.
    pub fn request(&self, application: &str, standing: Standing, demand: &Demand) -> Result<Place> {
        self.with_table(|table| {
            let ticket = table.enlist()?;
            let (pid, since) = (std::process::id(), now());
            let entry = Entry {
                ticket,
                pid,
                application: application.into(),
                since,
                standing,
                demand: demand.clone(),
                held: false,
                extra: Vec::new(),
            };
            let mut place = Place {
                table,
                ticket,
                granted: None,
                rung: 0,
                holders: Vec::new(),
                must_leave: false,
            };
            place.update(|entries| {
                // The ticket is free, so an entry that has it is a dead one's.
                entries.retain(|dead| dead.ticket != ticket);
                entries.push(entry);
            })?;
            place.must_leave = true;
            Ok(place)
        })
    }

    /// Every living holder and waiter.
    pub fn entries(&self) -> Result<Vec<Entry>> {
        self.with_table(|table| table.change(None, |_| ()).map(|(entries, _)| entries))
    }

    fn with_table<T>(&self, work: impl Fn(Table) -> io::Result<T>) -> Result<T> {
        if self.private.get().is_none() {
            match self.open_shared().and_then(|file| work(Table::new(file))) {
                Err(cause)
                    if cause.kind() != io::ErrorKind::TimedOut
                        && !system::is_out_of_descriptors(&cause) =>
                {
                    self.go_private(&cause)
                }
                result => return result.map_err(failed),
            }
        }
        let Some((Ok(memory), _)) = self.private.get() else {
            return Err(failed(io::Error::other("it has no memory file")));
        };
        let file = File::options()
            .read(true)
            .write(true)
            .open(format!("/proc/self/fd/{}", memory.as_raw_fd()));
        file.and_then(|file| work(Table::new(file))).map_err(failed)
    }

    /// Each request has a file description of its own, which carries its lock.
    fn open_shared(&self) -> io::Result<File> {
        // The number is the table's format, which every release that shares the file must keep.
        let path = self
            .file
            .get_or_init(|| self.folder.join(format!("table-1-{}", crate::account::boot_id())));
        let open = |create| system::open_private(path, create);
        let me = crate::account::user();
        let foreign = || io::Error::other("it belongs to another user");
        let file = open(false).or_else(|_| {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
            if fs::symlink_metadata(&self.folder)?.uid() == me {
                open(true)
            } else {
                Err(foreign())
            }
        })?;
        if file.metadata()?.uid() == me { Ok(file) } else { Err(foreign()) }
    }

    fn go_private(&self, cause: &io::Error) {
        self.private.get_or_init(|| {
            let error = Error::io(format_args!("keep leases in {}", self.folder.display()), cause);
            tracing::warn!("{error}");
            let advice = "Work goes on, but other processes do not see this one's leases. Check the folder's owner, permissions and free space.";
            (system::memory_file(), error.with_advice(advice))
        });
    }
}

fn failed(cause: io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::TimedOut => {
            Error::new(ErrorKind::Busy, "a stopped process has the table of leases locked")
                .with_advice("Resume or end the program that was suspended.")
        }
        _ => Error::io("use the table of leases", cause),
    }
}

/// A place in the queue, and then the permits granted to it. Dropping it gives up either.
pub struct Place {
    table: Table,
    ticket: u64,
    granted: Option<Vec<String>>,
    rung: u32,
    /// The tickets that held something when this waiter last looked.
    holders: Vec<u64>,
    /// Whether dropping it removes its entry.
    must_leave: bool,
}

impl Place {
    pub fn ticket(&self) -> u64 {
        self.ticket
    }

    /// The devices of the offers that were granted, once the request is served.
    pub fn granted(&self) -> Option<&[String]> {
        self.granted.as_deref()
    }

    /// Sleeps until the request may have been served, for at most `patience`.
    pub fn wait(&mut self, patience: Duration) -> Result<()> {
        let woken = self.table.sleep(self.ticket, self.rung, patience).map_err(failed)?;
        let unswept = self.table.unswept_for().map_err(failed)?;
        let is_stale = woken
            || unswept > SWEEP
            || (unswept > QUIET && !self.holders.iter().all(|&it| self.table.is_alive(it)));
        if is_stale { self.update(|_| ()).map_err(failed) } else { Ok(()) }
    }

    /// Asks for something else, giving back what was granted and keeping the place in the queue.
    pub fn revise(&mut self, demand: &Demand) -> Result<()> {
        let ticket = self.ticket;
        self.granted = None;
        let revise = |entries: &mut Vec<Entry>| {
            entries
                .iter_mut()
                .filter(|entry| entry.ticket == ticket)
                .for_each(|entry| (entry.demand, entry.held) = (demand.clone(), false));
        };
        self.update(revise).map_err(failed)
    }

    /// Gives back one of the devices that were granted, and keeps the rest.
    pub fn give_back(&self, device: &str) {
        let _ = self.table.change(Some(self.ticket), |entries| {
            let own = entries.iter_mut().filter(|entry| entry.ticket == self.ticket);
            own.for_each(|entry| entry.demand.offers.retain(|offer| offer.device != device));
        });
    }

    /// Has `command`'s process hold the permits too. They then last until every holder has ended.
    pub fn bequeath(mut self, command: &mut std::process::Command) -> Result<()> {
        system::pass_on(self.table.file(), command).map_err(failed)?;
        self.must_leave = false;
        Ok(())
    }

    fn update(&mut self, change: impl FnOnce(&mut Vec<Entry>)) -> io::Result<()> {
        let (entries, rung) = self.table.change(Some(self.ticket), change)?;
        let others = entries.iter().filter(|entry| entry.held && entry.ticket != self.ticket);
        self.holders = others.map(|entry| entry.ticket).collect();
        let own = entries.into_iter().find(|entry| entry.ticket == self.ticket);
        let own = own.ok_or_else(|| io::Error::other("it was damaged, and the request is lost"))?;
        self.granted =
            own.held.then(|| own.demand.offers.into_iter().map(|offer| offer.device).collect());
        self.rung = rung;
        Ok(())
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        // If this fails, closing the file still frees the permits at the next sweep.
        if self.must_leave {
            let _ = self
                .table
                .change(None, |entries| entries.retain(|entry| entry.ticket != self.ticket));
        }
    }
}
