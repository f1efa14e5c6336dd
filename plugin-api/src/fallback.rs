//! How a job or a stream moves from device to device, and last to software.
//!
//! A device that has failed is never tried again, so the search always ends. Only the first reason
//! for a fallback is kept, because that one says why the work did not run where it should have.

use crate::{DeviceId, Error, ErrorKind, Lease, Request, Result, Services};

/// Which devices one job or stream has left behind, and why.
pub(crate) struct Fallback {
    /// The caller's request, which also rules out the devices that have failed.
    pub request: Request,
    /// Why the work is not where it would be on a healthy, idle machine.
    pub reason: Option<Error>,
    /// The devices that were tried, in order, each with its error.
    pub passed_over: Vec<(DeviceId, Error)>,
}

impl Fallback {
    pub fn new(request: Request) -> Self {
        Fallback { request, reason: None, passed_over: Vec::new() }
    }

    /// Rules out the devices from which the work is barred. If it would have gone to one of them,
    /// the reason for that bar becomes the reason for the fallback.
    pub fn avoid_bars(&mut self, host: &Services) -> Result<()> {
        if let Some(reason) = host.avoid_bars(&mut self.request)? {
            self.keep_first_reason(reason);
        }
        Ok(())
    }

    /// Decides what follows when the request got no device. `Ok` means that software is next, and
    /// `Err` is the error to return to the caller.
    pub fn handle_refusal(&mut self, error: Error) -> Result<()> {
        // Software must not hide a wrong request, or do a cancelled job. Nor may it stand in for
        // the one device that the caller has demanded.
        let is_caused_by_caller = matches!(error.kind(), ErrorKind::Invalid | ErrorKind::Cancelled);
        if is_caused_by_caller || self.request.exact_device().is_some() {
            return Err(error);
        }
        self.keep_first_reason(error);
        Ok(())
    }

    /// Decides what follows when the work failed on a device. `Ok` means that the next device is to
    /// be tried, and `Err` is the error to return to the caller.
    pub fn handle_failure(&mut self, device: &DeviceId, error: Error) -> Result<()> {
        if !is_device_failure(&error) {
            return Err(error);
        }
        self.pass_over(device, error)
    }

    /// Rules out a device because of `error`. Returns the error if the request allows no other
    /// device.
    pub fn pass_over(&mut self, device: &DeviceId, error: Error) -> Result<()> {
        if self.request.exact_device().is_some() {
            return Err(error);
        }
        tracing::info!(target: "gpuhost", %device, "passing over a device: {error}");
        self.keep_first_reason(error.clone());
        self.request.needs.except.push(device.clone());
        self.passed_over.push((device.clone(), error));
        Ok(())
    }

    /// Notes a *detour*: a lease on another device than the one that the user chose. The host's
    /// reason for it becomes the reason for the fallback, unless there is one already.
    pub fn note_detour(&mut self, lease: &Lease) {
        if self.reason.is_none() {
            self.reason = lease.detour();
        }
    }

    fn keep_first_reason(&mut self, reason: Error) {
        if self.reason.is_none() {
            self.reason = Some(reason);
        }
    }
}

/// Whether the device is to blame for `error`, so that another device might succeed.
///
/// Released plugins have this list compiled in. So a new way for a device to fail must use one of
/// these kinds.
pub(crate) fn is_device_failure(error: &Error) -> bool {
    use ErrorKind::*;
    matches!(
        error.kind(),
        DeviceLost | Hung | Crashed | DriverError | Busy | BuildFailed | OutOfMemory | Unsupported
    )
}
