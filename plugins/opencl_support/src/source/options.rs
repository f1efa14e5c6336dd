//! Reads a source's options here, since drivers disagree about quotes and about which they take.

use std::path::{PathBuf, is_separator};

use gpuhost_plugin_api::{Error, Result, Source};

use super::macros::split_word;

pub struct Options {
    pub include_folders: Vec<PathBuf>,
    /// `-D`, `-U` and `-include` as the directives that they stand for.
    pub directives: String,
    /// What is left for the driver.
    pub rest: String,
    /// Whether one of those may make the compiler read a file.
    pub names_files: bool,
}

impl Options {
    pub fn of(source: &Source) -> Result<Self> {
        let invalid =
            |cause: &str| Error::invalid(format!("the options {:?} {cause}", source.options));
        if source.options.contains('\0') {
            return Err(invalid("hold a NUL"));
        }
        let mut words =
            split(&source.options).ok_or_else(|| invalid("have an unclosed quote"))?.into_iter();
        let defines = source.defines.iter().map(|(name, value)| define(name, value));
        let mut directives = defines.collect::<Result<String>>()?;
        let (mut include_folders, mut includes) = (source.include_folders.clone(), String::new());
        let mut rest = Vec::new();
        while let Some(option) = words.next() {
            let is_ours =
                |flag: &&str| option.starts_with(flag) && !option.starts_with("-include-");
            let Some(flag) = ["-I", "-D", "-U", "-include"].into_iter().find(is_ours) else {
                rest.push(option);
                continue;
            };
            let joined = Some(option[flag.len()..].to_owned()).filter(|value| !value.is_empty());
            let value = joined.or_else(|| words.next());
            let value =
                value.ok_or_else(|| invalid(&format!("end in {flag}, which needs a value")))?;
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
        let names_files = rest.iter().any(|option| may_name_a_file(option));
        let quoted = |it: &String| if it.contains(' ') { format!("\"{it}\"") } else { it.clone() };
        let rest = rest.iter().map(quoted).collect::<Vec<_>>().join(" ");
        Ok(Options { include_folders, directives: directives + &includes, rest, names_files })
    }
}

/// Such as `-isystem`, `-imacros`, `-Xclang` and `@file`.
pub fn may_name_a_file(option: &str) -> bool {
    let is_flag = |flag: &&str| option.starts_with(flag);
    ["-I", "-i", "--i", "--sys", "-F", "-X", "-Wp", "-mlink", "@"].iter().any(is_flag)
}

fn define(name: &str, value: &str) -> Result<String> {
    let (identifier, after) = split_word(name.trim());
    let is_name = !identifier.is_empty() && (after.is_empty() || after.starts_with('('));
    let is_line = |text: &&str| !text.contains(['\n', '\r', '\0']) && !text.ends_with('\\');
    if !is_name || ![name, value].iter().all(is_line) {
        return Err(Error::invalid(format!(
            "cannot define {name:?} as {value:?}: a define is a name and one line"
        )));
    }
    Ok(format!("#define {name} {value}\n"))
}

/// Splits as a shell does, except that a character constant after an `=` keeps its quotes.
fn split(mut text: &str) -> Option<Vec<String>> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<String>, None);
    while let Some(c) = text.chars().next() {
        let is_value = quote.is_none() && word.as_ref().is_some_and(|word| word.contains('='));
        if let Some(constant) = character_constant(text).filter(|_| is_value) {
            word.get_or_insert_default().push_str(constant);
            text = &text[constant.len()..];
            continue;
        }
        text = &text[c.len_utf8()..];
        match (c, quote) {
            (c, None) if c.is_whitespace() => words.extend(word.take()),
            ('"' | '\'', None) => (quote, word) = (Some(c), word.or(Some(String::new()))),
            (c, Some(open)) if c == open => quote = None,
            // Where it parts the folders of a path, it escapes only a quote.
            ('\\', _) if is_separator('\\') && !text.starts_with('"') => {
                word.get_or_insert_default().push(c)
            }
            ('\\', None | Some('"')) if quote.is_none() || text.starts_with(['"', '\\']) => {
                let escaped = text.chars().next()?;
                text = &text[escaped.len_utf8()..];
                word.get_or_insert_default().push(escaped);
            }
            (c, _) => word.get_or_insert_default().push(c),
        }
    }
    words.extend(word);
    quote.is_none().then_some(words)
}

/// `'a'`, `'\n'` or `'\x41'`, if `text` starts with such a constant.
fn character_constant(text: &str) -> Option<&str> {
    let mut inside = text.strip_prefix('\'')?.chars();
    let after = match inside.next()? {
        '\'' => return None,
        '\\' => inside.next().map(|_| inside.as_str())?.trim_start_matches(char::is_alphanumeric),
        _ => inside.as_str(),
    };
    after.starts_with('\'').then(|| &text[..text.len() - after.len() + 1])
}
