//! The rows of a picture that are still to do, handed out to *renderers*: devices, or threads of
//! the software renderer.
//!
//! A *band* is some consecutive rows. Its `counts` are its slice of the picture, one for each
//! pixel. Each row is waiting, in one renderer's hands, or done. A band that fails goes back to
//! waiting, so another renderer can finish the picture.

use std::sync::{Mutex, MutexGuard, PoisonError};

use gpuhost_plugin_api::{Error, ErrorKind, JobCall, Result};

use crate::view::View;

/// Whole rows of the picture.
pub struct Band<'a, T> {
    pub first_row: usize,
    pub counts: &'a mut [T],
}

/// The work of one picture, which all of its renderers share.
pub struct Bands<'a, T> {
    view: &'a View,
    call: &'a JobCall,
    state: Mutex<State<'a, T>>,
}

struct State<'a, T> {
    waiting: Vec<Band<'a, T>>,
    rows_done: usize,
}

impl<'a, T> Bands<'a, T> {
    pub fn new(view: &'a View, call: &'a JobCall, counts: &'a mut [T]) -> Self {
        let whole_picture = Band { first_row: 0, counts };
        let state = State { waiting: vec![whole_picture], rows_done: 0 };
        Bands { view, call, state: Mutex::new(state) }
    }

    /// How many rows are not done yet, including those that are being rendered.
    pub fn rows_left(&self) -> usize {
        self.view.height - self.lock().rows_done
    }

    /// One renderer's loop: takes bands of at most `max_rows()` rows, has `render` fill each, and
    /// reports the progress, until no band is waiting.
    ///
    /// If `render` fails, or the job is cancelled, the band is put back and the error is returned.
    pub fn work(
        &self,
        max_rows: impl Fn() -> usize,
        mut render: impl FnMut(&mut Band<'_, T>) -> Result<()>,
    ) -> Result<()> {
        let request = self.call.request();
        while let Some(mut band) = self.take(max_rows().max(1)) {
            let result = if request.is_cancelled() {
                Err(Error::new(ErrorKind::Cancelled, "the render was cancelled"))
            } else {
                render(&mut band)
            };

            let mut state = self.lock();
            if result.is_err() {
                state.waiting.push(band);
                return result;
            }
            state.rows_done += band.counts.len() / self.view.width;
            self.call.progress(state.rows_done as u64, self.view.height as u64);
        }
        Ok(())
    }

    /// Takes up to `rows` rows from the start of a waiting band, and leaves its other rows waiting.
    /// Returns `None` if no band is waiting.
    fn take(&self, rows: usize) -> Option<Band<'a, T>> {
        let mut state = self.lock();
        let Band { first_row, counts } = state.waiting.pop()?;

        let pixels = rows.saturating_mul(self.view.width).min(counts.len());
        let (counts, rest) = counts.split_at_mut(pixels);
        if !rest.is_empty() {
            state.waiting.push(Band { first_row: first_row + rows, counts: rest });
        }
        Some(Band { first_row, counts })
    }

    fn lock(&self) -> MutexGuard<'_, State<'a, T>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
