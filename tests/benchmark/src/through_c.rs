//! A launch through the shared library's C interface, against the same through Rust.

#![allow(unsafe_code)]

use std::ffi::CString;
use std::ptr::{null, null_mut};

use gpuhost_c::buffers::{gpuhost_buffer_new, gpuhost_buffer_read};
use gpuhost_c::host::gpuhost_start;
use gpuhost_c::launches::*;
use gpuhost_c::leases::*;
use gpuhost_c::programs::*;
use gpuhost_c::requests::gpuhost_request;
use gpuhost_c::types::GPUHOST_U32;

use crate::kernels::BUMP;
use crate::report::{in_turns, time};
use crate::{Bench, Result, beside_this_program, check};

const ITEMS: usize = 256;

pub fn measure(bench: &mut Bench) -> Result {
    let (gpu, id) = (bench.lease()?, CString::new(bench.device.id.as_str())?);
    let (kernel, buffer) = (gpu.build(BUMP)?.kernel("bump")?, gpu.buffer::<u32>(ITEMS)?);
    // SAFETY: each function has the type of the crate's own, and is called as its header says. The
    // handles and the library stay until the process ends.
    unsafe {
        let library = libloading::Library::new(beside_this_program("libgpuhost_c.so")?)?;
        let library: &libloading::Library = Box::leak(Box::new(library));
        macro_rules! exported {
            ($name:ident($($hole:tt)*)) => {{
                let own: unsafe extern "C" fn($($hole)*) -> _ = $name;
                [*library.get(stringify!($name))?, own][0]
            }};
        }
        let ok = |status| check(status == 0, "a call through C");
        let (mut host, mut lease, mut program) = (null_mut(), null_mut(), null_mut());
        let (mut their_kernel, mut theirs) = (null_mut(), null_mut());
        let request = gpuhost_request {
            size: size_of::<gpuhost_request>(),
            device: id.as_ptr(),
            ..std::mem::zeroed()
        };
        ok(exported!(gpuhost_start(_, _, _))(c"gpuhost".as_ptr(), null(), &mut host))?;
        ok(exported!(gpuhost_take_lease(_, _, _))(host, &request, &mut lease))?;
        let context = exported!(gpuhost_lease_context(_))(lease);
        ok(exported!(gpuhost_build(_, _, _))(context, CString::new(BUMP)?.as_ptr(), &mut program))?;
        ok(exported!(gpuhost_kernel_new(_, _, _))(program, c"bump".as_ptr(), &mut their_kernel))?;
        ok(exported!(gpuhost_buffer_new(_, _, _, _, _))(
            context,
            GPUHOST_U32,
            null(),
            4 * ITEMS,
            &mut theirs,
        ))?;
        let (launch, finish) =
            (exported!(gpuhost_launch(_, _, _, _)), exported!(gpuhost_finish(_)));

        let grid =
            gpuhost_grid { dimensions: 1, global: [ITEMS, 0, 0], local: [0; 3], offset: [0; 3] };
        let arguments = [
            gpuhost_argument { kind: GPUHOST_BUFFER, detail: 0, data: theirs.cast(), size: 0 },
            gpuhost_argument {
                kind: GPUHOST_VALUE,
                detail: GPUHOST_U32,
                data: std::ptr::from_ref(&3u32).cast(),
                size: 4,
            },
        ];
        for (name, batch, rounds) in
            [("launch and wait", 1, (40, 250)), ("queued launch", 2000, (20, 1))]
        {
            let in_rust = || {
                (0..batch).try_for_each(|_| kernel.launch(ITEMS, (&buffer, 3u32)).map(drop))?;
                Ok(gpu.finish()?)
            };
            let in_c = || {
                (0..batch)
                    .try_for_each(|_| ok(launch(their_kernel, &grid, arguments.as_ptr(), 2)))?;
                ok(finish(context))
            };
            let each = |seconds| seconds / f64::from(batch);
            let samples = in_turns(rounds, || time(in_rust).map(each), || time(in_c).map(each))?;
            bench.report.times(&format!("{name} through C (plain: through Rust)"), samples);
        }
        let mut values = [0u32; ITEMS];
        ok(exported!(gpuhost_buffer_read(_, _, _, _))(
            theirs,
            0,
            values.as_mut_ptr().cast(),
            4 * ITEMS,
        ))?;
        exported!(gpuhost_lease_free(_))(lease);
        check(buffer.download()? == values, "launches through C")
    }
}
