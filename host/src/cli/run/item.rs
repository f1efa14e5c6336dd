//! What one *item*, or entry, of a NumPy array holds: a number, a complex number, text or a
//! *record*, which has fields as a struct does.
//!
//! A kernel sees only numbers, so each item is described as a flat list of them.

use gpuhost::Scalar;
use npyz::{DType, Endianness, TypeChar, TypeStr};

use super::scalars;

/// The largest item that is taken. Each of its bytes may become a [`Field`], so there must be a
/// limit, and a kernel's struct is far smaller.
const MAX_BYTES: usize = 1 << 20;

/// The type of an array's items, as a flat list of numbers.
#[derive(Clone)]
pub struct Item {
    /// Its type as a `.npy` file spells it.
    pub description: String,
    /// Its size in bytes, with any padding.
    pub size: usize,
    /// Its numbers, without any padding.
    pub fields: Vec<Field>,
}

/// One number in an item.
#[derive(Clone, Copy)]
pub struct Field {
    pub offset: usize,
    pub scalar: Scalar,
    /// Whether its byte order is not this machine's.
    is_swapped: bool,
}

impl Item {
    /// Describes the items of NumPy's type `dtype`. It returns `None` for what no kernel can take:
    /// objects, dates, and items that hold no number or are larger than [`MAX_BYTES`].
    pub fn of(dtype: &DType) -> Option<Self> {
        let size = dtype.num_bytes()?;
        if !(1..=MAX_BYTES).contains(&size) {
            return None;
        }

        let mut item = Item { description: dtype.descr(), size: 0, fields: Vec::new() };
        item.append(dtype)?;
        if item.fields.is_empty() {
            return None;
        }
        Some(item)
    }

    /// A single number, in this machine's byte order.
    pub fn number(scalar: Scalar) -> Self {
        let fields = vec![Field { offset: 0, scalar, is_swapped: false }];
        Item { description: scalars::numpy_description(scalar), size: scalar.size(), fields }
    }

    /// Whether it is a single number with no padding.
    pub fn is_number(&self) -> bool {
        self.fields.len() == 1 && self.is_packed()
    }

    /// Whether it has no padding.
    pub fn is_packed(&self) -> bool {
        self.size == self.fields.iter().map(|field| field.scalar.size()).sum::<usize>()
    }

    /// Whether it is one of NumPy's records, whose type is spelt as a list of fields.
    pub fn is_record(&self) -> bool {
        self.description.starts_with('[')
    }

    /// The one type of all its numbers. `None` if their types differ, or if there is padding before
    /// or between them.
    pub fn scalar(&self) -> Option<Scalar> {
        let scalar = self.fields.first()?.scalar;
        for (index, field) in self.fields.iter().enumerate() {
            if field.scalar != scalar || field.offset != index * scalar.size() {
                return None;
            }
        }
        Some(scalar)
    }

    /// Turns items from their file's byte order into this machine's, or back.
    pub fn swap_byte_order(&self, items: &mut [u8]) {
        for field in self.fields.iter().filter(|field| field.is_swapped) {
            for item in items.chunks_mut(self.size) {
                item[field.offset..][..field.scalar.size()].reverse();
            }
        }
    }

    /// Adds the numbers of `dtype` at the item's end. Returns `None` if no kernel can take one.
    fn append(&mut self, dtype: &DType) -> Option<()> {
        match dtype {
            DType::Record(fields) => fields.iter().try_for_each(|field| self.append(&field.dtype)),
            // Skip an array of empty things. It adds no bytes, so `MAX_BYTES` does not limit its
            // length, and the loop below could run almost for ever.
            DType::Array(_, inner) if inner.num_bytes()? == 0 => Some(()),
            DType::Array(len, inner) => (0..*len).try_for_each(|_| self.append(inner)),
            DType::Plain(plain) => self.append_plain(plain),
        }
    }

    /// As [`Item::append`], for a type that is neither a record nor an array. A boolean or a string
    /// becomes one `u8` for each byte, and a complex number becomes two floats.
    fn append_plain(&mut self, plain: &TypeStr) -> Option<()> {
        let size = plain.size_field();
        let (scalar, count) = match plain.type_char() {
            // This is how NumPy spells a record's padding.
            TypeChar::RawData => {
                self.size += size as usize;
                return Some(());
            }
            TypeChar::Bool | TypeChar::ByteStr => (Scalar::U8, size),
            TypeChar::Complex => (scalars::from_numpy(TypeChar::Float, size / 2)?, 2),
            letter => (scalars::from_numpy(letter, size)?, 1),
        };

        let order = plain.endianness();
        let is_swapped = order != Endianness::Irrelevant && order != Endianness::of_machine();
        for _ in 0..count {
            self.fields.push(Field { offset: self.size, scalar, is_swapped });
            self.size += scalar.size();
        }
        Some(())
    }
}
