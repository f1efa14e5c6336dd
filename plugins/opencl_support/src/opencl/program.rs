//! Compiling programs, loading them from binaries, and reading their kernels' signatures.

use std::ffi::CString;

use cl3::error_codes::{CL_OUT_OF_RESOURCES, CL_SUCCESS, DLOPEN_FUNCTION_NOT_AVAILABLE};
use cl3::kernel::{self, *};
use cl3::program::{self, CL_PROGRAM_BINARIES, CL_PROGRAM_BUILD_LOG, CL_PROGRAM_KERNEL_NAMES};
use cl3::types::{cl_context, cl_device_id, cl_int, cl_kernel, cl_program};
use gpuhost_plugin_api::backend::{Built, Compilation, Description, ResourceId};
use gpuhost_plugin_api::{Error, ErrorKind, Parameter, ParameterKind, Result, Signature, TypeInfo};

use super::context::{Kernel, OpenDevice, Program, unknown};
use super::handle::Handle;
use super::types::{self, Probe};
use super::{codes, number, sizes, text};
use crate::source::{Plan, Unit};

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
#line 1
";

/// How a call of the compiler came out.
struct Attempt {
    program: Handle,
    status: cl_int,
    log: String,
}

/// Builds programs in a device's context, without the device itself.
pub struct Compiler<'a> {
    context: cl_context,
    pub device: cl_device_id,
    fp64: bool,
    /// What comes before every text.
    prelude: &'static [u8],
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
            prelude: if has_lost_fp64 { WITHOUT_FP64.as_bytes() } else { &[] },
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
        let compile = |unit: &Unit| {
            let mut attempt = match gpuhost_plugin_api::bytemuck::cast_slice(plan.spirv()) {
                [] => self.attempt_text(&unit.text, &unit.options)?,
                // SAFETY: the program is new.
                module => unsafe {
                    self.attempt(
                        program::create_program_with_il(self.context, module),
                        &unit.options,
                    )
                }?,
            };
            attempt.log = unit.names.restore(&attempt.log);
            let (program, log) = self.judge(attempt, &source.options)?;
            let mut program = Program::with_all_kernels(program)?;
            let kernels =
                program.kernels.iter().map(|it| self.signature(&it.name, it.handle.raw()));
            let mut kernels: Vec<_> = kernels
                .collect::<Result<_, _>>()
                .map_err(|code| codes::failed("describing a kernel", code))?;
            self.correct_local_memory(&mut kernels);
            let description = &mut program.description;
            description.types = match plan.spirv() {
                [] => self.probe_types(&kernels, unit),
                _ => types::without_signs(&mut kernels),
            };
            description.types.extend(types::images(&kernels));
            let inputs = |(kernel, signature): (&Kernel, &Signature)| {
                (0..)
                    .zip(&signature.parameters)
                    .map(|(index, it)| is_read_only(kernel.handle.raw(), index, it))
                    .collect()
            };
            description.read_only = program.kernels.iter().zip(&kernels).map(inputs).collect();
            Ok((program, kernels, log))
        };
        let ((mut program, kernels, log), is_reusable) = plan.compile(compile)?;
        program.description.single_use = !is_reusable;
        let binary = if is_reusable { program.binary() } else { None };
        Ok((program, Built { binary: binary.unwrap_or_default(), log, kernels }))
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
            probe.kernels.first().and_then(|it| self.signature("", it.handle.raw()).ok());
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
        let attempt =
            self.attempt_text(&[&unit.text, questions.as_bytes()].concat(), &unit.options);
        attempt.map_or(Vec::new(), |attempt| probe.answers(&attempt.log))
    }

    /// `text` is not empty. It need not be UTF-8, which `cl3`'s own function would demand.
    fn attempt_text(&self, text: &[u8], options: &str) -> Result<Attempt> {
        let text = [self.prelude, text].concat();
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
        Ok(Attempt { program, status: status.unwrap_or(CL_SUCCESS), log })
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

    fn signature(&self, name: &str, kernel: cl_kernel) -> Result<Signature, cl_int> {
        let group = |what| get_kernel_work_group_data(kernel, self.device, what);
        let count = number(&get_kernel_data(kernel, CL_KERNEL_NUM_ARGS)?) as u32;
        let required =
            sizes(&group(CL_KERNEL_COMPILE_WORK_GROUP_SIZE).unwrap_or_default()).try_into().ok();
        Ok(Signature {
            name: name.into(),
            parameters: (0..count).map(|index| parameter(kernel, index)).collect(),
            work_group_limit: number(&group(CL_KERNEL_WORK_GROUP_SIZE)?) as usize,
            required_work_group: required.filter(|sizes: &[usize; 3]| !sizes.contains(&0)),
            local_memory_bytes: number(&group(CL_KERNEL_LOCAL_MEM_SIZE).unwrap_or_default()),
        })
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
            Ok(Kernel { name: name.into(), handle, arguments: Vec::new() })
        };
        let kernels = names.map(make).collect::<Result<_>>()?;
        Ok(Program { kernels, description: Description::default(), handle: program })
    }
}

fn parameter(kernel: cl_kernel, index: u32) -> Parameter {
    let query = |what| get_kernel_arg_data(kernel, index, what).unwrap_or_default();
    let type_name = text(&query(CL_KERNEL_ARG_TYPE_NAME));
    let element = types::element(type_name.trim_end_matches(['*', ' ']));
    let has_access = (CL_KERNEL_ARG_ACCESS_READ_ONLY..=CL_KERNEL_ARG_ACCESS_READ_WRITE)
        .contains(&(number(&query(CL_KERNEL_ARG_ACCESS_QUALIFIER)) as u32));
    let kind = match number(&query(CL_KERNEL_ARG_ADDRESS_QUALIFIER)) as u32 {
        _ if type_name == "sampler_t" => ParameterKind::Sampler,
        _ if has_access && !type_name.ends_with('*') && element.is_none() => ParameterKind::Image,
        CL_KERNEL_ARG_ADDRESS_GLOBAL | CL_KERNEL_ARG_ADDRESS_CONSTANT => ParameterKind::Buffer,
        CL_KERNEL_ARG_ADDRESS_LOCAL => ParameterKind::Local,
        CL_KERNEL_ARG_ADDRESS_PRIVATE => ParameterKind::Value,
        _ => ParameterKind::Unknown,
    };
    Parameter { name: text(&query(CL_KERNEL_ARG_NAME)), type_name, kind, element }
}

fn is_read_only(kernel: cl_kernel, index: u32, parameter: &Parameter) -> bool {
    let query = |what| number(&get_kernel_arg_data(kernel, index, what).unwrap_or_default());
    match parameter.kind {
        ParameterKind::Image => {
            query(CL_KERNEL_ARG_ACCESS_QUALIFIER) == u64::from(CL_KERNEL_ARG_ACCESS_READ_ONLY)
        }
        ParameterKind::Buffer => {
            query(CL_KERNEL_ARG_TYPE_QUALIFIER) & u64::from(CL_KERNEL_ARG_TYPE_CONST) != 0
                || query(CL_KERNEL_ARG_ADDRESS_QUALIFIER)
                    == u64::from(CL_KERNEL_ARG_ADDRESS_CONSTANT)
        }
        _ => false,
    }
}
