//! Decides who renders: one device, every device, or software, and who takes over after a failure.

use std::time::{Duration, Instant};

use gpuhost_plugin_api::{
    DeviceId, Error, ErrorKind, JobCall, JobReport, Lease, Request, Result, Services, Wait,
};

use crate::bands::Bands;
use crate::view::View;
use crate::{Count, device, software};

/// The counts of every pixel, row by row, and a report without a summary.
pub fn render<T: Count>(
    host: &Services,
    call: &JobCall,
    view: &View,
) -> Result<(Vec<T>, JobReport)> {
    let mut counts = Vec::new();
    counts
        .try_reserve_exact(view.width * view.height)
        .map_err(|_| Error::new(ErrorKind::OutOfMemory, "the picture does not fit in memory"))?;
    // Not zeroes, which would leave the cost of mapping the pages to the timed render.
    counts.resize(view.width * view.height, T::try_from(1).unwrap_or(T::zeroed()));
    let request = call.request().language("opencl-c");
    let request = if view.suits_fp32() { request } else { request.fp64() };
    let bands = Bands::new(view, call, &mut counts);
    let mut render = Render { view, bands: &bands, report: JobReport::default() };
    match call.argument("all-devices")? {
        true if request.exact_device().is_some() => {
            return Err(Error::invalid("--all-devices cannot be used with --device"));
        }
        true => {
            render.on_all(host, request)?;
            render.note_software(in_software(view, &bands)?);
        }
        false if request.exact_device().is_some() => render.on_one(host, request)?,
        false => render.on_one(host, request.work("mandelbrot", software::cost(view)))?,
    }
    let report = render.report;
    Ok((counts, report))
}

struct Render<'a, 'b, T> {
    view: &'a View,
    bands: &'a Bands<'b, T>,
    report: JobReport,
}

/// Renders what is left, and returns how long that took if anything was.
fn in_software<T: Count>(view: &View, bands: &Bands<'_, T>) -> Result<Option<Duration>> {
    let start = Instant::now();
    let render = || software::render(view, bands).map(|()| start.elapsed());
    (bands.rows_left() > 0).then(render).transpose()
}

impl<T: Count> Render<'_, '_, T> {
    fn on_one(&mut self, host: &Services, request: Request) -> Result<()> {
        let (view, bands) = (self.view, self.bands);
        let attempt =
            |gpu: &Lease| self.share(&[gpu]).pop().map_or(Ok(None), |(_, failure)| Err(failure));
        let done = host.try_run(request, attempt, || in_software(view, bands))?;
        (self.report.fell_back, self.report.choice) = (done.fell_back, done.choice);
        self.note_software(done.value);
        Ok(())
    }

    fn note_software(&mut self, time: Option<Duration>) {
        self.report.elapsed += time.unwrap_or_default();
        self.report.ran_on.extend(time.map(|_| DeviceId::software()));
    }

    fn on_all(&mut self, host: &Services, request: Request) -> Result<()> {
        let leases = match host.lease_all(request.clone().wait(Wait::Usual)) {
            Ok(leases) => leases,
            Err(reason) => {
                // One that is busy does not keep the others from working.
                if reason.kind() == ErrorKind::Busy {
                    self.on_one(host, request.wait(Wait::Never))?;
                }
                self.report.fell_back = Some(reason);
                return Ok(());
            }
        };
        let mut working: Vec<_> = leases.iter().collect();
        while !working.is_empty() && self.bands.rows_left() > 0 {
            for (device, failure) in self.share(&working) {
                working.retain(|gpu| *gpu.device_id() != device);
                self.report.fell_back.get_or_insert(failure);
            }
        }
        Ok(())
    }

    /// Has the devices render side by side until no band is waiting, and returns their failures.
    fn share(&mut self, gpus: &[&Lease]) -> Vec<(DeviceId, Error)> {
        let speed = |gpu: &Lease| gpu.device().estimated_gflops.max(1) as f64;
        let total: f64 = gpus.iter().map(|gpu| speed(gpu)).sum();
        let (view, bands) = (self.view, self.bands);
        let work = |gpu: &Lease| {
            // Half of a fair share at a time, so that whoever turns out faster takes more.
            let share = if gpus.len() == 1 { 1.0 } else { speed(gpu) / total / 2.0 };
            let mut busy = None;
            (device::render(gpu, view, bands, share, &mut busy), busy)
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
        let times = || results.iter().filter_map(|(_, busy)| busy.as_ref());
        if let Some((first, last)) =
            times().map(|it| it.start).min().zip(times().map(|it| it.end).max())
        {
            self.report.elapsed += last - first;
        }
        let mut failures = Vec::new();
        for (id, (result, busy)) in gpus.iter().map(|gpu| gpu.device_id()).zip(results) {
            if busy.is_some() && !self.report.ran_on.contains(id) {
                self.report.ran_on.push(id.clone());
            }
            failures.extend(result.err().map(|failure| (id.clone(), failure)));
        }
        failures
    }
}
