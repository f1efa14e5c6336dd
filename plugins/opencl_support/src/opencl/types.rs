//! Asks the compiler what a parameter's typedef or struct is, since drivers report only its name.
//!
//! The source is compiled again with a *probe* after it. The probe has one *question* for each
//! type. A question is a deliberate mistake: an assignment from a pointer to an array, whose four
//! lengths the compiler computes from the type. The compiler prints that array type in its message,
//! and that is the *answer*. This needs no launch.
//!
//! The lengths are `[index + 1][size][code + 1][alignment]`, where one is added because a length
//! cannot be zero. `index` says which type was asked about. `code` is the position, counted from 1,
//! of the built-in type that it equals, or 0 if it equals none.
//!
//! An *element* is a built-in scalar or vector type. Its *lanes* are its components: `float4` has
//! four.

use std::collections::BTreeSet;
use std::fmt::Write;

use gpuhost_plugin_api::{Element, ImageKind, ParameterKind, Scalar, Signature, TypeInfo};

const SCALARS: [(&str, Scalar); 11] = [
    ("char", Scalar::I8),
    ("uchar", Scalar::U8),
    ("short", Scalar::I16),
    ("ushort", Scalar::U16),
    ("int", Scalar::I32),
    ("uint", Scalar::U32),
    ("long", Scalar::I64),
    ("ulong", Scalar::U64),
    ("half", Scalar::F16),
    ("float", Scalar::F32),
    ("double", Scalar::F64),
];
const LANES: [usize; 6] = [1, 2, 3, 4, 8, 16];
const IMAGES: [&str; 6] = [
    "image2d_t",
    "image3d_t",
    "image1d_t",
    "image1d_buffer_t",
    "image1d_array_t",
    "image2d_array_t",
];

/// The built-in scalar or vector of this name. `unsigned int` counts as `uint`, and so on.
pub fn element(name: &str) -> Option<Element> {
    let name = name.replace("unsigned ", "u");
    built_ins().find(|(spelling, _)| *spelling == name).map(|(_, element)| element)
}

/// Every built-in scalar and vector with its name, always in the same order.
fn built_ins() -> impl Iterator<Item = (String, Element)> {
    SCALARS.into_iter().flat_map(|(name, scalar)| {
        let spelling = move |lanes| if lanes == 1 { name.into() } else { format!("{name}{lanes}") };
        LANES.map(|lanes| (spelling(lanes), Element { scalar, lanes }))
    })
}

/// The questions to the compiler about a program's parameter types.
pub struct Probe<'a> {
    types: Vec<UnknownType<'a>>,
}

/// A parameter's type whose name does not say what it is.
struct UnknownType<'a> {
    name: &'a str,
    kind: ParameterKind,
}

/// What the compiler is to make of the probe's deliberate mistakes.
#[derive(Clone, Copy)]
pub enum Severity {
    /// The build fails, and so generates no code.
    Error,
    /// The build succeeds.
    Warning,
}

impl<'a> Probe<'a> {
    /// The probe for those of the kernels' parameter types whose names do not say what they are. It
    /// is `None` if there are no such types.
    pub fn of(kernels: &'a [Signature]) -> Option<Self> {
        // These names need no question, so they start as seen. The empty one is that of a parameter
        // which the driver does not describe.
        let mut seen = BTreeSet::from(["", "void*", "sampler_t"]);
        seen.extend(IMAGES);

        let mut types = Vec::new();
        for parameter in kernels.iter().flat_map(|kernel| &kernel.parameters) {
            if parameter.element.is_none() && seen.insert(&parameter.type_name) {
                types.push(UnknownType { name: &parameter.type_name, kind: parameter.kind });
            }
        }
        if types.is_empty() { None } else { Some(Probe { types }) }
    }

