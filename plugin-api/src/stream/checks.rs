//! Checking a stream's results as they are popped.

use std::time::Instant;

use bytemuck::Pod;

use super::{Frame, Stream};
use crate::checked::{Checked, CheckedWork, Checker, Finding};
use crate::compute::zeroed;
use crate::{DeviceId, Result};

type FrameTest<'a, I, O> = Box<dyn FnMut(&[I], &[O]) -> bool + Send + 'a>;

pub(super) struct FrameChecks<'a, I, O> {
    checker: Checker<'a, [O]>,
    frame_test: Option<FrameTest<'a, I, O>>,
    /// When the last check ended. Frames overlap, so the time since then counts as a frame's.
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
    /// The request must name its work. Each result must follow from its own input alone, since the
    /// software closure then sees only some frames. A pop that compares takes as long as that does.
    #[must_use]
    pub fn checked(mut self, checker: Checker<'a, [O]>) -> Self {
        self.checks.checker = checker;
        self
    }

    /// As [`Stream::checked`], with a cheap test that gets each frame's input and its result.
    #[must_use]
    pub fn tested_by(mut self, passes: impl FnMut(&[I], &[O]) -> bool + Send + 'a) -> Self {
        self.checks.frame_test = Some(Box::new(passes));
        self
    }

    /// Waits until the oldest frame, if there is one, has a result that passes its check.
    pub(super) fn await_checked_oldest(&mut self) -> Result<()> {
        while self.await_oldest(true)? {
            let (Some(work), Some(device)) = (self.checked_work()?, self.device()) else { break };
            if let Finding::Right(_) = self.check_oldest(&work, &device)? {
                break;
            }
            let reason = work.on_mismatch(&device, || {
                self.frames[0].output = None;
                self.await_oldest(true)?;
                // A fault may have moved the stream meanwhile.
                if self.device().as_ref() == Some(&device) {
                    self.check_oldest(&work, &device)
                } else {
                    Ok(Finding::Right(Checked::No))
                }
            });
            self.fallback.pass_over(&device, reason)?;
            self.leave_device();
        }
        Ok(())
    }

    pub(super) fn checked_work(&self) -> Result<Option<CheckedWork>> {
        let FrameChecks { checker, frame_test, .. } = &self.checks;
        if checker.comparison.is_none() && checker.test.is_none() && frame_test.is_none() {
            return Ok(None);
        }
        CheckedWork::new(&self.host, &self.fallback.request).map(Some)
    }

    fn check_oldest(&mut self, work: &CheckedWork, device: &DeviceId) -> Result<Finding> {
        let Frame { input, output, .. } = &mut self.frames[0];
        let Some(output) = output.as_mut().filter(|_| !device.is_software()) else {
            return Ok(Finding::Right(Checked::No));
        };
        let (input, output) = (input.as_slice()?, output.as_slice()?);
        let FrameChecks { checker, frame_test, checked_at } = &mut self.checks;
        let time = checked_at.elapsed();

        let tests = [
            checker.test.as_mut().map(|passes| passes(output)),
            frame_test.as_mut().map(|passes| passes(input, output)),
        ];
        let has_passed_test = tests.into_iter().flatten().reduce(|a, b| a && b);
        let in_software = &mut self.in_software;
        let compare = checker.comparison.as_mut().map(|matches| {
            || {
                let mut expected = zeroed(output.len())?;
                in_software(input, &mut expected)?;
                Ok(matches(output, &expected))
            }
        });
        let finding = work.check(device, time, has_passed_test, compare);
        *checked_at = Instant::now();
        finding
    }
}
