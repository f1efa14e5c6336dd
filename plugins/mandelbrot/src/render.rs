//! Decides what renders a picture: one device, every device, or software. It also decides what
//! takes over after a failure.
//!
//! A picture has one *count* for each pixel: how many steps its point took to escape. It is handed
//! out in *bands* of rows, which each device takes one after the other until none is waiting.

use std::cell::Cell;
use std::panic::resume_unwind;
use std::time::{Duration, Instant};

use gpuhost_plugin_api::{
    Checker, DeviceId, Error, ErrorKind, JobCall, JobReport, Lease, Request, Result, Services, Wait,
};

use crate::bands::Bands;
use crate::device::Rendered;
use crate::view::View;
use crate::{Count, check, device, software};

/// The counts of every pixel, row by row.
pub struct Picture<T> {
    pub counts: Vec<T>,
    /// Where the picture was rendered, and how long that took. The summary is left empty.
    pub report: JobReport,
    /// What each device has rendered of it.
    parts: Vec<Rendered>,
}

/// Renders the view on one device or, with `--all-devices`, on all. A view that is too fine for
/// single precision asks for devices that have doubles.
pub fn render<T: Count>(host: &Services, call: &JobCall, view: &View) -> Result<Picture<T>> {
    let mut request = call.request().language("opencl-c");
    if !view.suits_fp32() {
        request = request.fp64();
    }

    let render = Render { host, call, view };
    if call.argument("all-devices")? { render.on_all(request) } else { render.on_one(request) }
}

impl<T: Count> Picture<T> {
    /// A picture that is still to be rendered.
    fn blank(view: &View) -> Result<Self> {
        let pixels = view.width * view.height;
        let mut counts = Vec::new();
        if counts.try_reserve_exact(pixels).is_err() {
            return Err(Error::new(ErrorKind::OutOfMemory, "the picture does not fit in memory"));
        }

        // The value does not matter, but it must not be zero. Writing ones makes the system map the
        // pages now. With zeroes it could put that off, and add it to the render's time.
        let one = T::try_from(1).unwrap_or(T::zeroed());
        counts.resize(pixels, one);
        Ok(Picture { counts, report: JobReport::default(), parts: Vec::new() })
    }

    /// Whether the devices' results look right. A few of each device's pixels are computed again.
    fn passes_check(&self, view: &View) -> bool {
        self.parts.iter().all(|part| check::passes(view, &self.counts, &part.rows, part.fp64))
    }
}

/// What one device rendered, and whether it then failed.
struct Outcome {
    part: Rendered,
    result: Result<()>,
}

/// Has all the devices render bands at once, each from a thread of its own, until no band is
/// waiting. The outcomes are in the devices' order. A thread's panic is passed on to the caller.
fn render_in_threads<T: Count>(gpus: &[&Lease], view: &View, bands: &Bands<'_, T>) -> Vec<Outcome> {
    let speed = |gpu: &Lease| gpu.device().estimated_gflops.max(1) as f64;
    let total_speed: f64 = gpus.iter().map(|gpu| speed(gpu)).sum();

    let work = |gpu: &Lease| {
        // `share` is the fraction of the remaining rows that the device takes as one band. It is
        // only half of what its estimated speed would earn it, so that rows are left for a device
        // which turns out to be faster.
        let share = if gpus.len() == 1 { 1.0 } else { speed(gpu) / total_speed / 2.0 };
        let mut part = Rendered { fp64: gpu.device().fp64, ..Rendered::default() };
        let result = device::render(gpu, view, bands, share, &mut part);
        Outcome { part, result }
    };

    std::thread::scope(|scope| {
        let threads: Vec<_> = gpus.iter().map(|&gpu| scope.spawn(move || work(gpu))).collect();
        let joined = threads.into_iter().map(|thread| thread.join());
        joined.map(|outcome| outcome.unwrap_or_else(|panic| resume_unwind(panic))).collect()
    })
}

/// The time from the start of the first band on any device to the end of the last.
fn time_taken(outcomes: &[Outcome]) -> Duration {
    let times = outcomes.iter().filter_map(|outcome| outcome.part.time.as_ref());
    let first_start = times.clone().map(|time| time.start).min();
    let last_end = times.map(|time| time.end).max();
    match (first_start, last_end) {
        (Some(start), Some(end)) => end - start,
        _ => Duration::ZERO,
    }
}

/// What every way of rendering one picture needs.
struct Render<'a> {
    host: &'a Services,
    call: &'a JobCall,
    view: &'a View,
}

