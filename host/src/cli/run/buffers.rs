//! Decides how an array is laid out in a parameter's buffer.
//!
//! A kernel reads whatever bytes it gets as its own type, and a mismatch gives wrong numbers with
//! no error. So an array is refused unless the kernel would read it as it was meant.
//!
//! On NumPy's side, an *item* is one entry of an array: a number, or a *record*, which has fields
//! as a struct does. An array's *form* is its shape and the type of its items. On the kernel's
//! side, a *value* is one number, vector or struct in the buffer, and a *lane* is one number of a
//! vector: a `float3` has three. In an error message, "it" is the parameter.

use std::borrow::Cow;

use gpuhost::{Element, Error, Kernel, Parameter, Result, Scalar};

use super::array::Form;
use super::item::Item;
use super::scalars::numpy_name;
use crate::output::note;

/// A parameter's type, or the one that it points to, as far as the compiler tells.
#[derive(Clone, Copy)]
pub struct DeclaredType {
    /// The number or vector that it is. `None` for a struct.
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
    /// The size of one lane in bytes, if each vector needs a lane of padding: the array has three
    /// lanes for each, and the buffer four.
    padding_bytes: Option<usize>,
}

impl DeclaredType {
    /// Gathers what is known of a parameter's type, looking through a typedef to the type behind
    /// it.
    pub fn of(parameter: &Parameter, kernel: &Kernel) -> Self {
        // This is `None` for a plain number or vector, which the parameter itself describes.
        let info = kernel.type_of(parameter);
        let element = parameter.element.or(info.and_then(|info| info.element));
        let size = match element {
            Some(element) => Some(element.size()),
            None => info.map(|info| info.size),
        };
        let alignment = info.map_or(0, |info| info.alignment);
        DeclaredType { element, size, alignment, is_typedef: info.is_some() }
    }

    /// Whether the user may pass numbers of the type `given` for this type.
    ///
    /// They must be of the very type, except that integers of the right size may have the other
    /// sign in two cases. Bytes may, so that `char` and `uchar` both take any bytes. And a
    /// typedef's may, since it can stand for another integer on another device.
    ///
    /// The types of a struct's fields are not known, so a struct takes any.
    pub fn takes(self, given: Scalar) -> bool {
        let Some(Element { scalar, .. }) = self.element else { return true };
        let is_float = |scalar| matches!(scalar, Scalar::F16 | Scalar::F32 | Scalar::F64);
        let may_differ_in_sign = scalar.size() == 1 || self.is_typedef;
        let are_integers_of_one_size =
            scalar.size() == given.size() && !is_float(scalar) && !is_float(given);
        scalar == given || (may_differ_in_sign && are_integers_of_one_size)
    }

    /// Checks an input for a struct whose fields' type the user has not given. `name` is the
    /// input's.
    ///
    /// The compiler tells the struct's alignment, but not its fields' types. No field is wider than
    /// the alignment, so wider numbers are refused. Any other plain numbers pass with a warning,
    /// since they may still be of the wrong type.
    pub fn check_fields(self, item: &Item, name: &str) -> Result<()> {
        let scalars = item.fields.iter().map(|field| field.scalar);
        let Some(widest) = scalars.max_by_key(|scalar| scalar.size()) else { return Ok(()) };

        // An alignment of 1 proves nothing, since a packed struct has it whatever its fields are.
        // And 0 means that it is not known.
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

    /// The form of an output with one value for each work-item, whose numbers are of the type
    /// `scalar`. `global` is the number of work-items in each dimension. A vector or a struct adds
    /// a last axis for its numbers.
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

        // Several items may make one vector, as four floats make a `float4`. Or one item may make
        // several values, as a complex number makes two floats. No item may have padding.
        let item_lanes = item.fields.len();
        let lanes_fit =
            element.lanes.is_multiple_of(item_lanes) || item_lanes.is_multiple_of(element.lanes);
        if !item.is_packed() || !lanes_fit {
            let message = format!("it takes {element}, and {name} holds {}", item.description);
            return Err(Error::invalid(message));
        }
        Ok(Layout::unchanged(form))
    }

    /// The layout for a buffer of structs, which is the array's bytes as they are. The array is
    /// refused unless its items or rows match the struct's size, since its fields are not known.
    fn layout_of_structs(self, form: &Form, name: &str) -> Result<Layout> {
        let Some(size) = self.size else { return Ok(Layout::unchanged(form)) };

        let row = row_bytes(form);
        let fits = if form.item.is_record() {
            // A record must be as large as the struct. But records of one field are just numbers,
            // so a row of them may make a struct instead.
            form.item.size == size || row == size
        } else {
            // Plain numbers must add up to whole structs. If they are in rows, either a row makes
            // whole structs, or whole rows make a struct.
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

/// The layout for a buffer of vectors of three, such as `float3`.
///
/// Each takes the room of four lanes in a buffer. An array with rows of three is padded on the way
/// in, and one with rows of four is taken as padded already. An array whose shape does not show
/// which it is gets refused.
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
        return Ok(Layout { bytes, padding_bytes: Some(lane_bytes) });
    }

    // A record of the size of four lanes must have at least the three that are used.
    let has_padded_rows = row_lanes == 4 && (item.is_number() || item.fields.len() >= 3);
    // A flat array is one long row. It is taken as padded if its length is a multiple of four. But
    // if it has three numbers for each work-item, it probably has no padding, and is refused.
    let is_flat = item.is_number() && form.shape.len() == 1;
    let is_flat_and_padded = is_flat && row_lanes.is_multiple_of(4) && row_lanes / 3 != work_items;
    if has_padded_rows || is_flat_and_padded {
        return Ok(Layout::unchanged(form));
    }

    let message =
        format!("a vector of three takes the room of four, and {name} does not show which it has");
    Err(Error::invalid(message).with_advice("Give it a last axis of 3, or of 4 with padding."))
}

/// The size of a *row*, the part of an array that seems meant for one of the kernel's values. In an
/// array of plain numbers that is the last axis, and in any other it is one item.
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
        Layout { bytes: form.bytes(), padding_bytes: None }
    }

    /// The array's bytes as the buffer holds them, with any padding added.
    pub fn to_buffer(self, array: &[u8]) -> Cow<'_, [u8]> {
        let Some(lane_bytes) = self.padding_bytes else { return array.into() };
        let mut buffer = Vec::with_capacity(array.len() / 3 * 4);
        for vector in array.chunks(3 * lane_bytes) {
            buffer.extend_from_slice(vector);
            buffer.resize(buffer.len() + lane_bytes, 0);
        }
        buffer.into()
    }

    /// The buffer's bytes as the array holds them, with any padding taken out.
    pub fn to_array(self, buffer: Vec<u8>) -> Vec<u8> {
        let Some(lane_bytes) = self.padding_bytes else { return buffer };
        let vectors = buffer.chunks(4 * lane_bytes);
        vectors.flat_map(|vector| &vector[..3 * lane_bytes]).copied().collect()
    }
}
