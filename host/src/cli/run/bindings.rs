//! Matches `--in`, `--out`, `--shape`, `--set` and `--scratch` to a kernel's parameters.

use std::collections::{BTreeMap, HashSet};

use bytesize::ByteSize;
use gpuhost::{Error, Parameter, ParameterKind, Result, Scalar, Signature};

use super::array::{Array, Draft, byte_size};
use super::scalars;
use crate::arguments::Run;

/// All that the flags say of one parameter.
#[derive(Default)]
struct Given {
    scalar: Option<Scalar>,
    input: Option<(String, Array)>,
    output: Option<String>,
    shape: Option<Vec<usize>>,
    value: Option<String>,
    scratch: Option<usize>,
}

pub struct Bindings {
    given: BTreeMap<String, Given>,
    global: Vec<usize>,
}

/// One argument. An output is its file, its type and its shape.
pub enum Bound<'a> {
    Buffer { bytes: usize, input: Option<&'a Array>, output: Option<(&'a str, Scalar, Vec<usize>)> },
    Value(Vec<u8>),
    Local(usize),
}

impl Bindings {
    /// Reads the inputs and tries the outputs' folders, before any device is asked for.
    pub fn new(run: &Run, global: Vec<usize>) -> Result<Self> {
        let flags = [
            ("--in", &run.inputs),
            ("--out", &run.outputs),
            ("--shape", &run.shapes),
            ("--set", &run.values),
            ("--scratch", &run.scratch),
        ];
        let (mut all, mut seen, mut written) =
            (BTreeMap::<String, Given>::new(), HashSet::new(), HashSet::new());
        for (flag, text) in
            flags.into_iter().flat_map(|(flag, texts)| texts.iter().map(move |text| (flag, text)))
        {
            let wrong = |cause: &str| Error::invalid(format!("{flag} {text}: {cause}"));
            let (name, value) =
                text.split_once('=').ok_or_else(|| wrong("give the parameter's name, then `=`"))?;
            let (name, scalar) =
                name.split_once(':').map_or((name, None), |(name, scalar)| (name, Some(scalar)));
            if !seen.insert((flag, name.trim())) {
                return Err(wrong("that parameter is given twice"));
            }
            let given = all.entry(name.trim().into()).or_default();
            given.scalar = scalar.map(scalars::named).transpose()?.or(given.scalar);
            match flag {
                "--in" => given.input = Some((value.into(), Array::read(value)?)),
                "--out" if !written.insert(Draft::new(value.as_ref())?.path) => {
                    return Err(wrong("that file is written twice"));
                }
                "--out" => given.output = Some(value.into()),
                "--shape" => given.shape = Some(scalars::sizes(flag, value)?),
                "--set" => given.value = Some(value.into()),
                _ => {
                    given.scratch = Some(
                        value
                            .trim()
                            .parse::<ByteSize>()
                            .map_err(|_| wrong("give a size such as 4096 or 16KiB"))?
                            .0 as usize,
                    )
                }
            }
        }
        Ok(Bindings { given: all, global })
    }

    pub fn bind(&self, kernel: &Signature) -> Result<Vec<Bound<'_>>> {
        let names: Vec<_> =
            kernel.parameters.iter().map(|parameter| parameter.name.as_str()).collect();
        if names.contains(&"") {
            return Err(Error::new(
                gpuhost::ErrorKind::Unsupported,
                "this driver does not tell the names of a kernel's parameters",
            ));
        }
        if let Some(unknown) = self.given.keys().find(|name| !names.contains(&name.as_str())) {
            return Err(Error::invalid(format!(
                "`{}` has no parameter `{unknown}`; it has {}",
                kernel.name,
                names.join(", ")
            )));
        }
        let bind = |parameter: &Parameter| {
            let bound = match self.given.get(&parameter.name) {
                Some(given) => given.bind(parameter, &self.global),
                None => Err(needs(parameter, "it is missing")),
            };
            bound.map_err(|error| {
                error.about(format_args!(
                    "the parameter `{} {}`",
                    parameter.type_name, parameter.name
                ))
            })
        };
        kernel.parameters.iter().map(bind).collect()
    }
}

