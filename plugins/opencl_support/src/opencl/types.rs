//! Asks the compiler what a parameter's typedef or struct is, since drivers report only its name.
//!
//! The source is compiled again with one deliberate mistake for each type: an assignment from a
//! pointer to an array, whose four lengths are the answers. The compiler prints that array type in
//! its message. This needs no launch, and the compiler stops before it generates any code.
//!
//! The lengths are `[index + 1][size][code + 1][alignment]`, where one is added because a length
//! cannot be zero. `index` says which type was asked about. `code` is the position, counted from 1,
//! of the built-in type that it equals, or 0 if it equals none.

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

/// The built-in scalar or vector of this name.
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
    /// The probe for these kernels, or `None` if their parameters have only built-in types.
    pub fn of(kernels: &'a [Signature]) -> Option<Self> {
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

    /// The code that asks the questions, to be put after the program's source.
    pub fn text(&self, has_fp64: bool, severity: Severity) -> String {
        let mut text = String::from("#pragma OPENCL EXTENSION cl_khr_fp16 : enable\n");
        text += "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n";

        // The driver reports the names after preprocessing, so no macro may change them again.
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

        text += "struct gpuhost_type { char a; };\n";
        for (index, unknown) in self.types.iter().enumerate() {
            text += &unknown.question(index, &element_codes, severity);
        }
        text
    }

    /// The answers in the compiler's log. A type that is incomplete has none.
    pub fn answers(&self, log: &str) -> Vec<TypeInfo> {
        let mentions = log.split("'struct gpuhost_type (");
        let mut types: Vec<_> = mentions.filter_map(|mention| self.answer(mention)).collect();
        types.sort_by(|a, b| a.name.cmp(&b.name));
        types.dedup();
        types
    }

    /// Reads one answer from the end of a printed array type, such as `*)[1][16][57][16]'`.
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
        // The length is the code plus one, and codes count from 1.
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
    /// A function with the mistake that makes the compiler describe this type, the probe's
    /// `index`th. `element_codes` are those of the typedefs that it can be compared with.
    fn question(&self, index: usize, element_codes: &[usize], severity: Severity) -> String {
        // For a pointer, the question is about the type that it points to.
        let subject = match self.kind {
            ParameterKind::Buffer | ParameterKind::Local => {
                format!("__typeof__(*({})0)", self.name)
            }
            _ => self.name.into(),
        };

        let lengths = if self.kind == ParameterKind::Image {
            let terms = image_terms(&subject);
            format!("[{index} + 1][1][1 {terms}][1]")
        } else {
            let element_term = |&code: &usize| term(&subject, &format!("gpuhost_t{code}"), code);
            let terms: String = element_codes.iter().map(element_term).collect();
            format!("[{index} + 1][sizeof({subject})][1 {terms}][__alignof__({subject})]")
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

/// Declares `element` as `gpuhost_t{code}`. A vector is built from its scalar, because a compiler
/// declares some vector names only with an extension.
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

/// The terms of a sum that comes to the code of the image type `subject`.
fn image_terms(subject: &str) -> String {
    let mut terms = String::new();
    for access in ["read_only", "write_only"] {
        for (code, image) in (1..).zip(IMAGES) {
            // Without an extension, no 3D image can be written.
            if access == "write_only" && image == "image3d_t" {
                continue;
            }
            terms += &term(subject, &format!("{access} {image}"), code);
        }
    }
    terms
}

/// A term of a sum, which adds `code` if `subject` is the type `candidate`.
fn term(subject: &str, candidate: &str, code: usize) -> String {
    format!("\n+ {code} * __builtin_types_compatible_p({subject}, {candidate})")
}

/// The built-in image types among the kernels' parameters.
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

/// Takes the element types out of a SPIR-V program's parameters, and returns them as typedefs.
///
/// SPIR-V's integers have no sign, and a driver makes one up. An argument for a typedef may differ
/// from it in sign, so describing the types that way accepts either.
pub fn without_signs(kernels: &mut [Signature]) -> Vec<TypeInfo> {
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
