//! Reads a source's compiler options. Drivers disagree about quotes and about which options they
//! take, so `-I`, `-D`, `-U` and `-include` are handled here and never passed on as they are.

use std::path::{PathBuf, is_separator};

use gpuhost_plugin_api::{Error, Result, Source};

use super::macros::split_word;

/// The flags that never reach the driver as they are. Each takes a value.
const PREPROCESSOR_FLAGS: [&str; 4] = ["-I", "-D", "-U", "-include"];

/// A source's options and defines, sorted by how they reach the compiler.
pub struct Options {
    pub include_folders: Vec<PathBuf>,
    /// `-D`, `-U` and `-include` as the directives that they stand for.
    pub directives: String,
    /// The options that are left for the driver.
    pub rest: String,
    /// Whether an option in `rest` may make the compiler read a file.
    pub names_files: bool,
}

impl Options {
    /// Sorts a source's options and defines. `-I` gives a folder to search. `-D`, `-U` and
    /// `-include` become directives, which go before the source's text. All else is left for the
    /// driver.
    pub fn of(source: &Source) -> Result<Self> {
        let invalid =
            |cause: &str| Error::invalid(format!("the options {:?} {cause}", source.options));
        if source.options.contains('\0') {
            return Err(invalid("hold a NUL"));
        }
        let words = split(&source.options).ok_or_else(|| invalid("have an unclosed quote"))?;

        let mut directives = String::new();
        for (name, value) in &source.defines {
            directives += &define(name, value)?;
        }

        let mut include_folders = source.include_folders.clone();
        let mut includes = String::new();
        let mut rest = Vec::new();
        let mut words = words.into_iter();
        while let Some(option) = words.next() {
            let Some(flag) = preprocessor_flag(&option) else {
                rest.push(option);
                continue;
            };

            // The value is joined to the flag, or is the next word.
            let no_value = || invalid(&format!("end in {flag}, which needs a value"));
            let value = match &option[flag.len()..] {
                "" => words.next().ok_or_else(no_value)?,
                joined => joined.to_owned(),
            };
            match flag {
                "-I" => include_folders.push(value.into()),
                "-D" => {
                    let (name, value) = value.split_once('=').unwrap_or((&value, "1"));
                    directives += &define(name, value)?;
                }
                "-U" => directives += &format!("#undef {value}\n"),
                _ => includes += &format!("#include \"{value}\"\n"),
            }
        }

        Ok(Options {
            include_folders,
            // As in a compiler, `-include` comes after every define, wherever it stood.
            directives: directives + &includes,
            names_files: rest.iter().any(|option| may_name_a_file(option)),
            rest: join(&rest),
        })
    }
}

/// Which of the [`PREPROCESSOR_FLAGS`] an option starts with.
fn preprocessor_flag(option: &str) -> Option<&'static str> {
    // An option such as `-include-pch` is not `-include` with a value.
    if option.starts_with("-include-") {
        return None;
    }
    PREPROCESSOR_FLAGS.into_iter().find(|flag| option.starts_with(flag))
}

/// Whether an option may make the compiler read a file, as `-isystem`, `-imacros`, `-Xclang` and
/// `@file` do.
pub fn may_name_a_file(option: &str) -> bool {
    let prefixes = ["-I", "-i", "--i", "--sys", "-F", "-X", "-Wp", "-mlink", "@"];
    prefixes.iter().any(|prefix| option.starts_with(prefix))
}

/// The `#define` line for a macro, whose `name` may have parameters, as in `MAX(a, b)`. It fails
/// unless the result is one whole line, since anything else would spill into the source after it.
fn define(name: &str, value: &str) -> Result<String> {
    let (identifier, after) = split_word(name.trim());
    let is_name = !identifier.is_empty() && (after.is_empty() || after.starts_with('('));
    let is_one_line = |text: &str| !text.contains(['\n', '\r', '\0']) && !text.ends_with('\\');

    if !is_name || !is_one_line(name) || !is_one_line(value) {
        let message =
            format!("cannot define {name:?} as {value:?}: a define is a name and one line");
        return Err(Error::invalid(message));
    }
    Ok(format!("#define {name} {value}\n"))
}

/// Joins options into one text, with quotes around those that have a space.
fn join(options: &[String]) -> String {
    let quoted = |option: &String| {
        if option.contains(' ') { format!("\"{option}\"") } else { option.clone() }
    };
    options.iter().map(quoted).collect::<Vec<_>>().join(" ")
}

/// Splits options into words as a shell does. Returns `None` if the text ends within a quote or an
/// escape.
///
/// Unlike in a shell, a character constant after an `=` keeps its quotes. So `-DC='a'` defines `C`
/// as the character `'a'`, and not as the name `a`.
fn split(mut text: &str) -> Option<Vec<String>> {
    let mut words = Vec::new();
    // `None` between words. That differs from an empty word, which `""` gives.
    let mut word: Option<String> = None;
    let mut open_quote = None;

    while let Some(c) = text.chars().next() {
        if open_quote.is_none()
            && let Some(word) = &mut word
            && word.contains('=')
            && let Some(constant) = character_constant(text)
        {
            word.push_str(constant);
            text = &text[constant.len()..];
            continue;
        }

        text = &text[c.len_utf8()..];
        match (c, open_quote) {
            (_, None) if c.is_whitespace() => words.extend(word.take()),
            ('"' | '\'', None) => {
                open_quote = Some(c);
                // A quote starts a word, even if nothing is in it.
                word.get_or_insert_default();
            }
            (_, Some(quote)) if c == quote => open_quote = None,
            ('\\', _) if backslash_escapes(text, open_quote) => {
                let escaped = text.chars().next()?;
                text = &text[escaped.len_utf8()..];
                word.get_or_insert_default().push(escaped);
            }
            _ => word.get_or_insert_default().push(c),
        }
    }

    if open_quote.is_some() {
        return None;
    }
    words.extend(word);
    Some(words)
}

/// Whether a backslash escapes the first character of the text `after` it. As in a shell, it always
/// does outside quotes, and never within single quotes. Within double quotes it escapes only `"`
/// and `\`.
fn backslash_escapes(after: &str, open_quote: Option<char>) -> bool {
    // On Windows a backslash separates the folders of a path, so it escapes only a double quote.
    if is_separator('\\') && !after.starts_with('"') {
        return false;
    }
    match open_quote {
        None => true,
        Some('"') => after.starts_with(['"', '\\']),
        Some(_) => false,
    }
}

/// The character constant that `text` starts with, with its quotes: `'a'`, `'\n'` or `'\x41'`, for
/// example. Anything longer in single quotes, such as `'abc'`, is none.
fn character_constant(text: &str) -> Option<&str> {
    let mut inside = text.strip_prefix('\'')?.chars();
    let after_character = match inside.next()? {
        '\'' => return None,
        '\\' => {
            // An escape is any one character, and then perhaps digits.
            inside.next()?;
            inside.as_str().trim_start_matches(char::is_alphanumeric)
        }
        _ => inside.as_str(),
    };
    let after_constant = after_character.strip_prefix('\'')?;
    Some(&text[..text.len() - after_constant.len()])
}
