//! Decides how an array is laid out in a parameter's buffer.
//!
//! A kernel reads whatever bytes it gets as its own type, and a mismatch gives wrong numbers with
//! no error. So an array is refused unless the kernel would read it as it was meant.

use std::borrow::Cow;

use gpuhost::{Element, Error, Kernel, Parameter, Result, Scalar};

use super::array::Form;
use super::item::Item;
use super::scalars::numpy_name;
use crate::output::note;

/// A parameter's type, or the one that it points to, as far as the compiler tells.
#[derive(Clone, Copy)]
pub struct Declared {
    /// `None` for a struct.
    pub element: Option<Element>,
    /// The size of one value in bytes, if it is known.
    pub size: Option<usize>,
    /// Zero if it is not known.
    pub alignment: usize,
    /// Whether the program gives the type a name of its own.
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
    pub fn of(parameter: &Parameter, kernel: &Kernel) -> Self {
        // The compiler describes only the types that are not plain numbers or vectors.
        let info = kernel.type_of(parameter);
        let element = parameter.element.or(info.and_then(|info| info.element));
        let size = match element {
            Some(element) => Some(element.size()),
            None => info.map(|info| info.size),
        };
        let alignment = info.map_or(0, |info| info.alignment);
        Declared { element, size, alignment, is_typedef: info.is_some() }
    }

    /// Whether numbers of the type `given` mean the same to the kernel. The types of a struct's
    /// fields are not known, so a struct takes any.
    pub fn takes(self, given: Scalar) -> bool {
        let Some(Element { scalar, .. }) = self.element else { return true };
        let is_float = |scalar| matches!(scalar, Scalar::F16 | Scalar::F32 | Scalar::F64);
        let may_differ_in_sign = scalar.size() == 1 || self.is_typedef;
        let are_integers_of_one_size =
            scalar.size() == given.size() && !is_float(scalar) && !is_float(given);
        scalar == given || (may_differ_in_sign && are_integers_of_one_size)
    }

    /// Checks an input against a struct, of whose fields the compiler tells only the alignment.
    pub fn check_fields(self, item: &Item, name: &str) -> Result<()> {
        let scalars = item.fields.iter().map(|field| field.scalar);
        let Some(widest) = scalars.max_by_key(|scalar| scalar.size()) else { return Ok(()) };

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

        if !item.is_record() {
            note(&format!(
                "warning: the struct's fields are taken to be {}, as {name} has them; \
                 put `:{widest}` after the parameter's name to say so",
                numpy_name(widest)
            ));
        }
        Ok(())
    }

    /// The form of an output with one value for each work-item. A vector or a struct adds an axis.
    pub fn one_value_per_work_item(self, scalar: Scalar, global: &[usize]) -> Form {
        let lanes = self.size.map_or(1, |size| size.div_ceil(scalar.size()));
        let mut shape = global.to_vec();
        if lanes > 1 {
            shape.push(lanes);
        }
        Form { item: Item::number(scalar), shape }
    }

    /// How an array of this form goes into the buffer, or why it cannot. `name` is what the user
    /// calls the array, and `work_items` is the size of the grid.
    pub fn layout(self, form: &Form, name: &str, work_items: usize) -> Result<Layout> {
        let Some(element) = self.element else {
            return self.layout_of_structs(form, name);
        };
        let item = &form.item;
        if !item.scalar().is_some_and(|held| self.takes(held)) {
            return Err(wrong_type(element.scalar, item, name));
        }
        if element.lanes == 3 {
            return layout_of_three_lanes(element.scalar, form, name, work_items);
        }

        // Several items may make one vector, or one item several vectors.
        let item_lanes = item.fields.len();
        let lanes_fit =
            element.lanes.is_multiple_of(item_lanes) || item_lanes.is_multiple_of(element.lanes);
        if !item.is_packed() || !lanes_fit {
            let message = format!("it takes {element}, and {name} holds {}", item.description);
            return Err(Error::invalid(message));
        }
        Ok(Layout::unchanged(form))
    }

