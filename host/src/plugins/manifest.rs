//! Checks the manifest of another author's plugin.
//!
//! Its names become command-line flags, keys in the settings and file names, and its texts are
//! shown to the user. The rest of the host relies on both being fit for that.

use std::collections::HashSet;

use gpuhost_plugin_api::{Error, ErrorKind, Field, Manifest, Result};

use crate::text::{NAME_LIMIT, SENTENCE_LIMIT, clean};

/// The most bytes in an id, or in the name of a job, a setting or an argument.
const MAX_NAME_LEN: usize = 64;
/// The most characters of an invalid name that an error quotes.
const QUOTE_LIMIT: usize = 80;

/// Checks a manifest's names and versions. Returns it with its texts made fit to show.
pub fn checked(mut manifest: Manifest) -> Result<Manifest> {
    check_names("id", [manifest.id.as_str()])?;
    check_names("job", manifest.jobs.iter().map(|job| job.name.as_str()))?;
    // Every plugin's table has the key `enabled`, so no setting may have that name.
    check_names("setting", names_of(&manifest.settings).chain(["enabled"]))?;
    for job in &manifest.jobs {
        check_names("argument", names_of(&job.arguments))?;
    }

    for dependency in &manifest.dependencies {
        check_version(&dependency.min_version)?;
    }
    check_version(&manifest.version)?;

    clean_texts(&mut manifest);
    Ok(manifest)
}

fn names_of(fields: &[Field]) -> impl Iterator<Item = &str> {
    fields.iter().map(|field| field.name.as_str())
}

/// Checks that each name is valid, and that no two are equal. `what` says what they name.
fn check_names<'a>(what: &str, names: impl IntoIterator<Item = &'a str>) -> Result<()> {
    let mut seen = HashSet::new();
    for name in names {
        if !is_valid_name(name) {
            return Err(wrong_manifest(format!(
                "the {what} {:?} is not 1 to {MAX_NAME_LEN} lower-case letters, digits, \
                 `_` and `-`, starting with a letter or a digit",
                clean(name, QUOTE_LIMIT)
            )));
        }
        if !seen.insert(name) {
            return Err(wrong_manifest(format!("the {what} `{name}` is taken")));
        }
    }
    Ok(())
}

/// Whether a name is fit to be a command-line flag, a key in the settings and a file name.
fn is_valid_name(name: &str) -> bool {
    name.len() <= MAX_NAME_LEN
        && name.starts_with(char::is_alphanumeric)
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-'))
}

fn check_version(version: &str) -> Result<()> {
    if semver::Version::parse(version).is_err() {
        let shown = clean(version, NAME_LIMIT);
        return Err(wrong_manifest(format!("{shown:?} is not a version such as 1.2.0")));
    }
    Ok(())
}

/// Makes each text that the user will see into one line of limited length.
fn clean_texts(manifest: &mut Manifest) {
    manifest.name = clean(&manifest.name, NAME_LIMIT);
    manifest.description = clean(&manifest.description, SENTENCE_LIMIT);
    for setting in &mut manifest.settings {
        setting.help = clean(&setting.help, SENTENCE_LIMIT);
    }
    for job in &mut manifest.jobs {
        job.about = clean(&job.about, SENTENCE_LIMIT);
        for argument in &mut job.arguments {
            argument.help = clean(&argument.help, SENTENCE_LIMIT);
        }
    }
}

fn wrong_manifest(cause: String) -> Error {
    Error::new(ErrorKind::Plugin, format!("its manifest is wrong: {cause}"))
        .with_advice("Report this to the plugin's author.")
}