    /// The probe's OpenCL C, to be put after the program's source. It declares a typedef for each
    /// built-in element, and then has the questions, which compare the unknown types with those.
    /// Without `has_fp64` the doubles are left out, since the compiler would refuse them.
    pub fn text(&self, has_fp64: bool, severity: Severity) -> String {
        let mut text = String::from("#pragma OPENCL EXTENSION cl_khr_fp16 : enable\n");
        text += "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n";

        // The driver reported the type names as they are after preprocessing. A macro of the
        // source's could change them again in the probe, so any macro of such a name is removed.
        let words = self.types.iter().flat_map(|unknown| unknown.name.split([' ', '*']));
        for word in words.chain(SCALARS.map(|(name, _)| name)).filter(|word| !word.is_empty()) {
            let _ = writeln!(text, "#undef {word}");
        }

        let mut element_codes = Vec::new();
        for (code, (_, element)) in (1..).zip(built_ins()) {
            if has_fp64 || element.scalar != Scalar::F64 {
                text += &typedef(element, code);
                element_codes.push(code);
            }
        }

        // The questions' arrays are of this struct, so its name marks the answers in the log.
        text += "struct gpuhost_type { char a; };\n";
        for (index, unknown) in self.types.iter().enumerate() {
            text += &unknown.question(index, &element_codes, severity);
        }
        text
    }

    /// Reads the answers from the compiler's log, one for each type. A type that is declared and
    /// never defined gets none, since the compiler cannot tell its size.
    pub fn answers(&self, log: &str) -> Vec<TypeInfo> {
        let mentions = log.split("'struct gpuhost_type (");
        let mut types: Vec<_> = mentions.filter_map(|mention| self.answer(mention)).collect();
        // The log may mention an answer more than once.
        types.sort_by(|a, b| a.name.cmp(&b.name));
        types.dedup();
        types
    }

    /// Reads one answer from the end of a printed array type, such as `*)[1][16][57][16]'`. The
    /// four numbers are `[index + 1][size][code + 1][alignment]`. Returns `None` if `mention` is
    /// not of that form.
    fn answer(&self, mention: &str) -> Option<TypeInfo> {
        let (_, lengths) = mention.split_once(")[")?;
        let mut lengths = lengths.split("][");
        let mut next_length = || {
            let digits = lengths.next()?.split(']').next()?;
            digits.parse::<usize>().ok()
        };

        let index = next_length()?.checked_sub(1)?;
        let unknown = self.types.get(index)?;
        let size = next_length()?;
        // The length is the code plus one, and codes count from 1, so the index is two less. That
        // leaves `None` for code 0, a type that equals no built-in one.
        let built_in_index = next_length()?.checked_sub(2);

        let mut info = TypeInfo::default();
        info.name = unknown.name.into();
        if unknown.kind == ParameterKind::Image {
            info.image = Some(image_kind(built_in_index?));
        } else {
            let built_in = built_in_index.and_then(|index| built_ins().nth(index));
            info.size = size;
            info.alignment = next_length()?;
            info.element = built_in.map(|(_, element)| element);
        }
        Some(info)
    }
}

impl UnknownType<'_> {
    /// Writes the question about this type: a function whose deliberate mistake makes the compiler
    /// print the four lengths.
    ///
    /// `index` is the type's position in the probe. `element_codes` are the codes of the built-in
    /// elements that the probe has declared, each as `gpuhost_t{code}`.
    fn question(&self, index: usize, element_codes: &[usize], severity: Severity) -> String {
        // For a pointer, the question is about the type that it points to.
        let subject = match self.kind {
            ParameterKind::Buffer | ParameterKind::Local => {
                format!("__typeof__(*({})0)", self.name)
            }
            _ => self.name.into(),
        };

        // The compiler finds the code as a sum over the built-in types, in which only a type that
        // equals the subject adds its code. An image has no size or alignment, so those are 1.
        let lengths = if self.kind == ParameterKind::Image {
            let addends = image_addends(&subject);
            format!("[{index} + 1][1][1 {addends}][1]")
        } else {
            let element_addend =
                |&code: &usize| addend(&subject, &format!("gpuhost_t{code}"), code);
            let addends: String = element_codes.iter().map(element_addend).collect();
            format!("[{index} + 1][sizeof({subject})][1 {addends}][__alignof__({subject})]")
        };

        // Assigning the pointer to a struct is an error. To another pointer, it is only a warning.
        let target = match severity {
            Severity::Error => "struct gpuhost_type ",
            Severity::Warning => "int *",
        };
        format!(
            "void gpuhost_probe{index}(void) {{ {target}a = (struct gpuhost_type (*)\n\
             {lengths}) 0; }}\n"
        )
    }
}

