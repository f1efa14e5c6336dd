//! The resource pool: named semaphores shared by all of a user's processes, with no daemon.
//!
//! Every request is an entry in one [table](table). Each process that changes the table also runs
//! the pure [granting function](policy::grant), and wakes the waiters that it has served.
//!
//! A request is a *waiter* until it is *served*, which means that it is granted its permits. From
//! then on it is a *holder*. Its process keeps a lock on the byte of its ticket, which shows that
//! it is alive. A *sweep* removes the entries of dead processes, and is part of every change.
//!
//! If the shared table cannot be used, a host falls back on a *private* one, which other processes
//! do not see.

mod policy;
mod table;

use std::io;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use gpuhost_plugin_api::{Error, ErrorKind, Phrase, Result, phrase};
use gpuhost_system::files::is_out_of_descriptors;
use gpuhost_system::identity::{now, table_id};
use gpuhost_system::{Inherited, LockFile, PrivateFile};

pub use self::policy::{Claim, Demand, Entry, Offer, Precedence, grant};
use self::table::{Changed, Table};

/// How long the table must have been left alone before waiters check that the holders are alive.
///
/// A process that dies wakes nobody, so waiters have to check. But every change of the table
/// removes the entries of dead processes, so a busy table needs no checks.
const CHECK_HOLDERS_AFTER: Duration = Duration::from_millis(20);
/// How long the table must have been left alone before a waiter reads all of it, which also removes
/// dead waiters.
const SWEEP_AFTER: Duration = Duration::from_millis(250);

/// One host's access to the pool.
pub struct Pool {
    folder: PathBuf,
    /// The path of the shared table, which is worked out at its first use.
    file: OnceLock<PathBuf>,
    /// Set once the shared table has proved unusable. The host never goes back to it.
    private: OnceLock<PrivateTable>,
}

/// A table for this host alone, which stands in for the shared one.
struct PrivateTable {
    file: io::Result<PrivateFile>,
    /// Why the shared table cannot be used.
    reason: Error,
}

/// Who must see a request.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    /// Only this host must see it, so a private table will do if the shared one cannot be used.
    Host,
    /// It keeps other processes out, so it is refused if they cannot see it.
    User,
}

impl Pool {
    pub fn new(folder: PathBuf) -> Self {
        Pool { folder, file: OnceLock::new(), private: OnceLock::new() }
    }

    /// Why leases are not shared with other processes, if they are not.
    pub fn trouble(&self) -> Option<&Error> {
        self.private.get().map(|private| &private.reason)
    }

    /// Adds `entry` to the table under a new ticket, and returns without waiting. The request is
    /// served at once if that is possible.
    ///
    /// `reach` says whether a private table will do for it.
    pub fn request(&self, entry: &Entry, reach: Reach) -> Result<PoolRequest> {
        self.with_table(reach, |table| {
            let ticket = table.take_ticket()?;
            let mut request = PoolRequest {
                table,
                ticket,
                granted: None,
                wakes: 0,
                holders: Vec::new(),
                removes_entry_on_drop: false,
            };
            request.update(|entries| {
                // An entry that has this ticket already was left by a dead process. The sweep has
                // spared it, because the ticket is now this request's own.
                entries.retain(|dead| dead.ticket != ticket);
                entries.push(Entry { ticket, since: now(), ..entry.clone() });
            })?;
            request.removes_entry_on_drop = true;
            Ok(request)
        })
    }

    /// Every living holder and waiter. This locks the table and sweeps it, by making an empty
    /// change.
    pub fn entries(&self) -> Result<Vec<Entry>> {
        self.with_table(Reach::Host, |table| Ok(table.change(None, |_| ())?.entries))
    }

    /// The living holders and waiters, for display. This takes no lock and makes no file. On any
    /// error it returns an empty list.
    pub fn glance(&self) -> Vec<Entry> {
        let opened = match self.private.get() {
            Some(PrivateTable { file: Ok(file), .. }) => file.open(),
            None if self.path().exists() => LockFile::open(self.path()),
            // There is no table yet, or the private one could not be made.
            _ => return Vec::new(),
        };
        opened.and_then(|file| Table::new(file).glance()).unwrap_or_default()
    }

