//! Whether a kernel would read a Rust value, or a buffer of them, as it was meant.

use super::{Element, Parameter, Scalar, TypeInfo};
use crate::{Error, Result};

/// The type of a buffer's values.
#[derive(Clone, Copy)]
pub struct RustType {
    element: Option<Element>,
    size: usize,
    name: &'static str,
}

impl RustType {
    pub(super) fn of<T: 'static>() -> Self {
        let name = std::any::type_name::<T>();
        RustType { element: Element::of::<T>(), size: size_of::<T>(), name }
    }
}

/// A parameter's type, or the one that it points to.
#[derive(Clone, Copy)]
pub(super) struct Wanted {
    /// `None` for a struct.
    element: Option<Element>,
    pub size: usize,
    /// A typedef may stand for another integer on another device, so only a misreading is refused.
    is_typedef: bool,
}

impl Wanted {
    pub fn of(parameter: &Parameter, info: Option<&TypeInfo>) -> Option<Self> {
        let element = parameter.element.or_else(|| info?.element);
        let size = element.map_or_else(|| Some(info?.size), |element| Some(element.size()))?;
        (size > 0).then_some(Wanted { element, size, is_typedef: parameter.element.is_none() })
    }

    pub fn check_value(self, given: Option<Element>, len: usize) -> Result<()> {
        let fits = match self.element.zip(given) {
            Some((wanted, given)) => {
                let is_same_bits = wanted.scalar.is_integer() && given.scalar.is_integer();
                let is_alike = self.takes(wanted.scalar, given.scalar);
                let is_same_shape =
                    wanted.lanes == given.lanes && wanted.scalar.size() == given.scalar.size();
                (is_alike && is_same_shape)
                    || ((is_alike || (self.is_typedef && is_same_bits)) && len == self.size)
            }
            None => len == self.size,
        };
        if fits {
            return Ok(());
        }
        let given = given.map_or(format!("{len} bytes"), |given| given.to_string());
        Err(match self.element {
            Some(wanted) => Error::invalid(format!("it takes {wanted}, and was given {given}"))
                .with_advice(
                    "Nothing is converted: spell the type, as in `2.5f32` or `len as u32`.",
                ),
            None => Error::invalid(format!("it takes {} bytes, and was given {given}", self.size))
                .with_advice(PADDING),
        })
    }

    pub fn check_buffer(self, given: RustType, len: usize) -> Result<()> {
        if let Some((wanted, given)) = self.element.zip(given.element) {
            let are_bytes = wanted.scalar.size() == 1 && given.scalar.size() == 1;
            if !are_bytes && !self.takes(wanted.scalar, given.scalar) {
                let message =
                    format!("it takes a buffer of {wanted}, and was given one of {given}");
                return Err(Error::invalid(message).with_advice(
                    "Convert the data, or use `Buffer::cast` to pass its bits as they are.",
                ));
            }
        }
        let (size, each) = (self.size, given.size);
        let is_flat = given.element.is_some_and(|element| element.lanes == 1);
        let is_array = given.name.starts_with('[');
        let is_aligned = size.is_multiple_of(each) || each.is_multiple_of(size);
        match self.element {
            _ if each == 1 || len == 0 => Ok(()),
            Some(Element { scalar, lanes: 3 })
                if !is_aligned || !(len * each).is_multiple_of(size) =>
            {
                Err(Error::invalid(format!(
                    "a vector of three takes the room of four, so it needs a buffer of [{scalar}; 4]"
                )))
            }
            Some(_) => Ok(()),
            // Numbers may be a struct's fields, one after another.
            None if each == size || (is_array && is_aligned) || (is_flat && len * each >= size) => {
                Ok(())
            }
            None => Err(Error::invalid(format!(
                "it takes a buffer of values of {size} bytes, and `{}` has {each}",
                given.name
            ))
            .with_advice(format!("{PADDING} A buffer cast to `u8` is not checked."))),
        }
    }

    fn takes(self, wanted: Scalar, given: Scalar) -> bool {
        let differs_in_sign =
            wanted.is_integer() && given.is_integer() && wanted.size() == given.size();
        // Rust has no 16-bit float, so its bits are passed as `u16`.
        wanted == given
            || (wanted, given) == (Scalar::F16, Scalar::U16)
            || (self.is_typedef && (differs_in_sign || given == Scalar::U8))
    }
}

const PADDING: &str = "Give the struct the same fields, and the padding that aligns each vector to \
    its own size.";
