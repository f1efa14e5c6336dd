//! Taking samples in turns, and reporting their medians and spread.

use std::time::{Duration, Instant};

use gpuhost::Device;
use serde::Serialize;

use crate::Result;

/// Between turns, so that neither side's spinning threads are charged to the other.
const PAUSE: Duration = Duration::from_millis(4);

/// Seconds that `work` takes.
pub fn time(work: impl FnOnce() -> Result) -> Result<f64> {
    let start = Instant::now();
    work().map(|()| start.elapsed().as_secs_f64())
}

/// Takes `each` samples of one side, then of the other, `turns` times, after a turn to warm up.
pub fn in_turns(
    (turns, each): (usize, usize),
    mut plain: impl FnMut() -> Result<f64>,
    mut ours: impl FnMut() -> Result<f64>,
) -> Result<[Vec<f64>; 2]> {
    let mut samples = [Vec::new(), Vec::new()];
    for turn in 0..=turns {
        for (side, samples) in
            [&mut plain as &mut dyn FnMut() -> _, &mut ours].into_iter().zip(&mut samples)
        {
            std::thread::sleep(PAUSE);
            let taken = (0..each).map(|_| side()).collect::<Result<Vec<_>>>()?;
            samples.extend(taken.into_iter().filter(|_| turn > 0));
        }
    }
    Ok(samples)
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    Seconds,
    PercentOfCore,
    Mebibytes,
    Count,
    Ratio,
}

#[derive(Clone, Copy, Serialize)]
struct Spread {
    median: f64,
    p10: f64,
    p90: f64,
    samples: usize,
}

pub fn percentile(samples: &[f64], percent: usize) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() * percent / 100).min(sorted.len() - 1)]
}

impl Spread {
    fn of(samples: &[f64]) -> Option<Self> {
        let at = |percent| percentile(samples, percent);
        (!samples.is_empty()).then(|| Spread {
            median: at(50),
            p10: at(10),
            p90: at(90),
            samples: samples.len(),
        })
    }

    fn show(self, unit: Unit, bytes: Option<usize>) -> String {
        let (scale, name) = match unit {
            Unit::Seconds if self.median < 1e-3 => (1e6, " µs"),
            Unit::Seconds if self.median >= 2.0 => (1.0, " s"),
            Unit::Seconds => (1e3, " ms"),
            Unit::PercentOfCore => (1.0, "%"),
            Unit::Mebibytes => (1.0, " MiB"),
            Unit::Ratio => (1.0, " times"),
            Unit::Count => return self.median.to_string(),
        };
        let digits =
            if self.median * scale < 10.0 { 2 } else { usize::from(self.median * scale < 100.0) };
        let [median, low, high] =
            [self.median, self.p10, self.p90].map(|value| format!("{:.digits$}", value * scale));
        let spread = if self.samples > 1 { format!(" ({low}–{high})") } else { String::new() };
        let rate = bytes.map_or(String::new(), |bytes| {
            format!(", {:.1} GB/s", bytes as f64 / self.median / 1e9)
        });
        format!("{median}{name}{spread}{rate}")
    }
}

#[derive(Serialize)]
struct Row {
    name: String,
    unit: Unit,
    bytes: Option<usize>,
    plain: Option<Spread>,
    gpuhost: Option<Spread>,
    /// Plain OpenCL's median over gpuhost's.
    speed_up: Option<f64>,
}

/// Printed as a table row by row, and saved as JSON at the end.
#[derive(Serialize)]
pub struct Report {
    device: String,
    driver_version: String,
    cores: usize,
    rows: Vec<Row>,
}

impl Report {
    pub fn new(device: &Device) -> Self {
        let (device, driver_version) =
            (device.info.name.clone(), device.info.driver_version.clone());
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        println!(
            "{device}, driver {driver_version}, {cores} cores. Medians, with the 10th to 90th percentile.\n"
        );
        println!("| | Plain OpenCL | gpuhost | Speed-up |\n|---|---|---|---|");
        Report { device, driver_version, cores, rows: Vec::new() }
    }

    pub fn times(&mut self, name: &str, samples: [Vec<f64>; 2]) {
        self.add(name, Unit::Seconds, None, samples);
    }

    /// A side without samples has no figure.
    pub fn add(&mut self, name: &str, unit: Unit, bytes: Option<usize>, samples: [Vec<f64>; 2]) {
        let [plain, gpuhost] = samples.map(|samples| Spread::of(&samples));
        let speed_up = plain
            .zip(gpuhost)
            .filter(|_| matches!(unit, Unit::Seconds))
            .map(|(plain, ours)| plain.median / ours.median);
        let [theirs, ours] =
            [plain, gpuhost].map(|side| side.map_or(String::new(), |side| side.show(unit, bytes)));
        println!(
            "| {name} | {theirs} | {ours} | {} |",
            speed_up.map_or(String::new(), |it| format!("{it:.2}"))
        );
        self.rows.push(Row { name: name.into(), unit, bytes, plain, gpuhost, speed_up });
    }
}
