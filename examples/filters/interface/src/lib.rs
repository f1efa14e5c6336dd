//! What the example editor and its filter plugins agree on. gpuhost knows nothing of it.

use gpuhost_plugin_api::{Buffer, Lease, interface};

/// Red, green, blue and alpha, each from 0 to 1.
pub type Pixel = [f32; 4];

interface! {
    name = "editor.filter", revision = 1;
    /// Changes a picture whose rows have `width` pixels. A `strength` of 0 leaves it as it is.
    pub trait Filter {
        /// Queues the change on the device that holds the picture.
        fn apply(
            &self,
            gpu: &Lease,
            picture: &Buffer<Pixel>,
            width: u32,
            strength: f32
        ) -> Result<()>;
        /// Makes the same change without a device.
        fn apply_in_software(&self, picture: &mut [Pixel], width: u32, strength: f32) -> Result<()>;
    }
}
