//! What `docs/architecture.md` says of the source.

use std::path::PathBuf;

use crate::repository;

fn files(path: PathBuf) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| files(entry.unwrap().path())).collect(),
        Err(_) => vec![path],
    }
}

#[test]
fn only_the_system_crate_calls_the_operating_system() {
    let calls = |part: &&str| {
        let is_source = |path: &PathBuf| {
            let is_test = path.parent().is_some_and(|it| it.ends_with("tests"));
            path.extension().is_some_and(|it| it == "rs") && !is_test
        };
        let mut sources = files(repository(part)).into_iter().filter(is_source);
        sources.any(|path| {
            let text = std::fs::read_to_string(path).unwrap();
            ["libc::", "rustix", "memmap2", "::os::", " os::"].iter().any(|it| text.contains(it))
        })
    };
    let parts = ["c-api", "host", "plugin-api", "plugin-test", "plugins", "settings", "system"];
    assert_eq!(parts.into_iter().filter(calls).collect::<Vec<_>>(), ["system"]);
}

#[test]
fn every_file_that_the_architecture_names_exists() {
    let text = std::fs::read_to_string(repository("docs/architecture.md")).unwrap();
    let quoted = text.split("```").step_by(2).flat_map(|prose| prose.split('`').skip(1).step_by(2));
    let paths: Vec<_> = quoted.filter(|it| it.ends_with(".rs") || it.ends_with('/')).collect();
    assert!(paths.len() > 20);
    for path in paths {
        let exists = |root: &&str| repository(root).join(path).exists();
        assert!(["", "host/src"].iter().any(exists), "{path}");
    }
}
