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
use super::types::{self, Probe, Severity};
use super::{codes, number, text};
use crate::source::{Plan, Unit, grid_words};

/// A compiler's log is cut off after this many bytes.
const MAX_LOG: usize = 1 << 20;

/// A prelude for a device that computes doubles wrongly. It makes the compiler refuse them, as on
/// a device that has none.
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

/// Builds programs in a device's context. It does not borrow the device, so a build needs no lock.
pub struct Compiler<'a> {
    context: cl_context,
    pub device: cl_device_id,
    fp64: bool,
    /// The text that is put before each of the application's sources.
    prelude: &'static str,
    is_oclgrind: bool,
    is_rusticl: bool,
    /// Tells a build that is too large from a device that is lost, which give the same code.
    is_device_alive: &'a dyn Fn() -> bool,
}

impl OpenDevice {
    /// A compiler for this device. The device must outlive the compiler.
    pub fn compiler<'a>(&self, is_device_alive: &'a dyn Fn() -> bool) -> Compiler<'a> {
        let has_lost_fp64 =
            self.info.flaws.iter().any(|flaw| flaw.feature.as_deref() == Some("fp64"));
        Compiler {
            context: self.context.raw(),
            device: self.device.id(),
            fp64: self.info.fp64 && !has_lost_fp64,
            prelude: if has_lost_fp64 { WITHOUT_FP64 } else { "" },
            is_oclgrind: self.info.platform == "Oclgrind",
            is_rusticl: self.info.platform == "rusticl",
            is_device_alive,
        }
    }

    pub fn describe(&self, id: ResourceId) -> Result<Description> {
        let program = self.programs.get(&id).ok_or_else(|| unknown(id))?;
        Ok(program.description.clone())
    }
}

