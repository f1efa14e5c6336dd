//! Saving a render, as colours or as counts.
//!
//! Both formats are written here. Their crates would take this plugin past 1 MiB, which every start
//! of the command copies, and which `ulimit -f 1024` would refuse.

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

pub struct Output {
    path: PathBuf,
    is_png: bool,
}

impl Output {
    /// Checks the path before any work is done for it.
    pub fn new(path: PathBuf) -> Result<Self> {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        if extension != "png" && extension != "npy" {
            return Err(Error::invalid(format!(
                "--output {}: give a name that ends in .png or .npy",
                path.display()
            )));
        }
        let output = Output { is_png: extension == "png", path };
        Draft::new(&output.path).map_err(|cause| output.failed(cause))?;
        Ok(output)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Writes the file whole or not at all.
    pub fn save<T: Count>(&self, view: &View, counts: &[T]) -> Result<()> {
        let png = self.is_png.then(|| picture(view, counts));
        let write = || {
            let mut file = BufWriter::new(Draft::new(&self.path)?);
            if let Some(png) = png {
                file.write_all(&png)?;
            } else {
                file.write_all(&npy_header(view))?;
                counts.iter().try_for_each(|&count| file.write_all(&count.into().to_le_bytes()))?;
            }
            file.into_inner().map_err(io::IntoInnerError::into_error)?.keep()
        };
        write().map_err(|cause| self.failed(cause))
    }

    fn failed(&self, cause: io::Error) -> Error {
        Error::io(format_args!("write {}", self.path.display()), cause)
    }
}

/// The start of a `.npy` file of counts.
fn npy_header(View { width, height, .. }: &View) -> Vec<u8> {
    let text = format!("{{'descr': '<u4', 'fortran_order': False, 'shape': ({height}, {width})}}");
    [b"\x93NUMPY\x01\0\x76\0", format!("{text:117}\n").as_bytes()].concat()
}

/// A PNG in which the set is black, and the rest is coloured by the logarithm of its count.
pub fn picture<T: Count>(view: &View, counts: &[T]) -> Vec<u8> {
    let counts = counts.iter().map(|&count| count.into());
    let least: u32 = counts.clone().min().unwrap_or(0);
    let level = |count: u32| ((count - least) as f32 / (least as f32 / 8.0 + 2.0)).ln_1p();
    let scale = 254.0 / level(view.iterations.max(least + 1));
    let indices: Vec<_> = counts
        .map(|count| if count >= view.iterations { 255 } else { (level(count) * scale) as u8 })
        .collect();
    let colour = |index: u8| {
        let place = f32::from(index) / 255.0 * (GRADIENT.len() - 1) as f32;
        let (from, to) = (GRADIENT[place as usize], GRADIENT[place as usize + 1]);
        [0, 1, 2]
            .map(|channel| (from[channel] + (to[channel] - from[channel]) * place.fract()) as u8)
    };

    // Each row is stored as its differences from left to right, so that runs become zeroes.
    let mut rows = Vec::with_capacity(indices.len() + view.height);
    for row in indices.chunks(view.width) {
        rows.extend([1, row[0]]);
        rows.extend(row.windows(2).map(|pair| pair[1].wrapping_sub(pair[0])));
    }
    let size = [view.width, view.height].map(|side| (side as u32).to_be_bytes());
    let chunks = [
        (b"IHDR", [size.as_flattened(), &[8, 3, 0, 0, 0]].concat()),
        (b"PLTE", (0..255).flat_map(colour).chain([0; 3]).collect()),
        (b"IDAT", fdeflate::compress_to_vec(&rows)),
        (b"IEND", Vec::new()),
    ];
    let mut png = b"\x89PNG\r\n\x1a\n".to_vec();
    for (kind, data) in chunks {
        let body = [&kind[..], &data].concat();
        let (len, sum) = ((data.len() as u32).to_be_bytes(), crc32fast::hash(&body).to_be_bytes());
        png.extend([&len[..], &body, &sum].concat());
    }
    png
}
