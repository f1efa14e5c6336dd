//! The rows of a picture that are still to do, handed out in bands to whoever is free.

use std::sync::{Mutex, MutexGuard, PoisonError};

use gpuhost_plugin_api::{Error, ErrorKind, JobCall, Result};

use crate::view::View;

/// Whole rows of the picture.
pub struct Band<'a, T> {
    pub first_row: usize,
    pub counts: &'a mut [T],
}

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
        Bands {
            view,
            call,
            state: Mutex::new(State { waiting: vec![Band { first_row: 0, counts }], rows_done: 0 }),
        }
    }

    pub fn rows_left(&self) -> usize {
        self.view.height - self.lock().rows_done
    }

    /// Has `render` fill bands of at most `rows()` rows until none is left. A band that it fails
    /// on is put back for someone else.
    pub fn work(
        &self,
        rows: impl Fn() -> usize,
        mut render: impl FnMut(&mut Band<'_, T>) -> Result<()>,
    ) -> Result<()> {
        let request = self.call.request();
        while let Some(mut band) = self.take(rows().max(1)) {
            let cancelled = || Error::new(ErrorKind::Cancelled, "the render was cancelled");
            let result = if request.is_cancelled() { Err(cancelled()) } else { render(&mut band) };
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

    fn take(&self, rows: usize) -> Option<Band<'a, T>> {
        let mut state = self.lock();
        let Band { first_row, counts } = state.waiting.pop()?;
        let (counts, rest) =
            counts.split_at_mut(counts.len().min(rows.saturating_mul(self.view.width)));
        if !rest.is_empty() {
            state.waiting.push(Band { first_row: first_row + rows, counts: rest });
        }
        Some(Band { first_row, counts })
    }

    fn lock(&self) -> MutexGuard<'_, State<'a, T>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
