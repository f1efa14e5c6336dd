//! NumPy's `.npy` and `.npz` files.

use std::cell::{OnceCell, RefCell};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;

use gpuhost::{Error, Result};
use gpuhost_system::Draft;
use npyz::{NpyHeader, Order};
use zip::ZipArchive;

use super::item::Item;

const MAX_HEADER: u64 = 1 << 20;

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
        // Version 1 has Latin-1 text and a length of two bytes, and version 3 UTF-8 and four.
        let (version, width) =
            if header.is_ascii() && header.len() < 60_000 { (1, 2) } else { (3, 4) };
        let len = (header.len() + 9 + width).next_multiple_of(64) - 8 - width;
        let padding = " ".repeat(len - 1 - header.len());
        let start = [b"\x93NUMPY", &[version, 0][..], &len.to_le_bytes()[..width]].concat();
        self.item.swap(&mut bytes);
        let mut draft = new_draft(path)?;
        let parts = [&start, header.as_bytes(), padding.as_bytes(), b"\n", &bytes];
        let written = parts.iter().try_for_each(|part| draft.write_all(part));
        written.map(|()| draft).map_err(|cause| unwritable(path, &cause))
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
        let split = name.rsplit_once(':').filter(|_| !Path::new(name).exists());
        let split = split.filter(|(path, _)| path.to_lowercase().ends_with(".npz"));
        let (path, member) = split.map_or((name, None), |(path, member)| (path, Some(member)));
        let unreadable = |cause| Error::io(format_args!("read {path}"), cause);
        let mut file = BufReader::new(File::open(path).map_err(unreadable)?);
        let (header, place) = if file.fill_buf().map_err(unreadable)?.starts_with(b"PK") {
            let mut archive = ZipArchive::new(file).map_err(|cause| damaged(name, cause))?;
            let member = choose(&archive, path, member, parameter)?;
            let stream = archive.by_name(&member).map_err(|cause| damaged(name, cause))?;
            (header(stream, name)?, Place::Archive(archive, member))
        } else {
            (header(&mut file, name)?, Place::File(file))
        };
        let item = Item::of(&header.dtype()).ok_or_else(|| {
            let held = header.dtype().descr();
            Error::invalid(format!("{name} holds {held}, which a kernel cannot take"))
                .with_advice("Convert it with `.astype(...)`, or `.view(...)` it as numbers.")
        })?;
        let form = Form { item, shape: header.shape().iter().map(|&it| it as usize).collect() };
        let (order, place, values) = (header.order(), place.into(), OnceCell::new());
        Ok(Input { name: name.into(), form, order, place, values })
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
                header(&mut stream, name)
                    .map(|_| stream.take(wanted as u64 + 1).read_to_end(&mut bytes))?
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

fn header(stream: impl Read, name: &str) -> Result<NpyHeader> {
    NpyHeader::from_reader(stream.take(MAX_HEADER)).map_err(|cause| {
        Error::invalid(format!("{name} is not a .npy file: {cause}"))
            .with_advice("Save the array with `np.save` or `np.savez`.")
    })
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
