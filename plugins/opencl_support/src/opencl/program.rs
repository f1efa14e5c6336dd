//! Compiling programs, and loading them from binaries.

use std::ffi::CString;

use cl3::error_codes::{
    CL_BUILD_PROGRAM_FAILURE, CL_OUT_OF_RESOURCES, CL_SUCCESS, DLOPEN_FUNCTION_NOT_AVAILABLE,
};
use cl3::kernel;
use cl3::program::{self, CL_PROGRAM_BINARIES, CL_PROGRAM_BUILD_LOG, CL_PROGRAM_KERNEL_NAMES};
use cl3::types::{cl_context, cl_device_id, cl_int, cl_program};
use gpuhost_plugin_api::backend::{Built, Compilation, Description, ResourceId};
use gpuhost_plugin_api::bytemuck::cast_slice;
use gpuhost_plugin_api::{Error, ErrorKind, Result, Signature, TypeInfo};

use super::context::{Kernel, OpenDevice, Program, unknown};
use super::handle::Handle;
use super::signature::{is_read_only, signature};
use super::types::{self, Probe};
use super::{codes, number, text};
use crate::source::{Plan, Unit, grid_words};

const MAX_LOG: usize = 1 << 20;
/// Makes a device whose doubles are wrong refuse them, as one without any does.
const WITHOUT_FP64: &str = "#undef cl_khr_fp64
#undef __opencl_c_fp64
#define double double_is_wrong_on_this_device
#define double2 double
#define double3 double
#define double4 double
#define double8 double
#define double16 double
";

/// How a call of the compiler came out.
struct Attempt {
    program: Handle,
    status: cl_int,
    log: String,
    /// Whether the compiler has shown that no kernel can tell how a launch is divided.
    ignores_the_grid: bool,
}

/// Builds programs in a device's context, without the device itself.
pub struct Compiler<'a> {
    context: cl_context,
    pub device: cl_device_id,
    fp64: bool,
    /// What comes before every source of the application's.
    prelude: &'static str,
    is_oclgrind: bool,
    is_rusticl: bool,
    /// Whether the device is still there.
    works: &'a dyn Fn() -> bool,
}

impl OpenDevice {
    /// The device must outlive it.
    pub fn compiler<'a>(&self, works: &'a dyn Fn() -> bool) -> Compiler<'a> {
        let has_lost_fp64 = self.info.flaws.iter().any(|it| it.feature.as_deref() == Some("fp64"));
        Compiler {
            context: self.context.raw(),
            device: self.device.id(),
            fp64: self.info.fp64 && !has_lost_fp64,
            prelude: if has_lost_fp64 { WITHOUT_FP64 } else { "" },
            is_oclgrind: self.info.platform == "Oclgrind",
            is_rusticl: self.info.platform == "rusticl",
            works,
        }
    }

    pub fn describe(&self, id: ResourceId) -> Result<Description> {
        self.programs.get(&id).map(|it| it.description.clone()).ok_or_else(|| unknown(id))
    }
}

