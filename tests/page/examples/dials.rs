//! A plugin with a setting of every kind, and a job that is no picture and reports those settings.

use gpuhost_plugin_api::{
    Error, ErrorKind, Field, FieldKind, Job, JobCall, JobReport, Manifest, Plugin, Result,
    Services, export_plugin,
};

const MARKUP: &str = "<img class=injected src=x>";

#[derive(Default)]
struct Dials;

export_plugin!(Dials);

impl Plugin for Dials {
    fn manifest(&self) -> Manifest {
        let job = Job::new("dials", "Read the dials")
            .argument(Field::new("fail", FieldKind::Switch, "Fail").default_value("false"))
            .sample("Working", &[])
            .sample("Failing", &[("fail", "true")]);
        Manifest::new("dials", "2.1.0")
            .described("Dials", MARKUP)
            .setting(Field::new("dither", FieldKind::Switch, "Hide banding.").default_value("true"))
            .setting(Field::new("passes", FieldKind::Integer, "How often.").default_value("2"))
            .setting(
                Field::new("quality", FieldKind::Text, "How well.").choices(&["draft", "best"]),
            )
            .job(job)
    }

    fn run_job(&self, host: &Services, call: &JobCall) -> Result<JobReport> {
        if call.argument("fail")? {
            return Err(Error::new(ErrorKind::BuildFailed, "it does not compile").with_log(MARKUP));
        }
        let values = ["dither", "passes", "quality"].map(|name| host.setting(name));
        let values = values.into_iter().collect::<Result<Vec<_>>>()?;
        Ok(JobReport::new(values.into_iter().flatten().collect::<Vec<_>>().join(" ")))
    }
}
