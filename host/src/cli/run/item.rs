//! What one item of a NumPy array holds: a number, a complex number, text or a record.

use gpuhost::Scalar;
use npyz::{DType, Endianness, TypeChar};

use super::scalars;

/// A kernel's struct is far smaller, and each byte of an item may be a field.
const MAX_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub struct Item {
    /// Its type as a `.npy` file spells it.
    pub description: String,
    pub size: usize,
    /// Its numbers, without any padding.
    pub fields: Vec<Field>,
}

#[derive(Clone, Copy)]
pub struct Field {
    pub offset: usize,
    pub scalar: Scalar,
    /// Whether its byte order is not this machine's.
    is_swapped: bool,
}

impl Item {
    /// `None` for what no kernel can take, such as objects and dates.
    pub fn of(dtype: &DType) -> Option<Self> {
        dtype.num_bytes().filter(|size| (1..=MAX_BYTES).contains(size))?;
        let mut item = Item { description: dtype.descr(), size: 0, fields: Vec::new() };
        item.append(dtype)?;
        (!item.fields.is_empty()).then_some(item)
    }

    pub fn number(scalar: Scalar) -> Self {
        let fields = vec![Field { offset: 0, scalar, is_swapped: false }];
        Item { description: scalars::numpy_description(scalar), size: scalar.size(), fields }
    }

    /// The type of its numbers, if they have one and lie side by side from its start.
    pub fn scalar(&self) -> Option<Scalar> {
        let scalar = self.fields.first()?.scalar;
        let is_in_line = |(place, field): (usize, &Field)| {
            field.scalar == scalar && field.offset == place * scalar.size()
        };
        self.fields.iter().enumerate().all(is_in_line).then_some(scalar)
    }

    /// Turns items from their file's byte order into this machine's, or back.
    pub fn swap(&self, items: &mut [u8]) {
        for field in self.fields.iter().filter(|field| field.is_swapped) {
            let reverse = |item: &mut [u8]| item[field.offset..][..field.scalar.size()].reverse();
            items.chunks_mut(self.size).for_each(reverse);
        }
    }

    fn append(&mut self, dtype: &DType) -> Option<()> {
        let plain = match dtype {
            DType::Record(fields) => {
                return fields.iter().try_for_each(|it| self.append(&it.dtype));
            }
            DType::Array(_, inner) if inner.num_bytes()? == 0 => return Some(()),
            DType::Array(len, inner) => return (0..*len).try_for_each(|_| self.append(inner)),
            DType::Plain(plain) => plain,
        };
        let (size, order) = (plain.size_field(), plain.endianness());
        let (scalar, count) = match plain.type_char() {
            TypeChar::RawData => {
                self.size += size as usize;
                return Some(());
            }
            TypeChar::Bool | TypeChar::ByteStr => (Scalar::U8, size),
            TypeChar::Complex => (scalars::from_numpy(TypeChar::Float, size / 2)?, 2),
            letter => (scalars::from_numpy(letter, size)?, 1),
        };
        let is_swapped = ![Endianness::Irrelevant, Endianness::of_machine()].contains(&order);
        for _ in 0..count {
            self.fields.push(Field { offset: self.size, scalar, is_swapped });
            self.size += scalar.size();
        }
        Some(())
    }
}
