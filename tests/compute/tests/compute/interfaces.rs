//! What crosses an application's own interface arrives as it was, and device memory is not copied.

use std::sync::{Arc, Mutex};

use gpuhost::{Buffer, Context, Error, ErrorKind, Format, HostBuffer, Image, Lease, Result};
use gpuhost_harness::Machine;

use crate::machines::*;

gpuhost::interface! {
    name = "test.studio", revision = 1;
    trait Studio {
        fn make(&self, gpu: &Lease, values: &[u32]) -> Result<(Buffer<u32>, Image, Context)>;
        fn blank(&self, buffers: Vec<Buffer<u32>>, image: Option<Image>) -> Result<()>;
        fn address(&self, values: &mut [f32]) -> Result<usize>;
        fn fail(&self, panic: bool) -> Result<()>;
    }
}

struct Own;

impl Studio for Own {
    fn make(&self, gpu: &Lease, values: &[u32]) -> Result<(Buffer<u32>, Image, Context)> {
        let image = gpu.image(Format::RGBA8, values.len(), 1)?;
        image.write(image.area(), values, None)?;
        Ok((gpu.upload(values)?, image, gpu.context().clone()))
    }

    fn blank(&self, buffers: Vec<Buffer<u32>>, image: Option<Image>) -> Result<()> {
        image.iter().try_for_each(|image| image.write(image.area(), &[0u32; 2], None))?;
        buffers.iter().try_for_each(|buffer| buffer.fill(.., 0))
    }

    fn address(&self, values: &mut [f32]) -> Result<usize> {
        Ok(values.as_ptr().addr())
    }

    fn fail(&self, panic: bool) -> Result<()> {
        assert!(!panic, "a filter's bug");
        Err(Error::invalid("too strong").with_advice("Try less."))
    }
}

#[test]
fn handles_loans_errors_and_panics_cross_an_interface() {
    Machine::inside(Machine::with_pocl, |_| {
        let host = host();
        host.publish::<dyn Studio>(Arc::new(Own)).unwrap();
        let gpuhost::Published { publisher, implementation: studio, .. } =
            host.lookup::<dyn Studio>().unwrap().pop().unwrap();
        let (studio, gpu) = (studio.unwrap(), lease(&host, "pocl"));
        let free = gpu.available_memory().unwrap();

        let (buffer, image, context) = studio.make(&gpu, &[1, 2]).unwrap();
        assert_eq!(
            (&*publisher, &context, context.device()),
            ("application", gpu.context(), gpu.device())
        );
        let both = || [buffer.download().unwrap(), image.download().unwrap()];
        assert_eq!(both(), [[1, 2]; 2]);
        studio.blank(vec![buffer.clone()], Some(image.clone())).unwrap();
        assert_eq!(both(), [[0, 0]; 2]);
        assert_eq!(gpu.available_memory().unwrap(), free - 16);
        drop((buffer, image));
        assert_eq!(gpu.available_memory().unwrap(), free);

        let values = &mut [0.0; 4];
        assert_eq!(studio.address(values).unwrap(), values.as_ptr().addr());
        fails(studio.fail(true), ErrorKind::Panicked, "a filter's bug");
        fails(studio.fail(false), ErrorKind::Invalid, "too strong\nTry less.");
    });
}

gpuhost::interface! {
    name = "test.lender", revision = 1;
    trait Lender {
        fn hand_out(&self, gpu: &Lease) -> Result<Buffer<u32>>;
        fn view(&self) -> Result<u32>;
    }
}

#[derive(Default)]
struct Keeper(Mutex<Option<HostBuffer<u32>>>);

impl Lender for Keeper {
    fn hand_out(&self, gpu: &Lease) -> Result<Buffer<u32>> {
        Ok(Buffer::clone(self.0.lock().unwrap().insert(gpu.shared_buffer(1)?)))
    }

    fn view(&self) -> Result<u32> {
        Ok(self.0.lock().unwrap().as_mut().unwrap().view()?[0])
    }
}

#[test]
fn a_shared_buffer_is_not_lent_while_the_other_side_of_an_interface_has_a_handle() {
    Machine::inside(Machine::with_pocl, |_| {
        let host = host();
        host.publish::<dyn Lender>(Arc::new(Keeper::default())).unwrap();
        let lender = host.lookup::<dyn Lender>().unwrap().pop().unwrap().implementation.unwrap();
        let handle = lender.hand_out(&lease(&host, "pocl")).unwrap();
        handle.fill(.., 5).unwrap();
        fails(lender.view(), ErrorKind::Invalid, "clones and views");
        drop(handle);
        assert_eq!(lender.view().unwrap(), 5);
    });
}
