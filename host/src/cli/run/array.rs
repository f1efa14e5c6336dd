//! Reads NumPy's `.npy` and `.npz` files, and writes `.npy` files.
//!
//! A `.npy` file holds one array. A `.npz` file is a ZIP archive of `.npy` files, its *members*.
//!
//! An array's *form* is its shape and the type of its items. An *item* is one entry of the array: a
//! number, or a NumPy *record*, which has fields as a struct does. A *draft* is a temporary file
//! that replaces the real one once it is complete.

use std::cell::{OnceCell, RefCell};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;

use gpuhost::{Error, Result};
use gpuhost_system::Draft;
use npyz::Order;
use zip::ZipArchive;

use super::header::{self, Header};
use super::item::Item;

/// What a ZIP archive, and so a `.npz` file, starts with.
const ARCHIVE_MAGIC: &[u8] = b"PK";
const ARCHIVE_SUFFIX: &str = ".npz";

/// The type and shape of an array.
#[derive(Clone)]
pub struct Form {
    pub item: Item,
    pub shape: Vec<usize>,
}

impl Form {
    /// The size of the array. If it overflows, it is `usize::MAX`, which no device has room for.
    pub fn bytes(&self) -> usize {
        self.shape.iter().fold(self.item.size, |bytes, &extent| bytes.saturating_mul(extent))
    }

    /// Writes `bytes` as a `.npy` file of this form, into a draft for `path`. The bytes are in C
    /// order and this machine's byte order, and are saved in the byte order of the form's items.
    pub fn write_draft(&self, path: &str, mut bytes: Vec<u8>) -> Result<Draft> {
        let shape: String = self.shape.iter().map(|extent| format!("{extent},")).collect();
        let description = &self.item.description;
        let header =
            format!("{{'descr': {description}, 'fortran_order': False, 'shape': ({shape})}}");
        self.item.swap_byte_order(&mut bytes);

        let mut draft = new_draft(path)?;
        for part in [header::encode(&header), bytes] {
            draft.write_all(&part).map_err(|cause| unwritable(path, &cause))?;
        }
        Ok(draft)
    }
}

/// Refuses an output's path if it names an archive. An output is one bare array, so saving it there
/// would lose the archive's other arrays.
pub fn refuse_an_archive(path: &str) -> Result<()> {
    let mut start = [0; ARCHIVE_MAGIC.len()];
    // Read the start of a file that exists already. A pipe is left alone, since opening it would
    // wait for its writer.
    if Path::new(path).is_file() {
        let _ = File::open(path).and_then(|mut file| file.read_exact(&mut start));
    }

    let (_file, member) = split_member(path);
    if start == ARCHIVE_MAGIC || member.is_some() {
        return Err(Error::invalid(format!("{path} is an archive, and `run` saves single arrays"))
            .with_advice("Give --out a .npy file."));
    }
    Ok(())
}

/// Splits `FILE.npz:ARRAY` into the file and the array's name, which may have colons too. If a file
/// exists whose name is the whole text, the text is not split.
fn split_member(name: &str) -> (&str, Option<&str>) {
    match name.to_ascii_lowercase().find(&format!("{ARCHIVE_SUFFIX}:")) {
        Some(suffix_start) if !Path::new(name).is_file() => {
            let colon = suffix_start + ARCHIVE_SUFFIX.len();
            (&name[..colon], Some(&name[colon + 1..]))
        }
        _ => (name, None),
    }
}

/// A new file beside `path`, which can take its place later.
pub fn new_draft(path: &str) -> Result<Draft> {
    Draft::new(path.as_ref()).map_err(|cause| unwritable(path, &cause))
}

pub fn unwritable(path: &str, cause: &io::Error) -> Error {
    Error::io(format_args!("write {path}"), cause)
}

/// An array whose values are read only once a device has room for them.
pub struct Input {
    /// As the user gave it.
    pub name: String,
    pub form: Form,
    order: Order,
    reader: RefCell<Reader>,
    /// The values are read once and kept, since another device may have to run the kernel.
    values: OnceCell<Result<Vec<u8>>>,
}

/// Where an input's values are read from.
enum Reader {
    /// A `.npy` file, just after its header. It may be a pipe, so it is opened only once.
    File(BufReader<File>),
    /// A `.npz` file, and the name of the `.npy` file in it.
    Archive { archive: ZipArchive<BufReader<File>>, member: String },
}

impl Reader {
    /// Opens `FILE.npy`, `FILE.npz` or `FILE.npz:ARRAY`, and reads the array's header. The file's
    /// first bytes tell whether it is an archive. `parameter` is the kernel's parameter, whose name
    /// picks the array if an archive has several and none is named.
    fn open(name: &str, parameter: &str) -> Result<(Self, Header)> {
        let (path, array) = split_member(name);
        let unreadable = |cause| Error::io(format_args!("read {path}"), cause);
        let mut file = BufReader::new(File::open(path).map_err(unreadable)?);

        let is_archive = file.fill_buf().map_err(unreadable)?.starts_with(ARCHIVE_MAGIC);
        if !is_archive {
            let header = Header::read(&mut file, name)?;
            return Ok((Reader::File(file), header));
        }

        let mut archive = ZipArchive::new(file).map_err(|cause| damaged(name, cause))?;
        let member = choose_member(&archive, path, array, parameter)?;
        let stream = archive.by_name(&member).map_err(|cause| damaged(name, cause))?;
        let header = Header::read(stream, name)?;
        Ok((Reader::Archive { archive, member }, header))
    }
}

