//! Number types and numbers, as people and NumPy write them.

use std::fmt::Display;
use std::str::FromStr;

use gpuhost::{Error, Result, Scalar};
use npyz::TypeChar;
use npyz::half::f16;

/// A number type, with NumPy's name and letter for it.
struct NumpyType {
    scalar: Scalar,
    name: &'static str,
    letter: TypeChar,
}

static TYPES: [NumpyType; 11] = [
    NumpyType { scalar: Scalar::I8, name: "int8", letter: TypeChar::Int },
    NumpyType { scalar: Scalar::U8, name: "uint8", letter: TypeChar::Uint },
    NumpyType { scalar: Scalar::I16, name: "int16", letter: TypeChar::Int },
    NumpyType { scalar: Scalar::U16, name: "uint16", letter: TypeChar::Uint },
    NumpyType { scalar: Scalar::I32, name: "int32", letter: TypeChar::Int },
    NumpyType { scalar: Scalar::U32, name: "uint32", letter: TypeChar::Uint },
    NumpyType { scalar: Scalar::I64, name: "int64", letter: TypeChar::Int },
    NumpyType { scalar: Scalar::U64, name: "uint64", letter: TypeChar::Uint },
    NumpyType { scalar: Scalar::F16, name: "float16", letter: TypeChar::Float },
    NumpyType { scalar: Scalar::F32, name: "float32", letter: TypeChar::Float },
    NumpyType { scalar: Scalar::F64, name: "float64", letter: TypeChar::Float },
];

fn numpy_type(scalar: Scalar) -> Option<&'static NumpyType> {
    TYPES.iter().find(|known| known.scalar == scalar)
}

/// Such as `float32`.
pub fn numpy_name(scalar: Scalar) -> &'static str {
    numpy_type(scalar).map_or("", |known| known.name)
}

/// The type as a `.npy` header spells it, such as `'<f4'`, in this machine's byte order.
pub fn numpy_description(scalar: Scalar) -> String {
    let byte_order = npyz::Endianness::of_machine().to_str();
    let letter = numpy_type(scalar).map_or("", |known| known.letter.to_str());
    format!("'{byte_order}{letter}{}'", scalar.size())
}

/// The type that NumPy spells with this letter and this size in bytes.
pub fn from_numpy(letter: TypeChar, size: u64) -> Option<Scalar> {
    let is_match =
        |known: &&NumpyType| known.letter == letter && known.scalar.size() as u64 == size;
    TYPES.iter().find(is_match).map(|known| known.scalar)
}

/// The type that the user means by a name: either Rust's, such as `f32`, or NumPy's, such as
/// `float32`.
pub fn named(name: &str) -> Result<Scalar> {
    let name = name.trim().to_lowercase();
    for known in &TYPES {
        if known.scalar.to_string() == name || known.name == name {
            return Ok(known.scalar);
        }
    }
    let all: Vec<_> = TYPES.iter().map(|known| known.scalar.to_string()).collect();
    Err(Error::invalid(format!("{name:?} is not a type: give one of {}", all.join(", "))))
}

/// Parses numbers between commas as the type `scalar`, and returns their bytes one after another.
pub fn values(scalar: Scalar, text: &str) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    for word in text.split(',').map(str::trim) {
        let Some(number) = number_bytes(scalar, word) else {
            return Err(Error::invalid(format!("{word:?} is not a number of the type {scalar}")));
        };
        bytes.extend(number);
    }
    Ok(bytes)
}

/// The bytes of one number, in this machine's byte order.
fn number_bytes(scalar: Scalar, word: &str) -> Option<Vec<u8>> {
    Some(match scalar {
        Scalar::I8 => parse::<i8>(word)?.to_ne_bytes().to_vec(),
        Scalar::U8 => parse::<u8>(word)?.to_ne_bytes().to_vec(),
        Scalar::I16 => parse::<i16>(word)?.to_ne_bytes().to_vec(),
        Scalar::U16 => parse::<u16>(word)?.to_ne_bytes().to_vec(),
        Scalar::I32 => parse::<i32>(word)?.to_ne_bytes().to_vec(),
        Scalar::U32 => parse::<u32>(word)?.to_ne_bytes().to_vec(),
        Scalar::I64 => parse::<i64>(word)?.to_ne_bytes().to_vec(),
        Scalar::U64 => parse::<u64>(word)?.to_ne_bytes().to_vec(),
        Scalar::F16 => parse::<f16>(word)?.to_ne_bytes().to_vec(),
        Scalar::F32 => parse::<f32>(word)?.to_ne_bytes().to_vec(),
        _ => parse::<f64>(word)?.to_ne_bytes().to_vec(),
    })
}

/// Parses a number, if its type can hold it.
fn parse<T: FromStr + Display>(word: &str) -> Option<T> {
    let number: T = word.parse().ok()?;
    // A float that is too large parses as infinity, with no error. Infinity is right only if the
    // user wrote `inf`, and so no digits.
    let has_overflowed =
        number.to_string().ends_with("inf") && word.contains(|c: char| c.is_ascii_digit());
    if has_overflowed { None } else { Some(number) }
}

/// Parses sizes between commas, or between the `x` of `640x480`. `flag` is the flag that gave them,
/// for errors.
pub fn sizes(flag: &str, text: &str) -> Result<Vec<usize>> {
    let words: Vec<_> = text.split([',', 'x']).map(str::trim).collect();
    let wrong =
        |hint| Error::invalid(format!("{flag} {text}: give whole numbers between commas{hint}"));

    // Refuse what would be misread: `1,024` as 1 by 24, and `0x100` as 0 by 100.
    if words.iter().any(|word| word.len() > 1 && word.starts_with('0')) {
        return Err(wrong(", without a separator for thousands"));
    }
    if text.split(',').any(|word| word.trim().starts_with("0x")) {
        return Err(wrong(", not in hexadecimal"));
    }
    words.iter().map(|word| word.parse().map_err(|_| wrong(", such as 640,480"))).collect()
}