impl Compiler<'_> {
    /// Compiles an application's source. If the result may be cached, it comes with a binary for
    /// [`Compiler::load_saved`].
    pub fn compile(&self, source: &Compilation) -> Result<(Program, Built)> {
        let plan = Plan::of(source)?;
        let (compiled, is_reusable) =
            plan.compile(|unit| self.compile_unit(unit, plan.spirv(), &source.options))?;
        let (mut program, mut built) = compiled;

        program.description.single_use = !is_reusable;
        if is_reusable
            && let Some(binary) = program.binary()
            && !binary.is_empty()
        {
            let grid_flag = u8::from(program.ignores_the_grid);
            built.binary = [&[grid_flag], &binary[..]].concat();
        }
        Ok((program, built))
    }

    /// Makes a program from what [`Compiler::compile`] saved: one byte that says whether it ignores
    /// the grid, and then the driver's binary.
    pub fn load_saved(&self, saved: &[u8], options: &str, kernels: &[String]) -> Result<Program> {
        let (&grid_flag, binary) =
            saved.split_first().ok_or_else(|| Error::invalid("no binary"))?;
        let mut program = self.load(binary, options, kernels)?;
        program.ignores_the_grid = grid_flag == 1;
        Ok(program)
    }

    /// Compiles `spirv` or, if that is empty, the unit's text, and describes the kernels.
    /// `users_options` are only for the error message.
    fn compile_unit(
        &self,
        unit: &Unit,
        spirv: &[u32],
        users_options: &str,
    ) -> Result<(Program, Built)> {
        let is_spirv = !spirv.is_empty();
        let attempt = if is_spirv {
            let made = program::create_program_with_il(self.context, cast_slice(spirv));
            // SAFETY: the program is new.
            unsafe { self.attempt(made, &unit.options) }?
        } else {
            self.attempt_unit(unit)?
        };
        let Attempt { program: handle, log, ignores_the_grid, .. } =
            self.require_success(attempt, users_options)?;

        let mut program = Program::with_all_kernels(handle)?;
        program.ignores_the_grid = ignores_the_grid;

        let mut kernels = self.read_signatures(&mut program)?;
        self.correct_local_memory(&mut kernels);
        program.description.types = if is_spirv {
            types::without_signs(&mut kernels)
        } else {
            self.probe_types(&kernels, unit)
        };
        program.description.types.extend(types::images(&kernels));
        Ok((program, Built { binary: Vec::new(), log, kernels }))
    }

    /// Asks the driver for each kernel's signature, and notes in the program's description which
    /// parameters are only read.
    fn read_signatures(&self, program: &mut Program) -> Result<Vec<Signature>> {
        let mut signatures = Vec::new();
        for kernel in &program.kernels {
            let raw = kernel.handle.raw();
            let signature = signature(&kernel.name, raw, self.device)
                .map_err(|code| codes::failed("describing a kernel", code))?;

            let parameters = (0..).zip(&signature.parameters);
            let read_only =
                parameters.map(|(index, parameter)| is_read_only(raw, index, parameter));
            program.description.read_only.push(read_only.collect());
            signatures.push(signature);
        }
        Ok(signatures)
    }

    /// Compiles a unit's text.
    ///
    /// A text that seems to ignore the grid is first compiled with every way to see the grid
    /// forbidden. If it compiles that way, its launches are proved safe to split.
    fn attempt_unit(&self, unit: &Unit) -> Result<Attempt> {
        // Oclgrind looks for races within one launch, so its launches are never split.
        if !unit.may_see_the_grid && !self.is_oclgrind {
            let strict_prelude = grid_words::prelude() + self.prelude;
            let attempt = self.attempt_with_prelude(unit, &strict_prelude)?;
            if attempt.status != CL_BUILD_PROGRAM_FAILURE {
                return Ok(Attempt { ignores_the_grid: true, ..attempt });
            }
        }
        self.attempt_with_prelude(unit, self.prelude)
    }

    /// Compiles `prelude` followed by a unit's text. The log gets the user's own names and lines.
    fn attempt_with_prelude(&self, unit: &Unit, prelude: &str) -> Result<Attempt> {
        let text = [prelude.as_bytes(), &unit.text].concat();
        let mut attempt = self.attempt_text(&text, &unit.options)?;
        attempt.log = unit.names.restore(&attempt.log, prelude);
        Ok(attempt)
    }

    /// Compiles a text that includes nothing.
    pub fn compile_text(&self, text: &str) -> Result<Program> {
        let attempt = self.attempt_text(text.as_bytes(), "")?;
        Program::with_all_kernels(self.require_success(attempt, "")?.program)
    }

    /// Makes a program with the named kernels from a driver's binary.
    pub fn load(&self, binary: &[u8], options: &str, kernels: &[String]) -> Result<Program> {
        // SAFETY: the device is the context's, there is one binary for it, and the program is new.
        let attempt = unsafe {
            let made = program::create_program_with_binary(self.context, &[self.device], &[binary]);
            self.attempt(made, options)
        }?;
        let handle = self.require_success(attempt, options)?.program;
        Program::new(handle, kernels.iter().map(String::as_str))
    }

    /// Halves the kernels' static local memory if the driver reports twice the real size, as some
    /// releases of rusticl do. A kernel with an array of a known size shows whether this one does.
    fn correct_local_memory(&self, kernels: &mut [Signature]) {
        const PROBE: &str = "__kernel void probe(__global int *x) {
            __local int known[256]; known[x[0]] = 1; barrier(CLK_LOCAL_MEM_FENCE); x[0] = known[x[1]]; }";
        const PROBE_BYTES: u64 = 256 * 4;

        if !self.is_rusticl || kernels.iter().all(|kernel| kernel.local_memory_bytes == 0) {
            return;
        }

        let Ok(probe) = self.compile_text(PROBE) else { return };
        let Some(probe_kernel) = probe.kernels.first() else { return };
        let Ok(reported) = signature("", probe_kernel.handle.raw(), self.device) else { return };
        if reported.local_memory_bytes >= 2 * PROBE_BYTES {
            for kernel in kernels {
                kernel.local_memory_bytes /= 2;
            }
        }
    }

    /// Compiles the unit again to learn what the kernels' typedefs and structs are.
    fn probe_types(&self, kernels: &[Signature], unit: &Unit) -> Vec<TypeInfo> {
        let Some(probe) = Probe::of(kernels) else { return Vec::new() };

        // Oclgrind would report a build that fails as a mistake of the application's.
        let severity = if self.is_oclgrind { Severity::Warning } else { Severity::Error };
        let questions = probe.text(self.fp64, severity);
        let text = [self.prelude.as_bytes(), &unit.text, questions.as_bytes()].concat();

        match self.attempt_text(&text, &unit.options) {
            Ok(attempt) => probe.answers(&attempt.log),
            Err(_) => Vec::new(),
        }
    }

    /// Compiles `text`, which must not be empty. It calls the driver directly, because `cl3`'s own
    /// function demands UTF-8.
    fn attempt_text(&self, text: &[u8], options: &str) -> Result<Attempt> {
        let start = text.as_ptr().cast();
        let len = text.len();
        let mut code = DLOPEN_FUNCTION_NOT_AVAILABLE;
        let returned = match cl3::load_library() {
            Ok(library) => {
                library.clCreateProgramWithSource(self.context, 1, &start, &len, &mut code)
            }
            Err(_) => None,
        };
        let made = match returned {
            Some(program) if code == CL_SUCCESS => Ok(program),
            _ => Err(code),
        };
        // SAFETY: the program is new.
        unsafe { self.attempt(made, options) }
    }

    /// Builds a program that was just `made`. A failed build is no error here: see its `status`.
    ///
    /// # Safety
    ///
    /// The caller gives up its reference to the program.
    unsafe fn attempt(&self, made: Result<cl_program, cl_int>, options: &str) -> Result<Attempt> {
        let made = made.map_err(|code| codes::failed("making the program", code))?;
        // SAFETY: the caller's promise.
        let program = unsafe { Handle::new(made, program::release_program) };

        // Drivers describe a kernel's parameters only if it was built with this option.
        let options = format!("-cl-kernel-arg-info {}", options.trim());
        let options = CString::new(options.trim_end()).map_err(Error::other)?;
        let result =
            program::build_program(made, &[self.device], &options, None, std::ptr::null_mut());
        let status = result.err().unwrap_or(CL_SUCCESS);

        let mut log = program::get_program_build_data(made, self.device, CL_PROGRAM_BUILD_LOG)
            .unwrap_or_default();
        log.truncate(MAX_LOG);
        let log = text(&log).trim().into();
        Ok(Attempt { program, status, log, ignores_the_grid: false })
    }

    /// Returns the attempt if it succeeded, and otherwise an error that carries its log.
    fn require_success(&self, attempt: Attempt, users_options: &str) -> Result<Attempt> {
        if attempt.status == CL_SUCCESS {
            return Ok(attempt);
        }

        // Some compilers refuse an option without naming it, so the message lists the options.
        let mut doing = String::from("building the program");
        if !users_options.is_empty() {
            doing += &format!(" with `{users_options}`");
        }

        // Intel's driver returns this code for too much local memory. A lost device returns it too.
        let error = if attempt.status == CL_OUT_OF_RESOURCES && (self.is_device_alive)() {
            codes::too_large(ErrorKind::BuildFailed, doing)
        } else {
            codes::failed(doing, attempt.status)
        };
        Err(if attempt.log.is_empty() { error } else { error.with_log(attempt.log) })
    }
}

