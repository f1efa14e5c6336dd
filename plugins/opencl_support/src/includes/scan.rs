//! Finds the preprocessor's directives in a file, as far as includes need them.

use std::ops::Range;

/// What a logical line means for including.
#[derive(Clone, Debug, PartialEq)]
pub enum Meaning {
    /// Nothing but space and comments.
    Blank,
    /// Code, or a directive of no interest here.
    Code,
    /// `#include`, and what follows it.
    Include(String),
    /// A conditional opens. For `#ifndef X` and `#if !defined(X)`, the macro's name.
    If(Option<String>),
    Else,
    EndIf,
    Define(String),
    Undef(String),
    Once,
}

/// A line, with those that backslashes join to it.
#[derive(Debug)]
pub struct Line {
    pub bytes: Range<usize>,
    /// The number of its first physical line.
    pub number: usize,
    pub starts_in_comment: bool,
    pub ends_in_comment: bool,
    pub meaning: Meaning,
}

/// A file's text, with plain line ends, and its lines.
pub struct Scanned {
    pub text: String,
    pub lines: Vec<Line>,
}

impl Scanned {
    pub fn new(text: &str) -> Self {
        let mut text =
            text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        // The second ends a last line that a backslash continues.
        text.push_str("\n\n");
        let (mut lines, mut in_comment) = (Vec::<Line>::new(), false);
        let (mut start, mut end, mut first) = (0, 0, 1);
        for (index, physical) in text.split_inclusive('\n').enumerate() {
            end += physical.len();
            if physical.ends_with("\\\n") {
                continue;
            }
            let starts_in_comment = in_comment;
            let meaning =
                meaning(&without_comments(&text[start..end].replace("\\\n", ""), &mut in_comment));
            match lines.last_mut() {
                // Runs of plain lines are one entry, so that memory follows directives and not lines.
                Some(last)
                    if last.takes(&meaning) && starts_in_comment == last.starts_in_comment =>
                {
                    (last.bytes.end, last.ends_in_comment) = (end, in_comment);
                }
                _ => lines.push(Line {
                    bytes: start..end,
                    number: first,
                    starts_in_comment,
                    ends_in_comment: in_comment,
                    meaning,
                }),
            }
            (start, first) = (end, index + 2);
        }
        Scanned { text, lines }
    }

    /// The macro of the include guard that encloses the whole file, if there is one.
    pub fn guard(&self) -> Option<&str> {
        let mut meanings =
            self.lines.iter().map(|line| &line.meaning).filter(|&it| *it != Meaning::Blank);
        let (Meaning::If(Some(tested)), Meaning::Define(defined)) =
            (meanings.next()?, meanings.next()?)
        else {
            return None;
        };
        let mut depth = 1;
        for meaning in meanings {
            match (meaning, depth) {
                (_, 0) | (Meaning::Else, 1) => return None,
                (Meaning::If(_), _) => depth += 1,
                (Meaning::EndIf, _) => depth -= 1,
                _ => {}
            }
        }
        (depth == 0 && tested == defined).then_some(tested)
    }

    pub fn is_once(&self) -> bool {
        self.lines.iter().any(|line| line.meaning == Meaning::Once)
    }
}

impl Line {
    fn takes(&self, next: &Meaning) -> bool {
        matches!(
            (&self.meaning, next),
            (Meaning::Code, Meaning::Code | Meaning::Blank) | (Meaning::Blank, Meaning::Blank)
        )
    }
}

fn without_comments(line: &str, in_comment: &mut bool) -> String {
    let (mut code, mut chars, mut quote) = (String::new(), line.chars().peekable(), None);
    while let Some(c) = chars.next() {
        match (c, quote) {
            _ if *in_comment => *in_comment = !(c == '*' && chars.next_if_eq(&'/').is_some()),
            ('\\', Some(_)) => code.extend([c].into_iter().chain(chars.next())),
            ('/', None) if chars.next_if_eq(&'/').is_some() => break,
            ('/', None) if chars.next_if_eq(&'*').is_some() => {
                *in_comment = true;
                code.push(' ');
            }
            _ => {
                match quote {
                    None if c == '"' || c == '\'' => quote = Some(c),
                    Some(open) if open == c => quote = None,
                    _ => {}
                }
                code.push(c);
            }
        }
    }
    code
}

fn meaning(code: &str) -> Meaning {
    let Some(directive) = code.trim().strip_prefix('#') else {
        return if code.trim().is_empty() { Meaning::Blank } else { Meaning::Code };
    };
    match word(directive) {
        ("include", rest) => Meaning::Include(rest.into()),
        ("ifndef", rest) => Meaning::If(Some(word(rest).0.into())),
        ("if", rest) => {
            let tested = rest.strip_prefix('!').map(word).filter(|(word, _)| *word == "defined");
            let tested = tested.map(|(_, name)| word(name.trim_matches(['(', ')'])));
            Meaning::If(tested.filter(|(_, rest)| rest.is_empty()).map(|(name, _)| name.into()))
        }
        ("ifdef", _) => Meaning::If(None),
        ("else" | "elif", _) => Meaning::Else,
        ("endif", _) => Meaning::EndIf,
        ("define", rest) => Meaning::Define(word(rest).0.into()),
        ("undef", rest) => Meaning::Undef(word(rest).0.into()),
        ("pragma", "once") => Meaning::Once,
        _ => Meaning::Code,
    }
}

/// The identifier at the start of `text`, and the rest.
pub fn word(text: &str) -> (&str, &str) {
    let text = text.trim();
    let (word, rest) =
        text.split_at(text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len()));
    (word, rest.trim())
}