fn needs(parameter: &Parameter, trouble: &str) -> Error {
    let name = &parameter.name;
    let flags = match parameter.kind {
        ParameterKind::Buffer => format!(
            "--in {name}=FILE.npy, --out {name}=FILE.npy or both, or --scratch {name}=BYTES"
        ),
        ParameterKind::Local => format!("--scratch {name}=BYTES"),
        ParameterKind::Value => format!("--set {name}=VALUE"),
        _ => return Error::invalid("`run` cannot pass images or samplers; the library can"),
    };
    Error::invalid(format!("{trouble}; give it with {flags}"))
}

impl Given {
    fn bind(&self, parameter: &Parameter, global: &[usize]) -> Result<Bound<'_>> {
        let declared = parameter.element.map(|element| element.scalar);
        if let Some((declared, given)) =
            declared.zip(self.scalar).filter(|(declared, given)| declared != given)
        {
            return Err(Error::invalid(format!("it is of the type {declared}, not {given}")));
        }
        let (scalar, has_file) =
            (declared.or(self.scalar), self.input.is_some() || self.output.is_some());
        let typed = |flag| {
            let advice = format!("Give it after the name, as in {flag} {}:f32=...", parameter.name);
            scalar.ok_or_else(|| {
                Error::invalid(
                    "its type is not a built-in one, so the driver does not tell what it is",
                )
                .with_advice(advice)
            })
        };
        if self.shape.is_some() && self.output.is_none() {
            return Err(Error::invalid("--shape is for a parameter that is given with --out"));
        }
        match (parameter.kind, has_file, &self.value, self.scratch) {
            (ParameterKind::Buffer, true, None, None) => {
                let scalar = self.input.as_ref().map_or_else(
                    || typed("--out"),
                    |(_, array)| Ok(scalar.unwrap_or(array.scalar)),
                )?;
                self.buffer(scalar, parameter.element.map_or(1, |element| element.lanes), global)
            }
            (ParameterKind::Buffer, false, None, Some(bytes)) => {
                Ok(Bound::Buffer { bytes, input: None, output: None })
            }
            (ParameterKind::Local, false, None, Some(bytes)) => Ok(Bound::Local(bytes)),
            (ParameterKind::Value, false, Some(text), None) => {
                let scalar = typed("--set")?;
                let mut bytes = scalars::values(scalar, text)?;
                let given = bytes.len() / scalar.size();
                match parameter.element {
                    Some(element) if element.lanes == 1 && given > 1 => Err(Error::invalid(
                        format!("{text:?} is not one number: a decimal point is `.`"),
                    )),
                    Some(element) if element.lanes != given => Err(Error::invalid(format!(
                        "it takes {} numbers, not {given}",
                        element.lanes
                    ))),
                    element => {
                        bytes.resize(element.map_or(bytes.len(), |element| element.size()), 0);
                        Ok(Bound::Value(bytes))
                    }
                }
            }
            _ => Err(needs(parameter, "its flags do not suit it")),
        }
    }

    fn buffer(&self, scalar: Scalar, lanes: usize, global: &[usize]) -> Result<Bound<'_>> {
        let input = self.input.as_ref().map(|(_, array)| array);
        match &self.input {
            Some((path, array)) if array.scalar != scalar => {
                let (held, wanted) =
                    (scalars::numpy_name(array.scalar), scalars::numpy_name(scalar));
                return Err(Error::invalid(format!("it takes {wanted}, and {path} holds {held}"))
                    .with_advice(format!("Save the array with `.astype(np.{wanted})`.")));
            }
            Some((path, array)) if lanes == 3 && array.shape.last() == Some(&3) => {
                return Err(Error::invalid(format!(
                    "a vector of three takes the room of four, and the rows of {path} have three"
                ))
                .with_advice("Pad the last axis to four."));
            }
            _ => {}
        }
        let per_item = || {
            global.iter().copied().chain((lanes > 1).then_some(lanes.next_power_of_two())).collect()
        };
        let shape =
            self.shape.clone().or(input.map(|array| array.shape.clone())).unwrap_or_else(per_item);
        let bytes = byte_size(scalar, &shape)
            .ok_or_else(|| Error::invalid(format!("the shape {shape:?} is too large")))?;
        if let Some(array) = input.filter(|array| array.bytes.len() != bytes) {
            return Err(Error::invalid(format!(
                "the shape {shape:?} does not hold its input, of the shape {:?}",
                array.shape
            )));
        }
        Ok(Bound::Buffer {
            bytes,
            input,
            output: self.output.as_deref().map(|path| (path, scalar, shape)),
        })
    }
}
