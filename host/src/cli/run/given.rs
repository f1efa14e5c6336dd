//! Turns what the flags say of one parameter into its argument, if they suit its type.
//!
//! The caller puts the parameter's name before each error. So "it" in a message is the parameter.

use gpuhost::{Element, Error, Format, Parameter, ParameterKind, Result, Sampler, Scalar};

use super::array::{Form, Input};
use super::buffers::{Declared, Layout};
use super::item::Item;
use super::pixel_calls::{Access, Evidence, PixelCalls};
use super::{images, scalars};
use crate::output::note;

/// An output image is RGBA unless `--shape` says otherwise.
const DEFAULT_CHANNELS: usize = 4;

/// All that the flags say of one parameter.
#[derive(Default)]
pub struct Given {
    /// The type after the parameter's name, as in `box:f32`.
    pub scalar: Option<Scalar>,
    /// From `--in`.
    pub input: Option<Input>,
    /// The path from `--out`.
    pub output: Option<String>,
    /// From `--shape`.
    pub shape: Option<Vec<usize>>,
    /// The text from `--set`.
    pub value: Option<String>,
    /// The number of bytes from `--scratch`.
    pub scratch: Option<usize>,
}

/// One argument, checked against its parameter.
pub enum Bound<'a> {
    Buffer {
        layout: Layout,
        input: Option<&'a Input>,
        output: Option<OutputFile<'a>>,
    },
    Image {
        format: Format,
        /// Its width and height.
        size: [usize; 2],
        input: Option<&'a Input>,
        output: Option<OutputFile<'a>>,
    },
    Sampler(Sampler),
    /// A zeroed buffer of this many bytes.
    Scratch(usize),
    /// The bytes of a number, a vector or a struct.
    Value(Vec<u8>),
    /// This many bytes of local memory.
    Local(usize),
}

/// Where an argument is saved after the launch, and as what type and shape.
pub struct OutputFile<'a> {
    pub path: &'a str,
    pub form: Form,
}

impl Given {
    /// The argument for `parameter`. `global` is the number of work-items in each dimension.
    pub fn bind(
        &self,
        parameter: &Parameter,
        declared: Declared,
        global: &[usize],
        pixel_calls: &PixelCalls,
    ) -> Result<Bound<'_>> {
        let declared_scalar = declared.element.map(|element| element.scalar);
        if let Some(own) = declared_scalar
            && let Some(given) = self.scalar
            && !declared.takes(given)
        {
            return Err(Error::invalid(format!("it is of the type {own}, not {given}")));
        }
        if self.shape.is_some() && self.output.is_none() {
            return Err(Error::invalid("--shape is for a parameter that is given with --out"));
        }

