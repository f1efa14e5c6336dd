//! The file that holds the pool's entries.
//!
//! Byte locks do the work of a daemon. Byte 0 guards the contents. Each entry's owner locks the
//! byte of its ticket, and the kernel drops that lock when the last process that holds it ends.
//!
//! The file has a *header*, and a *body* that is the serialised list of entries. A waiter is
//! *served* when it is granted its permits. Until then it sleeps on one of the header's *wake
//! words*, a counter that is raised to wake it. A *sweep* removes the entries of dead processes.

use std::io;
use std::time::{Duration, Instant};

use gpuhost_plugin_api::{Pod, Zeroable, bytemuck};
use gpuhost_system::identity::now;
use gpuhost_system::{Deadline, LockFile};

use super::policy::{Entry, grant};

/// How many words the header has for waiters to sleep on.
const WAKE_WORDS: usize = 128;
/// The byte whose lock guards the table's contents. No ticket has this number.
const CONTENTS_LOCK: u64 = 0;
/// Tickets wrap around here, so that each stays a valid offset for a byte lock.
const TICKET_LIMIT: u64 = 1 << 62;

/// How long to wait for the lock on the contents.
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);
/// For this long a wait for that lock only yields. After that it sleeps.
const LOCK_YIELD_TIME: Duration = Duration::from_micros(100);
const LONGEST_LOCK_SLEEP: Duration = Duration::from_millis(2);

/// A header that gives a longer body is taken to be damaged.
const MAX_BODY_LEN: u64 = 64 << 20;
/// A header whose body ends past this offset is taken to be damaged.
const MAX_BODY_END: u64 = 4 * MAX_BODY_LEN;
/// How many bytes the first read takes. That is the whole of a small table.
const FIRST_READ_LEN: usize = 4096;

/// The start of the file. It says where the *body* is, which is the serialised list of entries.
///
/// A new body is written clear of the current one, and only then is the header changed. So a
/// process that is killed at any moment leaves a whole table.
#[derive(Clone, Copy, Pod, Zeroable)]
#[bytemuck(crate = "bytemuck")]
#[repr(C)]
struct Header {
    /// Each word counts how often the tickets that map to it were served. A waiter sleeps on the
    /// word of its own ticket, so serving one waiter does not wake them all.
    wakes: [u32; WAKE_WORDS],
    /// When the entries of dead processes were last removed, in microseconds on the machine's
    /// monotonic clock.
    swept: u64,
    last_ticket: u64,
    body_offset: u64,
    body_len: u64,
}

const HEADER_LEN: u64 = size_of::<Header>() as u64;

impl Header {
    /// Where to write a new body of `len` bytes: before the current body if it fits there, and
    /// otherwise after it.
    ///
    /// The current body is never overwritten, so the table stays whole if this process is killed
    /// before it has updated the header.
    fn offset_for_new_body(&self, len: u64) -> u64 {
        let current_end = self.body_offset.saturating_add(self.body_len);
        let fits_before = HEADER_LEN + len <= self.body_offset;
        // A damaged header may point anywhere, and writing after that would make a huge file.
        let is_damaged = current_end > MAX_BODY_END;
        if fits_before || is_damaged { HEADER_LEN } else { current_end.max(HEADER_LEN) }
    }
}

/// One open file of the table. The byte locks that it takes belong to it alone.
pub struct Table {
    file: LockFile,
}

/// The table as a change has left it.
pub struct Changed {
    pub entries: Vec<Entry>,
    /// The count of wake-ups of the caller's own ticket, for [`Table::sleep`].
    pub own_wakes: u32,
}

/// Holds the lock on the table's contents until it is dropped.
struct Guard<'a>(&'a LockFile);

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        self.0.unlock(CONTENTS_LOCK);
    }
}

impl Table {
    pub fn new(file: LockFile) -> Self {
        Table { file }
    }

    pub fn file(&self) -> &LockFile {
        &self.file
    }

    /// Takes a ticket that no living process has, by locking the first free byte after that of the
    /// last ticket. The lock, and so the ticket, is kept until the file is closed.
    pub fn take_ticket(&self) -> io::Result<u64> {
        let mut ticket = self.header()?.last_ticket % TICKET_LIMIT + 1;
        while !self.file.try_lock(ticket)? {
            ticket += 1;
        }
        Ok(ticket)
    }

    /// Whether another open file, in any process, still holds this ticket. This needs no lock on
    /// the table.
    pub fn is_alive(&self, ticket: u64) -> bool {
        self.file.is_locked(ticket)
    }

    /// The living entries, read without the lock. One change during the read does no harm, since it
    /// writes its body elsewhere. A second may overwrite what is being read, and garble the result.
    pub fn glance(&self) -> io::Result<Vec<Entry>> {
        let (_, body) = self.contents()?;
        Ok(self.living_entries(&body, None))
    }