impl Render<'_> {
    /// Renders on the one device that the host chooses, or in software. The host checks the
    /// picture, and moves on to another device if it is wrong or the device fails.
    fn on_one<T: Count>(&self, request: Request) -> Result<Picture<T>> {
        let view = self.view;

        // Each attempt needs a blank picture. The first is made beforehand, so that making it does
        // not count towards a device's time.
        let prepared = Cell::new(Some(Picture::blank(view)?));
        let blank = || match prepared.take() {
            Some(picture) => Ok(picture),
            None => Picture::blank(view),
        };

        // The host compares devices by how long they took for this work, so it is told the name of
        // the work and how large this piece of it is.
        let request = request
            .work("mandelbrot", software::cost(view))
            .work_title("Mandelbrot picture")
            .work_unit("megapixels at usual detail", software::COST_OF_A_MEGAPIXEL);
        // The two closures are the work on a device, and the same work in software.
        let done = self.host.run_checked(
            request,
            |gpu| self.on_device(gpu, blank()?),
            || self.on_devices_then_software(Vec::new(), blank()?),
            Checker::testing(|picture: &Picture<T>| picture.passes_check(view)),
        )?;

        let mut picture = done.value;
        picture.report.fell_back = done.fell_back;
        picture.report.choice = done.choice;
        Ok(picture)
    }

    /// Renders on every enabled device at once. If that cannot be done, it renders on one.
    fn on_all<T: Count>(&self, request: Request) -> Result<Picture<T>> {
        if request.exact_device().is_some() {
            return Err(Error::invalid("--all-devices cannot be used with --device"));
        }

        let leases = match self.host.lease_all(request.clone().wait(Wait::Usual)) {
            Ok(leases) => leases,
            Err(reason) => {
                // The host lends all the devices or none, so one busy device is enough to get here.
                // Take one that is free now, and report why the others were not used.
                let mut picture = self.on_one(request.wait(Wait::Never))?;
                picture.report.fell_back = Some(reason);
                return Ok(picture);
            }
        };

        match self.on_trusted_devices(leases)? {
            Some(picture) if picture.passes_check(self.view) => Ok(picture),
            // No device could be trusted, or the picture is wrong. Render again on one device at a
            // time: that way the host finds out which one is wrong, and remembers it.
            _ => self.on_one(request),
        }
    }

    /// Renders on those of the leased devices that can be trusted, and then gives all the leases
    /// back. Returns `None` if no device can be trusted.
    fn on_trusted_devices<T: Count>(&self, leases: Vec<Lease>) -> Result<Option<Picture<T>>> {
        // A flaw that names a feature, such as fp64, is harmless: the device no longer offers that
        // feature. A flaw that names none can affect any kernel.
        let is_trusted =
            |gpu: &&Lease| gpu.device().flaws.iter().all(|flaw| flaw.feature.is_some());
        let trusted: Vec<_> = leases.iter().filter(is_trusted).collect();
        if trusted.is_empty() {
            return Ok(None);
        }
        self.on_devices_then_software(trusted, Picture::blank(self.view)?).map(Some)
    }

    /// Renders the whole picture on one device, and fails if that device does.
    fn on_device<T: Count>(&self, gpu: &Lease, mut picture: Picture<T>) -> Result<Picture<T>> {
        let Picture { counts, report, parts } = &mut picture;
        let bands = Bands::new(self.view, self.call, counts);
        let mut failures = self.side_by_side(&[gpu], &bands, report, parts);
        match failures.pop() {
            Some((_, failure)) => Err(failure),
            None => Ok(picture),
        }
    }

    /// Renders on the `working` devices. The rows of a device that fails move to the others, and
    /// software renders whatever is left when all have failed.
    fn on_devices_then_software<T: Count>(
        &self,
        mut working: Vec<&Lease>,
        mut picture: Picture<T>,
    ) -> Result<Picture<T>> {
        let Picture { counts, report, parts } = &mut picture;
        let bands = Bands::new(self.view, self.call, counts);

        // A device may fail after the others have stopped. Its band then needs another round.
        while !working.is_empty() && bands.rows_left() > 0 {
            for (device, failure) in self.side_by_side(&working, &bands, report, parts) {
                working.retain(|gpu| *gpu.device_id() != device);
                // The report gives the first failure as the reason.
                report.fell_back.get_or_insert(failure);
            }
        }

        if bands.rows_left() > 0 {
            let start = Instant::now();
            software::render(self.view, &bands)?;
            report.elapsed += start.elapsed();
            report.ran_on.push(DeviceId::software());
        }
        Ok(picture)
    }

    /// Has the devices render side by side until no band is waiting. Adds what they did to `report`
    /// and `parts`, and returns their failures.
    fn side_by_side<T: Count>(
        &self,
        gpus: &[&Lease],
        bands: &Bands<'_, T>,
        report: &mut JobReport,
        parts: &mut Vec<Rendered>,
    ) -> Vec<(DeviceId, Error)> {
        let outcomes = render_in_threads(gpus, self.view, bands);
        report.elapsed += time_taken(&outcomes);

        let mut failures = Vec::new();
        for (gpu, Outcome { part, result }) in gpus.iter().zip(outcomes) {
            let id = gpu.device_id();
            let has_finished_a_band = part.time.is_some();
            if has_finished_a_band && !report.ran_on.contains(id) {
                report.ran_on.push(id.clone());
            }
            parts.push(part);
            if let Err(failure) = result {
                failures.push((id.clone(), failure));
            }
        }
        failures
    }
}