    /// Only a struct's size is known, so that is all that can be compared here.
    fn layout_of_structs(self, form: &Form, name: &str) -> Result<Layout> {
        let Some(size) = self.size else { return Ok(Layout::unchanged(form)) };

        let row = row_bytes(form);
        let fits = if form.item.is_record() {
            // The two differ for records of one field, which may also be used as plain numbers.
            form.item.size == size || row == size
        } else {
            let is_flat = form.item.is_number() && form.shape.len() < 2;
            let rows_fit = is_flat || row.is_multiple_of(size) || size.is_multiple_of(row);
            rows_fit && form.bytes().is_multiple_of(size)
        };
        if !fits {
            let message = format!("each value takes {size} bytes, and {name} has {row}");
            return Err(Error::invalid(message).with_advice(
                "Give the records the struct's fields, with `np.dtype(..., align=True)`. \
                 A vector is aligned to its own size.",
            ));
        }
        Ok(Layout::unchanged(form))
    }
}

/// A vector of three takes the room of four in a buffer. So an array of such vectors must show
/// whether it has that padding already.
fn layout_of_three_lanes(
    scalar: Scalar,
    form: &Form,
    name: &str,
    work_items: usize,
) -> Result<Layout> {
    let item = &form.item;
    let lane_bytes = scalar.size();
    let row_lanes = row_bytes(form) / lane_bytes;

    if row_lanes == 3 && item.is_packed() {
        let bytes = (form.bytes() / 3).saturating_mul(4);
        return Ok(Layout { bytes, padded_lane: Some(lane_bytes) });
    }

    let has_padded_rows = row_lanes == 4 && (item.is_number() || item.fields.len() >= 3);
    // A flat array with three numbers for each work-item probably has no padding.
    let is_flat = item.is_number() && form.shape.len() == 1;
    let is_flat_and_padded = is_flat && row_lanes.is_multiple_of(4) && row_lanes / 3 != work_items;
    if has_padded_rows || is_flat_and_padded {
        return Ok(Layout::unchanged(form));
    }

    let message =
        format!("a vector of three takes the room of four, and {name} does not show which it has");
    Err(Error::invalid(message).with_advice("Give it a last axis of 3, or of 4 with padding."))
}

/// The bytes that an array seems to have for each of the kernel's values: the last axis of an array
/// of numbers, and otherwise one item.
fn row_bytes(form: &Form) -> usize {
    match form.shape.last() {
        Some(&extent) if form.item.is_number() => form.item.size.saturating_mul(extent),
        _ => form.item.size,
    }
}

/// The error for an array whose items do not hold the `wanted` type.
fn wrong_type(wanted: Scalar, item: &Item, name: &str) -> Error {
    let wanted = numpy_name(wanted);
    let (held, advice) = match item.scalar() {
        Some(held) if item.is_number() => {
            (numpy_name(held), format!("Save the array with `.astype(np.{wanted})`."))
        }
        _ => (item.description.as_str(), format!("Give every field the type {wanted}.")),
    };
    Error::invalid(format!("it takes {wanted}, and {name} holds {held}")).with_advice(advice)
}

impl Layout {
    /// The layout in which the buffer holds exactly the array's bytes.
    fn unchanged(form: &Form) -> Self {
        Layout { bytes: form.bytes(), padded_lane: None }
    }

    /// The array's bytes as the buffer holds them, with any padding added.
    pub fn to_buffer(self, array: &[u8]) -> Cow<'_, [u8]> {
        let Some(lane_bytes) = self.padded_lane else { return array.into() };
        let mut buffer = Vec::with_capacity(array.len() / 3 * 4);
        for vector in array.chunks(3 * lane_bytes) {
            buffer.extend_from_slice(vector);
            buffer.resize(buffer.len() + lane_bytes, 0);
        }
        buffer.into()
    }

    /// The buffer's bytes as the array holds them, with any padding taken out.
    pub fn to_array(self, buffer: Vec<u8>) -> Vec<u8> {
        let Some(lane_bytes) = self.padded_lane else { return buffer };
        let vectors = buffer.chunks(4 * lane_bytes);
        vectors.flat_map(|vector| &vector[..3 * lane_bytes]).copied().collect()
    }
}
