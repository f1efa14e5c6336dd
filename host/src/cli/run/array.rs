//! NumPy's `.npy` and `.npz` files.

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

/// The type and shape of an array.
#[derive(Clone)]
pub struct Form {
    pub item: Item,
    pub shape: Vec<usize>,
}

impl Form {
    /// The size of the array. One that cannot be counted is too large for any device.
    pub fn bytes(&self) -> usize {
        self.shape.iter().fold(self.item.size, |bytes, &extent| bytes.saturating_mul(extent))
    }

    /// Writes an array of this form beside `path`, to take its place later.
    pub fn draft(&self, path: &str, mut bytes: Vec<u8>) -> Result<Draft> {
        let shape: String = self.shape.iter().map(|extent| format!("{extent},")).collect();
        let description = &self.item.description;
        let header =
            format!("{{'descr': {description}, 'fortran_order': False, 'shape': ({shape})}}");
        self.item.swap(&mut bytes);
        let mut draft = new_draft(path)?;
        for part in [header::frame(&header), bytes] {
            draft.write_all(&part).map_err(|cause| unwritable(path, &cause))?;
        }
        Ok(draft)
    }
}

/// An output is one bare array, so in an archive's place it would lose the other arrays.
pub fn refuse_an_archive(path: &str) -> Result<()> {
    let mut start = [0; ARCHIVE_MAGIC.len()];
    // Opening a pipe would wait for its writer.
    if Path::new(path).is_file() {
        let _ = File::open(path).and_then(|mut file| file.read_exact(&mut start));
    }
    if start == ARCHIVE_MAGIC || split_member(path).1.is_some() {
        return Err(Error::invalid(format!("{path} is an archive, and `run` saves single arrays"))
            .with_advice("Give --out a .npy file."));
    }
    Ok(())
}

/// Splits `FILE.npz:ARRAY`. The array's name may have colons too.
fn split_member(name: &str) -> (&str, Option<&str>) {
    match name.to_ascii_lowercase().find(".npz:") {
        Some(at) if !Path::new(name).is_file() => (&name[..at + 4], Some(&name[at + 5..])),
        _ => (name, None),
    }
}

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
    place: RefCell<Place>,
    values: OnceCell<Result<Vec<u8>>>,
}

enum Place {
    /// Just after the header. It may be a pipe, so it is opened once.
    File(BufReader<File>),
    Archive(ZipArchive<BufReader<File>>, String),
}

impl Input {
    /// Opens `FILE.npy`, `FILE.npz` or `FILE.npz:ARRAY` for the parameter of this name.
    pub fn open(name: &str, parameter: &str) -> Result<Self> {
        let (path, member) = split_member(name);
        let unreadable = |cause| Error::io(format_args!("read {path}"), cause);
        let mut file = BufReader::new(File::open(path).map_err(unreadable)?);
        let (header, place) = if file.fill_buf().map_err(unreadable)?.starts_with(ARCHIVE_MAGIC) {
            let mut archive = ZipArchive::new(file).map_err(|cause| damaged(name, cause))?;
            let member = choose(&archive, path, member, parameter)?;
            let stream = archive.by_name(&member).map_err(|cause| damaged(name, cause))?;
            (Header::read(stream, name)?, Place::Archive(archive, member))
        } else {
            (Header::read(&mut file, name)?, Place::File(file))
        };
        let Header { parsed: header, record } = header;
        let mut item = Item::of(&header.dtype()).ok_or_else(|| {
            let held = header.dtype().descr();
            Error::invalid(format!("{name} holds {held}, which a kernel cannot take"))
                .with_advice("Convert it with `.astype(...)`, or `.view(...)` it as numbers.")
        })?;
        if let Some(record) = record {
            item.description = record;
        }
        let form = Form { item, shape: header.shape().iter().map(|&it| it as usize).collect() };
        if form.bytes() == 0 {
            return Err(Error::invalid(format!("{name} is empty: its shape is {:?}", form.shape))
                .with_advice(format!(
                    "If the kernel does not read it, give --scratch {parameter}=4."
                )));
        }
        let order = header.order();
        Ok(Input { name: name.into(), form, order, place: place.into(), values: OnceCell::new() })
    }

    /// Its values in C order and this machine's byte order, however its file has them.
    pub fn values(&self) -> Result<&[u8]> {
        self.values.get_or_init(|| self.read()).as_deref().map_err(Clone::clone)
    }

    fn read(&self) -> Result<Vec<u8>> {
        let (Input { name, form, .. }, mut bytes) = (self, Vec::new());
        let (wanted, shape) = (form.bytes(), &form.shape);
        let read = match &mut *self.place.borrow_mut() {
            Place::File(file) => file.take(wanted as u64).read_to_end(&mut bytes),
            Place::Archive(archive, member) => {
                let mut stream = archive.by_name(member).map_err(|cause| damaged(name, cause))?;
                // An archive's checksum is compared only when a read reaches the end.
                Header::read(&mut stream, name)?;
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
        form.item.swap(&mut bytes);
        let is_fortran = self.order == Order::Fortran;
        Ok(if is_fortran { to_c_order(&bytes, shape, form.item.size) } else { bytes })
    }
}

fn damaged(name: &str, cause: zip::result::ZipError) -> Error {
    Error::invalid(format!("{name} is not a whole .npz file: {cause}"))
}

/// The array that is asked for, else the only one, else the one named like the parameter.
fn choose(
    archive: &ZipArchive<BufReader<File>>,
    path: &str,
    member: Option<&str>,
    parameter: &str,
) -> Result<String> {
    let files: Vec<_> = archive.file_names().flatten().collect();
    let names: Vec<_> = files.iter().filter_map(|file| file.strip_suffix(".npy")).collect();
    match (member, &names[..]) {
        (None, [only]) => Ok(format!("{only}.npy")),
        _ if names.contains(&member.unwrap_or(parameter)) => {
            Ok(format!("{}.npy", member.unwrap_or(parameter)))
        }
        _ => Err(Error::invalid(format!(
            "{path} has no array `{}`; it has {}",
            member.unwrap_or(parameter),
            if names.is_empty() { "none".into() } else { names.join(", ") }
        ))
        .with_advice(format!("Name one, as in --in {parameter}={path}:ARRAY."))),
    }
}

fn to_c_order(bytes: &[u8], shape: &[usize], size: usize) -> Vec<u8> {
    // An index in C order has the last axis as its lowest digit, and in Fortran order as its highest.
    let place = |index: usize| {
        shape
            .iter()
            .rev()
            .fold((index, 0), |(rest, place), extent| {
                (rest / extent, place * extent + rest % extent)
            })
            .1
    };
    (0..bytes.len() / size)
        .flat_map(|index| &bytes[place(index) * size..][..size])
        .copied()
        .collect()
}
