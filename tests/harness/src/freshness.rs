//! Refuses to test a built file that is older than its source.
//!
//! `cargo test -p` builds only that package, and not the programs and plugins that its tests run.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

static KNOWN_FRESH: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

pub fn assert_fresh(built: &Path) {
    if KNOWN_FRESH.lock().unwrap().contains(built) {
        return;
    }
    if let Some(source) = newer_source(built) {
        panic!(
            "{} is older than {source}: run `cargo build --workspace --all-targets` first",
            built.display()
        );
    }
    KNOWN_FRESH.lock().unwrap().insert(built.into());
}

/// Cargo lists a file's sources beside it, as a rule for `make`.
fn newer_source(built: &Path) -> Option<String> {
    let modified = |path: &Path| fs::metadata(path).and_then(|file| file.modified()).ok();
    let built_at = modified(built)?;
    let rule = fs::read_to_string(built.with_extension("d")).ok()?.replace("\\ ", "\0");
    let mut sources = rule.split_whitespace().skip(1).map(|source| source.replace('\0', " "));
    sources.find(|source| modified(source.as_ref()).is_some_and(|time| time > built_at))
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, SystemTime};

    use super::*;

    #[test]
    fn a_source_that_was_edited_after_the_build_is_found() {
        let folder = tempfile::tempdir().unwrap();
        let source = folder.path().join("my lib.rs");
        let built = folder.path().join("program");
        let file = fs::File::create(&source).unwrap();
        fs::write(&built, "").unwrap();
        let escaped = source.to_str().unwrap().replace(' ', "\\ ");
        fs::write(built.with_extension("d"), format!("program: {escaped}\n")).unwrap();
        assert_eq!(newer_source(&built), None);

        file.set_modified(SystemTime::now() + Duration::from_secs(60)).unwrap();
        assert_eq!(newer_source(&built).as_deref(), source.to_str());
    }
}
