//! Compiling programs, loading them from binaries, and reading their kernels' signatures.

use std::ffi::CString;
use std::sync::Arc;

use cl3::error_codes::CL_SUCCESS;
use cl3::kernel::{self, *};
use cl3::program::{self, CL_PROGRAM_BINARIES, CL_PROGRAM_BUILD_LOG, CL_PROGRAM_KERNEL_NAMES};
use cl3::types::{cl_int, cl_kernel, cl_program};
use gpuhost_plugin_api::backend::{Argument, Built, Compilation, Reply, ResourceId};
use gpuhost_plugin_api::{
    Element, Error, ErrorKind, Parameter, ParameterKind, Result, Scalar, Signature,
};

use super::device::Open;
use super::handle::Handle;
use super::{codes, number, sizes, text};

const MAX_LOG: usize = 1 << 20;

pub struct Program {
    pub kernels: Vec<Kernel>,
    handle: Handle,
}

pub struct Kernel {
    pub name: Arc<str>,
    pub handle: Handle,
    /// Those that the driver has. No id is used twice, so an equal one names the same memory.
    pub arguments: Vec<Argument>,
}

impl Open {
    pub fn compile(&mut self, id: ResourceId, source: &Compilation) -> Result<Built> {
        let log = self.compile_only(id, source)?;
        let program = &self.programs[&id];
        let binaries = program::get_program_info(program.handle.raw(), CL_PROGRAM_BINARIES);
        let binary = binaries.ok().and_then(|it| it.to_vec_vec_uchar().pop()).unwrap_or_default();
        let kernels =
            program.kernels.iter().map(|kernel| self.signature(&kernel.name, kernel.handle.raw()));
        let kernels = kernels
            .collect::<Result<_, _>>()
            .map_err(|code| codes::failed("describing a kernel", code))?;
        Ok(Built { binary, log, kernels })
    }

    /// Compiles without asking for the binary, which on some drivers compiles again. Returns the log.
    pub fn compile_only(&mut self, id: ResourceId, source: &Compilation) -> Result<String> {
        // `cl3` mishandles several sources and an empty one; flattening makes one that is not empty.
        let program = program::create_program_with_source(self.context.raw(), &[&source.text]);
        // SAFETY: the program is new.
        let (program, log) = unsafe { self.build(program, &source.options, &source.text) }?;
        let names = program::get_program_data(program.raw(), CL_PROGRAM_KERNEL_NAMES);
        // With no kernel, PoCL leaves the names as whatever was in memory.
        let count = program::get_program_data(program.raw(), program::CL_PROGRAM_NUM_KERNELS);
        let names =
            if count.is_ok_and(|count| number(&count) == 0) { Ok(Vec::new()) } else { names };
        let names = text(&names.map_err(|code| codes::failed("listing the kernels", code))?);
        let program =
            Program::new(program, names.split(';').map(str::trim).filter(|name| !name.is_empty()))?;
        self.programs.insert(id, program);
        Ok(log)
    }

    pub fn load(
        &mut self,
        id: ResourceId,
        binary: &[u8],
        options: &str,
        kernels: &[String],
    ) -> Result<Reply> {
        // SAFETY: the device is the context's, there is one binary for it, and the program is new.
        let (program, _) = unsafe {
            self.build(
                program::create_program_with_binary(
                    self.context.raw(),
                    &[self.device.id()],
                    &[binary],
                ),
                options,
                "",
            )
        }?;
        self.programs.insert(id, Program::new(program, kernels.iter().map(String::as_str))?);
        Ok(Reply::Done)
    }

    /// # Safety
    ///
    /// The caller gives up its reference to the program.
    unsafe fn build(
        &self,
        made: Result<cl_program, cl_int>,
        options: &str,
        source: &str,
    ) -> Result<(Handle, String)> {
        let made = made.map_err(|code| codes::failed("making the program", code))?;
        // SAFETY: the caller's promise.
        let program = unsafe { Handle::new(made, program::release_program) };
        // Some compilers refuse an option without naming it.
        let with = if options.is_empty() { String::new() } else { format!(" with `{options}`") };
        let failed = |code| codes::failed(format_args!("building the program{with}"), code);
        let options = CString::new(format!("-cl-kernel-arg-info {options}").trim_end())
            .map_err(Error::other)?;
        let device = self.device.id();
        let status =
            program::build_program(made, &[device], &options, None, std::ptr::null_mut()).err();
        let log =
            program::get_program_build_data(made, device, CL_PROGRAM_BUILD_LOG).unwrap_or_default();
        let log = crate::build_log::with_own_positions(
            text(&log[..log.len().min(MAX_LOG)]).trim(),
            source,
        );
        match status.unwrap_or(CL_SUCCESS) {
            CL_SUCCESS => Ok((program, log)),
            code if log.is_empty() => Err(failed(code)),
            code => Err(failed(code).with_log(log)),
        }
    }

    fn signature(&self, name: &str, kernel: cl_kernel) -> Result<Signature, cl_int> {
        let group = |what| get_kernel_work_group_data(kernel, self.device.id(), what);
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
        Ok(Program { kernels: names.map(make).collect::<Result<_>>()?, handle: program })
    }
}

fn parameter(kernel: cl_kernel, index: u32) -> Parameter {
    let query = |what| get_kernel_arg_data(kernel, index, what).unwrap_or_default();
    let type_name = text(&query(CL_KERNEL_ARG_TYPE_NAME));
    let element = element(type_name.trim_end_matches(['*', ' ']));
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

fn element(type_name: &str) -> Option<Element> {
    let base = type_name.trim_end_matches(|c: char| c.is_ascii_digit());
    let lanes = match &type_name[base.len()..] {
        "" => 1,
        digits => digits.parse().ok().filter(|lanes| [2, 3, 4, 8, 16].contains(lanes))?,
    };
    let scalar = match base {
        "char" => Scalar::I8,
        "uchar" | "unsigned char" => Scalar::U8,
        "short" => Scalar::I16,
        "ushort" | "unsigned short" => Scalar::U16,
        "int" => Scalar::I32,
        "uint" | "unsigned int" => Scalar::U32,
        "long" => Scalar::I64,
        "ulong" | "unsigned long" => Scalar::U64,
        "half" => Scalar::F16,
        "float" => Scalar::F32,
        "double" => Scalar::F64,
        _ => return None,
    };
    Some(Element { scalar, lanes })
}
