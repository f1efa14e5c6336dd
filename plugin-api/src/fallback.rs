//! The way of a job or a stream from device to device, and last to software.
//!
//! A device that has failed is never tried again, so the way always ends. The first reason is the one
//! that the caller gets, since it says why the work did not run where it should have.

use crate::{DeviceId, Error, ErrorKind, Lease, Request, Result, Services};

pub(crate) struct Fallback {
    /// It passes over the devices that have failed.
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

    /// Leaves out the devices from which the work is barred.
    pub fn avoid_bars(&mut self, host: &Services) -> Result<()> {
        let bar = host.avoid_bars(&mut self.request)?;
        self.note(bar);
        Ok(())
    }

    /// Takes the error of a request that got no device. `Ok` means that software is next.
    pub fn after_refusal(&mut self, error: Error) -> Result<()> {
        let is_the_callers = matches!(error.kind(), ErrorKind::Invalid | ErrorKind::Cancelled);
        if is_the_callers || self.request.exact_device().is_some() {
            return Err(error);
        }
        self.note(Some(error));
        Ok(())
    }

    /// Takes the error of the work on a device. `Ok` means that the next device is to be tried.
    pub fn after_failure(&mut self, device: &DeviceId, error: Error) -> Result<()> {
        if !is_the_devices(&error) {
            return Err(error);
        }
        self.pass_over(device, error)
    }

    /// Leaves a device, unless the request allows no other.
    pub fn pass_over(&mut self, device: &DeviceId, error: Error) -> Result<()> {
        if self.request.exact_device().is_some() {
            return Err(error);
        }
        tracing::info!(target: "gpuhost", %device, "passing over a device: {error}");
        self.note(Some(error.clone()));
        self.request.needs.except.push(device.clone());
        self.passed_over.push((device.clone(), error));
        Ok(())
    }

    /// Notes it if the lease is not on the device that the user chose.
    pub fn note_detour(&mut self, lease: &Lease) {
        if self.reason.is_none() {
            self.reason = lease.detour();
        }
    }

    fn note(&mut self, reason: Option<Error>) {
        if self.reason.is_none() {
            self.reason = reason;
        }
    }
}

/// Plugins have this list compiled in, so a new fault of a device must take one of these kinds.
pub(crate) fn is_the_devices(error: &Error) -> bool {
    use ErrorKind::*;
    matches!(
        error.kind(),
        DeviceLost | Hung | Crashed | DriverError | Busy | BuildFailed | OutOfMemory | Unsupported
    )
}
