//! Multiplies matrices with CLBlast, a library that takes OpenCL's own handles, and checks the
//! result.
//!
//! A handle is valid only in the process that loaded the driver, so this uses in-process mode.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};

use gpuhost::{Error, ErrorKind, Host, Request, Result};
use gpuhost_examples::matrix::{self, Matrix};

type Handle = *mut c_void;

/// `CLBlastSgemm` of `clblast_c.h`, which computes `c = alpha * a * b + beta * c`. `a` has `m` rows
/// and `k` columns, and `b` has `k` rows and `n` columns.
#[rustfmt::skip]
type Sgemm = unsafe extern "C" fn(
    layout: c_int, transpose_a: c_int, transpose_b: c_int,
    m: usize, n: usize, k: usize,
    alpha: f32,
    a: Handle, a_offset: usize, a_row_len: usize,
    b: Handle, b_offset: usize, b_row_len: usize,
    beta: f32,
    c: Handle, c_offset: usize, c_row_len: usize,
    queue: *mut Handle, event: *mut Handle,
) -> c_int;

const ROW_MAJOR: c_int = 101;
const NOT_TRANSPOSED: c_int = 111;

// The sizes of the matrices, by their names in `Sgemm`.
const M: usize = 96;
const K: usize = 80;
const N: usize = 112;

/// Loads CLBlast, has it multiply two matrices in gpuhost's buffers, and compares with the CPU.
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

    let left = Matrix::random(M, K, 1);
    let right = Matrix::random(K, N, 2);
    let a = gpu.upload(&left.values)?;
    let b = gpu.upload(&right.values)?;
    let c = gpu.buffer::<f32>(M * N)?;

    // With these factors, `c` becomes just `a * b`.
    let alpha = 1.0;
    let beta = 0.0;
    let mut queue = gpu.native_handles()?.queue;
    // SAFETY: the buffers hold M by K, K by N and M by N values, and belong to the queue's context.
    #[rustfmt::skip]
    let status = unsafe {
        sgemm(
            ROW_MAJOR, NOT_TRANSPOSED, NOT_TRANSPOSED,
            M, N, K,
            alpha,
            a.native_handle()?, 0, K,
            b.native_handle()?, 0, N,
            beta,
            c.native_handle()?, 0, N,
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
    println!("CLBlast's {M}x{K} by {K}x{N} product on {} matches the CPU's", gpu.device_id());
    Ok(())
}
