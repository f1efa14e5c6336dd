//! How a *span*, the part of a buffer or an image that is transferred, is cut into *pieces*.
//!
//! A piece is a whole number of *units*: bytes of a buffer, or rows of an image. Each piece passes
//! through pinned memory, which the host shares with the driver. The *pitch* is the distance from
//! one row to the next in the application's memory.

use gpuhost_plugin_api::backend::Span;
use gpuhost_plugin_api::{Area, Error, Result};

/// A smaller piece costs more as a command than it gains by overlapping.
const MIN_PIECE: usize = 128 << 10;
pub const MAX_PIECE: usize = 2 << 20;

/// A span, and the size of the pieces that it is cut into.
#[derive(Clone, Copy)]
pub struct Split {
    span: Span,
    /// The size of one unit: 1 for a buffer, and the length of a row for an image.
    unit_bytes: usize,
    /// The distance between units in the application's memory.
    pitch: usize,
    units_per_piece: usize,
}

/// Bytes of a piece that lie together both in the application's memory and in pinned memory. The
/// offsets count from the start of the piece.
pub struct Run {
    pub application_offset: usize,
    pub pinned_offset: usize,
    pub len: usize,
}

impl Split {
    /// Cuts `span` into pieces of about `bytes`, within [`MIN_PIECE`] and [`MAX_PIECE`]. `pitch`
    /// matters only for an image. A row is never cut, so one that fits no piece is an error.
    pub fn new(span: Span, pitch: usize, bytes: usize) -> Result<Self> {
        let (unit_bytes, pitch) = match span {
            Span::Bytes { .. } => (1, 1),
            Span::Pixels { area, pixel_bytes, .. } => (area.width * pixel_bytes, pitch),
        };
        if unit_bytes > MAX_PIECE {
            let message = format!("a row of {unit_bytes} bytes is over the limit of {MAX_PIECE}");
            return Err(Error::invalid(message));
        }

        let piece_bytes = bytes.clamp(MIN_PIECE, MAX_PIECE).min(span.size());
        let units_per_piece = (piece_bytes / unit_bytes).max(1);
        Ok(Split { span, unit_bytes, pitch, units_per_piece })
    }

    /// One of its pieces, cut again into pieces of about `bytes`.
    pub fn within(self, piece: Span, bytes: usize) -> Self {
        Split { span: piece, units_per_piece: (bytes / self.unit_bytes).max(1), ..self }
    }

    /// The pieces, in order.
    pub fn pieces(self) -> impl Iterator<Item = Span> + Send {
        let units = self.span.size() / self.unit_bytes;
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
        self.units_per_piece * self.unit_bytes
    }

    /// How much of the application's memory a piece covers.
    pub fn stride(self) -> usize {
        self.units_per_piece.saturating_mul(self.pitch)
    }

    /// The copies that move a piece between the application's memory and pinned memory.
    ///
    /// In pinned memory, rows have no gaps between them. If the same is true in the application's
    /// memory, one copy is enough. Otherwise each row needs its own.
    pub fn runs(self, piece: Span) -> impl Iterator<Item = Run> {
        let has_gaps = self.pitch != self.unit_bytes;
        let len = if has_gaps { self.unit_bytes } else { piece.size() };
        let runs = piece.size() / len;
        (0..runs).map(move |index| Run {
            application_offset: index * self.pitch,
            pinned_offset: index * len,
            len,
        })
    }
}
