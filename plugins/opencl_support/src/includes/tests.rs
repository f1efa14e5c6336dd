//! The flattened text is held against the C preprocessor, which reads the same files itself.

use std::fs;
use std::process::Command;

use proptest::prelude::*;

use super::*;

/// The words that `cc -E` leaves of a file, or `None` if it reports an error.
fn preprocessed(folder: &Path, name: &str) -> Option<Vec<String>> {
    let output = Command::new("cc")
        .args(["-E", "-P", "-xc", name])
        .current_dir(folder)
        .output()
        .expect("cc is needed");
    let text = String::from_utf8_lossy(&output.stdout);
    output.status.success().then(|| text.split_whitespace().map(str::to_owned).collect())
}

fn statement(file: usize) -> impl Strategy<Value = String> {
    let include = (file + 1..5).prop_map(|other| format!("#include \"{other}.h\""));
    let plain = prop_oneof![
        include.clone(),
        include.clone().prop_map(|line| format!("/* a\n*/ {line} /* b\n c */")),
        include.clone().prop_map(|line| format!("// {line}\n/*\n{line}\n*/")),
        include.prop_map(|line| format!("\"/*\"\n{}", line.replace("incl", "in\\\ncl"))),
        Just(format!("f{file}:__LINE__")),
        Just("#define FLAG".into()),
        Just("#undef FLAG".into()),
        Just("#undef GUARD_3".into()),
    ];
    plain.prop_recursive(2, 8, 3, |inner| {
        (inner.clone(), inner.clone(), inner)
            .prop_map(|(a, b, c)| format!("#ifdef FLAG\n{a}\n{b}\n#else\n{c}\n#endif /* x\n */"))
    })
}

fn header(file: usize) -> impl Strategy<Value = String> {
    (prop::collection::vec(statement(file), 0..5), 0..3).prop_map(move |(lines, protection)| {
        let body = format!("{}\nend{file}:__LINE__", lines.join("\n"));
        match protection {
            0 if file > 0 => format!("#pragma once\n{body}"),
            1 => format!("// about\n#ifndef GUARD_{file}\n#define GUARD_{file}\n{body}\n#endif\n"),
            _ => body,
        }
    })
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(150))]

    #[test]
    fn flattening_keeps_the_meaning_and_the_line_numbers(files in [header(0), header(1), header(2), header(3)]) {
        let folder = tempfile::tempdir().unwrap();
        for (number, text) in files.iter().enumerate() {
            fs::write(folder.path().join(format!("{number}.h")), text).unwrap();
        }
        // Half of the cases include a file that is missing, in a branch that may not be taken.
        if files[0].len() % 2 == 0 {
            fs::write(folder.path().join("4.h"), "last").unwrap();
        }
        let flat = flatten(&Source::new().file(folder.path().join("0.h")).unwrap()).unwrap();
        fs::write(folder.path().join("flat.c"), &flat.text).unwrap();
        prop_assert_eq!(preprocessed(folder.path(), "flat.c"), preprocessed(folder.path(), "0.h"));
    }

    #[test]
    fn any_text_is_flattened_or_refused(text in "(#|if|ndef|else|endif|include|pragma once| |\"a\"|<a>|/\\*|\\*/|//|\\\\|\n|\r|é|'){0,60}") {
        match flatten(&Source::from(&text).header("a", &text)) {
            Ok(flat) => prop_assert!(flat.text.ends_with('\n')),
            Err(error) => prop_assert!(error.message().contains("limit")),
        }
    }
}

#[test]
fn a_ladder_of_guarded_diamonds_stays_linear_and_an_unguarded_one_is_refused() {
    let ladder = |protection: &str| {
        let rung = |source: Source, n: u32| {
            source.header(
                &n.to_string(),
                &format!("{protection}\n#include \"{0}\"\n#include \"{0}\"", n + 1),
            )
        };
        flatten(&(0..40).fold(Source::from("#include \"0\"").header("40", ""), rung))
    };
    assert!(ladder("#pragma once").unwrap().text.len() < 20_000);
    assert!(ladder("").unwrap_err().message().contains("limit of 16 MiB"));
}

#[test]
fn includes_past_the_depth_limit_are_refused() {
    let link =
        |source: Source, n: u32| source.header(&n.to_string(), &format!("#include \"{}\"", n + 1));
    let error = flatten(&(0..70).fold(Source::from("#include \"0\""), link)).unwrap_err();
    assert!(error.message().contains("limit of 64 deep"), "{error}");
}

#[test]
fn a_bom_and_crlf_give_the_same_text() {
    assert_eq!(flatten(&"\u{feff}a \\\r\nb\r\n".into()), flatten(&"a \\\nb\n".into()));
}

#[test]
fn defines_and_folders_are_taken_out_of_the_options() {
    let flat =
        flatten(&Source::from("x").options("-D 'A=1 + 2' -DB -I 'a b' -cl-mad-enable")).unwrap();
    assert!(flat.text.contains("#define A 1 + 2\n#define B 1\n"));
    assert_eq!(flat.options, "-cl-mad-enable");
    assert!(flatten(&Source::from("x").define("A", "1\n#error")).is_err());
}