        // This is `None` only for a struct whose fields' type the user has not given.
        let scalar = self.scalar.or(declared_scalar);
        let has_file = self.input.is_some() || self.output.is_some();
        match (parameter.kind, has_file, &self.value, self.scratch) {
            (ParameterKind::Buffer, true, None, None) => {
                let form = match (&self.input, scalar) {
                    (Some(input), _) => input.form.clone(),
                    (None, Some(scalar)) => declared.one_value_per_work_item(scalar, global),
                    (None, None) => return Err(type_is_needed(parameter, "--out")),
                };
                self.buffer(form, scalar, declared, global)
            }
            (ParameterKind::Image, true, None, None) => self.image(parameter, global, pixel_calls),
            (ParameterKind::Sampler, false, Some(words), None) => {
                images::sampler(words).map(Bound::Sampler)
            }
            (ParameterKind::Buffer, false, None, Some(bytes)) => Ok(Bound::Scratch(bytes)),
            (ParameterKind::Local, false, None, Some(bytes)) => Ok(Bound::Local(bytes)),
            (ParameterKind::Value, false, Some(text), None) => {
                let scalar = scalar.ok_or_else(|| type_is_needed(parameter, "--set"))?;
                value_bytes(text, scalar, declared).map(Bound::Value)
            }
            _ => Err(wrong_flags(parameter, "its flags do not suit it")),
        }
    }

    /// `form` is that of the input, or else that of an output with a value for each work-item.
    fn buffer(
        &self,
        form: Form,
        scalar: Option<Scalar>,
        declared: Declared,
        global: &[usize],
    ) -> Result<Bound<'_>> {
        let work_items = global.iter().fold(1usize, |items, &extent| items.saturating_mul(extent));
        let mut output_form = form;
        if let Some(shape) = &self.shape {
            output_form.shape = shape.clone();
        }

        let layout = match &self.input {
            None => declared.layout(&output_form, "its --shape", work_items)?,
            Some(input) if input.form.bytes() != output_form.bytes() => {
                return Err(Error::invalid(format!(
                    "the shape {:?} does not hold its input, of the shape {:?}",
                    output_form.shape, input.form.shape
                )));
            }
            Some(input) => input_layout(input, scalar, declared, work_items)?,
        };

        // A kernel may have turned booleans into any number, so they are saved as plain numbers.
        if let [field] = output_form.item.fields[..]
            && !output_form.item.is_record()
        {
            output_form.item = Item::number(field.scalar);
        }
        let output = self.output_file(output_form);
        Ok(Bound::Buffer { layout, input: self.input.as_ref(), output })
    }

    fn image(
        &self,
        parameter: &Parameter,
        global: &[usize],
        pixel_calls: &PixelCalls,
    ) -> Result<Bound<'_>> {
        let form = self.image_form(parameter, global)?;
        let seen_as = if self.input.is_some() {
            self.read_as(&parameter.name, &form, pixel_calls)?
        } else {
            self.written_as(&parameter.name, &form, pixel_calls)
        };

        let (format, size) = images::layout(&form, seen_as)?;
        let output = self.output_file(form);
        Ok(Bound::Image { format, size, input: self.input.as_ref(), output })
    }

    /// The type and shape of an image's array: its input's, or else what the flags say.
    fn image_form(&self, parameter: &Parameter, global: &[usize]) -> Result<Form> {
        if let Some(input) = &self.input {
            if self.shape.is_some() {
                return Err(Error::invalid("an image keeps its input's shape"));
            }
            return Ok(input.form.clone());
        }

        let Some(scalar) = self.scalar else {
            return Err(wrong_flags(parameter, "the type of its channels is needed"));
        };
        let shape = match &self.shape {
            Some(shape) => shape.clone(),
            // A grid has the width first, and an array has the height first.
            None => global.iter().rev().copied().chain([DEFAULT_CHANNELS]).collect(),
        };
        Ok(Form { item: Item::number(scalar), shape })
    }

    /// The type as which the kernel reads an input image's pixels.
    ///
    /// It is `None` if the user gave no type, which will do only for an array of floats. The
    /// kernel's own calls can refuse an array or correct the user's type, but never replace a
    /// missing one.
    fn read_as(&self, name: &str, form: &Form, calls: &PixelCalls) -> Result<Option<Scalar>> {
        let Evidence::Direct(read) = calls.evidence(Access::Read, name) else {
            return Ok(self.scalar);
        };
        images::layout(form, Some(read))?;
        Ok(if self.scalar.is_some() { Some(read) } else { None })
    }

    /// The type as which the kernel writes an output image's pixels. The program's calls decide
    /// where they can, and otherwise the user's type does.
    fn written_as(&self, name: &str, form: &Form, calls: &PixelCalls) -> Option<Scalar> {
        let holds_floats = matches!(self.scalar, Some(Scalar::F16 | Scalar::F32));
        match calls.evidence(Access::Write, name) {
            Evidence::Direct(written) => Some(written),
            Evidence::Indirect(written) if images::layout(form, Some(written)).is_ok() => {
                Some(written)
            }
            Evidence::Mixed if !holds_floats => {
                note(&format!(
                    "warning: `{name}` is taken to be written as integers; \
                     for write_imagef give {name}:f32"
                ));
                self.scalar
            }
            _ => self.scalar,
        }
    }

    fn output_file(&self, form: Form) -> Option<OutputFile<'_>> {
        let path = self.output.as_deref()?;
        Some(OutputFile { path, form })
    }
}

/// Checks an input against its parameter's type, and warns if it is smaller than the grid.
fn input_layout(
    input: &Input,
    scalar: Option<Scalar>,
    declared: Declared,
    work_items: usize,
) -> Result<Layout> {
    let Input { name, form, .. } = input;

    // If the user has given the type of a struct's fields, the array must hold that type.
    if declared.element.is_none()
        && let Some(scalar) = scalar
    {
        let as_numbers = Declared { element: Some(Element { scalar, lanes: 1 }), ..declared };
        as_numbers.layout(form, name, work_items)?;
    }
    let layout = declared.layout(form, name, work_items)?;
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
    Ok(layout)
}

/// The bytes of the numbers that `--set` gives.
fn value_bytes(text: &str, scalar: Scalar, declared: Declared) -> Result<Vec<u8>> {
    let mut bytes = scalars::values(scalar, text)?;
    // The number of a struct's fields is not known.
    let Some(element) = declared.element else { return Ok(bytes) };

    let count = bytes.len() / scalar.size();
    if element.lanes == 1 && count > 1 {
        return Err(Error::invalid(format!("{text:?} is not one number: a decimal point is `.`")));
    }
    if element.lanes != count {
        return Err(Error::invalid(format!("it takes {} numbers, not {count}", element.lanes)));
    }

    // A vector of three takes the room of four.
    bytes.resize(element.size(), 0);
    Ok(bytes)
}

/// An error that says what the trouble is, and with which flags the parameter can be given.
pub fn wrong_flags(parameter: &Parameter, trouble: &str) -> Error {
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

/// The error for a struct that `flag` gives without the type of its fields.
fn type_is_needed(parameter: &Parameter, flag: &str) -> Error {
    Error::invalid("its type is no number or vector, so the type of its fields is needed")
        .with_advice(format!("Give it after the name, as in {flag} {}:f32=...", parameter.name))
}
