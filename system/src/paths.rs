//! Paths in the form that people and compilers expect, and replacing files that other programs may
//! have open.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::{Deadline, files};

/// How long [`patiently`] keeps trying.
const RETRY_FOR: Duration = Duration::from_secs(1);
const RETRY_INTERVAL: Duration = Duration::from_millis(5);

/// Like `std::fs::canonicalize`, but leaves out Windows' `\\?\` prefix where it can.
///
/// A compiler appends `/` and `..` to a path, and those do not work after that prefix.
pub fn canonicalize(path: impl AsRef<Path>) -> io::Result<PathBuf> {
    dunce::canonicalize(path).map(plain_network_path)
}

/// Turns `\\?\UNC\server\share` into `\\server\share`, and leaves any other path as it is.
fn plain_network_path(path: PathBuf) -> PathBuf {
    match path.to_str().and_then(|text| text.strip_prefix(r"\\?\UNC\")) {
        Some(share) => format!(r"\\{share}").into(),
        None => path,
    }
}

/// Calls `attempt`, and retries for up to a second while it fails because another program is [using
/// the file](files::is_in_use). That happens on Windows, where virus scanners and indexers open
/// every new file for a moment.
pub fn patiently<T>(mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let mut deadline = Deadline::after(RETRY_FOR);
    loop {
        let result = attempt();
        let is_in_use = result.as_ref().is_err_and(files::is_in_use);
        if !is_in_use || deadline.next_step().is_none() {
            return result;
        }
        std::thread::sleep(RETRY_INTERVAL);
    }
}

/// Renames a finished temporary file to `target`, replacing any file that is there.
pub fn persist(mut draft: tempfile::TempPath, target: &Path) -> io::Result<()> {
    patiently(|| fs::rename(&draft, target))?;
    // The temporary name is gone, so dropping `draft` must not try to delete it.
    draft.disable_cleanup(true);
    Ok(())
}

/// Creates a temporary file in `folder`, and returns it with its path. It has the permissions of an
/// ordinary new file.
pub fn temporary_in(folder: &Path) -> io::Result<(File, tempfile::TempPath)> {
    // `tempfile` itself would create a file that only its owner can read.
    let create = |path: &Path| File::create_new(path);
    match tempfile::Builder::new().suffix(".new").make_in(folder, create) {
        Ok(file) => Ok(file.into_parts()),
        // Only the kind is kept. The full error has the random name, which means nothing to the
        // user.
        Err(cause) => Err(cause.kind().into()),
    }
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
