//! What can be wrong with settings.

use std::io;
use std::path::{Path, PathBuf};

/// Why settings cannot be read or saved.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SettingsError {
    /// A file or variable holds something that cannot be understood.
    #[error("{place}: {cause}")]
    Invalid {
        /// The file and line, or the variable.
        place: String,
        /// What is wrong there.
        cause: String,
    },
    /// The file is of a later format, which this release might damage by writing.
    #[error(
        "{} is of version {version}, from a newer gpuhost, so it is not changed",
        path.display()
    )]
    Newer {
        /// The file.
        path: PathBuf,
        /// Its version.
        version: i64,
    },
    /// The operating system could not read or write a file, or another program keeps it busy.
    #[error("cannot {action} {}: {cause}", path.display())]
    Io {
        /// "read", "save" or "use".
        action: &'static str,
        /// The file.
        path: PathBuf,
        /// The system's reason.
        cause: String,
    },
}

impl SettingsError {
    /// An error in a file as a whole, and not in one of its lines.
    pub(crate) fn in_file(path: &Path, cause: impl ToString) -> Self {
        SettingsError::Invalid { place: path.display().to_string(), cause: cause.to_string() }
    }

    pub(crate) fn io(action: &'static str, path: &Path, cause: &io::Error) -> Self {
        SettingsError::Io { action, path: path.into(), cause: cause.to_string() }
    }

    /// What to do about it.
    pub fn advice(&self) -> &'static str {
        match self {
            SettingsError::Invalid { .. } => "Correct it there; gpuhost does not overwrite it.",
            SettingsError::Newer { .. } => "Update gpuhost, or edit the file by hand.",
            SettingsError::Io { .. } => {
                "Check the permissions and free space there, or set GPUHOST_HOME to another folder."
            }
        }
    }
}

/// Something that was ignored, such as a misspelt key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Warning {
    /// What was ignored, and in which line or variable.
    pub message: String,
    /// What was probably meant.
    pub advice: String,
}
