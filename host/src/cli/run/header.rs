//! The header of a `.npy` file.
//!
//! A file starts with [`MAGIC`], two bytes of version, and the length of a text. That text is a
//! Python dictionary with the array's type, order and shape. The values follow it.
//!
//! A *record* is NumPy's struct. Each of its fields has a name, and may also have a second name,
//! its *title*.

use std::io::{self, Read};

use gpuhost::{Error, Result};
use npyz::NpyHeader;
use regex_lite::Regex;

const MAGIC: &[u8] = b"\x93NUMPY";
/// The major and the minor version take a byte each.
const VERSION_BYTES: usize = 2;
/// The longest text that is read.
const MAX_TEXT_BYTES: u64 = 1 << 20;
/// Version 1 is written for a text that is shorter than this, so that its padded length fits in
/// two bytes.
const VERSION_1_TEXT_LIMIT: usize = 60_000;
/// The text is padded so that the values start at a multiple of this.
const ALIGNMENT: usize = 64;

pub struct Header {
    pub parsed: NpyHeader,
    /// The type of a record as the file spells it, with its fields' own names and titles.
    pub record: Option<String>,
}

impl Header {
    /// Reads the header, and leaves `stream` at the first value. `name` is the file's, for errors.
    pub fn read(stream: impl Read, name: &str) -> Result<Self> {
        let wrong = |cause: io::Error| {
            Error::invalid(format!("{name} is not a .npy file: {cause}"))
                .with_advice("Save the array with `np.save` or `np.savez`.")
        };
        let text = read_text(stream).map_err(wrong)?;
        // npyz cannot parse every record's fields, so it is given a header with simplified names.
        let simplified = encode(&with_plain_names(text.trim_end()));
        let parsed = NpyHeader::from_reader(&simplified[..]).map_err(wrong)?;
        Ok(Header { parsed, record: record_type(&text).map(String::from) })
    }
}

/// The value of `descr` in a header's text, exactly as it is spelt there, if the array holds
/// records. A record's type is a list of fields, so it starts with `[`.
fn record_type(text: &str) -> Option<&str> {
    let rest = text.strip_prefix("{'descr': ")?;
    if !rest.starts_with('[') {
        return None;
    }
    let (record, _) = rest.rsplit_once(", 'fortran_order'")?;
    Some(record)
}

/// Makes a whole header around `text`: all the bytes that come before a file's values.
pub fn encode(text: &str) -> Vec<u8> {
    // Version 1 has Latin-1 text, and version 3 has UTF-8.
    let version = if text.is_ascii() && text.len() < VERSION_1_TEXT_LIMIT { 1 } else { 3 };
    let text_start = MAGIC.len() + VERSION_BYTES + length_bytes(version);
    // The text is padded with spaces, and ends with a line break.
    let text_end = (text_start + text.len() + 1).next_multiple_of(ALIGNMENT);
    let length = (text_end - text_start).to_le_bytes();

    let mut bytes = MAGIC.to_vec();
    bytes.extend_from_slice(&[version, 0]);
    bytes.extend_from_slice(&length[..length_bytes(version)]);
    bytes.extend_from_slice(text.as_bytes());
    bytes.resize(text_end - 1, b' ');
    bytes.push(b'\n');
    bytes
}

/// How many bytes the length of the text takes in this version of the format.
fn length_bytes(version: u8) -> usize {
    if version == 1 { 2 } else { 4 }
}

/// Reads a header from the start of a file, and returns its text. It refuses a text that is longer
/// than [`MAX_TEXT_BYTES`] before it allocates room for it.
fn read_text(mut stream: impl Read) -> io::Result<String> {
    let mut start = [0; MAGIC.len() + VERSION_BYTES];
    stream.read_exact(&mut start)?;
    let version = start[MAGIC.len()];
    if !start.starts_with(MAGIC) || !(1..=3).contains(&version) {
        return Err(io::Error::other("it does not start as one"));
    }

    let mut length = [0; size_of::<u64>()];
    stream.read_exact(&mut length[..length_bytes(version)])?;
    let length = u64::from_le_bytes(length);
    if length > MAX_TEXT_BYTES {
        return Err(io::Error::other("its header is over 1 MiB"));
    }

    let mut bytes = vec![0; length as usize];
    stream.read_exact(&mut bytes)?;
    match version {
        3 => String::from_utf8(bytes).map_err(io::Error::other),
        // The earlier versions have Latin-1, in which each byte is a character.
        _ => Ok(bytes.into_iter().map(char::from).collect()),
    }
}

/// Takes the titles out of a record's fields, and replaces each character that is not ASCII with
/// `_`. npyz's parser takes neither titles nor such characters, and a kernel needs neither.
fn with_plain_names(text: &str) -> String {
    const QUOTED: &str = r#"(?:'[^']*'|"[^"]*")"#;
    let ascii = text.replace(|c: char| !c.is_ascii(), "_");
    // This turns `((TITLE, NAME), TYPE` into `(NAME, TYPE`.
    match Regex::new(&format!(r"\(\({QUOTED}, ({QUOTED})\),( ['\[])")) {
        Ok(titled) => titled.replace_all(&ascii, "($1,$2").into(),
        Err(_) => ascii,
    }
}