    /// Runs `work` on the shared table, or on a private one if the shared one is unusable and
    /// `reach` allows it.
    ///
    /// Each call opens the file anew. A byte lock belongs to the open file, so requests that shared
    /// one would not see each other's locks.
    fn with_table<T>(&self, reach: Reach, work: impl Fn(Table) -> io::Result<T>) -> Result<T> {
        if let Some(private) = self.private.get() {
            return private.with_table(reach, work);
        }
        let cause = match LockFile::open(self.path()).and_then(|file| work(Table::new(file))) {
            Ok(result) => return Ok(result),
            Err(cause) => cause,
        };

        // A locked table and a lack of file descriptors are temporary. They are no reason to switch
        // to a private table, which would be for good.
        if cause.kind() == io::ErrorKind::TimedOut || is_out_of_descriptors(&cause) {
            return Err(table_error(cause));
        }
        if reach == Reach::User {
            return Err(not_exclusive(&self.unusable(&cause)));
        }
        let private = self.private.get_or_init(|| self.make_private_table(&cause));
        private.with_table(reach, work)
    }

    fn path(&self) -> &PathBuf {
        // The number is the table's format, which every release that shares the file must keep.
        self.file.get_or_init(|| self.folder.join(format!("table-1-{}", table_id())))
    }

    /// The error for a shared table that cannot be used.
    fn unusable(&self, cause: &io::Error) -> Error {
        Error::io(format_args!("keep leases in {}", self.folder.display()), cause)
    }

    /// Warns that the shared table cannot be used, and makes a private one.
    fn make_private_table(&self, cause: &io::Error) -> PrivateTable {
        let error = self.unusable(cause);
        tracing::warn!("{error}");
        let goes_on = phrase!(
            "fix.leases_unshared",
            "Work goes on, but other processes do not see this one's leases."
        );
        PrivateTable { file: PrivateFile::new(), reason: error.advised([goes_on, check_folder()]) }
    }
}

impl PrivateTable {
    /// Runs `work` on this table, unless other processes would have to see the request.
    fn with_table<T>(&self, reach: Reach, work: impl Fn(Table) -> io::Result<T>) -> Result<T> {
        if reach == Reach::User {
            return Err(not_exclusive(&self.reason));
        }
        let file =
            self.file.as_ref().map_err(|cause| Error::io("make a table of leases", cause))?;
        let opened = file.open().map_err(table_error)?;
        work(Table::new(opened)).map_err(table_error)
    }
}

fn check_folder() -> Phrase {
    phrase!("fix.check_folder", "Check the folder's owner, permissions and free space.")
}

/// The error for a request that other processes must see and cannot.
fn not_exclusive(why: &Error) -> Error {
    why.clone().about("other processes would not see the booking").advised([check_folder()])
}

/// The error for a failed operation on the table. The table is locked only for moments, so a
/// timeout means that the process with the lock is suspended. That becomes `Busy`, which waiters
/// retry.
fn table_error(cause: io::Error) -> Error {
    if cause.kind() != io::ErrorKind::TimedOut {
        return Error::io("use the table of leases", cause);
    }
    let message = phrase!("leases.locked", "a stopped process has the table of leases locked");
    let advice = phrase!("fix.resume_program", "Resume or end the program that was suspended.");
    Error::phrased(ErrorKind::Busy, message).advised([advice])
}

/// A place in the queue, and then the permits granted to it. Dropping it gives up either.
pub struct PoolRequest {
    table: Table,
    ticket: u64,
    /// The ids of the granted devices. `None` while the request waits.
    granted: Option<Vec<String>>,
    /// The ticket's count of wake-ups when this request last read the table.
    wakes: u32,
    /// The other tickets that held something when this request last read the table.
    holders: Vec<u64>,
    /// False until the entry is in the table, and again once a program has inherited the request.
    removes_entry_on_drop: bool,
}

