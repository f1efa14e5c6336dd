//! The C header and the library's symbols: generated from the source, and never taken back.

use std::collections::BTreeSet;
use std::fs::{self, read_to_string};

use gpuhost_harness::{Machine, Ran, built};

use crate::repository;

const HEADER: &str = "c-api/include/gpuhost.h";

/// Each declaration, constant and struct, without comments and with single spaces.
fn declarations(header: &str) -> Vec<String> {
    let text = read_to_string(repository(header)).unwrap();
    let lines = text.split_once("*/").unwrap().1.lines().map(str::trim);
    let lines = lines.filter(|it| !it.starts_with("//") && !it.contains("extern \"C\""));
    let (mut found, mut open) = (Vec::new(), String::new());
    for line in lines.filter(|it| !it.starts_with('#') || it.starts_with("#define")) {
        open = [&open, line].join(" ").trim().into();
        if (line.ends_with(';') && open.contains('{') == open.contains('}'))
            || line.starts_with('#')
        {
            found.push(std::mem::take(&mut open));
        }
    }
    found
}

/// The first declaration of `old` that `new` has changed. A struct may gain fields at its end.
fn first_broken<'a>(old: &'a [String], new: &[String]) -> Option<&'a String> {
    let has_grown =
        |old: &str, new: &str| old.split_once('}').is_some_and(|it| new.starts_with(it.0));
    old.iter().find(|old| !new.iter().any(|new| new == *old || has_grown(old, new)))
}

#[test]
fn the_header_is_what_the_source_generates() {
    let config = cbindgen::Config::from_file(repository("c-api/cbindgen.toml")).unwrap();
    let builder =
        cbindgen::Builder::new().with_config(config).with_src(repository("c-api/src/lib.rs"));
    let mut generated = Vec::new();
    builder.generate().unwrap().write(&mut generated);
    if std::env::var_os("UPDATE_SNAPSHOTS").is_some() {
        fs::write(repository(HEADER), &generated).unwrap();
    }
    assert!(fs::read(repository(HEADER)).unwrap() == generated, "run with UPDATE_SNAPSHOTS=1");
}

#[test]
fn all_that_the_released_header_declares_is_still_declared_and_exported_and_nothing_else_is() {
    let [old, new] = ["tests/release/version_1_1/gpuhost.h", HEADER].map(declarations);
    assert_eq!(first_broken(&old, &new), None);
    let narrowed: Vec<_> =
        new.iter().map(|it| it.replace("uint64_t work_size", "uint32_t work_size")).collect();
    assert!(first_broken(&old, &narrowed).unwrap().contains("gpuhost_request"));

    let functions = new.iter().filter(|it| !it.starts_with("typedef") && !it.starts_with('#'));
    let declared =
        functions.map(|it| it.split('(').next().unwrap().rsplit([' ', '*']).next().unwrap());
    let machine = Machine::default();
    let listed = Ran::of(
        machine.command("nm").args(["-D", "--defined-only", "-j"]).arg(built("libgpuhost_c.so")),
    );
    assert_eq!(listed.out.lines().collect::<BTreeSet<_>>(), declared.collect());
    Ran::of(machine.command("readelf").arg("-d").arg(built("libgpuhost_c.so")))
        .says("[libgpuhost.so.1]");
}

#[test]
fn each_function_says_which_threads_may_call_it() {
    let header = read_to_string(repository(HEADER)).unwrap();
    let items = header.split_once("extern \"C\"").unwrap().1.split("\n\n");
    let functions: Vec<_> =
        items.filter(|it| it.ends_with(");")).map(|it| it.replace("\n// ", " ")).collect();
    assert!(functions.len() > 50);
    for function in functions {
        assert!(function.contains("Any thread") || function.contains("One thread"), "{function}");
    }
}
