//! The header of a `.npy` file.

use std::io::{self, Read};

use gpuhost::{Error, Result};
use npyz::NpyHeader;
use regex_lite::Regex;

const MAGIC: &[u8] = b"\x93NUMPY";
const MAX_BYTES: u64 = 1 << 20;

pub struct Header {
    pub parsed: NpyHeader,
    /// The type of a record as the file spells it, with its fields' own names and titles.
    pub record: Option<String>,
}

impl Header {
    /// Leaves `stream` at the first value. `name` is the file's.
    pub fn read(stream: impl Read, name: &str) -> Result<Self> {
        let wrong = |cause: io::Error| {
            Error::invalid(format!("{name} is not a .npy file: {cause}"))
                .with_advice("Save the array with `np.save` or `np.savez`.")
        };
        let text = read_text(stream).map_err(wrong)?;
        let parsed = NpyHeader::from_reader(&frame(&with_plain_names(text.trim_end()))[..])
            .map_err(wrong)?;
        let record = text.strip_prefix("{'descr': ").filter(|rest| rest.starts_with('['));
        let record = record.and_then(|rest| rest.rsplit_once(", 'fortran_order'"));
        Ok(Header { parsed, record: record.map(|(record, _)| record.into()) })
    }
}

/// All that comes before the values of a file whose header is `text`.
pub fn frame(text: &str) -> Vec<u8> {
    // Version 1 has Latin-1 text and a length of two bytes, and version 3 UTF-8 and four.
    let (version, width) = if text.is_ascii() && text.len() < 60_000 { (1, 2) } else { (3, 4) };
    let start = MAGIC.len() + 2 + width;
    let end = (start + text.len() + 1).next_multiple_of(64);
    let length = (end - start).to_le_bytes();
    let mut bytes = [MAGIC, &[version, 0], &length[..width], text.as_bytes()].concat();
    bytes.resize(end - 1, b' ');
    bytes.push(b'\n');
    bytes
}

fn read_text(mut stream: impl Read) -> io::Result<String> {
    let mut start = [0; 8];
    stream.read_exact(&mut start)?;
    let version = start[MAGIC.len()];
    if !start.starts_with(MAGIC) || !(1..=3).contains(&version) {
        return Err(io::Error::other("it does not start as one"));
    }
    let mut length = [0; 8];
    stream.read_exact(&mut length[..if version == 1 { 2 } else { 4 }])?;
    let length = u64::from_le_bytes(length);
    if length > MAX_BYTES {
        return Err(io::Error::other("its header is over 1 MiB"));
    }
    let mut bytes = vec![0; length as usize];
    stream.read_exact(&mut bytes)?;
    match version {
        3 => String::from_utf8(bytes).map_err(io::Error::other),
        _ => Ok(bytes.into_iter().map(char::from).collect()),
    }
}

/// The parser takes no title and no name beyond ASCII, and a kernel needs neither.
fn with_plain_names(text: &str) -> String {
    const QUOTED: &str = r#"(?:'[^']*'|"[^"]*")"#;
    let ascii = text.replace(|c: char| !c.is_ascii(), "_");
    match Regex::new(&format!(r"\(\({QUOTED}, ({QUOTED})\),( ['\[])")) {
        Ok(titled) => titled.replace_all(&ascii, "($1,$2").into(),
        Err(_) => ascii,
    }
}
