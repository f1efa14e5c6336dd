//! Real work on simulated devices, and the limits that they enforce.

use std::ptr;

use gpuhost_simulated_driver::{Device, Scenario};
use opencl3::Result;
use opencl3::kernel::{ExecuteKernel, Kernel};
use opencl3::memory::{CL_FLOAT, CL_MEM_OBJECT_IMAGE2D, CL_MEM_READ_WRITE, CL_RGBA, Image};
use opencl3::program::Program;
use opencl3::types::{CL_BLOCKING, cl_image_desc, cl_image_format};

use crate::machine::in_child;
use crate::session::{ADD, Session};

#[test]
fn vectors_are_added_from_source_and_from_its_binary() {
    let scenario = Scenario::with_devices([Device::gpu("Alpha"), Device::gpu("Beta")]);
    let parent = in_child(&scenario, || {
        let session = Session::on_device(1).unwrap();
        let program = session.build(ADD).unwrap();
        assert_eq!(session.add(&program, 4).unwrap(), [11, 22, 33, 44]);
        assert_eq!(Kernel::create(&program, "add").unwrap().get_arg_name(1).unwrap(), "addend");
        assert_eq!(session.queue.device().unwrap(), session.device.id());

        let binary = program.get_binaries().unwrap().remove(0);
        let program = Program::create_and_build_from_binary(&session.context, &[&binary], "");
        assert_eq!(session.add(&program.unwrap(), 4).unwrap(), [11, 22, 33, 44]);
    });
    if let Some(machine) = parent {
        let calls: Vec<_> =
            machine.driver.journal().unwrap().into_iter().map(|record| record.call).collect();
        let expected = "load clCreateContext clCreateProgramWithSource clBuildProgram \
                        clCreateProgramWithBinary clBuildProgram";
        assert_eq!(calls.join(" "), expected);
    }
}

#[test]
fn memory_limits_are_enforced_and_released_memory_is_free_again() {
    let small = Device::gpu("Small").global_memory(6000).largest_allocation(4000);
    in_child(&Scenario::with_devices([small]), || {
        let session = Session::on_device(0).unwrap();
        assert_eq!(session.allocate(1001).unwrap_err().0, -61);
        let held = session.allocate(1000).unwrap();
        assert_eq!(session.allocate(1000).unwrap_err().0, -4);
        drop(held);
        assert_eq!(one_row_image(&session, 251).unwrap_err().0, -40);
        session.allocate(1000).unwrap();
    });
}

#[test]
fn a_device_refuses_what_it_says_it_lacks() {
    let weak = Device::gpu("Weak").fp64(false).images(false).work_group_limit(2).local_memory(64);
    in_child(&Scenario::with_devices([weak, Device::gpu("Away").available(false)]), || {
        assert_eq!(Session::on_device(1).err().unwrap().0, -2);
        let session = Session::on_device(0).unwrap();
        assert_eq!(one_row_image(&session, 1).unwrap_err().0, -59);
        let log = session.build("kernel void k(global double *x) {}").unwrap_err();
        assert!(log.contains("cl_khr_fp64"), "{log}");

        let source = format!("{ADD} kernel void share(local int *scratch) {{}}");
        let program = session.build(&source).unwrap();
        assert_eq!(program.get_source().unwrap(), source);
        assert_eq!(session.add(&program, 4).unwrap_err().0, -54);
        let share = Kernel::create(&program, "share").unwrap();
        assert_eq!(share.get_work_group_size(session.device.id()).unwrap(), 2);
        // SAFETY: the argument matches the kernel, which does nothing.
        let launch = unsafe {
            ExecuteKernel::new(&share)
                .set_arg_local_buffer(128)
                .set_global_work_size(1)
                .enqueue_nd_range(&session.queue)
        };
        assert_eq!(launch.unwrap_err().0, -5);
    });
}

#[test]
fn an_image_is_filled_copied_to_a_buffer_and_read() {
    in_child(&Scenario::with_devices([Device::gpu("Alpha")]), || {
        let session = Session::on_device(0).unwrap();
        let (queue, mut buffer) = (&session.queue, session.allocate(4).unwrap());
        let mut image = one_row_image(&session, 1).unwrap();
        let (colour, mut pixel) = ([0.25_f32, 0.5, 0.75, 1.0], [0.0_f32; 4]);
        let (origin, region) = ([0; 3].as_ptr(), [1; 3].as_ptr());
        // SAFETY: the image, the buffer and both arrays are one pixel each, and the read blocks.
        unsafe {
            queue
                .enqueue_fill_image(&mut image, colour.as_ptr().cast(), origin, region, &[])
                .unwrap();
            queue
                .enqueue_copy_image_to_buffer(&image, &mut buffer, origin, region, 0, &[])
                .unwrap();
            let host = pixel.as_mut_ptr().cast();
            queue.enqueue_read_image(&image, CL_BLOCKING, origin, region, 0, 0, host, &[]).unwrap();
        }
        assert_eq!(pixel, colour);
        assert_eq!(session.download(&buffer).unwrap(), colour.map(|part| part.to_bits() as i32));
    });
}

/// An image of 16 bytes for each pixel.
fn one_row_image(session: &Session, width: usize) -> Result<Image> {
    let format =
        cl_image_format { image_channel_order: CL_RGBA, image_channel_data_type: CL_FLOAT };
    // SAFETY: a description is numbers and one pointer, so zero is valid; there is no host pointer.
    unsafe {
        let description = cl_image_desc {
            image_type: CL_MEM_OBJECT_IMAGE2D,
            image_width: width,
            image_height: 1,
            ..std::mem::zeroed()
        };
        Image::create(&session.context, CL_MEM_READ_WRITE, &format, &description, ptr::null_mut())
    }
}