/// The line of OpenCL C that declares `element` as `gpuhost_t{code}`, for the questions to compare
/// with. A vector is built from its scalar, and not named as `half4` for example, because a
/// compiler knows some vector names only with an extension.
fn typedef(element: Element, code: usize) -> String {
    let Element { scalar, lanes } = element;
    let name = SCALARS.iter().find(|(_, listed)| *listed == scalar).map_or("", |(name, _)| name);
    let attribute = if lanes > 1 {
        format!("__attribute__((ext_vector_type({lanes})))")
    } else {
        String::new()
    };
    format!("typedef {name} gpuhost_t{code} {attribute};\n")
}

/// OpenCL C of the form `+ a + b …`, which the compiler sums to the code of the image type
/// `subject`. Each image type is tried as read-only and as write-only, which are different types.
fn image_addends(subject: &str) -> String {
    let mut addends = String::new();
    for access in ["read_only", "write_only"] {
        for (code, image) in (1..).zip(IMAGES) {
            // Without an extension, no 3D image can be written.
            if access == "write_only" && image == "image3d_t" {
                continue;
            }
            addends += &addend(subject, &format!("{access} {image}"), code);
        }
    }
    addends
}

/// OpenCL C that adds `code` to a sum if `subject` is the type `candidate`, and otherwise adds 0.
fn addend(subject: &str, candidate: &str, code: usize) -> String {
    format!("\n+ {code} * __builtin_types_compatible_p({subject}, {candidate})")
}

/// Describes each built-in image type, such as `image2d_t`, that the kernels' parameters have.
/// Their names say which kind of image they take, so they need no question.
pub fn images(kernels: &[Signature]) -> Vec<TypeInfo> {
    let mut types = Vec::new();
    for (index, name) in IMAGES.into_iter().enumerate() {
        let mut parameters = kernels.iter().flat_map(|kernel| &kernel.parameters);
        if parameters.any(|parameter| parameter.type_name == name) {
            let mut info = TypeInfo::default();
            info.name = name.into();
            info.image = Some(image_kind(index));
            types.push(info);
        }
    }
    types
}

/// Makes a SPIR-V program's parameters accept signed and unsigned integers alike.
///
/// SPIR-V does not record whether an integer is signed, so the driver makes a sign up. The host
/// checks an argument strictly against a parameter's own `element`: it would refuse an `i32` for a
/// `uint`. For a typedef, the host ignores the sign. So this takes the `element` out of each
/// parameter, and returns descriptions that present those types as typedefs.
pub fn ignore_integer_signs(kernels: &mut [Signature]) -> Vec<TypeInfo> {
    let mut types = Vec::new();
    for parameter in kernels.iter_mut().flat_map(|kernel| &mut kernel.parameters) {
        let Some(element) = parameter.element.take() else { continue };
        let mut info = TypeInfo::default();
        info.name = parameter.type_name.clone();
        info.size = element.size();
        info.element = Some(element);
        types.push(info);
    }
    types
}

/// The kind of the image type at `index` in [`IMAGES`].
fn image_kind(index: usize) -> ImageKind {
    match IMAGES.get(index).copied() {
        Some("image2d_t") => ImageKind::TwoDimensional,
        Some("image3d_t") => ImageKind::ThreeDimensional,
        Some("image2d_array_t") => ImageKind::Array,
        _ => ImageKind::Other,
    }
}
