//! How a span is cut into pieces of whole units: bytes of a buffer, or rows of an image.

use gpuhost_plugin_api::backend::Span;
use gpuhost_plugin_api::{Area, Error, Result};

/// A smaller piece costs more as a command than it gains by overlapping.
const MIN_PIECE: usize = 128 << 10;
pub const MAX_PIECE: usize = 2 << 20;

#[derive(Clone, Copy)]
pub struct Split {
    span: Span,
    unit: usize,
    /// The distance between units in the application's memory.
    pitch: usize,
    units_per_piece: usize,
}

impl Split {
    /// Into pieces of about `bytes`. The rows of an image lie `pitch` apart in the application.
    pub fn new(span: Span, pitch: usize, bytes: usize) -> Result<Self> {
        let (unit, pitch) = match span {
            Span::Bytes { .. } => (1, 1),
            Span::Pixels { area, pixel_bytes, .. } => (area.width * pixel_bytes, pitch),
        };
        if unit > MAX_PIECE {
            let message = format!("a row of {unit} bytes is over the limit of {MAX_PIECE}");
            return Err(Error::invalid(message));
        }
        let units_per_piece = (bytes.clamp(MIN_PIECE, MAX_PIECE).min(span.size()) / unit).max(1);
        Ok(Split { span, unit, pitch, units_per_piece })
    }

    /// One of its pieces, cut again into pieces of about `bytes`.
    pub fn within(self, piece: Span, bytes: usize) -> Self {
        Split { span: piece, units_per_piece: (bytes / self.unit).max(1), ..self }
    }

    pub fn pieces(self) -> impl Iterator<Item = Span> + Send {
        let units = self.span.size() / self.unit;
        (0..units).step_by(self.units_per_piece).map(move |first| {
            let count = self.units_per_piece.min(units - first);
            match self.span {
                Span::Bytes { buffer, offset, .. } => {
                    Span::Bytes { buffer, offset: offset + first, len: count }
                }
                Span::Pixels { image, area, pixel_bytes } => {
                    let area = Area { y: area.y + first, height: count, ..area };
                    Span::Pixels { image, area, pixel_bytes }
                }
            }
        })
    }

    pub fn total_bytes(self) -> usize {
        self.span.size()
    }

    /// The size of every piece but the last.
    pub fn piece_bytes(self) -> usize {
        self.units_per_piece * self.unit
    }

    /// How much of the application's memory a piece covers.
    pub fn stride(self) -> usize {
        self.units_per_piece.saturating_mul(self.pitch)
    }

    /// The runs of a piece's bytes that lie together in the application's memory: for each, its
    /// offset there, its offset in pinned memory and its length.
    pub fn runs(self, piece: Span) -> impl Iterator<Item = (usize, usize, usize)> {
        let len = if self.pitch == self.unit { piece.size() } else { self.unit };
        (0..piece.size() / len).map(move |run| (run * self.pitch, run * len, len))
    }
}
