//! The user's layer, for an application that keeps it in a store of its own and not in a file.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::SettingsError;

/// The text that the user's file would have. Clones share it.
#[derive(Clone, Debug)]
pub struct InMemory(Arc<Mutex<Text>>);

#[derive(Debug)]
struct Text {
    text: String,
    /// Counts the edits, so that a reader can tell cheaply whether the text may have changed.
    revision: u64,
}

impl InMemory {
    /// Starts with what the application has saved.
    pub fn new(text: &str) -> Self {
        InMemory(Arc::new(Mutex::new(Text { text: text.into(), revision: 0 })))
    }

    /// The text as it is now.
    pub fn text(&self) -> String {
        self.lock().text.clone()
    }

    pub(crate) fn revision(&self) -> u64 {
        self.lock().revision
    }

    /// Replaces the text with what `edit` makes of it. If `edit` fails, nothing changes.
    pub(crate) fn edit(
        &self,
        edit: impl FnOnce(&str) -> Result<String, SettingsError>,
    ) -> Result<(), SettingsError> {
        let mut current = self.lock();
        current.text = edit(&current.text)?;
        current.revision += 1;
        Ok(())
    }

    fn lock(&self) -> MutexGuard<'_, Text> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