impl PoolRequest {
    pub fn ticket(&self) -> u64 {
        self.ticket
    }

    /// The devices of the offers that were granted, once the request is served.
    pub fn granted(&self) -> Option<&[String]> {
        self.granted.as_deref()
    }

    /// Sleeps until the request may have been served, for at most `timeout`. Afterwards
    /// [`granted`](Self::granted) tells whether it has.
    pub fn wait(&mut self, timeout: Duration) -> Result<()> {
        let was_woken = self.table.sleep(self.ticket, self.wakes, timeout).map_err(table_error)?;
        let unswept_for = self.table.unswept_for().map_err(table_error)?;

        // A process that dies wakes nobody, so waiters must find its entry themselves. Any change
        // sweeps the table, so that is needed only if it has been left alone for a while. The
        // holders are checked soon, which is cheap, and everything else later.
        let must_look_again = was_woken
            || unswept_for > SWEEP_AFTER
            || (unswept_for > CHECK_HOLDERS_AFTER && self.has_a_holder_died());
        if must_look_again {
            // An empty change sweeps the table, serves whom it can, and reads the result.
            self.update(|_| ()).map_err(table_error)?;
        }
        Ok(())
    }

    fn has_a_holder_died(&self) -> bool {
        self.holders.iter().any(|&ticket| !self.table.is_alive(ticket))
    }

    /// Replaces what the request asks for, and keeps its place in the queue. Anything that it has
    /// been granted meanwhile is given back.
    pub fn revise(&mut self, demand: &Demand) -> Result<()> {
        let ticket = self.ticket;
        self.granted = None;
        let revise = |entries: &mut Vec<Entry>| {
            for entry in entries.iter_mut().filter(|entry| entry.ticket == ticket) {
                entry.demand = demand.clone();
                entry.held = false;
            }
        };
        self.update(revise).map_err(table_error)
    }

    /// Gives back one of the devices that were granted, and keeps the rest.
    pub fn give_back(&self, device: &str) {
        // If this fails, the device is still freed when the whole request is dropped.
        let _ = self.table.change(Some(self.ticket), |entries| {
            for entry in entries.iter_mut().filter(|entry| entry.ticket == self.ticket) {
                entry.demand.offers.retain(|offer| offer.device != device);
            }
        });
    }

    /// Lets `command`'s process inherit the open table file, and with it the lock that keeps this
    /// entry alive. The entry is not removed on drop, so the permits last until every process that
    /// has the file has ended.
    pub fn pass_to(mut self, command: &mut std::process::Command) -> Result<Inherited> {
        let inherited = self.table.file().pass_to(command).map_err(table_error)?;
        self.removes_entry_on_drop = false;
        Ok(inherited)
    }

    /// Applies `change` to the table, and then notes what this request needs to know until it next
    /// looks: whether it is granted, who else holds something, and how often it has been woken.
    fn update(&mut self, change: impl FnOnce(&mut Vec<Entry>)) -> io::Result<()> {
        let Changed { entries, own_wakes } = self.table.change(Some(self.ticket), change)?;
        let other_holders =
            entries.iter().filter(|entry| entry.held && entry.ticket != self.ticket);
        self.holders = other_holders.map(|entry| entry.ticket).collect();

        let Some(own) = entries.into_iter().find(|entry| entry.ticket == self.ticket) else {
            return Err(io::Error::other("it was damaged, and the request is lost"));
        };
        self.granted = if own.held {
            Some(own.demand.offers.into_iter().map(|offer| offer.device).collect())
        } else {
            None
        };
        self.wakes = own_wakes;
        Ok(())
    }
}

impl Drop for PoolRequest {
    /// Removes the request's entry, which lets the next waiters be served.
    fn drop(&mut self) {
        // If this fails, closing the file still frees the permits at the next sweep.
        if self.removes_entry_on_drop {
            let _ = self.table.change(Some(self.ticket), |entries| {
                entries.retain(|entry| entry.ticket != self.ticket)
            });
        }
    }
}