impl Compiler<'_> {
    pub fn compile(&self, source: &Compilation) -> Result<(Program, Built)> {
        let plan = Plan::of(source)?;
        let ((mut program, mut built), is_reusable) =
            plan.compile(|unit| self.compile_unit(unit, plan.spirv(), &source.options))?;
        program.description.single_use = !is_reusable;
        if is_reusable && let Some(binary) = program.binary().filter(|bytes| !bytes.is_empty()) {
            built.binary = [&[u8::from(program.ignores_the_grid)], &binary[..]].concat();
        }
        Ok((program, built))
    }

    /// Makes a program from what [`Compiler::compile`] saved: one byte that says whether it ignores
    /// the grid, and then the driver's binary.
    pub fn load_saved(&self, saved: &[u8], options: &str, kernels: &[String]) -> Result<Program> {
        let (&mark, binary) = saved.split_first().ok_or_else(|| Error::invalid("no binary"))?;
        Ok(Program { ignores_the_grid: mark == 1, ..self.load(binary, options, kernels)? })
    }

    /// Compiles `spirv`, or the unit's text if that is empty. `options` are the user's.
    fn compile_unit(&self, unit: &Unit, spirv: &[u32], options: &str) -> Result<(Program, Built)> {
        let attempt = if spirv.is_empty() {
            self.attempt_unit(unit)?
        } else {
            let made = program::create_program_with_il(self.context, cast_slice(spirv));
            // SAFETY: the program is new.
            unsafe { self.attempt(made, &unit.options) }?
        };
        let ignores_the_grid = attempt.ignores_the_grid;
        let (handle, log) = self.judge(attempt, options)?;
        let mut program = Program { ignores_the_grid, ..Program::with_all_kernels(handle)? };

        let mut kernels = Vec::new();
        for kernel in &program.kernels {
            let raw = kernel.handle.raw();
            let signature = signature(&kernel.name, raw, self.device)
                .map_err(|code| codes::failed("describing a kernel", code))?;
            let parameters = (0..).zip(&signature.parameters);
            let read_only = parameters.map(|(index, it)| is_read_only(raw, index, it)).collect();
            program.description.read_only.push(read_only);
            kernels.push(signature);
        }
        self.correct_local_memory(&mut kernels);
        program.description.types = if spirv.is_empty() {
            self.probe_types(&kernels, unit)
        } else {
            types::without_signs(&mut kernels)
        };
        program.description.types.extend(types::images(&kernels));
        Ok((program, Built { binary: Vec::new(), log, kernels }))
    }

    /// Compiles a unit's text, first with every way to see the grid forbidden if that may succeed.
    fn attempt_unit(&self, unit: &Unit) -> Result<Attempt> {
        let attempt_after = |prelude: &str| -> Result<Attempt> {
            let text = [prelude.as_bytes(), &unit.text].concat();
            let attempt = self.attempt_text(&text, &unit.options)?;
            Ok(Attempt { log: unit.names.restore(&attempt.log, prelude), ..attempt })
        };
        // Oclgrind looks for races within one launch.
        if !unit.may_see_the_grid && !self.is_oclgrind {
            let attempt = attempt_after(&(grid_words::prelude() + self.prelude))?;
            if attempt.status != CL_BUILD_PROGRAM_FAILURE {
                return Ok(Attempt { ignores_the_grid: true, ..attempt });
            }
        }
        attempt_after(self.prelude)
    }

    /// Compiles a text that includes nothing.
    pub fn compile_text(&self, text: &str) -> Result<Program> {
        Program::with_all_kernels(self.judge(self.attempt_text(text.as_bytes(), "")?, "")?.0)
    }

    pub fn load(&self, binary: &[u8], options: &str, kernels: &[String]) -> Result<Program> {
        // SAFETY: the device is the context's, there is one binary for it, and the program is new.
        let attempt = unsafe {
            self.attempt(
                program::create_program_with_binary(self.context, &[self.device], &[binary]),
                options,
            )
        }?;
        Program::new(self.judge(attempt, options)?.0, kernels.iter().map(String::as_str))
    }

    /// Some releases of rusticl report static local memory at twice its size. An array of a known
    /// size shows whether this one does.
    fn correct_local_memory(&self, kernels: &mut [Signature]) {
        const PROBE: &str = "__kernel void probe(__global int *x) {
            __local int known[256]; known[x[0]] = 1; barrier(CLK_LOCAL_MEM_FENCE); x[0] = known[x[1]]; }";
        if !self.is_rusticl || kernels.iter().all(|kernel| kernel.local_memory_bytes == 0) {
            return;
        }
        let Ok(probe) = self.compile_text(PROBE) else { return };
        let signature =
            probe.kernels.first().and_then(|it| signature("", it.handle.raw(), self.device).ok());
        if signature.is_some_and(|signature| signature.local_memory_bytes >= 2 * 1024) {
            for kernel in kernels {
                kernel.local_memory_bytes /= 2;
            }
        }
    }

    fn probe_types(&self, kernels: &[Signature], unit: &Unit) -> Vec<TypeInfo> {
        let Some(probe) = Probe::of(kernels) else { return Vec::new() };
        // Oclgrind would report a build that fails as a mistake of the application's.
        let questions = probe.text(self.fp64, self.is_oclgrind);
        let text = [self.prelude.as_bytes(), &unit.text, questions.as_bytes()].concat();
        let attempt = self.attempt_text(&text, &unit.options);
        attempt.map_or(Vec::new(), |attempt| probe.answers(&attempt.log))
    }

    /// `text` is not empty. It need not be UTF-8, which `cl3`'s own function would demand.
    fn attempt_text(&self, text: &[u8], options: &str) -> Result<Attempt> {
        let (start, len, mut code) =
            (text.as_ptr().cast(), text.len(), DLOPEN_FUNCTION_NOT_AVAILABLE);
        let made = cl3::load_library().as_ref().ok().and_then(|library| {
            library.clCreateProgramWithSource(self.context, 1, &start, &len, &mut code)
        });
        // SAFETY: the program is new.
        unsafe { self.attempt(made.filter(|_| code == CL_SUCCESS).ok_or(code), options) }
    }

    /// # Safety
    ///
    /// The caller gives up its reference to the program.
    unsafe fn attempt(&self, made: Result<cl_program, cl_int>, options: &str) -> Result<Attempt> {
        let made = made.map_err(|code| codes::failed("making the program", code))?;
        // SAFETY: the caller's promise.
        let program = unsafe { Handle::new(made, program::release_program) };
        let options = CString::new(format!("-cl-kernel-arg-info {}", options.trim()).trim_end())
            .map_err(Error::other)?;
        let device = self.device;
        let status =
            program::build_program(made, &[device], &options, None, std::ptr::null_mut()).err();
        let log =
            program::get_program_build_data(made, device, CL_PROGRAM_BUILD_LOG).unwrap_or_default();
        let log = text(&log[..log.len().min(MAX_LOG)]).trim().into();
        Ok(Attempt { program, status: status.unwrap_or(CL_SUCCESS), log, ignores_the_grid: false })
    }

    /// The program and its log, or why there is none. `options` are the user's.
    fn judge(&self, attempt: Attempt, options: &str) -> Result<(Handle, String)> {
        // Some compilers refuse an option without naming it.
        let with = if options.is_empty() { String::new() } else { format!(" with `{options}`") };
        let doing = format!("building the program{with}");
        let error = match attempt.status {
            CL_SUCCESS => return Ok((attempt.program, attempt.log)),
            // Intel's answer to too much local memory. After a fault the device is lost instead.
            CL_OUT_OF_RESOURCES if (self.works)() => {
                codes::too_large(ErrorKind::BuildFailed, doing)
            }
            code => codes::failed(doing, code),
        };
        Err(if attempt.log.is_empty() { error } else { error.with_log(attempt.log) })
    }
}

