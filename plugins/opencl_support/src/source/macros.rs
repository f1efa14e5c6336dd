//! Every header that a macro in an `#include` may stand for, as in `#include HEADER`. The cache's
//! key must cover them all.
//!
//! Conditionals are not evaluated, so each macro may have any of its definitions or none, and be
//! expanded in any order. The compiler's one result is among all of those.
//!
//! The *operand* is the text after `#include`. A macro's *definition* is all the text after its
//! name, with its parameter list if it has one.

use std::collections::{BTreeSet, HashMap};

/// How much text the expansions of one operand may come to. A real one takes a few kilobytes.
const MAX_EXPANDED: usize = 256 << 10;
/// What each expansion counts for on top of its length, so that short ones are limited too.
const COST_PER_EXPANSION: usize = 16;

/// The beginnings of the names of the compiler's own macros, whose values only it knows.
const PREDEFINED_PREFIXES: [&str; 3] = ["__", "cl_", "CL_"];

/// A header's name as an `#include` gives it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HeaderName {
    pub name: String,
    /// Whether it is in quotes, and so is looked for beside the file that includes it.
    pub is_quoted: bool,
}

impl HeaderName {
    /// Reads the `"name"` or `<name>` that `text` starts with.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim_start();
        if let Some(rest) = text.strip_prefix('"') {
            let (name, _) = rest.split_once('"')?;
            return Some(HeaderName { name: name.into(), is_quoted: true });
        }
        let (name, _) = text.strip_prefix('<')?.split_once('>')?;
        Some(HeaderName { name: name.into(), is_quoted: false })
    }
}

/// Every definition of each macro. A definition is all the text after the macro's name.
#[derive(Default)]
pub struct Macros(HashMap<String, BTreeSet<String>>);

impl Macros {
    /// Adds a definition, given the text after `#define`. Earlier definitions of the macro stay.
    pub fn define(&mut self, text: &str) {
        let (name, definition) = split_word(text.trim_start());
        self.0.entry(name.into()).or_default().insert(definition.into());
    }

    /// What a macro stands for, if it has one definition.
    pub fn only_value(&self, name: &str) -> Option<&str> {
        let definitions = self.0.get(name)?;
        if definitions.len() != 1 {
            return None;
        }
        definitions.first().map(String::as_str)
    }

    /// The header names that `operand` may expand to, or `None` if they cannot be known.
    ///
    /// Each macro in a text is expanded in turn with each of its definitions, and every result is
    /// treated the same way, until no new text appears. The texts that read as `"name"` or `<name>`
    /// are the answer.
    pub fn header_names(&self, operand: &str) -> Option<BTreeSet<HeaderName>> {
        let mut seen = BTreeSet::new();
        let mut waiting = vec![operand.trim().to_owned()];
        // A macro that mentions itself would give new texts forever, so the total is limited.
        let mut budget = MAX_EXPANDED;

        while let Some(text) = waiting.pop() {
            if !seen.insert(text.clone()) {
                continue;
            }

            let mut position = 0;
            for token in tokens(&text) {
                let before = &text[..position];
                position += token.len();
                let after = &text[position..];

                // Only the compiler knows the values of its own macros, such as
                // `__OPENCL_VERSION__`.
                if PREDEFINED_PREFIXES.iter().any(|prefix| token.starts_with(prefix)) {
                    return None;
                }
                let Some(definitions) = self.0.get(token) else { continue };
                for definition in definitions {
                    let expanded = format!("{before}{}", expand(definition, after)?);
                    budget = budget.checked_sub(expanded.len() + COST_PER_EXPANSION)?;
                    waiting.push(expanded);
                }
            }
        }
        Some(seen.iter().filter_map(|text| HeaderName::parse(text)).collect())
    }
}

/// Expands one use of a macro, given its `definition` and the text `after` its name.
///
/// Returns the replacement, followed by what is left of `after`. Returns `None` for what is not
/// modelled here: a variadic macro, or a replacement that would run into the next word.
fn expand(definition: &str, after: &str) -> Option<String> {
    // A definition that starts with a list in parentheses is that of a macro with parameters.
    let (replacement, rest) = match arguments(definition) {
        None => (substitute(definition, &[], &[]), after),
        Some((parameters, body)) => {
            // Such a macro is not expanded where no arguments follow its name. The caller has the
            // unexpanded text already, so an empty result loses nothing.
            let Some((values, rest)) = arguments(after.trim_start()) else {
                return Some(String::new());
            };
            if parameters.iter().any(|parameter| parameter.ends_with("...")) {
                return None;
            }
            (substitute(body, &parameters, &values), rest)
        }
    };

    if rest.starts_with(is_word_character) {
        return None;
    }
    Some(replacement + rest)
}

/// An operator in a macro's body that still waits for the token on its right.
enum Operator {
    /// `#`
    Stringify,
    /// `##`
    Paste,
}

/// A macro's `body`, with `values` in place of its `parameters`, and with `#` and `##` applied.
fn substitute(body: &str, parameters: &[&str], values: &[&str]) -> String {
    let mut result = String::new();
    let mut operator = None;
    for token in tokens(body.trim()) {
        match token {
            "##" => {
                result.truncate(result.trim_end().len());
                operator = Some(Operator::Paste);
            }
            "#" => operator = Some(Operator::Stringify),
            // Space after an operator is dropped.
            _ if operator.is_some() && token.trim().is_empty() => {}
            _ => {
                let argument = parameters.iter().zip(values).find(|(name, _)| **name == token);
                let value = argument.map_or(token, |(_, value)| value);
                match operator.take() {
                    Some(Operator::Stringify) => result += &format!("\"{value}\""),
                    Some(Operator::Paste) | None => result += value,
                }
            }
        }
    }
    result
}

/// Splits the list in parentheses that `text` starts with: `(a, f(b, c)) d` gives the items `a` and
/// `f(b, c)`, and the rest ` d`. There is always at least one item, which may be empty. Returns
/// `None` if `text` starts with no list, or the list is never closed.
pub fn arguments(text: &str) -> Option<(Vec<&str>, &str)> {
    let text = text.strip_prefix('(')?;
    let mut items = Vec::new();
    let mut item_start = 0;
    let mut position = 0;
    let mut depth = 0;

    for token in tokens(text) {
        match token {
            "," | ")" if depth == 0 => {
                items.push(text[item_start..position].trim());
                item_start = position + 1;
                if token == ")" {
                    return Some((items, &text[item_start..]));
                }
            }
            "(" => depth += 1,
            ")" => depth -= 1,
            _ => {}
        }
        position += token.len();
    }
    None
}

/// Splits `text` into words, string literals, `##`, and single characters. Nothing is left out, so
/// the lengths of the tokens add up to positions in the text.
fn tokens(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let len = match text.chars().next()? {
            // A literal runs to its closing quote. A quote that is never closed stands alone.
            '"' => match text[1..].find('"') {
                Some(inner_len) => inner_len + 2,
                None => 1,
            },
            '#' if text.starts_with("##") => 2,
            first if is_word_character(first) => split_word(text).0.len(),
            other => other.len_utf8(),
        };
        let (token, rest) = text.split_at(len);
        text = rest;
        Some(token)
    })
}

/// The identifier or number that `text` starts with, and the rest.
pub fn split_word(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c| !is_word_character(c)).unwrap_or(text.len()))
}

fn is_word_character(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}
