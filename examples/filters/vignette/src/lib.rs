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
        let width = width as usize;
        let height = picture.len() / width;
        let kernel = gpu.build(SOURCE)?.kernel("darken")?;
        kernel.launch([width, height], (picture, strength))?;
        Ok(())
    }

    fn apply_in_software(&self, picture: &mut [Pixel], width: u32, strength: f32) -> Result<()> {
        let width = width as usize;
        let height = picture.len() / width;
        // How far a pixel's centre is from the middle of a side, as a fraction of that side.
        let from_middle =
            |position: usize, side: usize| (position as f32 + 0.5) / side as f32 - 0.5;

        for (index, pixel) in picture.iter_mut().enumerate() {
            let x = from_middle(index % width, width);
            let y = from_middle(index / width, height);
            // The squared distance from the middle is nearly 0.5 in a corner. So at full strength
            // the corners become almost black, and the middle stays as it is.
            let gain = 1.0 - 2.0 * strength * (x.powi(2) + y.powi(2));
            for channel in &mut pixel[..3] {
                *channel *= gain;
            }
        }
        Ok(())
    }
}
