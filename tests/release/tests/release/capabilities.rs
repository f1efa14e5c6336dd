//! What Rust can do, C and C++ can: the manual's table covers every public method.

use std::collections::BTreeSet;
use std::fs::read_to_string;

use regex_lite::Regex;

use crate::{repository, sources};

fn words(text: &str) -> BTreeSet<&str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty()).collect()
}

/// `Type::method` for each documented method of a type that the crate `gpuhost` exports. It relies on
/// the layout that rustfmt gives.
fn public_methods() -> BTreeSet<String> {
    let root = read_to_string(repository("host/src/lib.rs")).unwrap();
    let exported = words(&root[root.find("pub use").unwrap()..]);
    let block = Regex::new(r"(?ms)^impl(?:<[^\n]*?>)? (\w+)(?:<[^\n]*>)? \{$(.*?)^\}$").unwrap();
    let method = Regex::new(r"(?m)^    ///.*\n(?:    #\[(?:must|cfg|allow|depr).*\n)*    pub (?:const |unsafe )?fn (\w+)").unwrap();
    let mut methods = BTreeSet::new();
    for text in
        ["plugin-api/src", "host/src/api", "host/src/page"].map(|it| sources(it, ".rs")).concat()
    {
        for found in block.captures_iter(&text).filter(|found| exported.contains(&found[1])) {
            let names = method.captures_iter(&found[2]);
            methods.extend(names.map(|name| format!("{}::{}", &found[1], &name[1])));
        }
    }
    methods
}

/// The cells of each row of the tables.
fn rows() -> Vec<Vec<String>> {
    let page = read_to_string(repository("docs/c.md")).unwrap();
    let tables = page.split_once("## Rust, C and C++ side by side").unwrap().1;
    let rows = tables.lines().filter(|line| line.starts_with("| `"));
    rows.map(|row| row.trim_matches('|').split('|').map(String::from).collect()).collect()
}

fn in_backticks(cell: &str) -> impl Iterator<Item = &str> {
    cell.split('`').skip(1).step_by(2)
}

/// A cell has `Type::method`, then more methods of that type by their names alone, or `Type::*`.
fn listed_methods() -> BTreeSet<String> {
    let mut listed = BTreeSet::new();
    for row in rows() {
        let mut owner = "";
        for name in in_backticks(&row[0]) {
            let method;
            (owner, method) = name.split_once("::").unwrap_or((owner, name));
            listed.insert(format!("{owner}::{method}"));
        }
    }
    listed
}

#[test]
fn each_public_method_has_its_c_and_cpp_names_or_a_reason() {
    let (methods, listed) = (public_methods(), listed_methods());
    assert!(methods.contains("Stream::pop") && methods.contains("Host::rescan"));
    let with_all = |method: &str| format!("{}::*", method.split("::").next().unwrap());
    let is_missing =
        |method: &&String| !listed.contains(*method) && !listed.contains(&with_all(method));
    let missing: Vec<_> = methods.iter().filter(is_missing).collect();
    assert!(missing.is_empty(), "add these to docs/c.md: {missing:?}");
    let stale: Vec<_> = listed.difference(&methods).filter(|name| !name.ends_with('*')).collect();
    assert!(stale.is_empty(), "Rust has no {stale:?}");
}

#[test]
fn each_name_that_the_table_gives_is_in_the_headers() {
    let c = read_to_string(repository("c-api/include/gpuhost.h")).unwrap();
    let cpp = sources("c-api/include", ".hpp").concat();
    for row in rows().iter().filter(|row| row.len() == 3) {
        for (cell, header) in [(&row[1], &c), (&row[2], &cpp)] {
            assert!(!cell.trim().is_empty(), "{row:?}");
            let names: BTreeSet<_> = in_backticks(cell).flat_map(words).collect();
            assert!(names.is_subset(&words(header)), "{cell}");
        }
    }
}
