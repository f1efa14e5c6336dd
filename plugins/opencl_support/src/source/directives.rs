//! Finds a file's preprocessor directives, whichever branch of a conditional they are in.

use std::ops::Range;

/// A directive, without its `#`, its comments and its line continuations.
pub struct Directive {
    /// Its whole line in the file, up to the line end.
    pub line: Range<usize>,
    pub text: String,
}

pub fn directives(file: &[u8]) -> Vec<Directive> {
    let mut reader = Reader { file, at: 0 };
    let (mut found, mut code) = (Vec::new(), Vec::new());
    while reader.at < file.len() {
        let start = reader.at;
        code.clear();
        reader.line(&mut code);
        let line = code.trim_ascii();
        if let Some(text) = line.strip_prefix(b"#").or(line.strip_prefix(b"%:")) {
            let text = String::from_utf8_lossy(text).into_owned();
            found.push(Directive { line: start..reader.at, text });
        }
        reader.at += 1;
    }
    found
}

/// The file as the preprocessor reads it: its lines joined where they are continued, and no comments.
pub fn without_comments(file: &[u8]) -> Vec<u8> {
    let mut reader = Reader { file, at: 0 };
    let mut code = Vec::new();
    while reader.at < file.len() {
        reader.line(&mut code);
        code.push(b'\n');
        reader.at += 1;
    }
    code
}

struct Reader<'a> {
    file: &'a [u8],
    at: usize,
}

impl Reader<'_> {
    /// Reads up to a line end that is in no comment. Each comment becomes a space.
    fn line(&mut self, code: &mut Vec<u8>) {
        let mut quote = None;
        while let Some(byte) = self.next_in_line() {
            match (byte, quote) {
                (b'/', None) if self.take(b'/') => while self.next_in_line().is_some() {},
                (b'/', None) if self.take(b'*') => {
                    while self.next_if(|_| true).is_some_and(|it| it != b'*' || !self.take(b'/')) {}
                    code.push(b' ');
                }
                (b'\\', Some(_)) => code.extend([byte].into_iter().chain(self.next_in_line())),
                _ => {
                    match quote {
                        None if byte == b'"' || byte == b'\'' => quote = Some(byte),
                        Some(open) if open == byte => quote = None,
                        _ => {}
                    }
                    code.push(byte);
                }
            }
        }
    }

    fn next_in_line(&mut self) -> Option<u8> {
        self.next_if(|byte| byte != b'\n' && byte != b'\r')
    }

    fn take(&mut self, wanted: u8) -> bool {
        self.next_if(|byte| byte == wanted).is_some()
    }

    #[inline]
    fn next_if(&mut self, is_wanted: impl Fn(u8) -> bool) -> Option<u8> {
        while self.file.get(self.at) == Some(&b'\\') && self.skip_continuation() {}
        let byte = self.file.get(self.at).copied().filter(|&byte| is_wanted(byte))?;
        self.at += 1;
        Some(byte)
    }

    /// Compilers allow spaces between the backslash and the line end.
    fn skip_continuation(&mut self) -> bool {
        let rest = &self.file[self.at + 1..];
        let spaces = rest.iter().take_while(|byte| b" \t".contains(byte)).count();
        let end = match rest[spaces..] {
            [b'\r', b'\n', ..] => 2,
            [b'\r' | b'\n', ..] => 1,
            _ => return false,
        };
        self.at += 1 + spaces + end;
        true
    }
}
