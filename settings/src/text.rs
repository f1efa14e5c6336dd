//! The text of a settings file: reading it, and working out what a change makes of it.
//!
//! An edited text keeps the line ends and the byte order mark that the user's editor gave it.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use gpuhost_system::paths::patiently;
use toml_edit::DocumentMut;

use crate::layer::Layer;
use crate::{Change, SettingsError, VERSION, merge};

const MAX_BYTES: u64 = 1 << 20;
const BYTE_ORDER_MARK: &str = "\u{feff}";

/// Reads a settings file. A missing file is an empty one.
pub(crate) fn read(path: &Path) -> Result<String, SettingsError> {
    let mut bytes = Vec::new();
    // One byte more than the limit shows whether the file is over it.
    let result = patiently(|| File::open(path))
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    if let Err(cause) = result {
        let is_missing =
            matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory);
        if !is_missing {
            return Err(SettingsError::io("read", path, &cause));
        }
    }

    check_length(path, bytes.len())?;
    String::from_utf8(bytes).map_err(|cause| {
        SettingsError::in_file(path, format!("it is not saved as UTF-8 ({cause})"))
    })
}

/// The layer that a file's text holds. `path` only names the file in messages.
pub(crate) fn parse(path: &Path, text: &str) -> Result<Layer, SettingsError> {
    Layer::from_text(path, &normalized(text))
}

/// The text `old` with `changes` applied. It fails if `old` is invalid or of a newer format.
pub(crate) fn edit(path: &Path, old: &str, changes: &[Change]) -> Result<String, SettingsError> {
    let text = normalized(old);
    if let Some(version) = Layer::from_text(path, &text)?.newer_version() {
        return Err(SettingsError::Newer { path: path.into(), version });
    }

    let to_document = |text: &str| {
        text.parse::<DocumentMut>().map_err(|cause| SettingsError::in_file(path, cause))
    };
    let mut document = to_document(&text)?;
    if document.is_empty() {
        // A file with no keys yet gets the format's version, below any comments that it has.
        let with_version = format!("{}\nversion = {VERSION}\n", text.trim_end());
        document = to_document(with_version.trim_start())?;
    }
    for change in changes {
        change.apply(&mut document);
    }

    let mark = if old.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK } else { "" };
    let body = document.to_string().replace('\n', line_end_of(old));
    let new = format!("{mark}{body}");
    check_length(path, new.len())?;
    Ok(new)
}

/// What to append to the text `old` so that it lists `devices`, which are ids with names. The
/// caller may only append, because it must not replace the user's file unasked.
///
/// `new` is `old` with those devices added by [`edit`], which may have put them in the middle.
///
/// Returns `None` if no device is missing, or if appending would make the file invalid, as it does
/// after `devices = [...]`.
pub(crate) fn addition(
    path: &Path,
    old: &str,
    new: &str,
    devices: &[(String, String)],
) -> Option<String> {
    // If the edit has only added text at the end, that text is the answer.
    match new.strip_prefix(old) {
        Some("") => return None,
        Some(addition) => return Some(addition.into()),
        None => {}
    }

    // The edit has changed the middle of the file. Write the missing entries by themselves instead.
    let old_layer = parse(path, old).ok()?;
    let old_settings = merge::merge(&[old_layer]).ok()?;
    let mut entries = DocumentMut::new();
    for (id, name) in devices {
        if old_settings.device(id).is_none() {
            Change::Record { id: id.clone(), name: name.clone() }.apply(&mut entries);
        }
    }
    if entries.is_empty() {
        return None;
    }

    let gap = if old.ends_with('\n') { "\n" } else { "\n\n" };
    let addition = format!("{gap}{entries}").replace('\n', line_end_of(old));
    let is_still_valid = parse(path, &format!("{old}{addition}")).is_ok();
    if is_still_valid { Some(addition) } else { None }
}

/// The text without a byte order mark, and with `\n` for every line end.
fn normalized(text: &str) -> String {
    text.trim_start_matches(BYTE_ORDER_MARK).replace("\r\n", "\n")
}

fn line_end_of(text: &str) -> &'static str {
    if text.contains("\r\n") { "\r\n" } else { "\n" }
}

fn check_length(path: &Path, len: usize) -> Result<(), SettingsError> {
    if len as u64 > MAX_BYTES {
        return Err(SettingsError::in_file(path, "it is over the limit of 1 MiB"));
    }
    Ok(())
}