impl Input {
    /// Opens `FILE.npy`, `FILE.npz` or `FILE.npz:ARRAY` for the kernel's parameter of this name. It
    /// reads only the header, and refuses an array that is empty or that no kernel can take.
    pub fn open(name: &str, parameter: &str) -> Result<Self> {
        let (reader, Header { parsed: header, record }) = Reader::open(name, parameter)?;

        let mut item = Item::of(&header.dtype()).ok_or_else(|| {
            let held = header.dtype().descr();
            Error::invalid(format!("{name} holds {held}, which a kernel cannot take"))
                .with_advice("Convert it with `.astype(...)`, or `.view(...)` it as numbers.")
        })?;
        // The parser was given simplified field names. Keep the file's own, so that an output that
        // is made from this input has them too.
        if let Some(record) = record {
            item.description = record;
        }

        let shape = header.shape().iter().map(|&extent| extent as usize).collect();
        let form = Form { item, shape };
        if form.bytes() == 0 {
            return Err(Error::invalid(format!("{name} is empty: its shape is {:?}", form.shape))
                .with_advice(format!(
                    "If the kernel does not read it, give --scratch {parameter}=4."
                )));
        }
        let order = header.order();
        Ok(Input { name: name.into(), form, order, reader: reader.into(), values: OnceCell::new() })
    }

    /// Its values in C order and this machine's byte order, however its file has them.
    pub fn values(&self) -> Result<&[u8]> {
        self.values.get_or_init(|| self.read()).as_deref().map_err(Clone::clone)
    }

    /// Reads the values from the file, and puts them into C order and this machine's byte order.
    fn read(&self) -> Result<Vec<u8>> {
        let Input { name, form, .. } = self;
        let shape = &form.shape;
        let wanted = form.bytes();

        let mut bytes = Vec::new();
        let read = match &mut *self.reader.borrow_mut() {
            Reader::File(file) => file.take(wanted as u64).read_to_end(&mut bytes),
            Reader::Archive { archive, member } => {
                let mut stream = archive.by_name(member).map_err(|cause| damaged(name, cause))?;
                // A member can be read only from its start, so read past its header again.
                Header::read(&mut stream, name)?;
                // An archive's checksum is compared only when a read reaches the end. Asking for
                // one byte more makes it do so.
                stream.take(wanted as u64 + 1).read_to_end(&mut bytes)
            }
        };
        read.map_err(|cause| Error::io(format_args!("read {name}"), cause))?;
        if bytes.len() < wanted {
            return Err(Error::invalid(format!(
                "{name} is cut short: its shape {shape:?} takes {wanted} bytes, and it has {}",
                bytes.len()
            )));
        }
        bytes.truncate(wanted);

        form.item.swap_byte_order(&mut bytes);
        if self.order == Order::Fortran {
            bytes = to_c_order(&bytes, shape, form.item.size);
        }
        Ok(bytes)
    }
}

fn damaged(name: &str, cause: zip::result::ZipError) -> Error {
    Error::invalid(format!("{name} is not a whole .npz file: {cause}"))
}

/// The name of the archive's member to read. It is the array that is `asked_for`, or else the
/// archive's only array, or else the one that is named like the kernel's parameter.
fn choose_member(
    archive: &ZipArchive<BufReader<File>>,
    path: &str,
    asked_for: Option<&str>,
    parameter: &str,
) -> Result<String> {
    let files: Vec<_> = archive.file_names().flatten().collect();
    let arrays: Vec<_> = files.iter().filter_map(|file| file.strip_suffix(".npy")).collect();
    let wanted = match (asked_for, &arrays[..]) {
        (Some(name), _) => name,
        (None, &[only]) => only,
        (None, _) => parameter,
    };
    if arrays.contains(&wanted) {
        return Ok(format!("{wanted}.npy"));
    }

    let available = if arrays.is_empty() { "none".into() } else { arrays.join(", ") };
    Err(Error::invalid(format!("{path} has no array `{wanted}`; it has {available}"))
        .with_advice(format!("Name one, as in --in {parameter}={path}:ARRAY.")))
}

/// Reorders an array from Fortran order, where the first axis varies fastest, into C order, where
/// the last does.
fn to_c_order(bytes: &[u8], shape: &[usize], item_size: usize) -> Vec<u8> {
    let mut reordered = Vec::with_capacity(bytes.len());
    for c_index in 0..bytes.len() / item_size {
        let start = fortran_index(c_index, shape) * item_size;
        reordered.extend_from_slice(&bytes[start..start + item_size]);
    }
    reordered
}

/// The index in Fortran order of the item that has `c_index` in C order.
///
/// Think of an index as a number with a digit for each axis. The last axis is its lowest digit in C
/// order, and its highest in Fortran order. So this reverses the digits.
fn fortran_index(c_index: usize, shape: &[usize]) -> usize {
    let mut rest = c_index;
    let mut index = 0;
    for extent in shape.iter().rev() {
        index = index * extent + rest % extent;
        rest /= extent;
    }
    index
}
