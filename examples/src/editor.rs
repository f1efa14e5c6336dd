//! An editor's core: a picture that stays on the device, and a chain of filters from plugins.

use std::sync::Arc;

use editor_interface::{Filter, Pixel};
use gpuhost::{Buffer, DeviceId, Host, Lease, Published, Request, Result};

/// One open picture.
pub struct Editor {
    host: Host,
    filters: Vec<(String, Arc<dyn Filter>)>,
    original: Vec<Pixel>,
    width: u32,
    resident: Option<Resident>,
}

/// What stays on the device between frames. Holding it keeps the context alive.
struct Resident {
    original: Buffer<Pixel>,
    edited: Buffer<Pixel>,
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

    /// The picture with every filter applied, and where that was done.
    pub fn frame(&mut self, strength: f32) -> Result<(Vec<Pixel>, DeviceId)> {
        let Editor { host, filters, original, width, resident } = self;
        let request = match resident {
            Some(resident) => Request::any().prefer(resident.original.context()),
            None => Request::any(),
        };
        let on_device = |gpu: &Lease| {
            // The first frame, a fault and a change of device all bring a context without the picture.
            let picture = match resident.take().filter(|it| it.original.context() == gpu.context())
            {
                Some(picture) => picture,
                None => Resident {
                    original: gpu.upload(original)?,
                    edited: gpu.buffer(original.len())?,
                },
            };
            let Resident { original, edited } = resident.insert(picture);
            edited.copy_from(0, original, ..)?;
            filters
                .iter()
                .try_for_each(|(_, filter)| filter.apply(gpu, edited, *width, strength))?;
            edited.download().map(Ok)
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
