//! Number types and numbers, as people and NumPy write them.

use gpuhost::{Error, Result, Scalar};
use npyz::TypeChar;
use npyz::half::f16;

/// Each type with NumPy's name and letter for it.
const TYPES: [(Scalar, &str, TypeChar); 11] = [
    (Scalar::I8, "int8", TypeChar::Int),
    (Scalar::U8, "uint8", TypeChar::Uint),
    (Scalar::I16, "int16", TypeChar::Int),
    (Scalar::U16, "uint16", TypeChar::Uint),
    (Scalar::I32, "int32", TypeChar::Int),
    (Scalar::U32, "uint32", TypeChar::Uint),
    (Scalar::I64, "int64", TypeChar::Int),
    (Scalar::U64, "uint64", TypeChar::Uint),
    (Scalar::F16, "float16", TypeChar::Float),
    (Scalar::F32, "float32", TypeChar::Float),
    (Scalar::F64, "float64", TypeChar::Float),
];

/// Evaluates `$body` with `$type` as the Rust type of `$scalar`.
macro_rules! with_type {
    ($scalar:expr, $type:ident => $body:expr) => {
        with_type!($scalar, $type, $body; I8 i8, U8 u8, I16 i16, U16 u16, I32 i32, U32 u32, I64 i64, U64 u64, F16 f16, F32 f32)
    };
    ($scalar:expr, $type:ident, $body:expr; $($variant:ident $rust:ident),*) => {
        match $scalar {
            $(gpuhost::Scalar::$variant => { type $type = $rust; $body })*
            _ => { type $type = f64; $body }
        }
    };
}

pub fn numpy_name(scalar: Scalar) -> &'static str {
    TYPES.iter().find(|it| it.0 == scalar).map_or("", |it| it.1)
}

/// Such as `'<f4'`, in this machine's byte order.
pub fn numpy_description(scalar: Scalar) -> String {
    let letter = TYPES.iter().find(|it| it.0 == scalar).map_or("", |it| it.2.to_str());
    format!("'{}{letter}{}'", npyz::Endianness::of_machine().to_str(), scalar.size())
}

pub fn from_numpy(letter: TypeChar, size: u64) -> Option<Scalar> {
    TYPES.iter().find(|it| it.2 == letter && it.0.size() as u64 == size).map(|it| it.0)
}

/// The type called `f32` or `float32`, and so on.
pub fn named(name: &str) -> Result<Scalar> {
    let name = name.trim().to_lowercase();
    TYPES.iter().find(|it| it.0.to_string() == name || it.1 == name).map(|it| it.0).ok_or_else(
        || {
            Error::invalid(format!(
                "{name:?} is not a type: give one of {}",
                TYPES.map(|it| it.0.to_string()).join(", ")
            ))
        },
    )
}

/// The bytes of numbers between commas.
pub fn values(scalar: Scalar, text: &str) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    for word in text.split(',').map(str::trim) {
        let wrong = || Error::invalid(format!("{word:?} is not a number of the type {scalar}"));
        with_type!(scalar, T => {
            let number = word.parse::<T>().map_err(|_| wrong())?;
            // A float that is too large parses as infinity.
            if number.to_string().ends_with("inf") && word.contains(|c: char| c.is_ascii_digit()) {
                return Err(wrong());
            }
            bytes.extend(number.to_ne_bytes());
        });
    }
    Ok(bytes)
}

/// Sizes between commas, or between the `x` of `640x480`.
pub fn sizes(flag: &str, text: &str) -> Result<Vec<usize>> {
    let words = text.split([',', 'x']).map(str::trim);
    let wrong =
        |hint| Error::invalid(format!("{flag} {text}: give whole numbers between commas{hint}"));
    if words.clone().any(|word| word.len() > 1 && word.starts_with('0')) {
        return Err(wrong(", without a separator for thousands"));
    }
    if text.split(',').any(|word| word.trim().starts_with("0x")) {
        return Err(wrong(", not in hexadecimal"));
    }
    words.map(|word| word.parse().map_err(|_| wrong(", such as 640,480"))).collect()
}
