//! The file that holds the pool's entries.
//!
//! Byte locks do the work of a daemon. Byte 0 guards the contents. Each entry's owner locks the
//! byte of its ticket, and the kernel drops that lock when the last process that holds it ends.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use gpuhost_plugin_api::{Pod, Zeroable, bytemuck};

use super::policy::{Entry, grant};
use super::system::{self, BELLS, Bells, bell_of};

const LOCK_PATIENCE: Duration = Duration::from_secs(2);
const MAX_BODY: u64 = 64 << 20;

/// A new body is written clear of the current one and then named here, so a kill at any moment
/// leaves a whole table.
#[derive(Clone, Copy, Pod, Zeroable)]
#[bytemuck(crate = "bytemuck")]
#[repr(C)]
struct Header {
    /// Each counts the times that one of its tickets was served. A waiter sleeps on its own, so
    /// serving one does not wake them all.
    bells: [u32; BELLS],
    /// When the dead were last removed, in microseconds on the machine's monotonic clock.
    swept: u64,
    last_ticket: u64,
    offset: u64,
    len: u64,
}

const HEADER: u64 = size_of::<Header>() as u64;

pub struct Table {
    file: File,
    bells: Option<Bells>,
}

struct Guard<'a>(&'a File);

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        system::unlock(self.0, 0);
    }
}

impl Table {
    pub fn new(file: File) -> Self {
        Table { file, bells: None }
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// Takes a ticket that no living process has, and keeps it until the file is closed.
    pub fn enlist(&self) -> io::Result<u64> {
        let mut ticket = self.header()?.last_ticket % (1 << 62) + 1;
        while !system::try_lock(&self.file, ticket)? {
            ticket += 1;
        }
        Ok(ticket)
    }

    /// Whether some process still has another file's ticket. It needs no lock on the table.
    pub fn is_alive(&self, ticket: u64) -> bool {
        system::is_locked(&self.file, ticket)
    }

    /// Removes the dead, applies `change`, and serves and wakes whoever can be served. Returns the
    /// entries and the count of its `own` bell. The kernel does not show a file its `own` lock.
    pub fn change(
        &self,
        own: Option<u64>,
        change: impl FnOnce(&mut Vec<Entry>),
    ) -> io::Result<(Vec<Entry>, u32)> {
        let guard = self.lock()?;
        let mut header = self.header()?;
        let mut old = vec![0; if header.len <= MAX_BODY { header.len as usize } else { 0 }];
        let read = self.file.read_exact_at(&mut old, header.offset).ok();
        let mut entries: Vec<Entry> =
            read.and_then(|()| postcard::from_bytes(&old).ok()).unwrap_or_default();
        entries.retain(|entry| Some(entry.ticket) == own || self.is_alive(entry.ticket));
        change(&mut entries);
        let now = system::now();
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
            self.file.write_all_at(&new, header.offset)?;
        }
        header.last_ticket = header.last_ticket.max(own.unwrap_or(0));
        header.swept = now.as_micros() as u64;
        for bell in served.iter().copied().map(bell_of) {
            header.bells[bell] = header.bells[bell].wrapping_add(1);
        }
        self.file.write_all_at(bytemuck::bytes_of(&header), 0)?;
        drop(guard);
        if !served.is_empty() {
            // The change is made whether or not this works, and sleepers notice the new count.
            let _ =
                Bells::new(&self.file).map(|bells| served.iter().for_each(|&it| bells.ring(it)));
        }
        Ok((entries, header.bells[bell_of(own.unwrap_or(0))]))
    }

    /// How long ago any process last removed the dead.
    pub fn unswept_for(&self) -> io::Result<Duration> {
        Ok(Duration::from_micros(self.header()?.swept).abs_diff(system::now()))
    }

    /// Sleeps for at most `patience`, and returns whether `ticket` may have been served since its
    /// bell's count was `rung`.
    pub fn sleep(&mut self, ticket: u64, rung: u32, patience: Duration) -> io::Result<bool> {
        let bells = match &mut self.bells {
            Some(bells) => bells,
            none => none.insert(Bells::new(&self.file)?),
        };
        Ok(bells.sleep(ticket, rung, patience))
    }

    fn header(&self) -> io::Result<Header> {
        let mut header = Header::zeroed();
        self.file.read_at(bytemuck::bytes_of_mut(&mut header), 0).map(|_| header)
    }

    /// It is held for microseconds, but a process can be stopped at any moment, so nobody blocks on it.
    fn lock(&self) -> io::Result<Guard<'_>> {
        let start = Instant::now();
        while !system::try_lock(&self.file, 0)? {
            match start.elapsed() {
                waited if waited > LOCK_PATIENCE => return Err(io::ErrorKind::TimedOut.into()),
                waited if waited > Duration::from_micros(100) => {
                    std::thread::sleep((waited / 4).min(Duration::from_millis(2)))
                }
                _ => std::thread::yield_now(),
            }
        }
        Ok(Guard(&self.file))
    }
}
