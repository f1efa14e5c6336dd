//! A job that squares numbers on the best device, or in software.

use std::time::Instant;

use gpuhost_plugin_api::*;

const SQUARE: &str = "
    kernel void square(global uint *squares) {
        uint i = get_global_id(0);
        squares[i] = i * i;
    }";

#[derive(Default)]
struct Squares;

export_plugin!(Squares);

impl Plugin for Squares {
    fn manifest(&self) -> Manifest {
        let count = Field::new("count", FieldKind::Integer, "How many").default_value("5");
        let job = Job::new("squares", "List squares").argument(count);
        Manifest::new("squares", "1.0.0").job(job)
    }

    fn run_job(&self, host: &Services, call: &JobCall) -> Result<JobReport> {
        let count: u16 = call.argument("count")?;
        let start = Instant::now();

        let on_device = |gpu: &Lease| {
            let kernel = gpu.build(SQUARE)?.kernel("square")?;
            let squares = gpu.buffer::<u32>(count.into())?;
            kernel.launch(squares.len(), (&squares,))?;
            squares.download()
        };
        let in_software = || (0..u32::from(count)).map(|i| i * i).collect();
        let done = host.run(call.request().language("opencl-c"), on_device, in_software)?;

        let summary = format!("{:?}", done.value);
        Ok(done.report(summary, start.elapsed()))
    }
}