impl Program {
    /// Asking for it makes some drivers compile again.
    pub fn binary(&self) -> Option<Vec<u8>> {
        let binaries = program::get_program_info(self.handle.raw(), CL_PROGRAM_BINARIES).ok()?;
        binaries.to_vec_vec_uchar().pop()
    }

    fn with_all_kernels(program: Handle) -> Result<Self> {
        let names = program::get_program_data(program.raw(), CL_PROGRAM_KERNEL_NAMES);
        // With no kernel, PoCL leaves the names as whatever was in memory.
        let count = program::get_program_data(program.raw(), program::CL_PROGRAM_NUM_KERNELS);
        let names =
            if count.is_ok_and(|count| number(&count) == 0) { Ok(Vec::new()) } else { names };
        let names = text(&names.map_err(|code| codes::failed("listing the kernels", code))?);
        Program::new(program, names.split(';').map(str::trim).filter(|name| !name.is_empty()))
    }

    fn new<'a>(program: Handle, names: impl Iterator<Item = &'a str>) -> Result<Self> {
        let make = |name: &str| {
            let made =
                kernel::create_kernel(program.raw(), &CString::new(name).map_err(Error::other)?);
            let made = made.map_err(|code| {
                codes::failed_as(
                    ErrorKind::BuildFailed,
                    format!("making the kernel `{name}`"),
                    code,
                )
            })?;
            // SAFETY: the kernel is new.
            let handle = unsafe { Handle::new(made, kernel::release_kernel) };
            Ok(Kernel {
                name: name.into(),
                handle,
                arguments: Vec::new(),
                group_limit: None,
                was_advised_on: false,
            })
        };
        let kernels = names.map(make).collect::<Result<_>>()?;
        let description = Description::default();
        Ok(Program { kernels, description, ignores_the_grid: false, handle: program })
    }
}
