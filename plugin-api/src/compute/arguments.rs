//! A kernel's arguments, and their check against its signature.

use bytemuck::Pod;

use super::context::Owned;
use super::type_check::{RustType, Wanted};
use super::{
    Addressing, Buffer, Context, Element, HostBuffer, Image, ImageKind, Parameter, ParameterKind,
    Sampler, TypeInfo, Volume,
};
use crate::backend::Argument;
use crate::{Error, Result};

/// An amount of local memory, as the argument for a `__local` pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Local(usize);

impl Local {
    /// Room for `len` values of `T` in each work-group.
    pub fn of<T: Pod>(len: usize) -> Self {
        Local(len.saturating_mul(size_of::<T>()))
    }
}

/// A null pointer, as the argument for a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Null;

/// A buffer, or a null pointer for `None`.
#[derive(Clone, Copy)]
pub struct Nullable<'a, T>(pub Option<&'a Buffer<T>>);

/// A value given as its bytes, for a type that is known only at run time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bytes<'a>(pub &'a [u8]);

/// An argument before its check.
pub enum Given<'a> {
    Buffer { memory: &'a Owned, len: usize, of: RustType },
    Image(&'a Owned, ImageKind),
    Null,
    Value { bytes: &'a [u8], element: Option<Element> },
    Local(usize),
    Sampler(Sampler),
}

/// One argument of a kernel: `&Buffer`, `&HostBuffer`, `&Image`, `&Volume`, [`Sampler`], [`Local`],
/// [`Null`], [`Nullable`], [`Bytes`], or any [`Pod`] value: a number, an array for a vector, or a
/// `#[repr(C)]` struct.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot take `{Self}`",
    note = "pass buffers and images by reference, numbers by value, and a slice through `upload`"
)]
pub trait KernelArg {
    #[doc(hidden)]
    fn given(&self) -> Given<'_>;
}

impl<T: Pod> KernelArg for T {
    fn given(&self) -> Given<'_> {
        Given::Value { bytes: bytemuck::bytes_of(self), element: Element::of::<T>() }
    }
}

impl<T: Pod> KernelArg for &Buffer<T> {
    fn given(&self) -> Given<'_> {
        given_buffer(self)
    }
}

impl<T: Pod> KernelArg for &HostBuffer<T> {
    fn given(&self) -> Given<'_> {
        given_buffer(self)
    }
}

fn given_buffer<T: Pod>(buffer: &Buffer<T>) -> Given<'_> {
    Given::Buffer { memory: &buffer.owned, len: buffer.len(), of: RustType::of::<T>() }
}

impl KernelArg for &Image {
    fn given(&self) -> Given<'_> {
        Given::Image(&self.owned, ImageKind::TwoDimensional)
    }
}

impl KernelArg for &Volume {
    fn given(&self) -> Given<'_> {
        Given::Image(&self.owned, self.kind())
    }
}

impl<T: Pod> KernelArg for Nullable<'_, T> {
    fn given(&self) -> Given<'_> {
        self.0.map_or(Given::Null, given_buffer)
    }
}

impl KernelArg for Sampler {
    fn given(&self) -> Given<'_> {
        Given::Sampler(*self)
    }
}

impl KernelArg for Local {
    fn given(&self) -> Given<'_> {
        Given::Local(self.0)
    }
}

impl KernelArg for Bytes<'_> {
    fn given(&self) -> Given<'_> {
        Given::Value { bytes: self.0, element: None }
    }
}

impl KernelArg for Null {
    fn given(&self) -> Given<'_> {
        Given::Null
    }
}

/// All the arguments of a launch: a tuple of up to 32 [`KernelArg`]s, or for any number a slice
/// of `&dyn KernelArg` or `Box<dyn KernelArg>`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a list of a kernel's arguments",
    note = "pass a tuple; one argument is written `(&buffer,)`"
)]
pub trait KernelArgs {
    #[doc(hidden)]
    fn given(&self) -> Vec<Given<'_>>;
}

