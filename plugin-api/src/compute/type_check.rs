//! Whether a kernel would read a Rust value, or a buffer of them, as it was meant.
//!
//! A device takes an argument's bytes as they are. So a wrong type would give a wrong result with
//! no error, unless it is refused here.
//!
//! The *wanted* type is the kernel parameter's, and the *given* type is the Rust argument's. A
//! [`Scalar`] is a number type. An [`Element`] is a scalar or a vector, and a vector's numbers are
//! its *lanes*. On a device, a vector of three lanes takes the room of four.
//!
//! A typedef may stand for different integer types on different devices, and one Rust program must
//! serve them all. So a typedef is checked less strictly than a built-in type: an argument passes
//! if it has the same bits in another spelling, such as a `u64` for a typedef of `long`.

use super::{Element, Parameter, Scalar, TypeInfo};
use crate::{Error, Result};

const PADDING_ADVICE: &str = "Give the struct the same fields, and the padding that aligns each \
    vector to its own size.";

/// The type of a buffer's values.
#[derive(Clone, Copy)]
pub struct RustType {
    /// `None` unless it is a number, or an array of 2, 3, 4, 8 or 16 numbers.
    element: Option<Element>,
    size: usize,
    name: &'static str,
}

impl RustType {
    pub(super) fn of<T: 'static>() -> Self {
        let name = std::any::type_name::<T>();
        RustType { element: Element::of::<T>(), size: size_of::<T>(), name }
    }

    fn is_number(self) -> bool {
        self.element.is_some_and(|element| element.lanes == 1)
    }

    fn is_array(self) -> bool {
        self.name.starts_with('[')
    }
}

/// A parameter's type, or the one that it points to.
#[derive(Clone, Copy)]
pub(super) struct ParameterType {
    /// `None` for a struct.
    element: Option<Element>,
    /// Its size in bytes on the device.
    pub size: usize,
    /// Whether the source names it by a typedef or as a struct, and not as a built-in type.
    is_typedef: bool,
}

impl ParameterType {
    /// Works out the type of `parameter`. A built-in type is known from the parameter itself. For a
    /// typedef or a struct, `info` has what the compiler says of it.
    ///
    /// `None` if the size of the type is not known, so that nothing can be checked.
    pub fn of(parameter: &Parameter, info: Option<&TypeInfo>) -> Option<Self> {
        let element = match parameter.element {
            Some(built_in) => Some(built_in),
            None => info?.element,
        };
        let size = match element {
            Some(element) => element.size(),
            None => info?.size,
        };
        // The compiler's answer has no size for an image.
        if size == 0 {
            return None;
        }
        Some(ParameterType { element, size, is_typedef: parameter.element.is_none() })
    }

    /// Checks an argument of `given_bytes` that is passed by value. `given` is its type, if that is
    /// a number or a vector.
    pub fn check_value(self, given: Option<Element>, given_bytes: usize) -> Result<()> {
        let fits = match (self.element, given) {
            (Some(wanted), Some(given)) => self.accepts_element(wanted, given, given_bytes),
            // Of a struct or of plain bytes, only the size is known.
            _ => given_bytes == self.size,
        };
        if fits {
            return Ok(());
        }

        let given = match given {
            Some(element) => element.to_string(),
            None => format!("{given_bytes} bytes"),
        };
        match self.element {
            Some(wanted) => {
                let message = format!("it takes {wanted}, and was given {given}");
                let advice =
                    "Nothing is converted: spell the type, as in `2.5f32` or `len as u32`.";
                Err(Error::invalid(message).with_advice(advice))
            }
            None => {
                let message = format!("it takes {} bytes, and was given {given}", self.size);
                Err(Error::invalid(message).with_advice(PADDING_ADVICE))
            }
        }
    }

    /// Whether a number or a vector of the type `given` can be passed by value as `wanted`.
    fn accepts_element(self, wanted: Element, given: Element, given_bytes: usize) -> bool {
        let is_same_size = given_bytes == self.size;
        if self.accepts_scalar(wanted.scalar, given.scalar) {
            // A `float3` takes 16 bytes. It can be given as `[f32; 3]`, which has the same shape,
            // or as `[f32; 4]`, which has the same size.
            let is_same_shape =
                wanted.lanes == given.lanes && wanted.scalar.size() == given.scalar.size();
            return is_same_shape || is_same_size;
        }
        // A typedef of integers also takes other integers of the same total size, such as
        // `[u32; 2]` for a typedef of `ulong`.
        let are_integers = wanted.scalar.is_integer() && given.scalar.is_integer();
        self.is_typedef && are_integers && is_same_size
    }

