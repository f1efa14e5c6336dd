//! Compiling programs, and loading them from binaries.
//!
//! - A *unit* is the text and the options that the compiler is given for an application's source.
//! - A *prelude* is text of gpuhost's that is put before the unit's.
//! - An *attempt* is one call of the compiler, whether or not it succeeds.
//! - A program *ignores the grid* if its kernels use only their global ids, and so cannot tell how
//!   work-items are grouped. Its launches may then be split in two, to get better work-groups.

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
    /// A compiler for this device. If the device has the flaw of getting doubles wrong, the
    /// compiler refuses them. The device must outlive the compiler.
    pub fn compiler<'a>(&self, is_device_alive: &'a dyn Fn() -> bool) -> Compiler<'a> {
        let has_wrong_fp64 =
            self.info.flaws.iter().any(|flaw| flaw.feature.as_deref() == Some("fp64"));
        Compiler {
            context: self.context.raw(),
            device: self.device.id(),
            fp64: self.info.fp64 && !has_wrong_fp64,
            prelude: if has_wrong_fp64 { WITHOUT_FP64 } else { "" },
            is_oclgrind: self.info.platform == "Oclgrind",
            is_rusticl: self.info.platform == "rusticl",
            is_device_alive,
        }
    }

    /// What was learnt about a program when it was compiled, such as its parameters' types.
    pub fn describe(&self, id: ResourceId) -> Result<Description> {
        let program = self.programs.get(&id).ok_or_else(|| unknown(id))?;
        Ok(program.description.clone())
    }
}

impl Compiler<'_> {
    /// Compiles an application's source. If the result may be cached, it comes with the bytes to
    /// cache: one byte that says whether it ignores the grid, and then the driver's binary.
    /// [`Compiler::load_saved`] reads those.
    pub fn compile(&self, source: &Compilation) -> Result<(Program, Built)> {
        // The plan knows the source's files. The result is reusable unless they have changed since
        // the cache's key was made, or cannot all be known.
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

    /// Compiles `spirv` or, if that is empty, the unit's text. It then finds out the kernels'
    /// signatures and their parameters' types, against which the host checks arguments.
    ///
    /// `users_options` are the options as the error message should show them.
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
        // Drivers give only a type's name. For a text, the compiler can be asked what is behind
        // the name. SPIR-V has another gap: it does not say which integers are signed.
        program.description.types = if is_spirv {
            types::ignore_integer_signs(&mut kernels)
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

    /// Compiles a unit's text, and finds out whether the program ignores the grid.
    ///
    /// A text that seems to ignore it is first compiled after a prelude that makes an error of
    /// `get_local_id` and of every other way to see the grid. If that compiles, it is the proof. If
    /// not, the text is compiled again without that prelude.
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

    /// Compiles `prelude` followed by a unit's text. The log is rewritten to have the user's own
    /// file names and line numbers.
    fn attempt_with_prelude(&self, unit: &Unit, prelude: &str) -> Result<Attempt> {
        let text = [prelude.as_bytes(), &unit.text].concat();
        let mut attempt = self.attempt_text(&text, &unit.options)?;
        attempt.log = unit.names.restore(&attempt.log, prelude);
        Ok(attempt)
    }

    /// Compiles one of gpuhost's own test kernels, which need no headers, options or prelude.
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

    /// Learns what the typedefs and structs among the kernels' parameters are, since drivers report
    /// only their names. The unit is compiled again, followed by deliberate mistakes that make the
    /// compiler describe each type in its log. If that cannot be done, no type is described.
    fn probe_types(&self, kernels: &[Signature], unit: &Unit) -> Vec<TypeInfo> {
        let Some(probe) = Probe::of(kernels) else { return Vec::new() };

        // The mistakes are usually errors, so that no code is generated. But Oclgrind would report
        // the failed build as the application's, so there they are only warnings.
        let severity = if self.is_oclgrind { Severity::Warning } else { Severity::Error };
        let questions = probe.text(self.fp64, severity);
        let text = [self.prelude.as_bytes(), &unit.text, questions.as_bytes()].concat();

        match self.attempt_text(&text, &unit.options) {
            Ok(attempt) => probe.answers(&attempt.log),
            Err(_) => Vec::new(),
        }
    }

    /// Compiles `text`, which must not be empty, since an empty source can crash. It calls the
    /// driver directly, because `cl3`'s own function demands UTF-8, and a source may be in another
    /// encoding.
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

    /// Builds a program that the driver has just `made`, and fetches the compiler's log. A failed
    /// build is no error here, but shows in the attempt's `status`: some callers expect failure.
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

    /// Wraps a built program, with an object for every kernel that the driver lists in it.
    fn with_all_kernels(program: Handle) -> Result<Self> {
        let names = program::get_program_data(program.raw(), CL_PROGRAM_KERNEL_NAMES);
        let count = program::get_program_data(program.raw(), program::CL_PROGRAM_NUM_KERNELS);

        // For a program without kernels, PoCL returns garbage as the names. So the count comes
        // first.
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
    /// Has the driver make the kernel of this name in a built program.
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
