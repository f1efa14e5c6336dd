//! A kernel's arguments, and their check against its signature.
//!
//! Each Rust value is first described as a [`Given`]. Its check against the kernel's parameter then
//! turns it into the [`Argument`] that goes into the command. A *lane* is one of a vector's
//! numbers: a `float3` has three.

use bytemuck::Pod;

use super::owned::Owned;
use super::type_check::{ParameterType, RustType};
use super::{
    Addressing, Buffer, Context, Element, HostBuffer, Image, ImageKind, Parameter, ParameterKind,
    Sampler, TypeInfo, Volume,
};
use crate::backend::Argument;
use crate::{Error, Result};

/// An amount of local memory, as the argument for a `__local` pointer.
///
/// The size of a work-group is set with [`Grid::local`](crate::Grid::local) instead.
///
/// ```
/// # use gpuhost_plugin_api::{Buffer, Grid, Kernel, Local, Result};
/// # fn example(add_up: &Kernel, values: &Buffer<f32>) -> Result<()> {
/// // kernel void add_up(global float *values, local float *scratch)
/// let grid = Grid::new(values.len()).local(64);
/// add_up.launch(grid, (values, Local::of::<f32>(64)))?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Local(usize);

impl Local {
    /// Room for `len` values of `T` in each work-group.
    pub fn of<T: Pod>(len: usize) -> Self {
        Local(len.saturating_mul(size_of::<T>()))
    }
}

/// A null pointer, as the argument for a buffer. For a buffer that may or may not be there, use
/// [`Nullable`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Null;

/// A buffer, or a null pointer for `None`. For a pointer that is always null, use [`Null`].
#[derive(Clone, Copy)]
pub struct Nullable<'a, T>(pub Option<&'a Buffer<T>>);

/// A value given as its bytes, for a type that is known only at run time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bytes<'a>(pub &'a [u8]);

/// An argument as the caller gave it, before its check.
pub enum Given<'a> {
    Buffer {
        memory: &'a Owned,
        len: usize,
        value_type: RustType,
    },
    Image(&'a Owned, ImageKind),
    Null,
    /// `element` is `None` for a struct, and for [`Bytes`].
    Value {
        bytes: &'a [u8],
        element: Option<Element>,
    },
    /// This many bytes of local memory.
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
    Given::Buffer { memory: &buffer.owned, len: buffer.len(), value_type: RustType::of::<T>() }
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
        match self.0 {
            Some(buffer) => given_buffer(buffer),
            None => Given::Null,
        }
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

/// Implements [`KernelArgs`] for the tuple of all these type parameters. It then calls itself
/// without the first, and so covers every shorter tuple down to `()`.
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
    /// Checks the argument against all that is known of its parameter, and returns it as a device
    /// takes it.
    ///
    /// `info` is what the compiler says of the parameter's type, where its name does not say it.
    pub(super) fn check(
        self,
        parameter: &Parameter,
        info: Option<&TypeInfo>,
        context: &Context,
    ) -> Result<Argument> {
        self.check_kind(parameter.kind)?;
        let parameter_type = ParameterType::of(parameter, info);

        match self {
            Given::Buffer { memory, len, value_type } => {
                if let Some(parameter_type) = parameter_type {
                    parameter_type.check_buffer(value_type, len)?;
                }
                let id = memory.id_in(context)?;
                // An empty buffer has nothing on the device, so the kernel gets a null pointer.
                if len == 0 { Ok(Argument::Null) } else { Ok(Argument::Memory(id)) }
            }
            Given::Image(image, kind) => {
                check_image_kind(kind, info)?;
                Ok(Argument::Memory(image.id_in(context)?))
            }
            Given::Null => Ok(Argument::Null),
            Given::Value { bytes, element } => {
                let mut bytes = bytes.to_vec();
                if let Some(parameter_type) = parameter_type {
                    parameter_type.check_value(element, bytes.len())?;
                    // On a device, a vector of three lanes takes the room of four. So if only three
                    // were given, a lane of zeroes is added.
                    bytes.resize(parameter_type.size, 0);
                }
                Ok(Argument::Bytes(bytes))
            }
            // A size that is computed from empty data may be zero. Drivers refuse that, so the
            // kernel gets one byte.
            Given::Local(bytes) => Ok(Argument::Local(bytes.max(1))),
            Given::Sampler(sampler) => {
                check_sampler(sampler)?;
                Ok(Argument::Sampler(sampler))
            }
        }
    }

    /// Fails if the parameter takes another sort of argument, such as a buffer and not a value.
    fn check_kind(&self, wanted_kind: ParameterKind) -> Result<()> {
        let (given_kind, given) = match self {
            Given::Buffer { .. } => (ParameterKind::Buffer, "a buffer"),
            Given::Null => (ParameterKind::Buffer, "null"),
            Given::Image(..) => (ParameterKind::Image, "an image"),
            Given::Value { .. } => (ParameterKind::Value, "a value"),
            Given::Local(_) => (ParameterKind::Local, "local memory"),
            Given::Sampler(_) => (ParameterKind::Sampler, "a sampler"),
        };
        if given_kind == wanted_kind {
            return Ok(());
        }

        let wanted = match wanted_kind {
            // The driver does not tell, so any argument is passed on.
            ParameterKind::Unknown => return Ok(()),
            ParameterKind::Buffer => "a buffer",
            ParameterKind::Image => "an image",
            ParameterKind::Local => "an amount of local memory",
            ParameterKind::Sampler => "a sampler",
            ParameterKind::Value => "a value",
        };
        Err(Error::invalid(format!("it takes {wanted}, and was given {given}")))
    }
}

/// Fails if the compiler says that the parameter takes another kind of image.
fn check_image_kind(given_kind: ImageKind, info: Option<&TypeInfo>) -> Result<()> {
    let Some(wanted_kind) = info.and_then(|info| info.image) else { return Ok(()) };
    if given_kind == wanted_kind {
        return Ok(());
    }
    let given = match given_kind {
        ImageKind::TwoDimensional => "two-dimensional image",
        ImageKind::Array => "array of images",
        // `ImageKind::Other` is never given, since no such image can be made.
        _ => "three-dimensional image",
    };
    Err(Error::invalid(format!("it takes no {given}, and was given one")))
}

/// Fails for a sampler that repeats or mirrors the image, but counts its coordinates in pixels.
/// Those two modes are defined only for normalized coordinates, which run from 0 to 1.
fn check_sampler(sampler: Sampler) -> Result<()> {
    let tiles_the_image = matches!(sampler.addressing, Addressing::Repeat | Addressing::Mirror);
    if tiles_the_image && !sampler.normalized {
        let message = "a sampler that repeats or mirrors needs normalized coordinates";
        return Err(Error::invalid(message));
    }
    Ok(())
}
