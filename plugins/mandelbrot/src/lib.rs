//! A job that renders the Mandelbrot set on whatever device the host lends it, or in software.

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
        let field = |name, kind, placeholder, default, help| {
            Field::new(name, kind, help).placeholder(placeholder).default_value(default)
        };
        let view = |center, width, iterations| {
            [("size", "960x540"), ("center", center), ("width", width), ("iterations", iterations)]
        };
        let job = Job::new("mandelbrot", "Render the Mandelbrot set")
            .argument(field("size", FieldKind::Text, "WxH", "1920x1080", "Pixels across and down"))
            .argument(field("center", FieldKind::Text, "X,Y", "-0.5,0", "The point in the middle"))
            .argument(field(
                "width",
                FieldKind::Number,
                "SPAN",
                "3",
                "How much of the real axis is shown",
            ))
            .argument(field(
                "iterations",
                FieldKind::Integer,
                "N",
                "1000",
                "The most steps for one pixel",
            ))
            .argument(
                field(
                    "output",
                    FieldKind::Text,
                    "FILE",
                    "mandelbrot.png",
                    "A .png of colours, or a .npy of step counts",
                )
                .short('o'),
            )
            .argument(
                Field::new(
                    "all-devices",
                    FieldKind::Switch,
                    "Share the work among every enabled device",
                )
                .default_value("false"),
            );
        let job = job
            .sample("Whole set, 1,000 steps", &view("-0.6,0", "4.4", "1000"))
            .fp64_sample("Seahorse valley, 3,000 steps", &view("-0.7453,0.1127", "0.012", "3000"))
            .fp64_sample(
                "Deep zoom, 10,000 steps",
                &view("-0.743643887037151,0.13182590420533", "1e-6", "10000"),
            );
        Manifest::new("mandelbrot", env!("CARGO_PKG_VERSION"))
            .described("Mandelbrot", "Renders the Mandelbrot set, to try and compare devices.")
            .job(job)
    }

    fn run_job(&self, host: &Services, call: &JobCall) -> Result<JobReport> {
        let view = View::from_call(call)?;
        // Narrow counts halve what is read back from the device.
        if view.iterations <= u16::MAX.into() {
            job::<u16>(host, call, &view)
        } else {
            job::<u32>(host, call, &view)
        }
    }
}

/// A type that holds a pixel's number of steps.
trait Count: Pod + Into<u32> + TryFrom<u32> + Send + Sync {}

impl Count for u16 {}
impl Count for u32 {}

fn job<T: Count>(host: &Services, call: &JobCall, view: &View) -> Result<JobReport> {
    let output = if call.is_sample() { None } else { Some(Output::new(call.argument("output")?)?) };
    let Picture { counts, mut report, .. } = render::render::<T>(host, call, view)?;
    report.summary = format!("rendered {}x{}", view.width, view.height);
    match output {
        Some(output) => {
            output.save(view, &counts)?;
            report.summary =
                format!("wrote {} ({}x{})", output.path().display(), view.width, view.height);
        }
        None => call.show_picture(&output::picture(view, &counts))?,
    }
    Ok(report)
}
