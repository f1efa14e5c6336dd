//! Decides who renders: one device, every device, or software, and who takes over after a failure.

use std::time::Instant;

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
    let mut render =
        Render { view, bands: Bands::new(view, call, &mut counts), report: JobReport::default() };
    match call.argument("all-devices")? {
        true if request.exact_device().is_some() => {
            return Err(Error::invalid("--all-devices cannot be used with --device"));
        }
        true => render.on_all(host, request)?,
        false => render.on_one(host, request)?,
    }
    if render.bands.rows_left() > 0 {
        let start = Instant::now();
        software::render(view, &render.bands)?;
        render.report.elapsed += start.elapsed();
        render.report.ran_on.push(DeviceId::software());
    }
    let report = render.report;
    Ok((counts, report))
}

struct Render<'a, T> {
    view: &'a View,
    bands: Bands<'a, T>,
    report: JobReport,
}

impl<T: Count> Render<'_, T> {
    fn on_one(&mut self, host: &Services, request: Request) -> Result<()> {
        let attempt =
            |gpu: &Lease| self.share(&[gpu]).pop().map_or(Ok(()), |(_, failure)| Err(failure));
        self.report.fell_back = host.run(request, attempt, || ())?.fell_back;
        Ok(())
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
        let (view, bands) = (self.view, &self.bands);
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
