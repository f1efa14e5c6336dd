//! Decides who renders: one device, every device, or software, and who takes over after a failure.

use std::cell::Cell;
use std::time::Instant;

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
    /// It has no summary yet.
    pub report: JobReport,
    /// What each device has rendered of it.
    parts: Vec<Rendered>,
}

pub fn render<T: Count>(host: &Services, call: &JobCall, view: &View) -> Result<Picture<T>> {
    let request = call.request().language("opencl-c");
    let request = if view.suits_fp32() { request } else { request.fp64() };
    let render = Render { host, call, view };
    if !call.argument("all-devices")? {
        return render.on_one(request);
    }
    if request.exact_device().is_some() {
        return Err(Error::invalid("--all-devices cannot be used with --device"));
    }
    let reason = match host.lease_all(request.clone().wait(Wait::Usual)) {
        Ok(leases) => match render.on_all(leases)? {
            Some(picture) if picture.passes_check(view) => return Ok(picture),
            // One device at a time finds out which is wrong, and remembers that.
            _ => return render.on_one(request),
        },
        Err(reason) => reason,
    };
    // One that is busy does not keep the others from working.
    let mut picture = render.on_one(request.wait(Wait::Never))?;
    picture.report.fell_back = Some(reason);
    Ok(picture)
}

impl<T: Count> Picture<T> {
    fn blank(view: &View) -> Result<Self> {
        let mut counts = Vec::new();
        counts.try_reserve_exact(view.width * view.height).map_err(|_| {
            Error::new(ErrorKind::OutOfMemory, "the picture does not fit in memory")
        })?;
        // Not zeroes, which would leave the cost of mapping the pages to the timed render.
        counts.resize(view.width * view.height, T::try_from(1).unwrap_or(T::zeroed()));
        Ok(Picture { counts, report: JobReport::default(), parts: Vec::new() })
    }

    fn passes_check(&self, view: &View) -> bool {
        self.parts.iter().all(|part| check::passes(view, &self.counts, &part.rows, part.fp64))
    }
}

struct Render<'a> {
    host: &'a Services,
    call: &'a JobCall,
    view: &'a View,
}

impl Render<'_> {
    fn on_one<T: Count>(&self, request: Request) -> Result<Picture<T>> {
        let view = self.view;
        // The first is made beforehand, so that it counts for no device's time.
        let first = Cell::new(Some(Picture::blank(view)?));
        let blank = || first.take().map_or_else(|| Picture::blank(view), Ok);
        let request = request
            .work("mandelbrot", software::cost(view))
            .work_title("Mandelbrot picture")
            .work_unit("megapixels at usual detail", software::COST_OF_A_MEGAPIXEL);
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

    /// `None` if there are only devices with a flaw that any kernel may meet.
    fn on_all<T: Count>(&self, leases: Vec<Lease>) -> Result<Option<Picture<T>>> {
        let is_sound = |gpu: &&Lease| gpu.device().flaws.iter().all(|flaw| flaw.feature.is_some());
        let sound: Vec<_> = leases.iter().filter(is_sound).collect();
        if sound.is_empty() {
            return Ok(None);
        }
        self.on_devices_then_software(sound, Picture::blank(self.view)?).map(Some)
    }

    fn on_device<T: Count>(&self, gpu: &Lease, mut picture: Picture<T>) -> Result<Picture<T>> {
        let Picture { counts, report, parts } = &mut picture;
        let bands = Bands::new(self.view, self.call, counts);
        match self.share(&[gpu], &bands, report, parts).pop() {
            Some((_, failure)) => Err(failure),
            None => Ok(picture),
        }
    }

    /// The rows of a device that fails move to the others, and software renders what is left.
    fn on_devices_then_software<T: Count>(
        &self,
        mut working: Vec<&Lease>,
        mut picture: Picture<T>,
    ) -> Result<Picture<T>> {
        let Picture { counts, report, parts } = &mut picture;
        let bands = Bands::new(self.view, self.call, counts);
        while !working.is_empty() && bands.rows_left() > 0 {
            for (device, failure) in self.share(&working, &bands, report, parts) {
                working.retain(|gpu| *gpu.device_id() != device);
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

    /// Has the devices render side by side until no band is waiting, and returns their failures.
    fn share<T: Count>(
        &self,
        gpus: &[&Lease],
        bands: &Bands<'_, T>,
        report: &mut JobReport,
        parts: &mut Vec<Rendered>,
    ) -> Vec<(DeviceId, Error)> {
        let speed = |gpu: &Lease| gpu.device().estimated_gflops.max(1) as f64;
        let total: f64 = gpus.iter().map(|gpu| speed(gpu)).sum();
        let view = self.view;
        let work = |gpu: &Lease| {
            // Half of a fair share at a time, so that whoever turns out faster takes more.
            let share = if gpus.len() == 1 { 1.0 } else { speed(gpu) / total / 2.0 };
            let mut part = Rendered { fp64: gpu.device().fp64, ..Rendered::default() };
            (device::render(gpu, view, bands, share, &mut part), part)
        };
        let results: Vec<_> = std::thread::scope(|scope| {
            let threads: Vec<_> = gpus.iter().map(|&gpu| scope.spawn(move || work(gpu))).collect();
            threads
                .into_iter()
                .map(|thread| {
                    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
                })
                .collect()
        });
        let times = || results.iter().filter_map(|(_, part)| part.time.as_ref());
        if let Some((first, last)) =
            times().map(|it| it.start).min().zip(times().map(|it| it.end).max())
        {
            report.elapsed += last - first;
        }
        let mut failures = Vec::new();
        for (id, (result, part)) in gpus.iter().map(|gpu| gpu.device_id()).zip(results) {
            if part.time.is_some() && !report.ran_on.contains(id) {
                report.ran_on.push(id.clone());
            }
            parts.push(part);
            failures.extend(result.err().map(|failure| (id.clone(), failure)));
        }
        failures
    }
}
