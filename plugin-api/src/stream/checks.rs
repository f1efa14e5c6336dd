//! Checking a stream's results as they are popped.
//!
//! A *frame* is one input with its result, and a pop takes the oldest. A check is a cheap *test* of
//! the result, a *comparison* with software's result, or both. The host says when a comparison is
//! due.

use std::time::Instant;

use bytemuck::Pod;

use super::Stream;
use super::frames::Frame;
use crate::checked::{Checked, CheckedWork, Checker, Finding};
use crate::compute::zeroed;
use crate::{DeviceId, Result};

/// Takes a frame's input and its result, and returns whether the result passes.
type FrameTest<'a, I, O> = Box<dyn FnMut(&[I], &[O]) -> bool + Send + 'a>;

/// The checks that the application has given a stream.
pub(super) struct FrameChecks<'a, I, O> {
    checker: Checker<'a, [O]>,
    frame_test: Option<FrameTest<'a, I, O>>,
    /// When the last check ended. Frames overlap, so none can be timed alone. The time between two
    /// checks counts as one frame's time instead.
    checked_at: Instant,
}

impl<I, O> Default for FrameChecks<'_, I, O> {
    fn default() -> Self {
        let checker = Checker { comparison: None, test: None };
        FrameChecks { checker, frame_test: None, checked_at: Instant::now() }
    }
}

impl<'a, I: Pod, O: Pod> Stream<'a, I, O> {
    /// Checks results as they are popped, as [`run_checked`](crate::Services::run_checked) does.
    ///
    /// The request must name its work. The software closure sees only the frames that are compared,
    /// so each result must follow from its own input alone. A pop that compares takes as long as
    /// the software closure does.
    ///
    /// The checker sees only results. For a test that also needs the frame's input, use
    /// [`Stream::tested_by`].
    ///
    /// ```
    /// # use gpuhost_plugin_api::{Checker, Result, Stream};
    /// # fn example(stream: Stream<'_, u8, u8>) -> Result<()> {
    /// let stream = stream.checked(Checker::equal());
    /// # Ok(())
    /// # }
    /// ```
    #[must_use]
    pub fn checked(mut self, checker: Checker<'a, [O]>) -> Self {
        self.checks.checker = checker;
        self
    }

    /// As [`Stream::checked`], with a cheap test that gets each frame's input and its result.
    ///
    /// A stream can have both. A result must then pass both.
    ///
    /// ```
    /// # use gpuhost_plugin_api::{Result, Stream};
    /// # fn example(stream: Stream<'_, u8, u8>) -> Result<()> {
    /// // An inverted frame must start with the inverse of its input's first byte.
    /// let stream = stream.tested_by(|input, result| result[0] == !input[0]);
    /// # Ok(())
    /// # }
    /// ```
    #[must_use]
    pub fn tested_by(mut self, passes: impl FnMut(&[I], &[O]) -> bool + Send + 'a) -> Self {
        self.checks.frame_test = Some(Box::new(passes));
        self
    }

    /// Waits until the oldest frame, if there is one, has a result that passes its check.
    ///
    /// After a wrong result, the stream leaves that device and computes its frames again elsewhere.
    pub(super) fn await_checked_oldest(&mut self) -> Result<()> {
        if self.frames.is_empty() {
            return Ok(());
        }
        // Each wrong result rules out one device, and software's results are never checked.
        loop {
            self.await_oldest()?;
            // A stream with no checks takes the result as it is.
            let Some(work) = self.checked_work()? else { return Ok(()) };
            let Some(device) = self.device() else { return Ok(()) };
            if let Finding::Right(_) = self.check_oldest(&work, &device)? {
                return Ok(());
            }

            // The frame may be repeated, but only to decide whether the work is barred from the
            // device. The stream leaves the device either way.
            let reason = work.handle_mismatch(&device, || self.repeat_oldest(&work, &device));
            self.fallback.pass_over(&device, reason)?;
            self.leave_device();
        }
    }

    /// Computes the oldest frame once more, and checks whether `device` gets it wrong again. One
    /// wrong result may be chance, so it takes a second to bar the work from the device.
    fn repeat_oldest(&mut self, work: &CheckedWork, device: &DeviceId) -> Result<Finding> {
        // `await_oldest` starts any frame that has no output.
        self.frames[0].output = None;
        self.await_oldest()?;

        // A fault may have moved the stream meanwhile. The result then says nothing of `device`.
        if self.device().as_ref() != Some(device) {
            return Ok(Finding::Right(Checked::No));
        }
        self.check_oldest(work, device)
    }

    /// The named work under which the host records this stream's checks. `None` if the stream has
    /// no checks, and an error if it has some but its request names no work.
    pub(super) fn checked_work(&self) -> Result<Option<CheckedWork>> {
        let FrameChecks { checker, frame_test, .. } = &self.checks;
        if checker.comparison.is_none() && checker.test.is_none() && frame_test.is_none() {
            return Ok(None);
        }
        CheckedWork::new(&self.host, &self.fallback.request).map(Some)
    }

    /// Tests the oldest frame's result, and compares it with software's if a comparison is due.
    fn check_oldest(&mut self, work: &CheckedWork, device: &DeviceId) -> Result<Finding> {
        // Software's result is the standard, so it is never checked.
        if device.is_software() {
            return Ok(Finding::Right(Checked::No));
        }
        let Frame { input, output: Some(output), .. } = &mut self.frames[0] else {
            return Ok(Finding::Right(Checked::No));
        };
        let input = input.as_slice()?;
        let output = output.as_slice()?;
        let FrameChecks { checker, frame_test, checked_at } = &mut self.checks;
        // The host decides how often to compare by how long a frame takes. Frames overlap, so none
        // can be timed alone, and the time since the last check stands in for that.
        let frame_time = checked_at.elapsed();

        // There may be two tests: one sees only the result, and the other the input too. The
        // result must pass each that there is.
        let passed_result_test = checker.test.as_mut().map(|passes| passes(output));
        let passed_frame_test = frame_test.as_mut().map(|passes| passes(input, output));
        let has_passed_test = match (passed_result_test, passed_frame_test) {
            (Some(first), Some(second)) => Some(first && second),
            (Some(only), None) | (None, Some(only)) => Some(only),
            (None, None) => None,
        };

        // This only prepares the comparison. `work` decides whether it runs.
        let in_software = &mut self.in_software;
        let compare = checker.comparison.as_mut().map(|matches| {
            || {
                let mut expected = zeroed(output.len())?;
                in_software(input, &mut expected)?;
                Ok(matches(output, &expected))
            }
        });

        let finding = work.check(device, frame_time, has_passed_test, compare);
        *checked_at = Instant::now();
        finding
    }
}
