//! Searches a driver's libraries for the names of environment variables.
//!
//! A verdict depends only on the variables that the driver can read. To read one, a library must
//! *mention* it: contain its name, or a prefix from which it builds the name. When in doubt, a
//! variable counts as mentioned, because that mistake only costs a verification.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use memchr::memmem::Finder;

/// How many bytes of a file are searched at a time. That is few enough to stay in the processor's
/// cache while each pattern is looked for.
const CHUNK: u64 = 256 << 10;
/// The fewest bytes that a prefix has before its last underscore.
const MIN_PREFIX_LEN: usize = 2;

/// Those of `names` that any of the files mentions. A file that cannot be read mentions them all.
pub fn mentioned_in<'a>(
    files: impl Iterator<Item = PathBuf>,
    names: &BTreeSet<&'a str>,
) -> BTreeSet<&'a str> {
    let all_patterns: BTreeSet<_> = names.iter().flat_map(|name| patterns(name)).collect();
    let mut unseen: Vec<_> = all_patterns.iter().map(Finder::new).collect();
    for file in files {
        if remove_patterns_found_in(&file, &mut unseen).is_err() {
            return names.clone();
        }
    }

    // The search has taken each pattern that it found out of `unseen`.
    let is_seen = |pattern: &Vec<u8>| unseen.iter().all(|finder| finder.needle() != pattern);
    names.iter().copied().filter(|name| patterns(name).iter().any(is_seen)).collect()
}

/// The byte strings, any of which shows that a library may read the variable `name`.
///
/// For `ACME_JIT_LEVEL` they are that name, and the prefixes `ACME_` and `ACME_JIT_`. A prefix
/// counts only at the end of a C string, or before a `%` as in `ACME_%s`. Anywhere else it is just
/// the start of another variable's name.
fn patterns(name: &str) -> Vec<Vec<u8>> {
    let mut texts = vec![name.to_owned()];
    for (underscore, _) in name.match_indices('_') {
        // A shorter prefix would be found in any library by chance.
        if underscore >= MIN_PREFIX_LEN {
            let prefix = &name[..=underscore];
            texts.push(format!("{prefix}\0"));
            texts.push(format!("{prefix}%"));
        }
    }

    let mut patterns = Vec::new();
    for text in texts {
        if cfg!(windows) {
            // Windows ignores the case of names, and a library may hold them in UTF-16.
            let text = text.to_ascii_uppercase();
            patterns.push(text.encode_utf16().flat_map(u16::to_le_bytes).collect());
            patterns.push(text.into_bytes());
        } else {
            patterns.push(text.into_bytes());
        }
    }
    patterns
}

/// Searches a file, and leaves in `patterns` only those that it does not contain. It is read a
/// chunk at a time, and only until every pattern has been found.
fn remove_patterns_found_in(path: &Path, patterns: &mut Vec<Finder<'_>>) -> io::Result<()> {
    let longest = patterns.iter().map(|finder| finder.needle().len()).max().unwrap_or(0);
    let file = File::open(path)?;
    let mut bytes = Vec::new();
    while !patterns.is_empty() {
        let bytes_read = (&file).take(CHUNK).read_to_end(&mut bytes)?;
        if bytes_read == 0 {
            break;
        }
        if cfg!(windows) {
            // On Windows, the patterns are in upper case.
            bytes.make_ascii_uppercase();
        }
        patterns.retain(|finder| finder.find(&bytes).is_none());

        // A pattern may lie across two chunks, so the end of this one is searched again.
        bytes.drain(..bytes.len().saturating_sub(longest));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_found_whole_across_chunks_or_by_a_prefix_that_stands_alone() {
        let folder = tempfile::tempdir().unwrap();
        let library = folder.path().join("libacme.so");
        let strings = b"ACME_DEBUG\0TUNE_\0CARD_%d_CLOCK\0SSH_AGENT_PID\0";
        std::fs::write(&library, [&vec![0; CHUNK as usize - 4][..], strings].concat()).unwrap();

        let names = ["ACME_DEBUG", "APPDIR", "CARD_2_CLOCK", "SSH_TTY", "TUNE_WIDTH"].into();
        let mentioned = mentioned_in([library].into_iter(), &names);
        assert_eq!(mentioned, ["ACME_DEBUG", "CARD_2_CLOCK", "TUNE_WIDTH"].into());
        assert_eq!(mentioned_in([folder.path().join("gone")].into_iter(), &names), names);
    }
}
