//! The resource pool: named semaphores shared by all of a user's processes, with no daemon.
//!
//! Every request is an entry in one [table](table). Whoever changes the table runs the pure
//! [granting function](policy::grant) and wakes those it served.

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
use self::table::Table;

/// A process that dies wakes nobody, but every change of the table removes the dead. So waiters
/// check on the holders only once it has been left alone for this long.
const QUIET: Duration = Duration::from_millis(20);
/// After this long one of them reads the whole table, which also finds dead waiters.
const SWEEP: Duration = Duration::from_millis(250);

pub struct Pool {
    folder: PathBuf,
    file: OnceLock<PathBuf>,
    /// A table for this host alone, and why the shared one cannot be used.
    private: OnceLock<(io::Result<PrivateFile>, Error)>,
}

/// Who must see a request.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    /// Without the shared table, this host's own will do.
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
        self.private.get().map(|(_, why)| why)
    }

    /// Joins the queue, and is served at once if that is possible.
    pub fn request(&self, entry: &Entry, reach: Reach) -> Result<PoolRequest> {
        self.with_table(reach, |table| {
            let ticket = table.take_ticket()?;
            let (granted, wakes, holders, must_leave) = Default::default();
            let mut request = PoolRequest { table, ticket, granted, wakes, holders, must_leave };
            request.update(|entries| {
                // The ticket is free, so an entry that has it is a dead one's.
                entries.retain(|dead| dead.ticket != ticket);
                entries.push(Entry { ticket, since: now(), ..entry.clone() });
            })?;
            request.must_leave = true;
            Ok(request)
        })
    }

    /// Every living holder and waiter.
    pub fn entries(&self) -> Result<Vec<Entry>> {
        self.with_table(Reach::Host, |table| table.change(None, |_| ()).map(|(entries, _)| entries))
    }

    /// The same for display: it takes no lock, makes no file, and on any trouble finds nobody.
    pub fn glance(&self) -> Vec<Entry> {
        let file = match self.private.get() {
            Some((memory, _)) => memory.as_ref().ok().map(PrivateFile::open),
            None => self.path().exists().then(|| LockFile::open(self.path())),
        };
        file.and_then(|file| Table::new(file.ok()?).glance().ok()).unwrap_or_default()
    }

    /// Each request opens the file anew, since a lock belongs to the open file.
    fn with_table<T>(&self, reach: Reach, work: impl Fn(Table) -> io::Result<T>) -> Result<T> {
        let (memory, why) = match self.private.get() {
            Some(private) => private,
            None => match LockFile::open(self.path()).and_then(|file| work(Table::new(file))) {
                Err(cause)
                    if cause.kind() != io::ErrorKind::TimedOut
                        && !is_out_of_descriptors(&cause) =>
                {
                    if reach == Reach::User {
                        return Err(not_exclusive(&self.unusable(&cause)));
                    }
                    self.private.get_or_init(|| self.go_private(&cause))
                }
                result => return result.map_err(failed),
            },
        };
        if reach == Reach::User {
            return Err(not_exclusive(why));
        }
        let memory = memory.as_ref().map_err(|cause| Error::io("make a table of leases", cause))?;
        memory.open().and_then(|file| work(Table::new(file))).map_err(failed)
    }

    fn path(&self) -> &PathBuf {
        // The number is the table's format, which every release that shares the file must keep.
        self.file.get_or_init(|| self.folder.join(format!("table-1-{}", table_id())))
    }

    fn unusable(&self, cause: &io::Error) -> Error {
        Error::io(format_args!("keep leases in {}", self.folder.display()), cause)
    }

    fn go_private(&self, cause: &io::Error) -> (io::Result<PrivateFile>, Error) {
        let error = self.unusable(cause);
        tracing::warn!("{error}");
        let goes_on = phrase!(
            "fix.leases_unshared",
            "Work goes on, but other processes do not see this one's leases."
        );
        (PrivateFile::new(), error.advised([goes_on, check_folder()]))
    }
}

fn check_folder() -> Phrase {
    phrase!("fix.check_folder", "Check the folder's owner, permissions and free space.")
}

fn not_exclusive(why: &Error) -> Error {
    why.clone().about("other processes would not see the booking").advised([check_folder()])
}

fn failed(cause: io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::TimedOut => Error::phrased(
            ErrorKind::Busy,
            phrase!("leases.locked", "a stopped process has the table of leases locked"),
        )
        .advised([phrase!("fix.resume_program", "Resume or end the program that was suspended.")]),
        _ => Error::io("use the table of leases", cause),
    }
}

/// A place in the queue, and then the permits granted to it. Dropping it gives up either.
pub struct PoolRequest {
    table: Table,
    ticket: u64,
    granted: Option<Vec<String>>,
    /// How often it had been woken when it last looked.
    wakes: u32,
    /// The tickets that held something when this waiter last looked.
    holders: Vec<u64>,
    /// Whether dropping it removes its entry.
    must_leave: bool,
}

impl PoolRequest {
    pub fn ticket(&self) -> u64 {
        self.ticket
    }

    /// The devices of the offers that were granted, once the request is served.
    pub fn granted(&self) -> Option<&[String]> {
        self.granted.as_deref()
    }

    /// Sleeps until the request may have been served, for at most `timeout`.
    pub fn wait(&mut self, timeout: Duration) -> Result<()> {
        let woken = self.table.sleep(self.ticket, self.wakes, timeout).map_err(failed)?;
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
    pub fn pass_to(mut self, command: &mut std::process::Command) -> Result<Inherited> {
        let inherited = self.table.file().pass_to(command).map_err(failed)?;
        self.must_leave = false;
        Ok(inherited)
    }

    fn update(&mut self, change: impl FnOnce(&mut Vec<Entry>)) -> io::Result<()> {
        let (entries, wakes) = self.table.change(Some(self.ticket), change)?;
        let others = entries.iter().filter(|entry| entry.held && entry.ticket != self.ticket);
        self.holders = others.map(|entry| entry.ticket).collect();
        let own = entries.into_iter().find(|entry| entry.ticket == self.ticket);
        let own = own.ok_or_else(|| io::Error::other("it was damaged, and the request is lost"))?;
        self.granted =
            own.held.then(|| own.demand.offers.into_iter().map(|offer| offer.device).collect());
        self.wakes = wakes;
        Ok(())
    }
}

impl Drop for PoolRequest {
    fn drop(&mut self) {
        // If this fails, closing the file still frees the permits at the next sweep.
        if self.must_leave {
            let _ = self.table.change(Some(self.ticket), |entries| {
                entries.retain(|entry| entry.ticket != self.ticket)
            });
        }
    }
}
