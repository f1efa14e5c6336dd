//! Multiplies matrices with CLBlast, a library that takes OpenCL's own handles, and checks the result.
//!
//! Handles mean something only in the process that loaded the driver, so this uses in-process mode.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};

use gpuhost::{Error, ErrorKind, Host, Request, Result};
use gpuhost_examples::matrix::{self, Matrix};

type Handle = *mut c_void;

/// `CLBlastSgemm` of `clblast_c.h`. Each matrix is a buffer, an offset and the length of its rows.
#[rustfmt::skip]
type Sgemm = unsafe extern "C" fn(
    layout: c_int, transpose_a: c_int, transpose_b: c_int, m: usize, n: usize, k: usize, alpha: f32,
    a: Handle, usize, usize, b: Handle, usize, usize, beta: f32, c: Handle, usize, usize,
    queue: *mut Handle, event: *mut Handle,
) -> c_int;

const ROW_MAJOR: c_int = 101;
const AS_IT_IS: c_int = 111;

fn main() -> Result<()> {
    let missing = |cause| Error::io("load CLBlast", cause).with_advice("Install libclblast1.");
    // SAFETY: CLBlast does nothing unusual when it is loaded. It caches the driver's programs until
    // the process ends, so it is never unloaded.
    let clblast = unsafe { libloading::Library::new("libclblast.so.1") }.map_err(missing)?;
    let clblast = std::mem::ManuallyDrop::new(clblast);
    // SAFETY: the type is that of the header.
    let sgemm = unsafe { clblast.get::<Sgemm>(b"CLBlastSgemm\0") }.map_err(missing)?;

    // SAFETY: this program accepts that a driver's fault ends it, and its sizes match its buffers.
    let host = unsafe { Host::builder("sgemm").in_process() }.start()?;
    let gpu = host.lease(Request::any())?;

    let (m, k, n) = (96, 80, 112);
    let (left, right) = (Matrix::random(m, k, 1), Matrix::random(k, n, 2));
    let (a, b, c) =
        (gpu.upload(&left.values)?, gpu.upload(&right.values)?, gpu.buffer::<f32>(m * n)?);
    let mut queue = gpu.native_handles()?.queue;
    // SAFETY: the buffers hold m by k, k by n and m by n values, and belong to the queue's context.
    #[rustfmt::skip]
    let status = unsafe {
        sgemm(
            ROW_MAJOR, AS_IT_IS, AS_IT_IS, m, n, k, 1.0,
            a.native_handle()?, 0, k, b.native_handle()?, 0, n, 0.0, c.native_handle()?, 0, n,
            &mut queue, std::ptr::null_mut(),
        )
    };
    if status != 0 {
        return Err(Error::new(ErrorKind::DriverError, format!("CLBlastSgemm returned {status}")));
    }
    // CLBlast's work went into the context's own queue, so the download comes after it.
    if c.download()? != matrix::in_software(&left, &right).values {
        return Err(Error::new(ErrorKind::WrongAnswer, "CLBlast's product differs from the CPU's"));
    }
    println!("CLBlast's {m}x{k} by {k}x{n} product on {} matches the CPU's", gpu.device_id());
    Ok(())
}