    /// Checks a buffer of `len` values of the type `given`, which is passed to a pointer.
    pub fn check_buffer(self, given: RustType, len: usize) -> Result<()> {
        self.check_buffer_scalar(given)?;

        // It remains to check the size of the values. A buffer of single bytes may hold values of
        // any size, and an empty buffer holds nothing to misread.
        if given.size == 1 || len == 0 {
            return Ok(());
        }
        match self.element {
            Some(Element { scalar, lanes: 3 }) => {
                self.check_buffer_of_three_lanes(scalar, given, len)
            }
            // Other numbers and vectors have no padding, so a `float4*` can take plain `f32`s.
            Some(_) => Ok(()),
            None => self.check_buffer_of_structs(given, len),
        }
    }

    /// Fails if the buffer holds another type of number than the kernel reads, such as `f64` for a
    /// `float*`. If either side is a struct, there is nothing to compare.
    fn check_buffer_scalar(self, given: RustType) -> Result<()> {
        let Some(wanted) = self.element else { return Ok(()) };
        let Some(given) = given.element else { return Ok(()) };

        // A `char*` takes bytes of either sign, so that it can be given text as `u8`.
        let are_bytes = wanted.scalar.size() == 1 && given.scalar.size() == 1;
        if are_bytes || self.accepts_scalar(wanted.scalar, given.scalar) {
            return Ok(());
        }
        let message = format!("it takes a buffer of {wanted}, and was given one of {given}");
        let advice = "Convert the data, or use `Buffer::cast` to pass its bits as they are.";
        Err(Error::invalid(message).with_advice(advice))
    }

    /// Checks a buffer for a pointer to vectors of three lanes, such as `float3*`.
    ///
    /// The kernel steps through it four lanes at a time. So a buffer of `[f32; 3]` is refused,
    /// while one of `[f32; 4]` passes, and so does one of `f32` that has four for each vector.
    fn check_buffer_of_three_lanes(
        self,
        scalar: Scalar,
        given: RustType,
        len: usize,
    ) -> Result<()> {
        let holds_whole_vectors = (len * given.size).is_multiple_of(self.size);
        if self.lines_up_with(given) && holds_whole_vectors {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "a vector of three takes the room of four, so it needs a buffer of [{scalar}; 4]"
        )))
    }

    /// Checks a buffer for a pointer to structs. Their fields are not known, so this only compares
    /// sizes, which catches a Rust struct that lacks the kernel's padding.
    fn check_buffer_of_structs(self, given: RustType, len: usize) -> Result<()> {
        let is_same_size = given.size == self.size;
        // An array may hold several whole structs, or an even share of one.
        let is_fitting_array = given.is_array() && self.lines_up_with(given);
        // Plain numbers may be the structs' fields, one after another, if they fill at least one.
        let may_be_fields = given.is_number() && len * given.size >= self.size;
        if is_same_size || is_fitting_array || may_be_fields {
            return Ok(());
        }

        let message = format!(
            "it takes a buffer of values of {} bytes, and `{}` has {}",
            self.size, given.name, given.size
        );
        let advice = format!("{PADDING_ADVICE} A buffer cast to `u8` is not checked.");
        Err(Error::invalid(message).with_advice(advice))
    }

    /// Whether the size of one of the two types is a multiple of the other's. For example, 16 bytes
    /// line up with 4 and with 32, but not with 12.
    fn lines_up_with(self, given: RustType) -> bool {
        self.size.is_multiple_of(given.size) || given.size.is_multiple_of(self.size)
    }

    /// Whether numbers of the type `given` can stand for numbers of the type `wanted`.
    fn accepts_scalar(self, wanted: Scalar, given: Scalar) -> bool {
        if wanted == given {
            return true;
        }
        // Rust has no 16-bit float, so its bits are passed as `u16`.
        if wanted == Scalar::F16 && given == Scalar::U16 {
            return true;
        }
        // A typedef is checked less strictly. An integer of the same size passes whatever its sign,
        // such as `u32` for a typedef of `int`. So does `u8`, which stands for raw bytes.
        let differs_only_in_sign =
            wanted.is_integer() && given.is_integer() && wanted.size() == given.size();
        self.is_typedef && (differs_only_in_sign || given == Scalar::U8)
    }
}
