//! Finds a file's preprocessor directives, whichever branch of a conditional they are in.
//!
//! A *line continuation* is a backslash at the end of a line, which joins the next line to it.

use std::ops::Range;

/// A directive, without its `#`, its comments and its line continuations.
pub struct Directive {
    /// Its whole line in the file, up to the line end.
    pub line: Range<usize>,
    pub text: String,
}

/// Every directive in a file, in order.
pub fn directives(file: &[u8]) -> Vec<Directive> {
    let mut reader = Reader { file, position: 0 };
    let mut found = Vec::new();
    let mut code = Vec::new();

    while reader.position < file.len() {
        let start = reader.position;
        code.clear();
        reader.read_line(&mut code);

        // `%:` is another spelling of `#`.
        let line = code.trim_ascii();
        if let Some(text) = line.strip_prefix(b"#").or(line.strip_prefix(b"%:")) {
            let text = String::from_utf8_lossy(text).into_owned();
            found.push(Directive { line: start..reader.position, text });
        }
        reader.skip_line_end();
    }
    found
}

/// The file as the preprocessor reads it: continued lines are joined, and comments are left out.
pub fn without_comments(file: &[u8]) -> Vec<u8> {
    let mut reader = Reader { file, position: 0 };
    let mut code = Vec::new();
    while reader.position < file.len() {
        reader.read_line(&mut code);
        code.push(b'\n');
        reader.skip_line_end();
    }
    code
}

/// Reads a file byte by byte, and passes over line continuations as if they were not there.
struct Reader<'a> {
    file: &'a [u8],
    position: usize,
}

impl Reader<'_> {
    /// Reads one line as the preprocessor sees it, and appends it to `code`. A block comment
    /// becomes a space, even if it spans lines, and a line comment is dropped. Quotes are followed,
    /// because `//` and `/*` start no comment within them. It stops before the line end.
    fn read_line(&mut self, code: &mut Vec<u8>) {
        let mut open_quote = None;
        while let Some(byte) = self.next_in_line() {
            match (byte, open_quote) {
                (b'/', None) if self.take(b'/') => self.skip_rest_of_line(),
                (b'/', None) if self.take(b'*') => {
                    self.skip_block_comment();
                    code.push(b' ');
                }
                (b'"' | b'\'', None) => {
                    open_quote = Some(byte);
                    code.push(byte);
                }
                // An escaped character cannot close the quote.
                (b'\\', Some(_)) => {
                    code.push(byte);
                    code.extend(self.next_in_line());
                }
                (_, Some(quote)) if byte == quote => {
                    open_quote = None;
                    code.push(byte);
                }
                _ => code.push(byte),
            }
        }
    }

    /// Steps over the byte at which [`Self::read_line`] stopped.
    fn skip_line_end(&mut self) {
        self.position += 1;
    }

    fn skip_rest_of_line(&mut self) {
        while self.next_in_line().is_some() {}
    }

    /// Reads past the next `*/`, or to the end of the file.
    fn skip_block_comment(&mut self) {
        while let Some(byte) = self.next_if(|_| true) {
            if byte == b'*' && self.take(b'/') {
                return;
            }
        }
    }

    /// Reads the next byte, unless it ends the line.
    fn next_in_line(&mut self) -> Option<u8> {
        self.next_if(|byte| byte != b'\n' && byte != b'\r')
    }

    /// Reads the next byte if it is `wanted`, and returns whether it was.
    fn take(&mut self, wanted: u8) -> bool {
        self.next_if(|byte| byte == wanted).is_some()
    }

    /// Skips any line continuations, and then reads the next byte if it `is_wanted`. A byte that is
    /// not wanted stays unread.
    #[inline]
    fn next_if(&mut self, is_wanted: impl Fn(u8) -> bool) -> Option<u8> {
        while self.file.get(self.position) == Some(&b'\\') {
            let Some(len) = continuation_len(&self.file[self.position..]) else { break };
            self.position += len;
        }

        let byte = *self.file.get(self.position)?;
        if !is_wanted(byte) {
            return None;
        }
        self.position += 1;
        Some(byte)
    }
}

/// The length of the line continuation that `text` starts with, if it starts with one. Compilers
/// allow spaces between the backslash and the line end.
fn continuation_len(text: &[u8]) -> Option<usize> {
    let rest = text.strip_prefix(b"\\")?;
    let spaces = rest.iter().take_while(|byte| b" \t".contains(byte)).count();
    let line_end = match rest[spaces..] {
        [b'\r', b'\n', ..] => 2,
        [b'\r' | b'\n', ..] => 1,
        _ => return None,
    };
    Some(1 + spaces + line_end)
}
