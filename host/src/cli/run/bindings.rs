//! Matches `--in`, `--out`, `--shape`, `--set` and `--scratch` to a kernel's parameters.

use std::collections::{BTreeMap, HashSet};

use bytesize::ByteSize;
use gpuhost::{Element, Error, Format, Kernel, Parameter, ParameterKind, Result, Sampler, Scalar};

use super::array::{Form, Input, new_draft, refuse_an_archive};
use super::buffers::{Declared, Layout};
use super::item::Item;
use super::pixel_calls::{Evidence, PixelCalls};
use super::{images, scalars};
use crate::arguments::Run;
use crate::output::note;

/// All that the flags say of one parameter.
#[derive(Default)]
struct Given {
    scalar: Option<Scalar>,
    input: Option<Input>,
    output: Option<String>,
    shape: Option<Vec<usize>>,
    value: Option<String>,
    scratch: Option<usize>,
}

pub struct Bindings {
    given: BTreeMap<String, Given>,
    global: Vec<usize>,
    pixel_calls: PixelCalls,
}

/// One argument.
pub enum Bound<'a> {
    Buffer {
        layout: Layout,
        input: Option<&'a Input>,
        output: Option<(&'a str, Form)>,
    },
    Image {
        format: Format,
        size: [usize; 2],
        input: Option<&'a Input>,
        output: Option<(&'a str, Form)>,
    },
    Sampler(Sampler),
    /// A zeroed buffer of this many bytes.
    Scratch(usize),
    Value(Vec<u8>),
    Local(usize),
}

impl Bindings {
    /// Opens the inputs and tries the outputs' folders, before any device is asked for.
    pub fn new(run: &Run, global: Vec<usize>) -> Result<Self> {
        let flags = [
            ("--in", &run.inputs),
            ("--out", &run.outputs),
            ("--shape", &run.shapes),
            ("--set", &run.values),
            ("--scratch", &run.scratch),
        ];
        let mut all = BTreeMap::<String, Given>::new();
        let mut seen = HashSet::new();
        let mut written = HashSet::new();
        let pairs =
            flags.iter().flat_map(|(flag, texts)| texts.iter().map(move |text| (*flag, text)));
        for (flag, text) in pairs {
            let wrong = |cause: &str| Error::invalid(format!("{flag} {text}: {cause}"));
            let (name, value) =
                text.split_once('=').ok_or_else(|| wrong("give the parameter's name, then `=`"))?;
            let (name, scalar) = match name.split_once(':') {
                Some((name, scalar)) => (name.trim(), Some(scalars::named(scalar)?)),
                None => (name.trim(), None),
            };
            if !seen.insert((flag, name)) {
                return Err(wrong("that parameter is given twice"));
            }
            let given = all.entry(name.into()).or_default();
            given.scalar = scalar.or(given.scalar);
            match flag {
                "--in" => given.input = Some(Input::open(value, name)?),
                "--out" => {
                    refuse_an_archive(value)?;
                    if !written.insert(new_draft(value)?.target().to_owned()) {
                        return Err(wrong("that file is written twice"));
                    }
                    given.output = Some(value.into());
                }
                "--shape" => given.shape = Some(scalars::sizes(flag, value)?),
                "--set" => given.value = Some(value.into()),
                _ => {
                    let size = value.trim().parse::<ByteSize>();
                    let size = size.map_err(|_| wrong("give a size such as 4096 or 16KiB"))?;
                    given.scratch = Some(size.0 as usize);
                }
            }
        }
        let pixel_calls = PixelCalls::new(&run.program.files, &run.kernel);
        Ok(Bindings { given: all, global, pixel_calls })
    }

    pub fn bind(&self, compiled: &Kernel) -> Result<Vec<Bound<'_>>> {
        let kernel = compiled.signature();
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
            let info = compiled.type_of(parameter);
            let element = parameter.element.or_else(|| info?.element);
            let size = element.map(|element| element.size()).or(info.map(|info| info.size));
            let alignment = info.map_or(0, |info| info.alignment);
            let declared = Declared { element, size, alignment, is_typedef: info.is_some() };
            let bound = match self.given.get(&parameter.name) {
                Some(given) => given.bind(parameter, declared, self),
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
        ParameterKind::Image => format!("--in {name}=FILE.npy, --out {name}:TYPE=FILE.npy or both"),
        ParameterKind::Sampler => format!("--set {name}=clamp,nearest"),
        _ => return Error::invalid("`run` cannot pass a parameter of its kind"),
    };
    Error::invalid(format!("{trouble}; give it with {flags}"))
}

impl Given {
    fn bind(&self, parameter: &Parameter, declared: Declared, all: &Bindings) -> Result<Bound<'_>> {
        let global = &all.global[..];
        let own = declared.element.map(|element| element.scalar);
        if let Some((own, given)) =
            own.zip(self.scalar).filter(|(_, given)| !declared.takes(*given))
        {
            return Err(Error::invalid(format!("it is of the type {own}, not {given}")));
        }
        let (scalar, has_file) =
            (self.scalar.or(own), self.input.is_some() || self.output.is_some());
        let typed = |flag| {
            let advice = format!("Give it after the name, as in {flag} {}:f32=...", parameter.name);
            scalar.ok_or_else(|| {
                Error::invalid(
                    "its type is no number or vector, so the type of its fields is needed",
                )
                .with_advice(advice)
            })
        };
        if self.shape.is_some() && self.output.is_none() {
            return Err(Error::invalid("--shape is for a parameter that is given with --out"));
        }
        match (parameter.kind, has_file, &self.value, self.scratch) {
            (ParameterKind::Buffer, true, None, None) => {
                let form = match &self.input {
                    Some(input) => input.form.clone(),
                    None => declared.per_item(typed("--out")?, global),
                };
                self.buffer(form, scalar, declared, global)
            }
            (ParameterKind::Image, true, None, None) => self.image(parameter, all),
            (ParameterKind::Sampler, false, Some(words), None) => {
                images::sampler(words).map(Bound::Sampler)
            }
            (ParameterKind::Buffer, false, None, Some(bytes)) => Ok(Bound::Scratch(bytes)),
            (ParameterKind::Local, false, None, Some(bytes)) => Ok(Bound::Local(bytes)),
            (ParameterKind::Value, false, Some(text), None) => {
                let scalar = typed("--set")?;
                let mut bytes = scalars::values(scalar, text)?;
                let given = bytes.len() / scalar.size();
                match declared.element {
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

    fn image(&self, parameter: &Parameter, all: &Bindings) -> Result<Bound<'_>> {
        let form = match (&self.input, self.scalar, &self.shape) {
            (Some(input), _, None) => input.form.clone(),
            (Some(_), ..) => return Err(Error::invalid("an image keeps its input's shape")),
            (None, Some(scalar), shape) => {
                let usual = || all.global.iter().rev().copied().chain([4]).collect();
                Form { item: Item::number(scalar), shape: shape.clone().unwrap_or_else(usual) }
            }
            (None, None, _) => return Err(needs(parameter, "the type of its channels is needed")),
        };
        let name = &parameter.name;
        let mut seen_as = self.scalar;
        if self.input.is_some() {
            // The user has said how it is read, or the type of its floats does.
            if let Evidence::Direct(read) = all.pixel_calls.of("read", name) {
                images::layout(&form, Some(read))?;
                seen_as = seen_as.and(Some(read));
            }
        } else {
            match all.pixel_calls.of("write", name) {
                Evidence::Direct(written) => seen_as = Some(written),
                Evidence::Indirect(written) if images::layout(&form, Some(written)).is_ok() => {
                    seen_as = Some(written);
                }
                Evidence::Mixed if !matches!(seen_as, Some(Scalar::F16 | Scalar::F32)) => {
                    note(&format!(
                        "warning: `{name}` is taken to be written as integers; for write_imagef give {name}:f32"
                    ))
                }
                _ => {}
            }
        }
        let (format, size) = images::layout(&form, seen_as)?;
        let output = self.output.as_deref().map(|path| (path, form));
        Ok(Bound::Image { format, size, input: self.input.as_ref(), output })
    }

    /// `form` is that of the input, or that of an output with a value for each work-item.
    fn buffer(
        &self,
        mut form: Form,
        scalar: Option<Scalar>,
        declared: Declared,
        global: &[usize],
    ) -> Result<Bound<'_>> {
        let work_items = global.iter().fold(1usize, |items, &extent| items.saturating_mul(extent));
        let shaped =
            Form { shape: self.shape.clone().unwrap_or(form.shape.clone()), ..form.clone() };
        let layout = match &self.input {
            None => declared.layout(&shaped, "its --shape", work_items)?,
            Some(input) if form.bytes() != shaped.bytes() => {
                return Err(Error::invalid(format!(
                    "the shape {:?} does not hold its input, of the shape {:?}",
                    shaped.shape, input.form.shape
                )));
            }
            Some(Input { name, .. }) => {
                if let (None, Some(scalar)) = (declared.element, scalar) {
                    let element = Some(Element { scalar, lanes: 1 });
                    Declared { element, ..declared }.layout(&form, name, work_items)?;
                }
                let layout = declared.layout(&form, name, work_items)?;
                if scalar.is_none() {
                    declared.check_fields(&form.item, name)?;
                }
                let values = layout.bytes / declared.size.unwrap_or(form.item.size);
                if values < work_items {
                    note(&format!(
                        "warning: the grid has {work_items} items, and {name} only {values} values: \
                         a kernel that takes one for each item reads past its end"
                    ));
                }
                layout
            }
        };
        form = shaped;
        // A kernel may have turned booleans into any number.
        if let [field] = form.item.fields[..]
            && !form.item.description.starts_with('[')
        {
            form.item = Item::number(field.scalar);
        }
        let output = self.output.as_deref().map(|path| (path, form));
        Ok(Bound::Buffer { layout, input: self.input.as_ref(), output })
    }
}
