//! Whether a kernel would read a Rust value, or a buffer of them, as it was meant.
//!
//! A device takes an argument's bytes as they are. So a wrong type would give a wrong result with
//! no error, unless it is refused here.

use super::{Element, Parameter, Scalar, TypeInfo};
use crate::{Error, Result};

const PADDING_ADVICE: &str = "Give the struct the same fields, and the padding that aligns each \
    vector to its own size.";

/// The type of a buffer's values.
#[derive(Clone, Copy)]
pub struct RustType {
    /// `None` unless it is a number, or an array of a vector's length.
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
    /// A typedef may stand for another integer on another device. So it is checked less strictly:
    /// only an argument that the kernel would misread is refused.
    is_typedef: bool,
}

impl ParameterType {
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
            // A vector of three can be given as three lanes, or as the four whose room it takes.
            let is_same_shape =
                wanted.lanes == given.lanes && wanted.scalar.size() == given.scalar.size();
            return is_same_shape || is_same_size;
        }
        let are_integers = wanted.scalar.is_integer() && given.scalar.is_integer();
        self.is_typedef && are_integers && is_same_size
    }

    /// Checks a buffer of `len` values of the type `given`, which is passed to a pointer.
    pub fn check_buffer(self, given: RustType, len: usize) -> Result<()> {
        self.check_buffer_scalar(given)?;

        // Plain bytes may hold any layout, and an empty buffer holds nothing to misread.
        if given.size == 1 || len == 0 {
            return Ok(());
        }
        match self.element {
            Some(Element { scalar, lanes: 3 }) => {
                self.check_buffer_of_three_lanes(scalar, given, len)
            }
            Some(_) => Ok(()),
            None => self.check_buffer_of_structs(given, len),
        }
    }

    /// Fails if both sides are numbers or vectors, and the kernel would misread the numbers.
    fn check_buffer_scalar(self, given: RustType) -> Result<()> {
        let Some(wanted) = self.element else { return Ok(()) };
        let Some(given) = given.element else { return Ok(()) };

        let are_bytes = wanted.scalar.size() == 1 && given.scalar.size() == 1;
        if are_bytes || self.accepts_scalar(wanted.scalar, given.scalar) {
            return Ok(());
        }
        let message = format!("it takes a buffer of {wanted}, and was given one of {given}");
        let advice = "Convert the data, or use `Buffer::cast` to pass its bits as they are.";
        Err(Error::invalid(message).with_advice(advice))
    }

    /// Fails unless the buffer gives each vector of three the room of four, as a device does.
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

    /// Fails unless the buffer's values can be the kernel's structs, as far as sizes tell.
    fn check_buffer_of_structs(self, given: RustType, len: usize) -> Result<()> {
        let is_same_size = given.size == self.size;
        let is_fitting_array = given.is_array() && self.lines_up_with(given);
        // Plain numbers may be the fields of a struct, one after another.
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

    /// Whether a whole number of values of one type makes one value of the other.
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
        // A typedef also takes an integer of the other sign, and plain bytes.
        let differs_only_in_sign =
            wanted.is_integer() && given.is_integer() && wanted.size() == given.size();
        self.is_typedef && (differs_only_in_sign || given == Scalar::U8)
    }
}
