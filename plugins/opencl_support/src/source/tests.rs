//! Compares what the compiler is given, and what the key covers, with the C preprocessor's view.
//!
//! The *unit* is the text and options that the compiler is given for a source. The *key* is that of
//! the kernel cache. The *plan* holds the source and the digest of its files, and is that key.

use std::fs;
use std::path::Path;
use std::process::Command;

use proptest::prelude::*;

use super::*;

/// The words that `cc -E` leaves, or `None` if it reports an error.
fn preprocessed(file: &Path, options: &str) -> Option<Vec<String>> {
    let mut cc = Command::new("cc");
    cc.args(["-E", "-P", "-xc"]).args(options.split_whitespace()).arg(file);
    let output = cc.output().expect("cc is needed");
    let text = String::from_utf8_lossy(&output.stdout);
    output.status.success().then(|| text.split_whitespace().map(str::to_owned).collect())
}

fn plan(source: &Source) -> Plan {
    Plan::of(&prepare(source).unwrap()).unwrap()
}

/// What `source` means to a compiler: the words that `cc -E` leaves of its unit. It is `None` if
/// `cc` reports an error.
fn meaning(source: &Source) -> Option<Vec<String>> {
    let file = tempfile::NamedTempFile::new().unwrap();
    let compile = |unit: &Unit| {
        fs::write(&file, &unit.text).unwrap();
        Ok(preprocessed(file.path(), &unit.options))
    };
    plan(source).compile(compile).unwrap().0
}

const MACROS: &str = "#define TEXT(x) #x\n#define NAME(x) TEXT(x)\n#define JOIN(a, b) a ## b\n";

/// Some random lines for the header with the number `file`: includes that are spelled in tricky
/// ways, macros and conditionals. They include only later headers, so there is no cycle.
fn statement(file: usize) -> impl Strategy<Value = String> {
    let other = file + 1..5;
    let include = other.clone().prop_map(|other| format!("#include \"h{other}.h\""));
    let plain = prop_oneof![
        include.clone(),
        include.clone().prop_map(|line| format!("/* a\n*/ {line} /* b\n c */")),
        include.clone().prop_map(|line| format!("// {line}\n/*\n{line}\n*/")),
        include.prop_map(|line| format!("\"/*\"\n{}", line.replace("incl", "in\\\r\ncl"))),
        other.clone().prop_map(|other| format!("#include NAME(JOIN(h, {other}).h)")),
        other
            .prop_map(|other| format!("#undef NEXT\n#define NEXT h{other}\n#include NAME(NEXT.h)")),
        Just("#if __has_include(\"h4.h\")\nthere\n#endif".into()),
        Just(format!("f{file}:__LINE__")),
        Just("#define FLAG".into()),
        Just("#undef FLAG".into()),
    ];
    plain.prop_recursive(2, 8, 3, |inner| {
        (inner.clone(), inner.clone(), inner)
            .prop_map(|(a, b, c)| format!("#ifdef FLAG\n{a}\n{b}\n#else\n{c}\n#endif /* x\n */"))
    })
}

/// A random header, which may have `#pragma once` or an include guard.
fn header(file: usize) -> impl Strategy<Value = String> {
    (prop::collection::vec(statement(file), 0..4), 0..3).prop_map(move |(lines, protection)| {
        let body = format!("{MACROS}{}\nend{file}:__LINE__", lines.join("\n"));
        match protection {
            0 if file > 0 => format!("#pragma once\n{body}"),
            1 => format!("// about\n#ifndef GUARD_{file}\n#define GUARD_{file}\n{body}\n#endif\n"),
            _ => body,
        }
    })
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(100))]

    #[test]
    #[cfg_attr(windows, ignore = "needs cc")]
    fn a_unit_means_what_its_files_do_and_its_key_changes_whenever_that_does(
        files in [header(0), header(1), header(2), header(3)],
    ) {
        let folder = tempfile::Builder::new().prefix("with space").tempdir().unwrap();
        let path = |number: usize| folder.path().join(format!("h{number}.h"));
        for (number, text) in files.iter().enumerate() {
            fs::write(path(number), text).unwrap();
        }
        let source = Source::new().file(path(0)).unwrap();
        let mut old_meaning = meaning(&source);
        let mut old_digest = plan(&source).digest;
        prop_assert_eq!(&old_meaning, &preprocessed(&path(0), ""));

        // Header 4 does not exist at first. After each edit, the unit must still mean what `cc`
        // makes of the files, and a new meaning must come with a new digest.
        let edits = [(4, "appeared"), (4, "changed"), (3, "three"), (2, "two"), (1, "one")];
        for (number, text) in edits {
            fs::write(path(number), text).unwrap();
            let new_meaning = meaning(&source);
            let new_digest = plan(&source).digest;

            prop_assert_eq!(&new_meaning, &preprocessed(&path(0), ""));
            prop_assert!(new_digest.is_some());
            prop_assert!(new_meaning == old_meaning || new_digest != old_digest);
            old_meaning = new_meaning;
            old_digest = new_digest;
        }
    }
}

