//! Saving a render, as colours or as counts. A pixel's *count* is how many steps its point took to
//! escape. A point that reached the view's limit of `iterations` is *in the set*.
//!
//! A file is written as a *draft*, which takes the real file's place only once it is complete.
//!
//! Both formats are written without their usual crates, which would take this plugin past 1 MiB.
//! Every start of the command copies the plugin's file, and `ulimit -f 1024` would refuse a larger
//! one.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use gpuhost_plugin_api::{Error, Result};
use gpuhost_system::Draft;

use crate::Count;
use crate::view::View;

/// The colours that escaping points run through, from the quickest to the slowest.
const GRADIENT: [[f32; 3]; 6] = [
    [6., 10., 48.],
    [24., 72., 170.],
    [120., 200., 240.],
    [250., 252., 245.],
    [255., 176., 32.],
    [120., 30., 20.],
];

/// The palette index of the set itself, which is black. The indices below it follow [`GRADIENT`].
const IN_THE_SET: u8 = 255;

#[derive(Clone, Copy)]
enum FileFormat {
    /// A picture in colours.
    Png,
    /// A NumPy array of the counts.
    Npy,
}

/// The file that a render is to be saved in.
pub struct Output {
    path: PathBuf,
    format: FileFormat,
}

impl Output {
    /// Checks that the path has a known ending and can be written.
    pub fn new(path: PathBuf) -> Result<Self> {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        let format = match extension.to_str() {
            Some("png") => FileFormat::Png,
            Some("npy") => FileFormat::Npy,
            _ => {
                let path = path.display();
                let message = format!("--output {path}: give a name that ends in .png or .npy");
                return Err(Error::invalid(message));
            }
        };

        let output = Output { path, format };
        // This draft is only a trial. It is dropped at once, and leaves no file.
        Draft::new(&output.path).map_err(|cause| output.failed(cause))?;
        Ok(output)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Writes the file whole or not at all.
    pub fn save<T: Count>(&self, view: &View, counts: &[T]) -> Result<()> {
        let written = match self.format {
            FileFormat::Png => {
                let bytes = png(view, counts);
                self.write_with(|file| file.write_all(&bytes))
            }
            FileFormat::Npy => self.write_with(|file| write_npy(file, view, counts)),
        };
        written.map_err(|cause| self.failed(cause))
    }

    /// Has `write` fill a draft, which takes the file's place only if all went well.
    fn write_with(
        &self,
        write: impl FnOnce(&mut BufWriter<Draft>) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut file = BufWriter::new(Draft::new(&self.path)?);
        write(&mut file)?;
        let draft = file.into_inner().map_err(io::IntoInnerError::into_error)?;
        draft.keep()
    }

    fn failed(&self, cause: io::Error) -> Error {
        Error::io(format_args!("write {}", self.path.display()), cause)
    }
}

/// Writes the counts as a NumPy `.npy` file of 32-bit numbers. The format is a magic string, the
/// length of a description, the description as a Python dictionary, and then the data.
fn write_npy<T: Count>(file: &mut impl Write, view: &View, counts: &[T]) -> io::Result<()> {
    const MAGIC_AND_VERSION: &[u8] = b"\x93NUMPY\x01\0";
    /// The description is padded to this length, so that the data starts at byte 128.
    const DESCRIPTION_LEN: u16 = 118;

    let View { width, height, .. } = view;
    let description =
        format!("{{'descr': '<u4', 'fortran_order': False, 'shape': ({height}, {width})}}");
    let len_before_line_end = usize::from(DESCRIPTION_LEN) - 1;
    file.write_all(MAGIC_AND_VERSION)?;
    file.write_all(&DESCRIPTION_LEN.to_le_bytes())?;
    // The description is padded with spaces, and ends in a line end.
    writeln!(file, "{description:len_before_line_end$}")?;

    for &count in counts {
        let count: u32 = count.into();
        file.write_all(&count.to_le_bytes())?;
    }
    Ok(())
}

/// A PNG in which the set is black, and the rest is coloured by the logarithm of its count.
pub fn png<T: Count>(view: &View, counts: &[T]) -> Vec<u8> {
    const SIGNATURE: &[u8] = b"\x89PNG\r\n\x1a\n";
    const BITS_PER_PIXEL: u8 = 8;
    const HAS_A_PALETTE: u8 = 3;

    let mut header = Vec::new();
    header.extend((view.width as u32).to_be_bytes());
    header.extend((view.height as u32).to_be_bytes());
    // The zeroes choose the standard compression, the standard filters, and no interlacing.
    header.extend([BITS_PER_PIXEL, HAS_A_PALETTE, 0, 0, 0]);

    let indices = palette_indices(view, counts);
    let rows = filtered_rows(view, &indices);

    let mut png = SIGNATURE.to_vec();
    append_chunk(&mut png, b"IHDR", &header);
    append_chunk(&mut png, b"PLTE", &palette());
    append_chunk(&mut png, b"IDAT", &fdeflate::compress_to_vec(&rows));
    append_chunk(&mut png, b"IEND", &[]);
    png
}

/// Each pixel's index in the [`palette`]. A pixel in the set is black. The others get a *level*,
/// the logarithm of their count, which is scaled so that the levels span the gradient.
fn palette_indices<T: Count>(view: &View, counts: &[T]) -> Vec<u8> {
    let counts = counts.iter().map(|&count| count.into());

    // In a deep zoom every count is high. Levels start at the picture's lowest count, so that such
    // a picture uses the whole gradient too. The divisor grows with that count, which makes the
    // colours change more slowly there.
    let least: u32 = counts.clone().min().unwrap_or(0);
    let level = |count: u32| ((count - least) as f32 / (least as f32 / 8.0 + 2.0)).ln_1p();
    // `least + 1` keeps this above zero when the whole picture is in the set.
    let highest_level = level(view.iterations.max(least + 1));
    let scale = f32::from(IN_THE_SET - 1) / highest_level;

    let index = |count: u32| {
        if count >= view.iterations { IN_THE_SET } else { (level(count) * scale) as u8 }
    };
    counts.map(index).collect()
}

/// The PNG's palette, as the red, green and blue of each index. The indices blend evenly through
/// the colours of [`GRADIENT`], and the last one, for the set itself, is black.
fn palette() -> Vec<u8> {
    let mut palette = Vec::new();
    for index in 0..IN_THE_SET {
        // The whole part picks two neighbouring colours, and the fraction blends them.
        let position = f32::from(index) / f32::from(IN_THE_SET) * (GRADIENT.len() - 1) as f32;
        let from = GRADIENT[position as usize];
        let to = GRADIENT[position as usize + 1];
        for (from, to) in from.into_iter().zip(to) {
            palette.push((from + (to - from) * position.fract()) as u8);
        }
    }
    palette.extend([0, 0, 0]);
    palette
}

/// The rows as PNG stores them with its "sub" filter: each pixel is its difference from the one to
/// its left. Runs of one colour become zeroes, which compress well.
fn filtered_rows(view: &View, indices: &[u8]) -> Vec<u8> {
    const SUB_FILTER: u8 = 1;

    let mut rows = Vec::with_capacity(indices.len() + view.height);
    for row in indices.chunks(view.width) {
        rows.extend([SUB_FILTER, row[0]]);
        rows.extend(row.windows(2).map(|pair| pair[1].wrapping_sub(pair[0])));
    }
    rows
}

/// Appends a chunk: its length, its kind, its data, and a checksum of the last two.
fn append_chunk(png: &mut Vec<u8>, kind: &[u8; 4], data: &[u8]) {
    png.extend((data.len() as u32).to_be_bytes());
    let checked_from = png.len();
    png.extend(kind);
    png.extend(data);
    let checksum = crc32fast::hash(&png[checked_from..]);
    png.extend(checksum.to_be_bytes());
}