impl Program {
    /// The driver's binary of the program. Asking for it makes some drivers compile again.
    pub fn binary(&self) -> Option<Vec<u8>> {
        let binaries = program::get_program_info(self.handle.raw(), CL_PROGRAM_BINARIES).ok()?;
        binaries.to_vec_vec_uchar().pop()
    }

    /// Makes every kernel that the driver lists in a built program.
    fn with_all_kernels(program: Handle) -> Result<Self> {
        let names = program::get_program_data(program.raw(), CL_PROGRAM_KERNEL_NAMES);
        let count = program::get_program_data(program.raw(), program::CL_PROGRAM_NUM_KERNELS);

        // With no kernel, PoCL leaves the names as whatever was in memory.
        let names = if count.is_ok_and(|count| number(&count) == 0) {
            String::new()
        } else {
            text(&names.map_err(|code| codes::failed("listing the kernels", code))?)
        };
        Program::new(program, names.split(';').map(str::trim).filter(|name| !name.is_empty()))
    }

    /// Makes the named kernels of a built program.
    fn new<'a>(program: Handle, names: impl Iterator<Item = &'a str>) -> Result<Self> {
        let kernels = names.map(|name| Kernel::new(&program, name)).collect::<Result<_>>()?;
        let description = Description::default();
        Ok(Program { kernels, description, ignores_the_grid: false, handle: program })
    }
}

impl Kernel {
    fn new(program: &Handle, name: &str) -> Result<Self> {
        let c_name = CString::new(name).map_err(Error::other)?;
        let made = kernel::create_kernel(program.raw(), &c_name).map_err(|code| {
            let doing = format!("making the kernel `{name}`");
            codes::failed_as(ErrorKind::BuildFailed, doing, code)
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
    }
}
