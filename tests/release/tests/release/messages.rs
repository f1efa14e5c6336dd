//! The keys of what end users are told: the manual lists them all, and none is taken back.

use std::collections::BTreeMap;
use std::fs::{self, read_to_string};

use regex_lite::Regex;

use crate::{repository, sources};

const PAGE: &str = "docs/messages.md";
const HEAD: &str = "| Key | English |\n|---|---|\n";

/// Each key in the product's source, with its template.
fn templates() -> BTreeMap<String, String> {
    let call = Regex::new(r#"(?ms)^[^/\n]*?phrase!\(\s*"([^"]+)",\s*"((?:[^"\\]|\\.)*)""#).unwrap();
    let continuation = Regex::new(r"\\\n *").unwrap();
    let mut templates = BTreeMap::new();
    for text in ["host/src", "plugin-api/src", "plugins"].map(|it| sources(it, ".rs")).concat() {
        for found in call.captures_iter(&text) {
            let template = continuation.replace_all(&found[2], "").into_owned();
            let other = templates.insert(found[1].to_owned(), template.clone());
            assert!(other.is_none_or(|other| other == template), "{} has two texts", &found[1]);
        }
    }
    templates
}

fn values(template: &str) -> Vec<&str> {
    let mut names: Vec<_> = template.split(['{', '}']).skip(1).step_by(2).collect();
    names.sort();
    names.dedup();
    names
}

#[test]
fn the_manual_lists_every_key_and_each_keeps_its_values() {
    let (page, templates) = (read_to_string(repository(PAGE)).unwrap(), templates());
    let (introduction, table) = page.split_once(HEAD).unwrap();
    for row in table.lines() {
        let (key, listed) = row.trim_start_matches("| `").split_once("` | ").unwrap();
        let template = templates.get(key).unwrap_or_else(|| panic!("the key {key} is gone"));
        assert_eq!(values(template), values(listed), "{key}");
    }
    let rows: String =
        templates.iter().map(|(key, text)| format!("| `{key}` | {text} |\n")).collect();
    if std::env::var_os("UPDATE_SNAPSHOTS").is_some() {
        fs::write(repository(PAGE), [introduction, HEAD, &rows].concat()).unwrap();
    } else {
        assert!(table == rows, "run with UPDATE_SNAPSHOTS=1");
    }
}
