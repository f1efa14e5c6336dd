//! Asks the compiler what a parameter's typedef or struct is, since drivers report only its name.
//!
//! The source is compiled again with a mistake for each type, and the message spells the answers
//! out as the lengths of an array. That needs no launch and stops before any code is generated.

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

fn built_ins() -> impl Iterator<Item = (String, Element)> {
    SCALARS.into_iter().flat_map(|(name, scalar)| {
        let spelling = move |lanes| if lanes == 1 { name.into() } else { format!("{name}{lanes}") };
        LANES.map(|lanes| (spelling(lanes), Element { scalar, lanes }))
    })
}

/// The parameters' types that their names do not explain.
pub struct Probe<'a>(Vec<(&'a str, ParameterKind)>);

impl<'a> Probe<'a> {
    pub fn of(kernels: &'a [Signature]) -> Option<Self> {
        let mut seen = BTreeSet::from(["", "void*", "sampler_t"]);
        seen.extend(IMAGES);
        let parameters = kernels.iter().flat_map(|kernel| &kernel.parameters);
        let unknown = parameters.filter(|it| it.element.is_none() && seen.insert(&it.type_name));
        let types: Vec<_> = unknown.map(|it| (it.type_name.as_str(), it.kind)).collect();
        (!types.is_empty()).then_some(Probe(types))
    }

    /// What to put after the source. If `must_compile`, the mistakes are only warnings.
    pub fn text(&self, has_fp64: bool, must_compile: bool) -> String {
        let mut text = String::from("#pragma OPENCL EXTENSION cl_khr_fp16 : enable\n");
        text += "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n";
        // The names are those after preprocessing, so no macro may change them again.
        let words = self.0.iter().flat_map(|(name, _)| name.split([' ', '*']));
        for word in words.chain(SCALARS.map(|(name, _)| name)).filter(|word| !word.is_empty()) {
            let _ = writeln!(text, "#undef {word}");
        }
        let candidates = built_ins().map(|(_, it)| it).zip(1..);
        let candidates: Vec<_> =
            candidates.filter(|(it, _)| has_fp64 || it.scalar != Scalar::F64).collect();
        for (Element { scalar, lanes }, code) in &candidates {
            // Spelt out, since a compiler declares some vectors only with an extension.
            let name = SCALARS.iter().find(|it| it.1 == *scalar).map_or("", |it| it.0);
            let vector = format!("__attribute__((ext_vector_type({lanes})))");
            let vector = if *lanes > 1 { &vector } else { "" };
            let _ = writeln!(text, "typedef {name} gpuhost_t{code} {vector};");
        }
        text += "struct gpuhost_type { char a; };\n";
        for (number, &(name, kind)) in self.0.iter().enumerate() {
            let subject = match kind {
                ParameterKind::Buffer | ParameterKind::Local => {
                    format!("__typeof__(*({name})0)")
                }
                _ => name.into(),
            };
            let term = |other: String, code: usize| {
                format!("\n+ {code} * __builtin_types_compatible_p({subject}, {other})")
            };
            let (size, terms): (_, String) = if kind == ParameterKind::Image {
                let each =
                    |access| IMAGES.iter().zip(1..).map(move |(image, code)| (access, image, code));
                // Without an extension, no 3D image can be written.
                let all = each("read_only").chain(each("write_only").filter(|it| it.2 != 2));
                ("1".into(), all.map(|it| term(format!("{} {}", it.0, it.1), it.2)).collect())
            } else {
                let terms = candidates.iter().map(|(_, it)| term(format!("gpuhost_t{it}"), *it));
                (format!("sizeof({subject})"), terms.collect())
            };
            let alignment = if kind == ParameterKind::Image {
                "1".into()
            } else {
                format!("__alignof__({subject})")
            };
            let target = if must_compile { "int *" } else { "struct gpuhost_type " };
            let _ = writeln!(
                text,
                "void gpuhost_probe{number}(void) {{ {target}a = (struct gpuhost_type (*)\n\
                 [{number} + 1][{size}][1 {terms}][{alignment}]) 0; }}",
            );
        }
        text
    }

    /// The answers in the compiler's log. A type that is incomplete has none.
    pub fn answers(&self, log: &str) -> Vec<TypeInfo> {
        let answer = |text: &str| {
            let mut lengths = text.split_once(")[")?.1.split("][").map(|length| {
                length.split(']').next().and_then(|digits| digits.parse::<usize>().ok())
            });
            let mut next = || lengths.next().flatten();
            let (&(name, kind), size) = (self.0.get(next()?.checked_sub(1)?)?, next()?);
            let place = next()?.checked_sub(2);
            let mut info = TypeInfo::default();
            info.name = name.into();
            if kind == ParameterKind::Image {
                info.image = Some(image_kind(place?));
            } else {
                let element = place.and_then(|place| built_ins().nth(place));
                info.size = size;
                info.alignment = next()?;
                info.element = element.map(|(_, element)| element);
            }
            Some(info)
        };
        let mut types: Vec<_> = log.split("'struct gpuhost_type (").filter_map(answer).collect();
        types.sort_by(|a, b| a.name.cmp(&b.name));
        types.dedup();
        types
    }
}

/// The built-in image types among the kernels' parameters.
pub fn images(kernels: &[Signature]) -> impl Iterator<Item = TypeInfo> {
    let names = || kernels.iter().flat_map(|kernel| &kernel.parameters).map(|it| &it.type_name);
    let used = IMAGES.into_iter().enumerate().filter(move |(_, it)| names().any(|name| name == it));
    used.map(|(place, name)| {
        let mut info = TypeInfo::default();
        (info.name, info.image) = (name.into(), Some(image_kind(place)));
        info
    })
}

/// SPIR-V's integers have no sign, and a driver makes one up. So its types are described as
/// typedefs are, whose arguments may differ in sign.
pub fn without_signs(kernels: &mut [Signature]) -> Vec<TypeInfo> {
    let describe = |parameter: &mut gpuhost_plugin_api::Parameter| {
        let (element, mut info) = (parameter.element.take()?, TypeInfo::default());
        (info.name, info.size, info.element) =
            (parameter.type_name.clone(), element.size(), Some(element));
        Some(info)
    };
    kernels.iter_mut().flat_map(|kernel| &mut kernel.parameters).filter_map(describe).collect()
}

fn image_kind(place: usize) -> ImageKind {
    match IMAGES.get(place).copied() {
        Some("image2d_t") => ImageKind::TwoDimensional,
        Some("image3d_t") => ImageKind::ThreeDimensional,
        Some("image2d_array_t") => ImageKind::Array,
        _ => ImageKind::Other,
    }
}
