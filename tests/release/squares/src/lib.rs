//! A job that squares numbers on the best device, or in software.
use gpuhost_plugin_api::*;

const CODE: &str = "kernel void square(global uint *x) { uint i = get_global_id(0); x[i] = i*i; }";

#[derive(Default)]
struct Squares;
export_plugin!(Squares);

impl Plugin for Squares {
    fn manifest(&self) -> Manifest {
        let count = Field::new("count", FieldKind::Integer, "How many").default_value("5");
        Manifest::new("squares", "1.0.0").job(Job::new("squares", "List squares").argument(count))
    }

    fn run_job(&self, host: &Services, call: &JobCall) -> Result<JobReport> {
        let (count, start) = (call.argument::<u16>("count")?, std::time::Instant::now());
        let on_device = |gpu: &Lease| {
            let squares = gpu.buffer::<u32>(count.into())?;
            gpu.build(CODE)?.kernel("square")?.launch(squares.len(), (&squares,))?;
            squares.download()
        };
        let in_software = || (0..count.into()).map(|i: u32| i * i).collect();
        let done = host.run(call.request().language("opencl-c"), on_device, in_software)?;
        Ok(done.report(format!("{:?}", done.value), start.elapsed()))
    }
}
