//! A plugin that, on Windows, cannot be loaded without the library `beside.dll`.

use gpuhost_plugin_api::{Manifest, Plugin, export_plugin};

#[cfg(windows)]
#[allow(unsafe_code)]
#[link(name = "beside", kind = "raw-dylib")]
unsafe extern "C" {
    /// Any function that the test's stand-in for that library exports. It is never called.
    fn clGetExtensionFunctionAddress();
}

#[derive(Default)]
struct Dependent;

export_plugin!(Dependent);

impl Plugin for Dependent {
    fn manifest(&self) -> Manifest {
        #[cfg(windows)]
        std::hint::black_box(clGetExtensionFunctionAddress as unsafe extern "C" fn());
        Manifest::new("dependent", "1.0.0")
    }
}
