//! Turns what the flags say of one parameter into its argument, if they suit its type.
//!
//! An array's *form* is its shape and the type of its items. An *item* is one entry of the array: a
//! number, or a NumPy *record*, which has fields as a struct does. A *layout* says how an array's
//! bytes lie in a buffer. A *lane* is one number of a vector.
//!
//! The caller puts the parameter's name before each error. So "it" in a message is the parameter.

use gpuhost::{Element, Error, Format, Parameter, ParameterKind, Result, Sampler, Scalar};

use super::array::{Form, Input};
use super::buffers::{DeclaredType, Layout};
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
pub enum Argument<'a> {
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
    /// Makes the argument for `parameter`, or says why the flags do not suit it.
    ///
    /// `global` is the number of work-items in each dimension, from which an output gets its shape.
    /// `pixel_calls` tells whether the program takes an image's pixels as floats or as integers.
    pub fn bind(
        &self,
        parameter: &Parameter,
        declared: DeclaredType,
        global: &[usize],
        pixel_calls: &PixelCalls,
    ) -> Result<Argument<'_>> {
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
        // Each arm takes exactly one of a file, `--set` and `--scratch`.
        match (parameter.kind, has_file, &self.value, self.scratch) {
            (ParameterKind::Buffer, true, None, None) => {
                self.bind_buffer(parameter, scalar, declared, global)
            }
            (ParameterKind::Image, true, None, None) => {
                self.bind_image(parameter, global, pixel_calls)
            }
            (ParameterKind::Sampler, false, Some(words), None) => {
                images::sampler(words).map(Argument::Sampler)
            }
            (ParameterKind::Buffer, false, None, Some(bytes)) => Ok(Argument::Scratch(bytes)),
            (ParameterKind::Local, false, None, Some(bytes)) => Ok(Argument::Local(bytes)),
            (ParameterKind::Value, false, Some(text), None) => {
                let scalar = scalar.ok_or_else(|| type_is_needed(parameter, "--set"))?;
                value_bytes(text, scalar, declared).map(Argument::Value)
            }
            _ => Err(wrong_flags(parameter, "its flags do not suit it")),
        }
    }

    /// The argument for a buffer that is filled from a file, saved to one, or both.
    ///
    /// `scalar` is the type of the buffer's numbers. It is `None` for a struct whose fields' type
    /// the user has not given.
    fn bind_buffer(
        &self,
        parameter: &Parameter,
        scalar: Option<Scalar>,
        declared: DeclaredType,
        global: &[usize],
    ) -> Result<Argument<'_>> {
        let work_items = global.iter().fold(1usize, |items, &extent| items.saturating_mul(extent));
        let output_form = self.buffer_output_form(parameter, scalar, declared, global)?;

        // The buffer is made to fit the input. If there is none, it is made to fit the output.
        let layout = match &self.input {
            Some(input) => {
                // The output is read from the same buffer, so `--shape` must not change the size.
                if input.form.bytes() != output_form.bytes() {
                    return Err(Error::invalid(format!(
                        "the shape {:?} does not hold its input, of the shape {:?}",
                        output_form.shape, input.form.shape
                    )));
                }
                input_layout(input, scalar, declared, work_items)?
            }
            None => declared.layout(&output_form, "its --shape", work_items)?,
        };

        let output = self.output_file(with_plain_numbers(output_form));
        Ok(Argument::Buffer { layout, input: self.input.as_ref(), output })
    }

    /// The form in which a buffer would be saved. It is the input's, or without an input it has one
    /// value for each work-item. `--shape` replaces the shape of either.
    ///
    /// `declared` is the parameter's type in the kernel. `scalar` is the type of the numbers in it,
    /// which for a struct is known only if the user has given it.
    fn buffer_output_form(
        &self,
        parameter: &Parameter,
        scalar: Option<Scalar>,
        declared: DeclaredType,
        global: &[usize],
    ) -> Result<Form> {
        let mut form = match (&self.input, scalar) {
            (Some(input), _) => input.form.clone(),
            (None, Some(scalar)) => declared.one_value_per_work_item(scalar, global),
            (None, None) => return Err(type_is_needed(parameter, "--out")),
        };
        if let Some(shape) = &self.shape {
            form.shape = shape.clone();
        }
        Ok(form)
    }

    /// The argument for an image that is filled from a file, saved to one, or both.
    ///
    /// The image's format depends on the array's type, and also on whether the kernel sees the
    /// pixels as floats or as integers: a byte of 255 can be read as 1.0 or as 255.
    fn bind_image(
        &self,
        parameter: &Parameter,
        global: &[usize],
        pixel_calls: &PixelCalls,
    ) -> Result<Argument<'_>> {
        let form = self.image_form(parameter, global)?;
        let seen_as = if self.input.is_some() {
            self.read_as(&parameter.name, &form, pixel_calls)?
        } else {
            self.written_as(&parameter.name, &form, pixel_calls)
        };

        let (format, size) = images::format_and_size(&form, seen_as)?;
        let output = self.output_file(form);
        Ok(Argument::Image { format, size, input: self.input.as_ref(), output })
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

    /// The type as which the kernel reads an input image's pixels. It is `None` if the user has
    /// given no type, which will do only for an array of floats.
    ///
    /// The kernel's text may show the type, in a call such as `read_imagef(name, ...)`. Then an
    /// array that cannot be read so is refused, and the call's type replaces the user's. The text
    /// is no proof, so it does not stand in for a type that the user has left out.
    fn read_as(&self, name: &str, form: &Form, calls: &PixelCalls) -> Result<Option<Scalar>> {
        let Evidence::Direct(read) = calls.evidence(Access::Read, name) else {
            return Ok(self.scalar);
        };
        // This fails if no image of the array's type can be read by that call.
        images::format_and_size(form, Some(read))?;
        Ok(if self.scalar.is_some() { Some(read) } else { None })
    }

    /// The type as which the kernel writes an output image's pixels. Calls such as `write_imagef`
    /// in the program's text decide where they can, and otherwise the user's type does.
    fn written_as(&self, name: &str, form: &Form, calls: &PixelCalls) -> Option<Scalar> {
        let holds_floats = matches!(self.scalar, Some(Scalar::F16 | Scalar::F32));
        match calls.evidence(Access::Write, name) {
            // The kernel writes this very image with calls of one type.
            Evidence::Direct(written) => Some(written),
            // The kernel names this image in no call. But all of the program's calls are of one
            // type, and that type suits the array.
            Evidence::Indirect(written) if images::format_and_size(form, Some(written)).is_ok() => {
                Some(written)
            }
            // The calls are of several types. An array of integers could be written either way, so
            // say which is assumed.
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

    /// Where to save an array of this form, if the parameter has `--out`.
    fn output_file(&self, form: Form) -> Option<OutputFile<'_>> {
        let path = self.output.as_deref()?;
        Some(OutputFile { path, form })
    }
}

