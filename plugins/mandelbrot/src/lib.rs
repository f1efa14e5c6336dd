//! A job that renders the Mandelbrot set on whatever device the host lends it, or in software.
//!
//! - A pixel's *count* is how many *steps* of `z = z² + c` its point takes to escape.
//! - A *view* is the part of the plane that is rendered, and the picture's size.
//! - A *sample* is a ready-made run of the job, with which a user tries a device. It shows its
//!   picture and writes no file.

#![cfg(feature = "plugin")]

mod bands;
mod check;
mod device;
mod output;
mod render;
mod software;
mod view;

use gpuhost_plugin_api::{
    Field, FieldKind, Job, JobCall, JobReport, Manifest, Plugin, Pod, Result, Services,
    export_plugin,
};

use crate::output::Output;
use crate::render::Picture;
use crate::view::View;

#[derive(Default)]
struct Mandelbrot;

export_plugin!(Mandelbrot);

impl Plugin for Mandelbrot {
    fn manifest(&self) -> Manifest {
        Manifest::new("mandelbrot", env!("CARGO_PKG_VERSION"))
            .described("Mandelbrot", "Renders the Mandelbrot set, to try and compare devices.")
            .job(with_samples(describe_job()))
    }

    /// Renders the view that the arguments give, with the narrowest counts that hold its limit.
    fn run_job(&self, host: &Services, call: &JobCall) -> Result<JobReport> {
        let view = View::from_call(call)?;
        // Narrow counts halve what is read back from the device.
        if view.iterations <= u16::MAX.into() {
            render_and_deliver::<u16>(host, call, &view)
        } else {
            render_and_deliver::<u32>(host, call, &view)
        }
    }
}

/// A type that holds a pixel's number of steps.
trait Count: Pod + Into<u32> + TryFrom<u32> + Send + Sync {}

impl Count for u16 {}
impl Count for u32 {}

/// The job and its arguments.
fn describe_job() -> Job {
    let size = Field::new("size", FieldKind::Text, "Pixels across and down")
        .placeholder("WxH")
        .default_value("1920x1080");
    let center = Field::new("center", FieldKind::Text, "The point in the middle")
        .placeholder("X,Y")
        .default_value("-0.5,0");
    let width = Field::new("width", FieldKind::Number, "How much of the real axis is shown")
        .placeholder("SPAN")
        .default_value("3");
    let iterations = Field::new("iterations", FieldKind::Integer, "The most steps for one pixel")
        .placeholder("N")
        .default_value("1000");
    let output =
        Field::new("output", FieldKind::Text, "A .png of colours, or a .npy of step counts")
            .placeholder("FILE")
            .default_value("mandelbrot.png")
            .short('o');
    let all_devices =
        Field::new("all-devices", FieldKind::Switch, "Share the work among every enabled device")
            .default_value("false");

    Job::new("mandelbrot", "Render the Mandelbrot set")
        .argument(size)
        .argument(center)
        .argument(width)
        .argument(iterations)
        .argument(output)
        .argument(all_devices)
}

/// Adds the samples to the job. The two close-ups are too fine for single precision, so they are
/// marked as needing doubles.
fn with_samples(job: Job) -> Job {
    let view = |center, width, iterations| {
        [("size", "960x540"), ("center", center), ("width", width), ("iterations", iterations)]
    };
    let whole_set = view("-0.6,0", "4.4", "1000");
    let valley = view("-0.7453,0.1127", "0.012", "3000");
    let deep_zoom = view("-0.743643887037151,0.13182590420533", "1e-6", "10000");

    job.sample("Whole set, 1,000 steps", &whole_set)
        .fp64_sample("Seahorse valley, 3,000 steps", &valley)
        .fp64_sample("Deep zoom, 10,000 steps", &deep_zoom)
}

/// Renders the view and writes it to the output file. If the run is a sample, the picture is shown
/// instead.
fn render_and_deliver<T: Count>(host: &Services, call: &JobCall, view: &View) -> Result<JobReport> {
    // The path is checked first, so that no render is wasted on a file that cannot be written.
    let output = if call.is_sample() { None } else { Some(Output::new(call.argument("output")?)?) };
    let Picture { counts, mut report, .. } = render::render::<T>(host, call, view)?;

    let View { width, height, .. } = view;
    match output {
        Some(output) => {
            output.save(view, &counts)?;
            report.summary = format!("wrote {} ({width}x{height})", output.path().display());
        }
        None => {
            call.show_picture(&output::png(view, &counts))?;
            report.summary = format!("rendered {width}x{height}");
        }
    }
    Ok(report)
}
