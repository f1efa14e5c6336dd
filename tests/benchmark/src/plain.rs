//! The baseline: OpenCL as an application would use it directly, with no checks of its own.

#![allow(unsafe_code)]

use std::ptr::null_mut;

use opencl3::command_queue::CommandQueue;
use opencl3::context::Context;
use opencl3::device::{CL_DEVICE_TYPE_ALL, Device};
use opencl3::kernel::Kernel;
use opencl3::memory::{
    Buffer, CL_MAP_READ, CL_MAP_WRITE, CL_MEM_ALLOC_HOST_PTR, CL_MEM_READ_WRITE, ClMem,
};
use opencl3::program::Program;
use opencl3::types::CL_BLOCKING;

use crate::Result;

pub struct Plain {
    queue: CommandQueue,
    context: Context,
}

/// Sets a kernel's arguments, in order.
macro_rules! set_arguments {
    ($kernel:expr, $($value:expr),*) => {{
        let mut index = 0..;
        $($crate::plain::set(&$kernel, index.next().unwrap_or_default(), &$value)?;)*
    }};
}
pub(crate) use set_arguments;

pub fn set<T>(kernel: &Kernel, index: u32, value: &T) -> Result {
    // SAFETY: the benchmark passes each kernel the types that it declares.
    Ok(unsafe { kernel.set_arg(index, value) }?)
}

impl Plain {
    pub fn open(name: &str) -> Result<Self> {
        let platforms = opencl3::platform::get_platforms()?;
        let mut devices = platforms
            .iter()
            .flat_map(|it| it.get_devices(CL_DEVICE_TYPE_ALL).unwrap_or_default())
            .map(Device::new);
        let device = devices.find(|device| device.name().is_ok_and(|it| it.trim() == name));
        let context = Context::from_device(
            &device.ok_or_else(|| format!("plain OpenCL has no device {name}"))?,
        )?;
        Ok(Plain { queue: CommandQueue::create_default(&context, 0)?, context })
    }

    pub fn new_queue(&self) -> Result<CommandQueue> {
        Ok(CommandQueue::create_default(&self.context, 0)?)
    }

    pub fn kernel(&self, source: &str, name: &str) -> Result<Kernel> {
        Ok(Kernel::create(
            &Program::create_and_build_from_source(&self.context, source, "")?,
            name,
        )?)
    }

    pub fn buffer(&self, len: usize) -> Result<Buffer<u32>> {
        // SAFETY: no host pointer is given.
        Ok(unsafe { Buffer::create(&self.context, CL_MEM_READ_WRITE, len, null_mut()) }?)
    }

    pub fn upload(&self, data: &[u32]) -> Result<Buffer<u32>> {
        let mut buffer = self.buffer(data.len())?;
        self.write(&mut buffer, data).map(|()| buffer)
    }

    pub fn write(&self, buffer: &mut Buffer<u32>, data: &[u32]) -> Result {
        // SAFETY: the transfer blocks, and the driver checks the range.
        Ok(unsafe { self.queue.enqueue_write_buffer(buffer, CL_BLOCKING, 0, data, &[]) }
            .map(drop)?)
    }

    pub fn read(&self, buffer: &Buffer<u32>, data: &mut [u32]) -> Result {
        // SAFETY: as in `write`.
        Ok(unsafe { self.queue.enqueue_read_buffer(buffer, CL_BLOCKING, 0, data, &[]) }
            .map(drop)?)
    }

    pub fn launch(&self, kernel: &Kernel, global: &[usize]) -> Result {
        self.launch_in(kernel, global, None)
    }

    pub fn launch_in(&self, kernel: &Kernel, global: &[usize], group: Option<&[usize]>) -> Result {
        let (none, dimensions) = (std::ptr::null(), global.len() as u32);
        // SAFETY: the arguments are set, and the benchmark's grids stay within its buffers.
        Ok(unsafe {
            self.queue.enqueue_nd_range_kernel(
                kernel.get(),
                dimensions,
                none,
                global.as_ptr(),
                group.map_or(none, <[usize]>::as_ptr),
                &[],
            )
        }
        .map(drop)?)
    }

    pub fn finish(&self) -> Result {
        Ok(self.queue.finish()?)
    }

    /// Lends memory that the driver has pinned.
    pub fn with_pinned(&self, len: usize, work: impl FnOnce(&mut [u32]) -> Result) -> Result {
        // SAFETY: the blocking map gives `len` values, which are used only until the unmap.
        unsafe {
            let buffer =
                Buffer::<u32>::create(&self.context, CL_MEM_ALLOC_HOST_PTR, len, null_mut())?;
            let mut start = null_mut();
            self.queue.enqueue_map_buffer(
                &buffer,
                CL_BLOCKING,
                CL_MAP_READ | CL_MAP_WRITE,
                0,
                len * 4,
                &mut start,
                &[],
            )?;
            work(std::slice::from_raw_parts_mut(start.cast(), len))?;
            Ok(self.queue.enqueue_unmap_mem_object(buffer.get(), start, &[])?.wait()?)
        }
    }
}
