//! A kernel's parameters and limits, described in the same way for every source language.
//!
//! A *lane* is one of a vector's numbers: a `float4` has four.
//!
//! [`Signature`] and what it holds are inside [`Built`](crate::backend::Built), so their fields are
//! frozen. Their variants are too, since older callers could not decode another. More detail goes
//! into [`TypeInfo`], which can grow.

use std::any::TypeId;
use std::fmt;

use serde::{Deserialize, Serialize};

/// What a kernel takes, and how it may be launched on its device.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Signature {
    /// The kernel's name.
    pub name: String,
    /// Its parameters, in order.
    pub parameters: Vec<Parameter>,
    /// The most items in one of its work-groups.
    pub work_group_limit: usize,
    /// The work-group size that its source demands.
    pub required_work_group: Option<[usize; 3]>,
    /// The local memory that it uses before any argument's.
    pub local_memory_bytes: u64,
}

/// One parameter of a kernel.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parameter {
    /// Its name; empty if the driver does not tell.
    pub name: String,
    /// Its type as the source spells it.
    pub type_name: String,
    /// What sort of argument it takes.
    pub kind: ParameterKind,
    /// Its type, or the type that it points to. `None` for a struct or a typedef, which
    /// [`Kernel::type_of`](crate::Kernel::type_of) explains.
    pub element: Option<Element>,
}

/// What the compiler says of a parameter's type, where its name does not say it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct TypeInfo {
    /// As in [`Parameter::type_name`].
    pub name: String,
    /// The size in bytes of the type, or of the one that it points to. Zero for an image.
    pub size: usize,
    /// Its alignment in bytes, or zero if that is not known.
    pub alignment: usize,
    /// The scalar or vector that a typedef stands for.
    pub element: Option<Element>,
    /// Which images it takes, if it is an image.
    pub image: Option<ImageKind>,
}

/// Which images a parameter takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ImageKind {
    /// An [`Image`](crate::Image).
    TwoDimensional,
    /// A [`Volume`](crate::Volume) from [`Context::volume`](crate::Context::volume).
    ThreeDimensional,
    /// One from [`Context::image_array`](crate::Context::image_array).
    Array,
    /// One that this release cannot make, such as one of one dimension.
    #[serde(other)]
    Other,
}

/// What sort of argument a [`Parameter`] takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ParameterKind {
    /// The driver does not tell, so any argument is passed on.
    Unknown,
    /// A buffer, or null.
    Buffer,
    /// An amount of local memory.
    Local,
    /// A scalar, a vector or a struct.
    Value,
    /// An image.
    Image,
    /// A sampler.
    Sampler,
}

/// A number type, named as in Rust.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Scalar {
    I8,
    U8,
    I16,
    U16,
    I32,
    U32,
    I64,
    U64,
    F16,
    F32,
    F64,
}

impl Scalar {
    /// Its size in bytes.
    pub fn size(self) -> usize {
        match self {
            Scalar::I8 | Scalar::U8 => 1,
            Scalar::I16 | Scalar::U16 | Scalar::F16 => 2,
            Scalar::I32 | Scalar::U32 | Scalar::F32 => 4,
            Scalar::I64 | Scalar::U64 | Scalar::F64 => 8,
        }
    }

    pub(crate) fn is_integer(self) -> bool {
        !matches!(self, Scalar::F16 | Scalar::F32 | Scalar::F64)
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// A scalar, or a vector of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Element {
    /// The type of each lane.
    pub scalar: Scalar,
    /// How many lanes there are; 1 for a scalar.
    pub lanes: usize,
}

impl Element {
    /// Its size in bytes on a device, where three lanes take the room of four.
    pub fn size(self) -> usize {
        self.scalar.size() * self.lanes.next_power_of_two()
    }

    /// The scalar or vector that the Rust type `T` stands for in a kernel. `None` unless `T` is a
    /// number, or an array of 2, 3, 4, 8 or 16 numbers.
    pub(crate) fn of<T: 'static>() -> Option<Self> {
        /// Returns from the function if `T` is one of these numbers, or a vector of one.
        macro_rules! return_if_made_of {
            ($($number:ty: $scalar:ident),*) => {$(
                if is_number_or_vector::<T, $number>() {
                    let lanes = size_of::<T>() / size_of::<$number>();
                    return Some(Element { scalar: Scalar::$scalar, lanes });
                }
            )*};
        }
        return_if_made_of!(f32: F32, u32: U32, i32: I32, f64: F64, u8: U8, i8: I8);
        return_if_made_of!(u16: U16, i16: I16, u64: U64, i64: I64);
        // `usize` and `isize` count as 64-bit integers. If they were left unknown, an argument of
        // such a type would be checked by its size alone, and would pass for a `double`.
        if size_of::<usize>() == size_of::<u64>() {
            return_if_made_of!(usize: U64, isize: I64);
        }
        None
    }

    /// Describes `T` as text. An application and a plugin compare such texts, to check that they
    /// mean the same type in an interface that they share.
    ///
    /// A number or a vector is described by its name. Any other type is described only by its size
    /// and alignment.
    pub(crate) fn layout_of<T: 'static>() -> String {
        match Self::of::<T>() {
            Some(element) => element.to_string(),
            None => format!("{} bytes aligned to {}", size_of::<T>(), align_of::<T>()),
        }
    }
}

/// Whether `T` is `Number`, or an array of `Number` with one of the lengths that vectors have.
fn is_number_or_vector<T: 'static, Number: 'static>() -> bool {
    let candidates = [
        TypeId::of::<Number>(),
        TypeId::of::<[Number; 2]>(),
        TypeId::of::<[Number; 3]>(),
        TypeId::of::<[Number; 4]>(),
        TypeId::of::<[Number; 8]>(),
        TypeId::of::<[Number; 16]>(),
    ];
    candidates.contains(&TypeId::of::<T>())
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.lanes {
            1 => self.scalar.fmt(f),
            lanes => write!(f, "[{}; {lanes}]", self.scalar),
        }
    }
}
