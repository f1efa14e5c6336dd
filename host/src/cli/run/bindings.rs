//! Reads `--in`, `--out`, `--shape`, `--set` and `--scratch`, and matches them by name to a
//! kernel's parameters.
//!
//! To *bind* a parameter is to make its argument from the flags that name it.

use std::collections::{BTreeMap, HashSet};

use bytesize::ByteSize;
use gpuhost::{Error, ErrorKind, Kernel, Parameter, Result, Scalar};

use super::array::{Input, new_draft, refuse_an_archive};
use super::buffers::DeclaredType;
use super::given::{Argument, Given, wrong_flags};
use super::pixel_calls::PixelCalls;
use super::scalars;
use crate::arguments::Run;

/// All that is known of a kernel's arguments before the kernel is built.
pub struct Bindings {
    /// What the flags say, by the parameter's name.
    given: BTreeMap<String, Given>,
    /// The number of work-items in each dimension.
    global: Vec<usize>,
    /// The program's text, which tells whether it takes pixels as floats or as integers.
    pixel_calls: PixelCalls,
}

/// The text of one flag: `NAME=VALUE` or `NAME:TYPE=VALUE`.
struct Assignment<'a> {
    name: &'a str,
    scalar: Option<Scalar>,
    value: &'a str,
}

impl Bindings {
    /// Reads the flags. This opens the inputs and tests that the outputs can be written, so that a
    /// mistake in them is found before any device is asked for.
    pub fn new(run: &Run, global: Vec<usize>) -> Result<Self> {
        let given = read_flags(run)?;
        let pixel_calls = PixelCalls::new(&run.program.files, &run.kernel);
        Ok(Bindings { given, global, pixel_calls })
    }

    /// An argument for each of the kernel's parameters, in their order.
    pub fn bind(&self, kernel: &Kernel) -> Result<Vec<Argument<'_>>> {
        self.check_names(kernel)?;

        let mut arguments = Vec::new();
        for parameter in &kernel.signature().parameters {
            let Parameter { type_name, name, .. } = parameter;
            let argument = self
                .bind_parameter(kernel, parameter)
                .map_err(|error| error.about(format_args!("the parameter `{type_name} {name}`")))?;
            arguments.push(argument);
        }
        Ok(arguments)
    }

    /// Checks that the kernel's parameters have names, and that each flag names one of them.
    fn check_names(&self, kernel: &Kernel) -> Result<()> {
        let signature = kernel.signature();
        let names: Vec<_> =
            signature.parameters.iter().map(|parameter| parameter.name.as_str()).collect();
        if names.contains(&"") {
            return Err(Error::new(
                ErrorKind::Unsupported,
                "this driver does not tell the names of a kernel's parameters",
            ));
        }
        if let Some(unknown) = self.given.keys().find(|name| !names.contains(&name.as_str())) {
            return Err(Error::invalid(format!(
                "`{}` has no parameter `{unknown}`; it has {}",
                signature.name,
                names.join(", ")
            )));
        }
        Ok(())
    }

    /// The argument for one parameter. It is an error if no flag names that parameter.
    fn bind_parameter(&self, kernel: &Kernel, parameter: &Parameter) -> Result<Argument<'_>> {
        let Some(given) = self.given.get(&parameter.name) else {
            return Err(wrong_flags(parameter, "it is missing"));
        };
        given.bind(parameter, DeclaredType::of(parameter, kernel), &self.global, &self.pixel_calls)
    }
}

/// Gathers the flags by the parameter that each names. It refuses a parameter that has one flag
/// twice, and a file that two outputs would write.
fn read_flags(run: &Run) -> Result<BTreeMap<String, Given>> {
    let flags = [
        ("--in", &run.inputs),
        ("--out", &run.outputs),
        ("--shape", &run.shapes),
        ("--set", &run.values),
        ("--scratch", &run.scratch),
    ];
    let mut by_parameter = BTreeMap::<String, Given>::new();
    let mut output_files = HashSet::new();

    for (flag, texts) in flags {
        let mut names = HashSet::new();
        for text in texts {
            let Assignment { name, scalar, value } = Assignment::parse(flag, text)?;
            if !names.insert(name) {
                return Err(mistake(flag, text, "that parameter is given twice"));
            }

            let given = by_parameter.entry(name.into()).or_default();
            // Any of a parameter's flags may give its type, and the last that does so wins.
            given.scalar = scalar.or(given.scalar);
            match flag {
                "--in" => given.input = Some(Input::open(value, name)?),
                "--out" => {
                    refuse_an_archive(value)?;
                    // Make a temporary file for the output, and drop it again. That shows that the
                    // folder can be written, and which file the path leads to through any links.
                    let file = new_draft(value)?.target().to_owned();
                    if !output_files.insert(file) {
                        return Err(mistake(flag, text, "that file is written twice"));
                    }
                    given.output = Some(value.into());
                }
                "--shape" => given.shape = Some(scalars::sizes(flag, value)?),
                "--set" => given.value = Some(value.into()),
                _ => {
                    debug_assert_eq!(flag, "--scratch");
                    let Ok(ByteSize(bytes)) = value.trim().parse() else {
                        return Err(mistake(flag, text, "give a size such as 4096 or 16KiB"));
                    };
                    given.scratch = Some(bytes as usize);
                }
            }
        }
    }
    Ok(by_parameter)
}

impl<'a> Assignment<'a> {
    /// Splits `NAME=VALUE` or `NAME:TYPE=VALUE`. `flag` is the flag that gave it, for errors.
    fn parse(flag: &str, text: &'a str) -> Result<Self> {
        let Some((target, value)) = text.split_once('=') else {
            return Err(mistake(flag, text, "give the parameter's name, then `=`"));
        };
        let (name, scalar) = match target.split_once(':') {
            Some((name, type_name)) => (name, Some(scalars::named(type_name)?)),
            None => (target, None),
        };
        Ok(Assignment { name: name.trim(), scalar, value })
    }
}

/// An error that quotes the flag as the user gave it.
fn mistake(flag: &str, text: &str, cause: &str) -> Error {
    Error::invalid(format!("{flag} {text}: {cause}"))
}