    /// Removes the entries of dead processes, applies `change`, and then serves and wakes every
    /// waiter that can be served.
    ///
    /// `own` is the ticket that this file holds, if any. A file cannot see its own locks, so that
    /// ticket's entry would otherwise look dead.
    pub fn change(
        &self,
        own: Option<u64>,
        change: impl FnOnce(&mut Vec<Entry>),
    ) -> io::Result<Changed> {
        let guard = self.lock()?;
        let (mut header, old_body) = self.contents()?;
        let mut entries = self.living_entries(&old_body, own);
        change(&mut entries);

        let now = now();
        let mut to_wake = grant(&mut entries, now);
        // The caller is awake already.
        to_wake.retain(|&ticket| Some(ticket) != own);

        // Write the body first. It takes effect only when the header is written, below.
        let new_body = postcard::to_stdvec(&entries).map_err(io::Error::other)?;
        if new_body != old_body {
            let len = new_body.len() as u64;
            header.body_offset = header.offset_for_new_body(len);
            header.body_len = len;
            self.file.write_at(&new_body, header.body_offset)?;
        }

        header.last_ticket = header.last_ticket.max(own.unwrap_or(0));
        header.swept = now.as_micros() as u64;
        for &ticket in &to_wake {
            let wakes = &mut header.wakes[wake_word(ticket)];
            *wakes = wakes.wrapping_add(1);
        }
        self.file.write_at(bytemuck::bytes_of(&header), 0)?;
        drop(guard);

        for ticket in to_wake {
            self.file.wake(wake_word(ticket));
        }
        let own_wakes = own.map_or(0, |ticket| header.wakes[wake_word(ticket)]);
        Ok(Changed { entries, own_wakes })
    }

    /// How long ago any process last removed the entries of dead processes.
    pub fn unswept_for(&self) -> io::Result<Duration> {
        let swept_at = Duration::from_micros(self.header()?.swept);
        Ok(swept_at.abs_diff(now()))
    }

    /// Sleeps for at most `timeout`, and returns whether `ticket` may have been served. `wakes` is
    /// the value of its wake word when the caller last read the table. If the word has changed
    /// since, this returns at once, so that no wake-up is missed.
    pub fn sleep(&self, ticket: u64, wakes: u32, timeout: Duration) -> io::Result<bool> {
        self.file.wait(wake_word(ticket), wakes, timeout)
    }

    /// Reads the header. That of a new, empty file is all zeros.
    fn header(&self) -> io::Result<Header> {
        let mut header = Header::zeroed();
        self.file.read_at(bytemuck::bytes_of_mut(&mut header), 0)?;
        Ok(header)
    }

    /// Reads the header and the body. A damaged table gives a body that is empty or cut short, and
    /// no error, so that the next change replaces it.
    fn contents(&self) -> io::Result<(Header, Vec<u8>)> {
        let mut start = [0; FIRST_READ_LEN];
        let start_len = self.file.read_at(&mut start, 0)?;
        let header: Header = bytemuck::pod_read_unaligned(&start[..HEADER_LEN as usize]);
        let body_len = if header.body_len <= MAX_BODY_LEN { header.body_len as usize } else { 0 };

        // The body of a small table has come with the first read.
        if let Some(from_body_on) = start[..start_len].get(header.body_offset as usize..)
            && let Some(body) = from_body_on.get(..body_len)
        {
            return Ok((header, body.into()));
        }

        let mut body = vec![0; body_len];
        let read_len = self.file.read_at(&mut body, header.body_offset).unwrap_or(0);
        body.truncate(read_len);
        Ok((header, body))
    }

    /// The entries of `body` whose owners are alive. A body that cannot be decoded has none. The
    /// ticket `own` always counts as alive, since a file cannot see its own locks.
    fn living_entries(&self, body: &[u8], own: Option<u64>) -> Vec<Entry> {
        let mut entries: Vec<Entry> = postcard::from_bytes(body).unwrap_or_default();
        entries.retain(|entry| Some(entry.ticket) == own || self.is_alive(entry.ticket));
        entries
    }

    /// Locks the table's contents, or fails with `TimedOut`.
    ///
    /// The lock is held only for microseconds, but its holder can be suspended at any moment, as in
    /// a debugger. So this never blocks on the lock. It polls: at first without sleeping, and then
    /// with growing pauses.
    fn lock(&self) -> io::Result<Guard<'_>> {
        let started_at = Instant::now();
        let mut deadline = Deadline::after(LOCK_TIMEOUT);
        while !self.file.try_lock(CONTENTS_LOCK)? {
            if deadline.next_step().is_none() {
                return Err(io::ErrorKind::TimedOut.into());
            }
            let waited = started_at.elapsed();
            if waited > LOCK_YIELD_TIME {
                std::thread::sleep((waited / 4).min(LONGEST_LOCK_SLEEP));
            } else {
                std::thread::yield_now();
            }
        }
        Ok(Guard(&self.file))
    }
}

/// The index of the header's word on which the owner of `ticket` sleeps.
fn wake_word(ticket: u64) -> usize {
    (ticket % WAKE_WORDS as u64) as usize
}
