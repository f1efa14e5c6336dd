//! A plugin that does nothing. The benchmark makes many of it by changing the digits in its file.

use gpuhost_plugin_api::{Manifest, Plugin, export_plugin};

#[derive(Default)]
struct Numbered;

export_plugin!(Numbered);

impl Plugin for Numbered {
    fn manifest(&self) -> Manifest {
        Manifest::new(std::hint::black_box("numbered-000"), "1.0.0")
    }
}
