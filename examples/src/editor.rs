//! An editor's core: a picture that stays on the device, and a chain of filters from plugins.

use std::sync::Arc;

use editor_interface::{Filter, Pixel};
use gpuhost::{Buffer, DeviceId, Host, Lease, Published, Request, Result};

/// One open picture.
pub struct Editor {
    host: Host,
    /// Each filter, after the name of the plugin that published it.
    filters: Vec<(String, Arc<dyn Filter>)>,
    original: Vec<Pixel>,
    width: u32,
    /// `None` until a frame has been made on a device.
    resident: Option<Resident>,
}

/// What stays on the device between frames. Holding it keeps the context alive.
struct Resident {
    original: Buffer<Pixel>,
    edited: Buffer<Pixel>,
}

impl Resident {
    fn upload(gpu: &Lease, pixels: &[Pixel]) -> Result<Self> {
        Ok(Resident { original: gpu.upload(pixels)?, edited: gpu.buffer(pixels.len())? })
    }
}

impl Editor {
    /// Opens a picture whose rows have `width` pixels, with every filter that plugins publish.
    pub fn new(host: Host, original: Vec<Pixel>, width: u32) -> Result<Self> {
        let mut filters = Vec::new();
        for Published { publisher: plugin, implementation, .. } in host.lookup::<dyn Filter>()? {
            match implementation {
                Ok(filter) => filters.push((plugin, filter)),
                Err(error) => eprintln!("leaving out {plugin}: {error:#}"),
            }
        }
        Ok(Editor { host, filters, original, width, resident: None })
    }

    /// The plugins whose filters are applied, in order.
    pub fn filters(&self) -> Vec<&str> {
        self.filters.iter().map(|(plugin, _)| plugin.as_str()).collect()
    }

    /// Applies every filter to the original picture, and returns the result and where it was made.
    /// The original stays on the device, so later frames need no upload.
    pub fn frame(&mut self, strength: f32) -> Result<(Vec<Pixel>, DeviceId)> {
        let Editor { host, filters, original, width, resident } = self;

        // Asking for the context that already holds the picture saves an upload.
        let request = match resident {
            Some(resident) => Request::any().prefer(resident.original.context()),
            None => Request::any(),
        };

        let on_device = |gpu: &Lease| {
            // The lease may have another context: after a fault, or when the user has changed the
            // device. The old buffers are of no use there, so they are dropped.
            resident.take_if(|picture| picture.original.context() != gpu.context());
            let picture = match resident {
                Some(picture) => picture,
                None => resident.insert(Resident::upload(gpu, original)?),
            };

            // Filters work in place, so each frame starts from a fresh copy of the original.
            picture.edited.copy_from(0, &picture.original, ..)?;
            for (_, filter) in filters.iter() {
                filter.apply(gpu, &picture.edited, *width, strength)?;
            }
            let edited = picture.edited.download()?;
            // A filter can fail in software too, so the value of both closures is a `Result`. That
            // is the inner `Ok`. The outer one says that the device did the work.
            Ok(Ok(edited))
        };
        let in_software = || -> Result<_> {
            let mut edited = original.clone();
            for (_, filter) in filters.iter() {
                filter.apply_in_software(&mut edited, *width, strength)?;
            }
            Ok(edited)
        };

        let done = host.run(request, on_device, in_software)?;
        Ok((done.value?, done.device))
    }
}
