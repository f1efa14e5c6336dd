//! Every header that a macro in an `#include` may stand for.
//!
//! Conditionals are not evaluated, so each macro may have any of its definitions or none, and be
//! expanded in any order. The compiler's one result is among all of those.

use std::collections::{BTreeSet, HashMap};

/// How much text the expansions of one operand may come to. A real one takes a few kilobytes.
const MAX_EXPANDED: usize = 256 << 10;

/// A header's name as an `#include` gives it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HeaderName {
    pub name: String,
    /// Whether it is in quotes, and so is looked for beside the file that includes it.
    pub is_quoted: bool,
}

impl HeaderName {
    /// The name that `text` starts with.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim_start();
        let quoted = text.strip_prefix('"').and_then(|rest| rest.split_once('"'));
        let (name, _) = quoted.or_else(|| text.strip_prefix('<')?.split_once('>'))?;
        Some(HeaderName { name: name.into(), is_quoted: quoted.is_some() })
    }
}

/// The text after each name in a `#define`.
#[derive(Default)]
pub struct Macros(HashMap<String, BTreeSet<String>>);

impl Macros {
    /// Takes what follows a `#define`.
    pub fn define(&mut self, text: &str) {
        let (name, definition) = split_word(text.trim_start());
        self.0.entry(name.into()).or_default().insert(definition.into());
    }

    /// What a macro stands for, if it has one definition.
    pub fn only_value(&self, name: &str) -> Option<&str> {
        self.0.get(name).filter(|all| all.len() == 1)?.first().map(String::as_str)
    }

    /// The names that `operand` may expand to, or `None` if they cannot be known.
    pub fn header_names(&self, operand: &str) -> Option<BTreeSet<HeaderName>> {
        let (mut seen, mut waiting) = (BTreeSet::new(), vec![operand.trim().to_owned()]);
        let mut room = MAX_EXPANDED;
        while let Some(text) = waiting.pop() {
            if !seen.insert(text.clone()) {
                continue;
            }
            let mut end = 0;
            for token in tokens(&text) {
                let (before, after) = (&text[..end], &text[end + token.len()..]);
                end += token.len();
                // Only the compiler knows its own macros.
                if ["__", "cl_", "CL_"].iter().any(|prefix| token.starts_with(prefix)) {
                    return None;
                }
                for definition in self.0.get(token).into_iter().flatten() {
                    let expanded = format!("{before}{}", expand(definition, after)?);
                    room = room.checked_sub(expanded.len() + 16)?;
                    waiting.push(expanded);
                }
            }
        }
        Some(seen.iter().filter_map(|text| HeaderName::parse(text)).collect())
    }
}

/// A macro's replacement, followed by what is left of the text `after` its name.
fn expand(definition: &str, after: &str) -> Option<String> {
    let (parameters, body, arguments, after) = match arguments(definition) {
        Some((parameters, body)) => match arguments(after.trim_start()) {
            Some((arguments, after)) => (parameters, body, arguments, after),
            // Without arguments it is a plain word, and the text that has it is already seen.
            None => return Some(String::new()),
        },
        None => (Vec::new(), definition, Vec::new(), after),
    };
    let would_join = after.starts_with(is_word_character);
    if would_join || parameters.iter().any(|it| it.ends_with("...")) {
        return None;
    }
    let (mut result, mut operator) = (String::new(), "");
    for token in tokens(body.trim()) {
        let argument = parameters.iter().zip(&arguments).find(|(name, _)| **name == token);
        let value = argument.map_or(token, |(_, argument)| argument);
        match (token, operator) {
            ("##", _) => {
                result.truncate(result.trim_end().len());
                operator = token;
            }
            ("#", _) => operator = token,
            (_, "#" | "##") if token.trim().is_empty() => {}
            _ if std::mem::take(&mut operator) == "#" => result += &format!("\"{value}\""),
            _ => result += value,
        }
    }
    Some(result + after)
}

/// The list in parentheses that `text` starts with, and the text after it.
pub fn arguments(text: &str) -> Option<(Vec<&str>, &str)> {
    let text = text.strip_prefix('(')?;
    let (mut list, mut start, mut end, mut depth) = (Vec::new(), 0, 0, 0);
    for token in tokens(text) {
        match (token, depth) {
            ("," | ")", 0) => {
                list.push(text[start..end].trim());
                start = end + 1;
                if token == ")" {
                    return Some((list, &text[start..]));
                }
            }
            ("(", _) => depth += 1,
            (")", _) => depth -= 1,
            _ => {}
        }
        end += token.len();
    }
    None
}

/// Words, string literals, `##`, and single characters. Together they are the whole text.
fn tokens(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let len = match text.chars().next()? {
            '"' => text[1..].find('"').map_or(1, |end| end + 2),
            '#' if text.starts_with("##") => 2,
            first => split_word(text).0.len().max(first.len_utf8()),
        };
        let token;
        (token, text) = text.split_at(len);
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
