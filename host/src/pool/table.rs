//! The file that holds the pool's entries.
//!
//! Byte locks do the work of a daemon. Byte 0 guards the contents. Each entry's owner locks the
//! byte of its ticket, and the kernel drops that lock when the last process that holds it ends.

use std::io;
use std::time::{Duration, Instant};

use gpuhost_plugin_api::{Pod, Zeroable, bytemuck};
use gpuhost_system::identity::now;
use gpuhost_system::{Deadline, LockFile};

use super::policy::{Entry, grant};

/// How many words to sleep on a table begins with.
const WAKE_WORDS: usize = 128;
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_BODY: u64 = 64 << 20;

/// A new body is written clear of the current one and then named here, so a kill at any moment
/// leaves a whole table.
#[derive(Clone, Copy, Pod, Zeroable)]
#[bytemuck(crate = "bytemuck")]
#[repr(C)]
struct Header {
    /// Each counts the times that one of its tickets was served. A waiter sleeps on its own, so
    /// serving one does not wake them all.
    wakes: [u32; WAKE_WORDS],
    /// When the dead were last removed, in microseconds on the machine's monotonic clock.
    swept: u64,
    last_ticket: u64,
    offset: u64,
    len: u64,
}

const HEADER: u64 = size_of::<Header>() as u64;

pub struct Table {
    file: LockFile,
}

struct Guard<'a>(&'a LockFile);

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        self.0.unlock(0);
    }
}

impl Table {
    pub fn new(file: LockFile) -> Self {
        Table { file }
    }

    pub fn file(&self) -> &LockFile {
        &self.file
    }

    /// Takes a ticket that no living process has, and keeps it until the file is closed.
    pub fn take_ticket(&self) -> io::Result<u64> {
        let mut ticket = self.header()?.last_ticket % (1 << 62) + 1;
        while !self.file.try_lock(ticket)? {
            ticket += 1;
        }
        Ok(ticket)
    }

    /// Whether some process still has another file's ticket. It needs no lock on the table.
    pub fn is_alive(&self, ticket: u64) -> bool {
        self.file.is_locked(ticket)
    }

    /// The living entries, read without the lock. Two changes meanwhile can garble them.
    pub fn glance(&self) -> io::Result<Vec<Entry>> {
        Ok(self.living(&self.contents()?.1, None))
    }

    /// Removes the dead, applies `change`, and serves and wakes whoever can be served. Returns the
    /// entries and how often its `own` ticket has been woken. A file is not shown its `own` lock.
    pub fn change(
        &self,
        own: Option<u64>,
        change: impl FnOnce(&mut Vec<Entry>),
    ) -> io::Result<(Vec<Entry>, u32)> {
        let guard = self.lock()?;
        let (mut header, old) = self.contents()?;
        let mut entries = self.living(&old, own);
        change(&mut entries);
        let now = now();
        let mut served = grant(&mut entries, now);
        served.retain(|&ticket| Some(ticket) != own);

        let new = postcard::to_stdvec(&entries).map_err(io::Error::other)?;
        if new != old {
            let len = new.len() as u64;
            let fits_before = HEADER + len <= header.offset
                || header.offset.saturating_add(header.len) > 4 * MAX_BODY;
            header.offset =
                if fits_before { HEADER } else { (header.offset + header.len).max(HEADER) };
            header.len = len;
            self.file.write_at(&new, header.offset)?;
        }
        header.last_ticket = header.last_ticket.max(own.unwrap_or(0));
        header.swept = now.as_micros() as u64;
        for word in served.iter().copied().map(wake_word) {
            header.wakes[word] = header.wakes[word].wrapping_add(1);
        }
        self.file.write_at(bytemuck::bytes_of(&header), 0)?;
        drop(guard);
        served.into_iter().for_each(|ticket| self.file.wake(wake_word(ticket)));
        Ok((entries, own.map_or(0, |ticket| header.wakes[wake_word(ticket)])))
    }

    /// How long ago any process last removed the dead.
    pub fn unswept_for(&self) -> io::Result<Duration> {
        Ok(Duration::from_micros(self.header()?.swept).abs_diff(now()))
    }

    /// Sleeps for at most `timeout`, and returns whether `ticket` may have been served since it had
    /// been woken this many times.
    pub fn sleep(&self, ticket: u64, wakes: u32, timeout: Duration) -> io::Result<bool> {
        self.file.wait(wake_word(ticket), wakes, timeout)
    }

    fn header(&self) -> io::Result<Header> {
        let mut header = Header::zeroed();
        self.file.read_at(bytemuck::bytes_of_mut(&mut header), 0).map(|_| header)
    }

    /// The header and the body, which for a small table is one read.
    fn contents(&self) -> io::Result<(Header, Vec<u8>)> {
        let mut start = [0; 4096];
        let read = self.file.read_at(&mut start, 0)?;
        let header: Header = bytemuck::pod_read_unaligned(&start[..HEADER as usize]);
        let len = if header.len <= MAX_BODY { header.len as usize } else { 0 };
        if let Some(body) = start[..read].get(header.offset as usize..).and_then(|it| it.get(..len))
        {
            return Ok((header, body.into()));
        }
        let mut body = vec![0; len];
        let read = self.file.read_at(&mut body, header.offset).unwrap_or(0);
        body.truncate(read);
        Ok((header, body))
    }

    fn living(&self, body: &[u8], own: Option<u64>) -> Vec<Entry> {
        let mut entries: Vec<Entry> = postcard::from_bytes(body).unwrap_or_default();
        entries.retain(|entry| Some(entry.ticket) == own || self.is_alive(entry.ticket));
        entries
    }

    /// It is held for microseconds, but a process can be stopped at any moment, so nobody blocks on it.
    fn lock(&self) -> io::Result<Guard<'_>> {
        let (start, mut deadline) = (Instant::now(), Deadline::after(LOCK_TIMEOUT));
        while !self.file.try_lock(0)? {
            deadline.next_step().ok_or(io::ErrorKind::TimedOut)?;
            match start.elapsed() {
                waited if waited > Duration::from_micros(100) => {
                    std::thread::sleep((waited / 4).min(Duration::from_millis(2)))
                }
                _ => std::thread::yield_now(),
            }
        }
        Ok(Guard(&self.file))
    }
}

fn wake_word(ticket: u64) -> usize {
    (ticket % WAKE_WORDS as u64) as usize
}
