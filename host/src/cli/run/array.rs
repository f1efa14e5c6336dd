//! NumPy's `.npy` files.

use std::fs::{File, Permissions};
use std::io::{self, BufReader, BufWriter, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use gpuhost::{Error, Result, Scalar};
use npyz::half::f16;
use npyz::{DType, Endianness, NpyHeader, Order, WriterBuilder};
use tempfile::NamedTempFile;

use super::scalars::{self, with_type};

/// An array in C order and this machine's byte order, however its file had it.
pub struct Array {
    pub scalar: Scalar,
    pub shape: Vec<usize>,
    pub bytes: Vec<u8>,
}

/// The size of an array, if it can be counted.
pub fn byte_size(scalar: Scalar, shape: &[usize]) -> Option<usize> {
    shape.iter().try_fold(scalar.size(), |bytes, &extent| bytes.checked_mul(extent))
}

impl Array {
    pub fn read(path: &str) -> Result<Self> {
        let unreadable = |cause| Error::io(format_args!("read {path}"), cause);
        let wrong = |cause: String| Error::invalid(format!("{path} {cause}"));
        let mut file = BufReader::new(File::open(path).map_err(unreadable)?);
        let header = NpyHeader::from_reader((&mut file).take(1 << 20)).map_err(|cause| {
            wrong(format!("is not a .npy file: {cause}"))
                .with_advice("Save one array with `np.save`.")
        })?;
        let plain = if let DType::Plain(plain) = header.dtype() { Some(plain) } else { None };
        let known = plain.and_then(|it| {
            Some((scalars::from_numpy(it.type_char(), it.size_field())?, it.endianness()))
        });
        let (scalar, endianness) = known.ok_or_else(|| {
            wrong(format!("holds {}, which a kernel cannot take", header.dtype().descr()))
                .with_advice(
                    "Convert it with `.astype(...)`, or `.view(...)` it as integers or floats.",
                )
        })?;
        let shape: Vec<_> = header.shape().iter().map(|&extent| extent as usize).collect();
        let (wanted, mut bytes) = (byte_size(scalar, &shape).unwrap_or(usize::MAX), Vec::new());
        file.take(wanted as u64).read_to_end(&mut bytes).map_err(unreadable)?;
        if bytes.len() < wanted {
            return Err(wrong(format!(
                "is cut short: its shape {shape:?} takes {wanted} bytes, and it has {}",
                bytes.len()
            )));
        }
        if endianness != Endianness::of_machine() {
            bytes.chunks_mut(scalar.size()).for_each(<[u8]>::reverse);
        }
        let bytes = if header.order() == Order::Fortran {
            to_c_order(&bytes, &shape, scalar.size())
        } else {
            bytes
        };
        Ok(Array { scalar, shape, bytes })
    }

    /// Writes the array beside `path`, to take its place later.
    pub fn draft(&self, path: &Path) -> Result<Draft> {
        let mut draft = Draft::new(path)?;
        let shape: Vec<_> = self.shape.iter().map(|&extent| extent as u64).collect();
        let mut write = || {
            with_type!(self.scalar, T => {
                let options = npyz::WriteOptions::<T>::new().default_dtype().shape(&shape);
                let mut writer = options.writer(BufWriter::new(&mut draft.file)).begin_nd()?;
                writer.extend(self.bytes.as_chunks().0.iter().map(|&bytes| T::from_ne_bytes(bytes)))?;
                writer.finish()
            })
        };
        write().map_err(|cause| unwritable(path, &cause))?;
        Ok(draft)
    }
}

/// A file that is removed unless it is kept.
pub struct Draft {
    file: NamedTempFile,
    /// The file that it replaces, with links followed.
    pub path: PathBuf,
}

impl Draft {
    pub fn new(given: &Path) -> Result<Self> {
        let make = || {
            let path = given.canonicalize().or_else(|_| std::path::absolute(given))?;
            let old = path.metadata().ok();
            let (Some(folder), Some(name), true) =
                (path.parent(), path.file_name(), old.as_ref().is_none_or(|old| old.is_file()))
            else {
                return Err(io::Error::other("it is not a plain file"));
            };
            let folder = folder.canonicalize()?;
            let file = tempfile::Builder::new()
                .permissions(Permissions::from_mode(0o666))
                .tempfile_in(&folder);
            // Without the name of the draft, which means nothing to the user.
            let file = file.map_err(|cause| cause.kind())?;
            old.map_or(Ok(()), |old| file.as_file().set_permissions(old.permissions()))?;
            Ok(Draft { file, path: folder.join(name) })
        };
        make().map_err(|cause| unwritable(given, &cause))
    }

    pub fn keep(self) -> Result<()> {
        self.file
            .persist(&self.path)
            .map(drop)
            .map_err(|cause| unwritable(&self.path, &cause.error))
    }
}

fn unwritable(path: &Path, cause: &io::Error) -> Error {
    Error::io(format_args!("write {}", path.display()), cause)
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