#[test]
fn what_cannot_be_foreseen_is_never_served_again() {
    for (text, options) in [
        ("#define S(x) #x\n#define N(x) S(x)\n#include N(__OPENCL_VERSION__.h)", ""),
        ("#define S(...) #__VA_ARGS__\n#include S(a.h)", ""),
        ("#define A A A\n#include A", ""),
        ("#define HAS(x) __has_include(x)", ""),
        ("constant char built[] = __TIME__;", ""),
        ("??=include <a.h>", ""),
        ("", "-isystem folder"),
    ] {
        // `compile` returns its closure's result, and whether that may be cached.
        let plan = plan(&Source::from(text).options(options));
        assert_eq!(plan.compile(|_| Ok(())), Ok(((), false)), "{text}{options}");
    }
    let usual = "#ifndef __has_include\n#define __has_include(x) 0\n#endif\n#include USERS_HEADER";
    assert_eq!(plan(&usual.into()).compile(|_| Ok(())), Ok(((), true)));
}

#[test]
fn a_header_that_changes_during_the_build_is_not_stored_under_its_old_key() {
    let folder = tempfile::tempdir().unwrap();
    let write = |text| fs::write(folder.path().join("a.h"), text).map_err(Error::other);
    write("old").unwrap();
    let plan = plan(&Source::from("#include <a.h>").include_folder(folder.path()));

    // The flag says whether the result may be cached. The header is as the key has it only before
    // the first build, only after the second, and all through the third.
    assert_eq!(plan.compile(|_| write("new")), Ok(((), false)));
    assert_eq!(plan.compile(|_| write("old")), Ok(((), false)));
    assert_eq!(plan.compile(|_| Ok(())), Ok(((), true)));
}

#[test]
fn options_are_split_as_by_a_shell_and_a_character_keeps_its_quotes() {
    let given = concat!(
        r#"-D 'A=1 + 2' -DB -UB -I 'a' -DC='1' -DD=' ' -DE=f('\'','\x41') "#,
        r#"-DF=\"a\" -DG="b c" -DH(x)=#x -w"#,
    );
    let options = Options::of(&Source::new().options(given)).unwrap();
    let lines: Vec<_> =
        options.directives.lines().map(|line| line.replace("#define ", "")).collect();
    let values = ["C '1'", "D ' '", r"E f('\'','\x41')", "F \"a\"", "G b c", "H(x) #x"];
    assert_eq!(lines, [&["A 1 + 2", "B 1", "#undef B"], &values[..]].concat());
    assert_eq!((options.include_folders, options.rest), (vec!["a".into()], "-w".into()));
    assert!(prepare(&Source::new().define("A", "1\n#error")).is_err());
    assert!(prepare(&Source::new().options("-D\"A")).is_err());
}

#[test]
fn positions_in_the_whole_text_become_the_users_own() {
    let source = Source::new().text("a.cl", "\nfirst").text("b.cl", "second").define("A", 1);
    let restored = plan(&source).compile(|unit| {
        let text = String::from_utf8_lossy(&unit.text);
        let line = |word| 1 + text.lines().position(|line| line == word).unwrap();
        let first = line("first");
        let second = line("second");
        let log = format!("<kernel>:{first}:3: x\nmy_input.cl:9:\ninput.cl:{second}:");
        Ok(unit.names.restore(&log, ""))
    });
    assert_eq!(restored.unwrap().0, "a.cl:2:3: x\nmy_input.cl:9:\nb.cl:1:");
}
