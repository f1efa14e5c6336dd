//! A plugin for the example editor that brightens a picture. A `strength` of 1 doubles its
//! brightness.

use std::sync::Arc;

use editor_interface::{Filter, Pixel};
use gpuhost_plugin_api::{Buffer, Lease, Manifest, Plugin, Result, Services, export_plugin};

const SOURCE: &str = "
    __kernel void expose(__global float4 *picture, float gain) {
        size_t i = get_global_id(0);
        picture[i].xyz = fmin(picture[i].xyz * gain, 1.0f);
    }";

#[derive(Default)]
struct Exposure;

export_plugin!(Exposure);

impl Plugin for Exposure {
    fn manifest(&self) -> Manifest {
        Manifest::new("exposure", env!("CARGO_PKG_VERSION"))
    }

    fn init(&self, host: &Services) -> Result<()> {
        host.publish::<dyn Filter>(Arc::new(Exposure))
    }
}

impl Filter for Exposure {
    fn apply(
        &self,
        gpu: &Lease,
        picture: &Buffer<Pixel>,
        _width: u32,
        strength: f32,
    ) -> Result<()> {
        // The context keeps the program, so a filter has nothing to remember or to rebuild.
        let kernel = gpu.build(SOURCE)?.kernel("expose")?;
        let gain = strength.exp2();
        kernel.launch(picture.len(), (picture, gain))?;
        Ok(())
    }

    fn apply_in_software(&self, picture: &mut [Pixel], _width: u32, strength: f32) -> Result<()> {
        let gain = strength.exp2();
        for channel in picture.iter_mut().flat_map(|pixel| &mut pixel[..3]) {
            *channel = (*channel * gain).min(1.0);
        }
        Ok(())
    }
}
