//! How owned values cross an interface.
//!
//! Each is encoded as a [`Raw`], the one type that passes between libraries. A *record* is a serde
//! type that crosses as JSON. A type's *layout* is its name in an interface's *signature*: the text
//! by which two libraries check that they declare the interface alike.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Interface;
use crate::Result;
use crate::abi::{Object, Raw};

/// A type that an interface's method can return. [`record!`](crate::record!) implements it.
pub trait Value: Sized {
    /// Its part of an interface's signature. The text is part of the ABI.
    #[doc(hidden)]
    fn layout() -> String;

    /// Encodes the value.
    #[doc(hidden)]
    fn to_raw<'a>(&self) -> Result<Raw<'a>>;

    /// Decodes a value.
    #[doc(hidden)]
    fn from_raw(raw: Raw<'_>) -> Result<Self>;

    /// Encodes a `Vec` of these values. Fixed-size numbers override this, to cross as plain bytes.
    #[doc(hidden)]
    fn many_to_raw<'a>(values: &[Self]) -> Result<Raw<'a>> {
        to_list(values)
    }

    /// Decodes what `many_to_raw` has encoded.
    #[doc(hidden)]
    fn many_from_raw(raw: Raw<'_>) -> Result<Vec<Self>> {
        from_list(raw)
    }
}

/// Encodes each value by itself, as an item of a list.
fn to_list<'a, T: Value>(values: &[T]) -> Result<Raw<'a>> {
    values.iter().map(T::to_raw).collect::<Result<_>>().map(Raw::List)
}

/// Decodes what [`to_list`] has encoded.
fn from_list<T: Value>(raw: Raw<'_>) -> Result<Vec<T>> {
    let Raw::List(items) = raw else { return Err(Raw::mismatch()) };
    items.into_iter().map(T::from_raw).collect()
}

/// Implements [`Value`] for a type that fits into a `u64`.
///
/// `$to` and `$from` convert to and from the `u64`. If the type is given again as `$packed`, a
/// `Vec` of it crosses as plain bytes.
macro_rules! number {
    ($type:ty, $to:expr, $from:expr $(, $packed:ty)?) => {
        impl Value for $type {
            fn layout() -> String {
                stringify!($type).into()
            }
            fn to_raw<'a>(&self) -> Result<Raw<'a>> {
                Ok(Raw::Number($to(*self)))
            }
            fn from_raw(raw: Raw<'_>) -> Result<Self> {
                let Raw::Number(bits) = raw else { return Err(Raw::mismatch()) };
                Ok($from(bits))
            }
            $(fn many_to_raw<'a>(values: &[$packed]) -> Result<Raw<'a>> {
                Ok(Raw::Bytes(bytemuck::cast_slice::<_, u8>(values).into()))
            }
            fn many_from_raw(raw: Raw<'_>) -> Result<Vec<$packed>> {
                let Raw::Bytes(bytes) = raw else { return Err(Raw::mismatch()) };
                Ok(bytemuck::pod_collect_to_vec(&bytes[..]))
            })?
        }
    };
}

macro_rules! integers {
    ($($type:ty),*) => { $(number!($type, |n| n as u64, |bits| bits as $type, $type);)* };
}
integers!(u8, u16, u32, u64, i8, i16, i32, i64);
number!(f32, |n: f32| n.to_bits().into(), |bits| f32::from_bits(bits as u32), f32);
number!(f64, f64::to_bits, f64::from_bits, f64);
number!(usize, |n| n as u64, |bits| bits as usize);
number!(bool, u64::from, |bits| bits != 0);
number!(
    Duration,
    |time: Duration| time.as_nanos().try_into().unwrap_or(u64::MAX),
    Duration::from_nanos
);

impl Value for () {
    fn layout() -> String {
        "()".into()
    }
    fn to_raw<'a>(&self) -> Result<Raw<'a>> {
        Ok(Raw::Nothing)
    }
    fn from_raw(_: Raw<'_>) -> Result<Self> {
        Ok(())
    }
}

impl Value for String {
    fn layout() -> String {
        "String".into()
    }
    fn to_raw<'a>(&self) -> Result<Raw<'a>> {
        Ok(Raw::Bytes(self.as_bytes().into()))
    }
    fn from_raw(raw: Raw<'_>) -> Result<Self> {
        let Raw::Bytes(bytes) = raw else { return Err(Raw::mismatch()) };
        String::from_utf8(bytes.into()).map_err(Raw::unreadable)
    }
}

// An option crosses as a list of no items or one.
impl<T: Value> Value for Option<T> {
    fn layout() -> String {
        format!("Option<{}>", T::layout())
    }
    fn to_raw<'a>(&self) -> Result<Raw<'a>> {
        to_list(self.as_slice())
    }
    fn from_raw(raw: Raw<'_>) -> Result<Self> {
        Ok(from_list(raw)?.pop())
    }
}

impl<T: Value> Value for Vec<T> {
    fn layout() -> String {
        format!("Vec<{}>", T::layout())
    }
    fn to_raw<'a>(&self) -> Result<Raw<'a>> {
        T::many_to_raw(self)
    }
    fn from_raw(raw: Raw<'_>) -> Result<Self> {
        T::many_from_raw(raw)
    }
}

/// Implements [`Value`] for a tuple, which crosses as a list of its fields.
macro_rules! tuple {
    ($($type:ident $index:tt),*) => {
        impl<$($type: Value),*> Value for ($($type,)*) {
            fn layout() -> String {
                format!("({})", [$($type::layout()),*].join(", "))
            }
            fn to_raw<'a>(&self) -> Result<Raw<'a>> {
                Ok(Raw::List(vec![$(self.$index.to_raw()?),*].into()))
            }
            fn from_raw(raw: Raw<'_>) -> Result<Self> {
                let Raw::List(items) = raw else { return Err(Raw::mismatch()) };
                let mut items = items.into_iter();
                Ok(($($type::from_raw(items.next().unwrap_or_default())?,)*))
            }
        }
    };
}
tuple!(A 0, B 1);
tuple!(A 0, B 1, C 2);

impl Value for Object {
    fn layout() -> String {
        "object".into()
    }
    fn to_raw<'a>(&self) -> Result<Raw<'a>> {
        Ok(Raw::Object(self.clone()))
    }
    fn from_raw(raw: Raw<'_>) -> Result<Self> {
        let Raw::Object(object) = raw else { return Err(Raw::mismatch()) };
        Ok(object)
    }
}

impl<I: Interface + ?Sized> Value for Arc<I> {
    fn layout() -> String {
        format!("dyn {} {}", I::NAME, I::REVISION)
    }
    fn to_raw<'a>(&self) -> Result<Raw<'a>> {
        Ok(Raw::Object(Object::new(self)))
    }
    fn from_raw(raw: Raw<'_>) -> Result<Self> {
        Object::from_raw(raw)?.cast()
    }
}

/// Implements [`Value`] for a type by way of the parts that it crosses as.
///
/// The arguments are any generic parameters in brackets, the type, its name in an interface's
/// signature, a closure that splits a value into its parts, and one that joins the parts again.
#[doc(hidden)]
#[macro_export]
macro_rules! __crosses_as {
    ([$($generics:tt)*] $type:ty, $layout:expr, |$this:ident| $split:expr, $join:expr) => {
        impl<$($generics)*> $crate::interface::Value for $type {
            fn layout() -> String {
                $layout.into()
            }
            fn to_raw<'a>(&self) -> $crate::Result<$crate::wire::Raw<'a>> {
                let $this = self;
                $crate::interface::Value::to_raw(&$split)
            }
            fn from_raw(raw: $crate::wire::Raw<'_>) -> $crate::Result<Self> {
                $crate::interface::Value::from_raw(raw).and_then($join)
            }
        }
        $crate::__by_value!([$($generics)*] $type);
    };
}

/// Encodes a record.
pub fn to_json<'a>(value: &impl Serialize) -> Result<Raw<'a>> {
    let json = serde_json::to_vec(value).map_err(Raw::unreadable)?;
    Ok(Raw::Bytes(json.into()))
}

/// Decodes a record.
pub fn from_json<T: DeserializeOwned>(raw: Raw<'_>) -> Result<T> {
    let Raw::Bytes(bytes) = raw else { return Err(Raw::mismatch()) };
    serde_json::from_slice(&bytes).map_err(Raw::unreadable)
}

/// Encodes a command or a reply.
pub(crate) fn to_postcard<'a>(value: &impl Serialize) -> Result<Raw<'a>> {
    // Most commands are short. Encoding those on the stack saves growing a vector byte by byte. One
    // that does not fit there fails, and is encoded again into a vector.
    const SHORT_BYTES: usize = 256;
    let bytes = match postcard::to_slice(value, &mut [0; SHORT_BYTES]) {
        Ok(short) => short.to_vec(),
        Err(_) => postcard::to_stdvec(value).map_err(Raw::unreadable)?,
    };
    Ok(Raw::Bytes(bytes.into()))
}

/// Decodes a command or a reply.
///
/// Later releases only append variants, so bytes that do not decode are taken for such a variant.
/// The error is therefore `Unsupported`, which tells the caller to do without that command.
pub(crate) fn from_postcard<T: DeserializeOwned>(raw: Raw<'_>) -> Result<T> {
    let Raw::Bytes(bytes) = raw else { return Err(Raw::mismatch()) };
    postcard::from_bytes(&bytes).map_err(|_| {
        crate::Error::new(crate::ErrorKind::Unsupported, "this command needs a newer back end")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_vector_of_numbers_crosses_as_its_bytes() {
        let values = vec![1.5f32, -0.0, f32::INFINITY];
        let raw = values.to_raw().unwrap();
        assert!(matches!(&raw, Raw::Bytes(bytes) if bytes.len() == 12));
        assert_eq!(Vec::<f32>::from_raw(raw).unwrap(), values);
        assert_eq!(Option::<u8>::from_raw(Some(3u8).to_raw().unwrap()).unwrap(), Some(3));
    }
}
