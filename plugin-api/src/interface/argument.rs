//! How arguments cross an interface: owned values, and loans that last for one call.
//!
//! An argument takes three steps. The caller encodes it with `lend`. The callee decodes it with
//! `hold`, into a local variable. The method then receives what `get` takes or borrows from that
//! variable.
//!
//! Arguments cross between libraries as [`Raw`] values. A slice or a `&str` is a *loan*: only its
//! address crosses. A type's *layout* is its name in the text by which two libraries check that
//! they declare an interface alike.

use std::sync::Arc;
use std::time::Duration;

use bytemuck::Pod;

use super::{Interface, Value};
use crate::abi::Raw;
use crate::{Element, Result};

/// A type that an interface's method can take. [`record!`](crate::record!) implements it.
pub trait Argument<'a>: Sized {
    /// What the callee keeps alive while the method runs.
    #[doc(hidden)]
    type Held<'raw>;

    /// Its part of an interface's signature. The text is part of the ABI.
    #[doc(hidden)]
    fn layout() -> String;

    /// Encodes the argument, on the caller's side.
    #[doc(hidden)]
    fn lend(self) -> Result<Raw<'a>>;

    /// Receives the argument, on the callee's side.
    #[doc(hidden)]
    fn hold(raw: Raw<'_>) -> Result<Self::Held<'_>>;

    /// Makes the method's argument from what the callee holds. Called once.
    #[doc(hidden)]
    fn get<'raw: 'a>(held: &'a mut Self::Held<'raw>) -> Result<Self>;
}

/// Lets a [`Value`] be passed by value as an [`Argument`]. Any generic parameters go in the
/// brackets.
#[doc(hidden)]
#[macro_export]
macro_rules! __by_value {
    ([$($generics:tt)*] $type:ty) => {
        impl<'a, $($generics)*> $crate::interface::Argument<'a> for $type {
            type Held<'raw> = $crate::wire::Raw<'raw>;
            fn layout() -> String {
                <Self as $crate::interface::Value>::layout()
            }
            fn lend(self) -> $crate::Result<$crate::wire::Raw<'a>> {
                $crate::interface::Value::to_raw(&self)
            }
            fn hold(raw: $crate::wire::Raw<'_>) -> $crate::Result<Self::Held<'_>> {
                Ok(raw)
            }
            fn get<'raw: 'a>(held: &'a mut Self::Held<'raw>) -> $crate::Result<Self> {
                $crate::interface::Value::from_raw(::std::mem::take(held))
            }
        }
    };
}

macro_rules! plain_by_value {
    ($($type:ty),*) => { $(__by_value!([] $type);)* };
}
plain_by_value!(u8, u16, u32, u64, usize, i8, i16, i32, i64, f32, f64, bool, String, Duration);
__by_value!([T: Value] Option<T>);
__by_value!([T: Value] Vec<T>);
__by_value!([A: Value, B: Value] (A, B));
__by_value!([A: Value, B: Value, C: Value] (A, B, C));
__by_value!([I: Interface + ?Sized] Arc<I>);

impl<'a, T: Value> Argument<'a> for &'a T {
    type Held<'raw> = T;
    fn layout() -> String {
        T::layout()
    }
    fn lend(self) -> Result<Raw<'a>> {
        self.to_raw()
    }
    fn hold(raw: Raw<'_>) -> Result<T> {
        T::from_raw(raw)
    }
    fn get<'raw: 'a>(held: &'a mut T) -> Result<Self> {
        Ok(held)
    }
}

impl<'a, T: Pod> Argument<'a> for &'a [T] {
    type Held<'raw> = &'raw [T];
    fn layout() -> String {
        format!("&[{}]", Element::layout_of::<T>())
    }
    fn lend(self) -> Result<Raw<'a>> {
        Ok(Raw::Lent(bytemuck::cast_slice(self).into()))
    }
    fn hold(raw: Raw<'_>) -> Result<&[T]> {
        let Raw::Lent(bytes) = raw else { return Err(Raw::mismatch()) };
        bytemuck::try_cast_slice(bytes.as_slice()).map_err(Raw::unreadable)
    }
    fn get<'raw: 'a>(held: &'a mut &'raw [T]) -> Result<Self> {
        Ok(held)
    }
}

impl<'a, T: Pod> Argument<'a> for &'a mut [T] {
    type Held<'raw> = &'raw mut [T];
    fn layout() -> String {
        format!("&mut [{}]", Element::layout_of::<T>())
    }
    fn lend(self) -> Result<Raw<'a>> {
        Ok(Raw::LentMut(bytemuck::cast_slice_mut(self).into()))
    }
    fn hold(raw: Raw<'_>) -> Result<&mut [T]> {
        let Raw::LentMut(bytes) = raw else { return Err(Raw::mismatch()) };
        bytemuck::try_cast_slice_mut(bytes.into_mut_slice()).map_err(Raw::unreadable)
    }
    fn get<'raw: 'a>(held: &'a mut &'raw mut [T]) -> Result<Self> {
        Ok(held)
    }
}

impl<'a> Argument<'a> for &'a str {
    type Held<'raw> = &'raw str;
    fn layout() -> String {
        "&str".into()
    }
    fn lend(self) -> Result<Raw<'a>> {
        self.as_bytes().lend()
    }
    fn hold(raw: Raw<'_>) -> Result<&str> {
        str::from_utf8(<&[u8]>::hold(raw)?).map_err(Raw::unreadable)
    }
    fn get<'raw: 'a>(held: &'a mut &'raw str) -> Result<Self> {
        Ok(held)
    }
}
