//! A context and a queue on one device, and the vector addition that tests run there.

use std::ptr;

use opencl3::Result;
use opencl3::command_queue::{CL_QUEUE_PROFILING_ENABLE, CommandQueue};
use opencl3::context::Context;
use opencl3::device::{CL_DEVICE_TYPE_ALL, Device, get_all_devices};
use opencl3::event::Event;
use opencl3::kernel::{ExecuteKernel, Kernel};
use opencl3::memory::{Buffer, CL_MEM_READ_WRITE};
use opencl3::program::Program;
use opencl3::types::CL_BLOCKING;

pub const ADD: &str = "kernel void add(global int *sum, global const int *addend) {
    sum[get_global_id(0)] += addend[get_global_id(0)];
}";

pub struct Session {
    pub device: Device,
    pub context: Context,
    pub queue: CommandQueue,
}

impl Session {
    pub fn on_device(index: usize) -> Result<Self> {
        let device = Device::new(get_all_devices(CL_DEVICE_TYPE_ALL)?[index]);
        let context = Context::from_device(&device)?;
        let queue = CommandQueue::create_default(&context, CL_QUEUE_PROFILING_ENABLE)?;
        Ok(Self { device, context, queue })
    }

    pub fn build(&self, source: &str) -> std::result::Result<Program, String> {
        Program::create_and_build_from_source(&self.context, source, "-cl-kernel-arg-info")
    }

    pub fn allocate(&self, count: usize) -> Result<Buffer<i32>> {
        // SAFETY: there is no host pointer.
        unsafe { Buffer::create(&self.context, CL_MEM_READ_WRITE, count, ptr::null_mut()) }
    }

    pub fn upload(&self, values: [i32; 4]) -> Result<Buffer<i32>> {
        let mut buffer = self.allocate(values.len())?;
        // SAFETY: the write blocks, and fits the buffer.
        unsafe { self.queue.enqueue_write_buffer(&mut buffer, CL_BLOCKING, 0, &values, &[]) }?;
        Ok(buffer)
    }

    pub fn download(&self, buffer: &Buffer<i32>) -> Result<[i32; 4]> {
        let mut values = [0; 4];
        // SAFETY: the read blocks, and fits the array.
        unsafe { self.queue.enqueue_read_buffer(buffer, CL_BLOCKING, 0, &mut values, &[]) }?;
        Ok(values)
    }

    pub fn marker(&self) -> Result<Event> {
        // SAFETY: there is no wait list.
        unsafe { self.queue.enqueue_marker_with_wait_list(&[]) }
    }

    /// Adds tens to units with a program built from [`ADD`], in work groups of `group`.
    pub fn add(&self, program: &Program, group: usize) -> Result<[i32; 4]> {
        let kernel = Kernel::create(program, "add")?;
        let (sum, addend) = (self.upload([1, 2, 3, 4])?, self.upload([10, 20, 30, 40])?);
        // SAFETY: the arguments match the kernel, which touches one element for each work item.
        let launch = unsafe {
            ExecuteKernel::new(&kernel)
                .set_arg(&sum)
                .set_arg(&addend)
                .set_global_work_size(4)
                .set_local_work_size(group)
                .enqueue_nd_range(&self.queue)
        }?;
        launch.wait()?;
        assert!(launch.profiling_command_end()? >= launch.profiling_command_start()?);
        self.download(&sum)
    }
}