impl KernelArgs for &[&dyn KernelArg] {
    fn given(&self) -> Vec<Given<'_>> {
        self.iter().map(|&argument| argument.given()).collect()
    }
}

impl KernelArgs for &[Box<dyn KernelArg + '_>] {
    fn given(&self) -> Vec<Given<'_>> {
        self.iter().map(|argument| (**argument).given()).collect()
    }
}

macro_rules! tuples {
    ($($first:ident $($rest:ident)*)?) => {
        #[allow(non_snake_case)]
        impl<$($first: KernelArg, $($rest: KernelArg),*)?> KernelArgs for ($($first, $($rest),*)?) {
            fn given(&self) -> Vec<Given<'_>> {
                let ($($first, $($rest),*)?) = self;
                vec![$(KernelArg::given($first), $(KernelArg::given($rest)),*)?]
            }
        }
        $(tuples!($($rest)*);)?
    };
}
tuples!(A B C D E F G H I J K L M N O P Q R S T U V W X Y Z A2 B2 C2 D2 E2 F2);

impl Given<'_> {
    /// The argument as a device takes it, if it suits the parameter as far as that is known.
    pub(super) fn check(
        self,
        parameter: &Parameter,
        info: Option<&TypeInfo>,
        context: &Context,
    ) -> Result<Argument> {
        let (kind, what) = match self {
            Given::Buffer { .. } => (ParameterKind::Buffer, "a buffer"),
            Given::Null => (ParameterKind::Buffer, "null"),
            Given::Image(..) => (ParameterKind::Image, "an image"),
            Given::Value { .. } => (ParameterKind::Value, "a value"),
            Given::Local(_) => (ParameterKind::Local, "local memory"),
            Given::Sampler(_) => (ParameterKind::Sampler, "a sampler"),
        };
        if parameter.kind != kind && parameter.kind != ParameterKind::Unknown {
            let wanted = match parameter.kind {
                ParameterKind::Buffer => "a buffer",
                ParameterKind::Image => "an image",
                ParameterKind::Local => "an amount of local memory",
                ParameterKind::Sampler => "a sampler",
                _ => "a value",
            };
            return Err(Error::invalid(format!("it takes {wanted}, and was given {what}")));
        }
        let wanted = Wanted::of(parameter, info);
        Ok(match self {
            Given::Buffer { memory, len, of } => {
                wanted.map_or(Ok(()), |wanted| wanted.check_buffer(of, len))?;
                let id = memory.id_in(context)?;
                if len == 0 { Argument::Null } else { Argument::Memory(id) }
            }
            Given::Image(_, kind) if info.and_then(|it| it.image).is_some_and(|it| it != kind) => {
                let given = match kind {
                    ImageKind::TwoDimensional => "two-dimensional image",
                    ImageKind::Array => "array of images",
                    _ => "three-dimensional image",
                };
                return Err(Error::invalid(format!("it takes no {given}, and was given one")));
            }
            Given::Image(image, _) => Argument::Memory(image.id_in(context)?),
            Given::Null => Argument::Null,
            Given::Value { bytes, element } => {
                let mut bytes = bytes.to_vec();
                if let Some(wanted) = wanted {
                    wanted.check_value(element, bytes.len())?;
                    bytes.resize(wanted.size, 0);
                }
                Argument::Bytes(bytes)
            }
            // Drivers refuse zero bytes, which a loop over an empty tile may well ask for.
            Given::Local(bytes) => Argument::Local(bytes.max(1)),
            Given::Sampler(Sampler {
                normalized: false,
                addressing: Addressing::Repeat | Addressing::Mirror,
                ..
            }) => {
                return Err(Error::invalid(
                    "a sampler that repeats or mirrors needs normalized coordinates",
                ));
            }
            Given::Sampler(sampler) => Argument::Sampler(sampler),
        })
    }
}
