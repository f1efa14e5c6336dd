//! The check that a device passes before it is lent: compile, upload, launch, download, compare.

use std::ptr::null;

use cl3::command_queue::{enqueue_read_buffer, enqueue_write_buffer};
use cl3::event::release_event;
use cl3::types::CL_BLOCKING;
use gpuhost_plugin_api::backend::{Argument, Launch, ResourceId, Verification};
use gpuhost_plugin_api::{Error, ErrorKind, Result};

use super::codes;
use super::context::OpenDevice;
use super::listing::Found;
use crate::machine::Vendor;

const ITEMS: usize = 256;
const SALT: u32 = 0x5bd1_e995;

pub fn check_known_answer(found: &Found, report: &Verification) -> Result<()> {
    let (program, buffer) = (ResourceId(1), ResourceId(2));
    report.stage("making a context");
    let mut device = OpenDevice::new(found, 1)?;

    report.stage("compiling a test kernel");
    let text = format!(
        "{}{}",
        if found.info.fp64 { "#define HAS_FP64\n" } else { "" },
        include_str!("known_answer.cl")
    );
    let compiled = device.compiler(&|| true).compile_text(&text)?;
    device.programs.insert(program, compiled);

    report.stage("running a test kernel");
    let input: [u32; ITEMS] = std::array::from_fn(|i| (i as u32).wrapping_mul(0x9e37_79b9));
    let (mut output, len) = ([0u32; ITEMS], size_of_val(&input));
    device.create_buffer(buffer, len, true)?;
    let (queue, memory) = (device.queue(), device.mem(buffer)?);
    // SAFETY: the transfer blocks, the array has `len` bytes, and the event is new.
    unsafe {
        enqueue_write_buffer(queue, memory, CL_BLOCKING, 0, len, input.as_ptr().cast(), 0, null())
            .and_then(|it| release_event(it))
    }
    .map_err(|code| codes::failed("uploading the test's input", code))?;
    device.launch(&Launch {
        program,
        kernel: 0,
        dimensions: 1,
        global: [ITEMS, 1, 1],
        offset: [0; 3],
        local: None,
        arguments: vec![Argument::Memory(buffer), Argument::Bytes(SALT.to_ne_bytes().into())],
        timer: None,
    })?;
    // SAFETY: as for the upload.
    unsafe {
        enqueue_read_buffer(
            queue,
            memory,
            CL_BLOCKING,
            0,
            len,
            output.as_mut_ptr().cast(),
            0,
            null(),
        )
        .and_then(|it| release_event(it))
    }
    .map_err(|code| codes::failed("downloading the test's result", code))?;
    while device.unfinished(std::time::Duration::from_millis(1))? > 0 {}

    let wrong = (0..ITEMS).filter(|&i| output[i] != expected(i as u32, input[i])).count();
    if wrong > 0 {
        let message = format!(
            "it reported success, and got {wrong} of {ITEMS} values of a known answer wrong"
        );
        return Err(Error::new(ErrorKind::WrongAnswer, message));
    }
    // Only NVIDIA has an exclusive mode, and OpenCL cannot ask for it.
    if found.vendor == Some(Vendor::Nvidia) {
        report.stage("making a second context");
        if OpenDevice::new(found, 1).is_err_and(|error| error.kind() == ErrorKind::Busy) {
            report.exclusive();
        }
    }
    report.stage("closing the device");
    Ok(())
}

fn expected(i: u32, value: u32) -> u32 {
    let mixed = (value ^ SALT).wrapping_mul(2_654_435_761);
    (mixed >> 7) + (mixed & 1023).pow(2) / 2 + i / 4
}