/// Makes items that hold one number into plain numbers of that type. Records stay as they are.
///
/// This is for an output that has its input's form. If the input held booleans, the kernel may have
/// written any byte over them, so they are saved as `uint8`.
fn with_plain_numbers(mut form: Form) -> Form {
    if let [field] = form.item.fields[..]
        && !form.item.is_record()
    {
        form.item = Item::number(field.scalar);
    }
    form
}

/// How an input goes into its buffer, or an error if the kernel would misread it. It warns if the
/// input has fewer values than there are work-items.
///
/// `scalar` is the type of the buffer's numbers. It is `None` for a struct whose fields' type the
/// user has not given.
fn input_layout(
    input: &Input,
    scalar: Option<Scalar>,
    declared: DeclaredType,
    work_items: usize,
) -> Result<Layout> {
    let Input { name, form, .. } = input;

    // If the user has given the type of a struct's fields, the array must hold that type. So check
    // it as if the parameter took plain numbers of that type.
    if declared.element.is_none()
        && let Some(scalar) = scalar
    {
        let as_numbers = DeclaredType { element: Some(Element { scalar, lanes: 1 }), ..declared };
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

/// The bytes of the numbers that `--set` gives, each of the type `scalar`. There must be one number
/// for a scalar, and one for each lane of a vector.
fn value_bytes(text: &str, scalar: Scalar, declared: DeclaredType) -> Result<Vec<u8>> {
    let mut bytes = scalars::values(scalar, text)?;
    // The number of a struct's fields is not known, so any count passes.
    let Some(element) = declared.element else { return Ok(bytes) };

    let count = bytes.len() / scalar.size();
    // `2,5` for a scalar was probably meant as 2.5.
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
