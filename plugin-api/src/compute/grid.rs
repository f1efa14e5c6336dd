//! The items that a launch covers, and how they are grouped.

use crate::{DeviceInfo, Error, ErrorKind, Result, Signature};

/// One to three dimensions of work-items. A `usize`, or an array of them, converts into one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Grid {
    global: Sizes,
    local: Option<Sizes>,
    offset: Option<Sizes>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Sizes {
    dimensions: usize,
    values: [usize; 3],
}

impl Sizes {
    fn padded(mut self, filler: usize) -> [usize; 3] {
        self.values[self.dimensions..].fill(filler);
        self.values
    }
}

impl From<usize> for Grid {
    fn from(items: usize) -> Self {
        [items].into()
    }
}

impl<const N: usize> From<[usize; N]> for Grid {
    fn from(items: [usize; N]) -> Self {
        const { assert!(N >= 1 && N <= 3, "a grid has one to three dimensions") };
        let mut values = [0; 3];
        values[..N].copy_from_slice(&items);
        Grid { global: Sizes { dimensions: N, values }, local: None, offset: None }
    }
}

/// A grid that suits its kernel, in the form that a launch takes.
pub(super) struct Checked {
    pub dimensions: usize,
    pub global: [usize; 3],
    pub offset: [usize; 3],
    pub local: Option<[usize; 3]>,
}

impl Grid {
    /// A grid of this many items.
    pub fn new(items: impl Into<Grid>) -> Self {
        items.into()
    }

    /// Sets the size of a work-group, which must divide the grid. Otherwise the driver chooses.
    pub fn local(self, size: impl Into<Grid>) -> Self {
        Grid { local: Some(size.into().global), ..self }
    }

    /// Sets the id of the first item.
    pub fn offset(self, first: impl Into<Grid>) -> Self {
        Grid { offset: Some(first.into().global), ..self }
    }

    pub(super) fn check(self, kernel: &Signature, device: &DeviceInfo) -> Result<Checked> {
        let dimensions = self.global.dimensions;
        for (what, sizes) in [("work-group size", self.local), ("offset", self.offset)] {
            if let Some(given) = sizes.map(|sizes| sizes.dimensions).filter(|&n| n != dimensions) {
                let message =
                    format!("the grid has {dimensions} dimensions and its {what} {given}");
                return Err(Error::invalid(message));
            }
        }
        let global = self.global.padded(1);
        let offset = self.offset.map_or([0; 3], |offset| offset.padded(0));
        let items =
            (0..3).try_fold(1usize, |n, i| n.checked_mul(global[i].checked_add(offset[i])?));
        if items.is_none() {
            return Err(Error::invalid("the grid has more items than can be counted"));
        }
        let local = self.local.map(|local| local.padded(1)).or(kernel.required_work_group);
        if let Some(local) = local {
            check_work_group(local, global, kernel, device)?;
        }
        Ok(Checked { dimensions, global, offset, local })
    }
}

fn check_work_group(
    local: [usize; 3],
    global: [usize; 3],
    kernel: &Signature,
    device: &DeviceInfo,
) -> Result<()> {
    if let Some(required) = kernel.required_work_group.filter(|&required| required != local) {
        let message = format!("work-group size {local:?} is not the {required:?} that it requires");
        return Err(Error::invalid(message));
    }
    let over = |message: String| Err(Error::new(ErrorKind::Unsupported, message));
    let items = local.into_iter().fold(1, usize::saturating_mul);
    // Up to the device's limit the driver decides, since some run more than they report for a kernel.
    let limit = kernel.work_group_limit.max(device.max_work_group_size);
    if items > limit {
        return over(format!("work-group size {items} is over this kernel's limit of {limit}"));
    }
    for (axis, (local, global)) in local.into_iter().zip(global).enumerate() {
        if local == 0 || global % local != 0 {
            return Err(Error::invalid(format!(
                "work-group size {local} does not divide the grid's {global} in dimension {axis}"
            ))
            .with_advice("Round the grid up, and have the kernel skip the extra items."));
        }
        if let Some(limit) = device.max_work_item_sizes.get(axis).filter(|&&limit| local > limit) {
            return over(format!(
                "work-group size {local} is over the device's limit of {limit} in dimension {axis}"
            ));
        }
    }
    Ok(())
}
