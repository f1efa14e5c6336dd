//! What can be wrong with settings.

use std::path::PathBuf;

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
    #[error("{} is of version {version}, from a newer gpuhost, so it is not changed", path.display())]
    Newer {
        /// The file.
        path: PathBuf,
        /// Its version.
        version: i64,
    },
    /// The system refused.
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
    /// What, and where.
    pub message: String,
    /// What was probably meant.
    pub advice: String,
}
