//! A plugin that does what the file beside it says, so that each copy can misbehave in its own way.
//!
//! `libNAME.txt` has lines of `key=value`: `id`, `version`, `needs` (an id and a version), and
//! for any entry point `panic`, `fail`, `relay` (another's panic), `ramble`, `crash`, `overflow` or `hang`. It is
//! read when the library is opened.

#![allow(unsafe_code, clippy::unwrap_used)]

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use gpuhost_plugin_api::backend::{
    Backend, Check, Compilation, Device, Driver, Registrar, Verdict, Verification,
};
use gpuhost_plugin_api::{
    DeviceInfo, Error, ErrorKind, Job, JobCall, JobReport, Manifest, Plugin, Result, Scope,
    Services, Source, export_plugin,
};

static SCRIPT: LazyLock<HashMap<String, String>> = LazyLock::new(|| {
    let library = gpuhost_system::process::own_file().unwrap();
    let text = std::fs::read_to_string(library.with_extension("txt")).unwrap();
    let pairs = text.lines().filter_map(|line| line.split_once('='));
    pairs.map(|(key, value)| (key.into(), value.into())).collect()
});

#[used]
#[cfg_attr(unix, unsafe(link_section = ".init_array"))]
#[cfg_attr(windows, unsafe(link_section = ".CRT$XCU"))]
static ON_OPENING: extern "C" fn() = on_opening;

extern "C" fn on_opening() {
    let _ = reach("opening");
}

fn told(key: &str) -> Option<&'static str> {
    SCRIPT.get(key).map(String::as_str)
}

fn reach(entry: &str) -> Result<()> {
    match told(entry) {
        Some("panic") => panic!("trouble in {entry}"),
        Some("fail") => Err(Error::new(ErrorKind::Other, format!("trouble in {entry}"))),
        Some("relay") => Err(Error::new(ErrorKind::Panicked, format!("trouble in {entry}"))),
        Some("ramble") => Err(Error::new(ErrorKind::Other, "trouble\n\x1b[2J".repeat(10_000))),
        Some("crash") => std::process::abort(),
        Some("overflow") => std::hint::black_box((reach(entry), [0u8; 4096])).0,
        Some("hang") => loop {
            std::thread::park();
        },
        _ => Ok(()),
    }
}

gpuhost_plugin_api::interface! {
    name = "test.marker", revision = 1;
    /// Shows whether what the plugin published is still there.
    trait Marker {
        fn version(&self) -> Result<String>;
    }
}

struct Misbehaving;

export_plugin!(Misbehaving);

impl Default for Misbehaving {
    fn default() -> Self {
        reach("default").unwrap();
        Misbehaving
    }
}

impl Drop for Misbehaving {
    fn drop(&mut self) {
        let _ = reach("drop");
    }
}

impl Marker for Misbehaving {
    fn version(&self) -> Result<String> {
        Ok(told("version").unwrap_or("1.0.0").into())
    }
}

impl Plugin for Misbehaving {
    fn manifest(&self) -> Manifest {
        reach("manifest").unwrap();
        let id = told("id").unwrap();
        let manifest = Manifest::new(id, &self.version().unwrap()).job(Job::new(id, "Does little"));
        match told("needs").and_then(|needs| needs.split_once(' ')) {
            Some((other, version)) => manifest.depends_on(other, version),
            None => manifest,
        }
    }

    fn init(&self, host: &Services) -> Result<()> {
        host.register_resource(told("id").unwrap(), 1, Scope::Host)?;
        host.publish::<dyn Marker>(Arc::new(Misbehaving))?;
        reach("init")
    }

    fn run_job(&self, _: &Services, _: &JobCall) -> Result<JobReport> {
        reach("job").map(|()| JobReport::new("done"))
    }

    fn backend(&self) -> Option<Arc<dyn Backend>> {
        reach("backend").unwrap();
        told("device").map(|_| Arc::new(Misbehaving) as _)
    }

    fn verify(&self, _: &Driver, report: &Verification) -> Result<()> {
        reach("verify")?;
        let mut device = DeviceInfo::default();
        (device.name, device.platform) = (told("device").unwrap().into(), "Scripted".into());
        report.devices(&[device], |_| Ok(()))
    }

    fn failure_message(&self, failure: Error) -> Error {
        reach("failure_message").unwrap();
        failure
    }

    fn shutdown(&self) {
        reach("shutdown").unwrap();
    }
}

impl Backend for Misbehaving {
    fn drivers(&self) -> Result<Vec<Driver>> {
        reach("drivers").map(|()| vec![Driver::new(told("id").unwrap(), "none")])
    }

    fn register(&self, host: &Registrar, driver: &Driver, devices: Vec<Verdict>) -> Result<()> {
        host.register_devices(driver, &devices)?;
        reach("register")
    }

    fn diagnose(&self, _: &Services, _: Vec<DeviceInfo>) -> Result<Vec<Check>> {
        reach("diagnose").map(|()| Vec::new())
    }

    fn prepare(&self, _: &Source) -> Result<Compilation> {
        reach("prepare").map(|()| Compilation { text: String::new(), options: String::new() })
    }

    fn open(&self, _: &DeviceInfo) -> Result<Arc<dyn Device>> {
        reach("open")?;
        Err(Error::new(ErrorKind::Unsupported, "it has no real device"))
    }
}
