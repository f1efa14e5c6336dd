//! The one type in which arguments and results cross between libraries.

use abi_stable::StableAbi;
use abi_stable::std_types::{RSlice, RSliceMut, RVec};

use super::Object;
use crate::interface::Value;
use crate::{Error, ErrorKind, Result};

/// An argument or a result. Owned data is freed by the allocator of the library that made it.
#[repr(u8)]
#[derive(StableAbi, Default)]
pub enum Raw<'a> {
    /// `()`, or the place of a value that has been taken out.
    #[default]
    Nothing,
    /// An integer, a boolean, or the bits of a float.
    Number(u64),
    /// Text or an encoded record.
    Bytes(RVec<u8>),
    /// Memory lent for the length of a call.
    Lent(RSlice<'a, u8>),
    /// Memory lent for writing for the length of a call.
    LentMut(RSliceMut<'a, u8>),
    /// An implementation of an interface.
    Object(Object),
    /// A sequence, a tuple, or an `Option` as a list of no items or one.
    List(RVec<Raw<'a>>),
    /// An [`Error`] as JSON, in place of a result.
    Failure(RVec<u8>),
}

impl Raw<'_> {
    /// Encodes a method's result. An error becomes a [`Raw::Failure`].
    pub(crate) fn from_result(result: Result<Self>) -> Self {
        match result {
            Ok(value) => value,
            Err(error) => {
                let json = serde_json::to_vec(&error).unwrap_or_default();
                Raw::Failure(json.into())
            }
        }
    }

    /// Decodes a method's result. A [`Raw::Failure`] becomes its error.
    pub(crate) fn into_result<T: Value>(self) -> Result<T> {
        match self {
            Raw::Failure(json) => {
                let error: Error = serde_json::from_slice(&json).map_err(Self::unreadable)?;
                Err(error)
            }
            value => T::from_raw(value),
        }
    }

    /// The error for a value that cannot be encoded or decoded.
    pub(crate) fn unreadable(cause: impl std::fmt::Display) -> Error {
        Error::new(ErrorKind::Plugin, format!("a value cannot pass between libraries: {cause}"))
    }

    /// The error for a value that arrives as the wrong variant.
    pub(crate) fn mismatch() -> Error {
        Self::unreadable("it is not of the declared type")
    }
}
