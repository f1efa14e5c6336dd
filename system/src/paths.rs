//! Paths as people and compilers take them, and files that other programs have open.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::{Deadline, files};

/// Unlike `std`'s, it gives a Windows path without `\\?\` where it can. A compiler appends `/` and
/// `..` to a path, which mean nothing after that prefix.
pub fn canonicalize(path: impl AsRef<Path>) -> io::Result<PathBuf> {
    dunce::canonicalize(path).map(plain_network_path)
}

fn plain_network_path(path: PathBuf) -> PathBuf {
    let share = path.to_str().and_then(|it| it.strip_prefix(r"\\?\UNC\"));
    share.map(|it| format!(r"\\{it}").into()).unwrap_or(path)
}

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
pub fn persist(mut draft: tempfile::TempPath, target: &Path) -> io::Result<()> {
    patiently(|| std::fs::rename(&draft, target)).map(|()| draft.disable_cleanup(true))
}

/// A new file in `folder`, with the permissions of any other, and its name.
pub fn temporary_in(folder: &Path) -> io::Result<(std::fs::File, tempfile::TempPath)> {
    let made =
        tempfile::Builder::new().suffix(".new").make_in(folder, |it| std::fs::File::create_new(it));
    // Without the name of the draft, which means nothing to the user.
    Ok(made.map_err(|cause| cause.kind())?.into_parts())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_on_a_network_share_loses_its_prefix() {
        let plain = |path: &str| plain_network_path(path.into()).into_os_string();
        assert_eq!(plain(r"\\?\UNC\server\kernels\a.h"), r"\\server\kernels\a.h");
        assert_eq!(plain(r"C:\kernels"), r"C:\kernels");
    }
}
