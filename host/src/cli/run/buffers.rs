//! How an array lies in the buffer of a parameter, if a kernel would read it as it was meant.

use std::borrow::Cow;

use gpuhost::{Element, Error, Result, Scalar};

use super::array::Form;
use super::item::Item;
use super::scalars::numpy_name;
use crate::output::note;

/// A parameter's type, or the one that it points to, as far as the compiler tells.
#[derive(Clone, Copy)]
pub struct Declared {
    /// `None` for a struct.
    pub element: Option<Element>,
    pub size: Option<usize>,
    /// Zero if it is not known.
    pub alignment: usize,
    pub is_typedef: bool,
}

/// An array's place in a buffer.
#[derive(Clone, Copy)]
pub struct Layout {
    /// The size of the buffer.
    pub bytes: usize,
    /// The size of a lane, if the array has three for each vector and the buffer four.
    padded_lane: Option<usize>,
}

impl Declared {
    /// Whether numbers of the type `given` mean the same to the kernel.
    pub fn takes(self, given: Scalar) -> bool {
        let is_float = |scalar| matches!(scalar, Scalar::F16 | Scalar::F32 | Scalar::F64);
        self.element.is_none_or(|Element { scalar, .. }| {
            let may_differ_in_sign = scalar.size() == 1 || self.is_typedef;
            let differs_in_sign =
                scalar.size() == given.size() && !is_float(scalar) && !is_float(given);
            scalar == given || (may_differ_in_sign && differs_in_sign)
        })
    }

    /// Checks an input against a struct, of whose fields the compiler tells only the alignment.
    pub fn check_fields(self, item: &Item, name: &str) -> Result<()> {
        let widest = item.fields.iter().map(|field| field.scalar).max_by_key(|it| it.size());
        let Some(widest) = widest else { return Ok(()) };
        // A packed struct has the alignment 1, whatever its fields are.
        if self.alignment > 1 && widest.size() > self.alignment {
            let message = format!(
                "no field of it has over {} bytes, and {name} holds {}",
                self.alignment,
                numpy_name(widest)
            );
            return Err(Error::invalid(message)
                .with_advice("Save the array with the type of the struct's fields."));
        }
        if !item.description.starts_with('[') {
            note(&format!(
                "warning: the struct's fields are taken to be {}, as {name} has them; \
                 put `:{widest}` after the parameter's name to say so",
                numpy_name(widest)
            ));
        }
        Ok(())
    }

    /// An output with one value for each work-item.
    pub fn per_item(self, scalar: Scalar, global: &[usize]) -> Form {
        let lanes = self.size.map_or(1, |size| size.div_ceil(scalar.size()));
        let shape = global.iter().copied().chain((lanes > 1).then_some(lanes)).collect();
        Form { item: Item::number(scalar), shape }
    }

    /// `name` is what the user calls the array, and `work_items` the size of the grid.
    pub fn layout(self, form: &Form, name: &str, work_items: usize) -> Result<Layout> {
        let (item, bytes) = (&form.item, form.bytes());
        let as_it_is = Layout { bytes, padded_lane: None };
        let is_number = item.fields.len() == 1 && item.size == item.fields[0].scalar.size();
        // What the array has for each value of the kernel's, if it says.
        let row = match form.shape.split_last() {
            Some((last, _)) if is_number => item.size.saturating_mul(*last),
            _ => item.size,
        };
        let Some(element) = self.element else {
            let Some(size) = self.size else { return Ok(as_it_is) };
            let is_flat = is_number && form.shape.len() < 2;
            let rows_fit = is_flat || row.is_multiple_of(size) || size.is_multiple_of(row);
            let is_record = item.description.starts_with('[');
            if if is_record { row == size } else { rows_fit && bytes.is_multiple_of(size) } {
                return Ok(as_it_is);
            }
            return Err(Error::invalid(format!("each value takes {size} bytes, and {name} has {row}"))
                .with_advice("Give the records the struct's fields, with `np.dtype(..., align=True)`. A vector is aligned to its own size."));
        };
        let (lane, wanted) = (element.scalar.size(), numpy_name(element.scalar));
        let Some(held) = item.scalar().filter(|&held| self.takes(held)) else {
            let (held, advice) = match item.scalar().filter(|_| is_number) {
                Some(held) => {
                    (numpy_name(held), format!("Save the array with `.astype(np.{wanted})`."))
                }
                None => (item.description.as_str(), format!("Give every field the type {wanted}.")),
            };
            let message = format!("it takes {wanted}, and {name} holds {held}");
            return Err(Error::invalid(message).with_advice(advice));
        };
        let (lanes, is_packed) = (item.fields.len(), item.size == item.fields.len() * held.size());
        if element.lanes == 3 {
            let is_flat = is_number && form.shape.len() == 1;
            return match row / lane {
                3 if is_packed => Ok(Layout { bytes: (bytes / 3).saturating_mul(4), padded_lane: Some(lane) }),
                4 if is_number || lanes >= 3 => Ok(as_it_is),
                len if is_flat && len.is_multiple_of(4) && len / 3 != work_items => Ok(as_it_is),
                _ => Err(Error::invalid(format!(
                    "a vector of three takes the room of four, and {name} does not show which it has"
                ))
                .with_advice("Give it a last axis of 3, or of 4 with padding.")),
            };
        }
        let is_aligned = element.lanes.is_multiple_of(lanes) || lanes.is_multiple_of(element.lanes);
        if !is_packed || !is_aligned {
            let message = format!("it takes {element}, and {name} holds {}", item.description);
            return Err(Error::invalid(message));
        }
        Ok(as_it_is)
    }
}

impl Layout {
    pub fn to_buffer(self, array: &[u8]) -> Cow<'_, [u8]> {
        let Some(lane) = self.padded_lane else { return array.into() };
        array
            .chunks(3 * lane)
            .flat_map(|vector| [vector, &[0; 8][..lane]])
            .flatten()
            .copied()
            .collect()
    }

    pub fn to_array(self, buffer: Vec<u8>) -> Vec<u8> {
        let Some(lane) = self.padded_lane else { return buffer };
        buffer.chunks(4 * lane).flat_map(|vector| &vector[..3 * lane]).copied().collect()
    }
}
