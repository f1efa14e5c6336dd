//! Paths as people and compilers take them, and files that other programs have open.

use std::io;
use std::time::Duration;

/// Unlike `std`'s, it gives a Windows path without `\\?\` where it can.
pub use dunce::canonicalize;

use crate::{Deadline, files};

/// Tries again, for up to a second, while another program is [using the file](files::is_in_use).
/// Virus scanners and indexers open every new file for a moment.
pub fn patiently<T>(mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let mut deadline = Deadline::after(Duration::from_secs(1));
    loop {
        match attempt() {
            Err(cause) if files::is_in_use(&cause) && deadline.next_step().is_some() => {
                std::thread::sleep(Duration::from_millis(5))
            }
            result => return result,
        }
    }
}

/// Puts a finished temporary file in the place of `target`.
pub fn persist(mut draft: tempfile::TempPath, target: &std::path::Path) -> io::Result<()> {
    patiently(|| std::fs::rename(&draft, target)).map(|()| draft.disable_cleanup(true))
}

/// A new file in `folder`, with the permissions of any other, and its name.
pub fn temporary_in(folder: &std::path::Path) -> io::Result<(std::fs::File, tempfile::TempPath)> {
    let made =
        tempfile::Builder::new().suffix(".new").make_in(folder, |it| std::fs::File::create_new(it));
    // Without the name of the draft, which means nothing to the user.
    Ok(made.map_err(|cause| cause.kind())?.into_parts())
}
