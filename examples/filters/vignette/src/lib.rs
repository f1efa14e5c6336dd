//! A plugin for the example editor that darkens a picture towards its corners.

use std::sync::Arc;

use editor_interface::{Filter, Pixel};
use gpuhost_plugin_api::{Buffer, Lease, Manifest, Plugin, Result, Services, export_plugin};

const SOURCE: &str = "
    __kernel void darken(__global float4 *picture, float strength) {
        size_t x = get_global_id(0), y = get_global_id(1), width = get_global_size(0);
        float2 away = (float2)((x + 0.5f) / width, (y + 0.5f) / get_global_size(1)) - 0.5f;
        picture[y * width + x].xyz *= 1.0f - 2.0f * strength * dot(away, away);
    }";

#[derive(Default)]
struct Vignette;

export_plugin!(Vignette);

impl Plugin for Vignette {
    fn manifest(&self) -> Manifest {
        Manifest::new("vignette", env!("CARGO_PKG_VERSION"))
    }

    fn init(&self, host: &Services) -> Result<()> {
        host.publish::<dyn Filter>(Arc::new(Vignette))
    }
}

impl Filter for Vignette {
    fn apply(&self, gpu: &Lease, picture: &Buffer<Pixel>, width: u32, strength: f32) -> Result<()> {
        let size = [width as usize, picture.len() / width as usize];
        gpu.build(SOURCE)?.kernel("darken")?.launch(size, (picture, strength))?;
        Ok(())
    }

    fn apply_in_software(&self, picture: &mut [Pixel], width: u32, strength: f32) -> Result<()> {
        let (width, height) = (width as usize, picture.len() / width as usize);
        let away = |place: usize, of: usize| ((place as f32 + 0.5) / of as f32 - 0.5).powi(2);
        for (i, pixel) in picture.iter_mut().enumerate() {
            let gain = 1.0 - 2.0 * strength * (away(i % width, width) + away(i / width, height));
            pixel[..3].iter_mut().for_each(|channel| *channel *= gain);
        }
        Ok(())
    }
}
