//! The items that a launch covers, and how they are grouped.

use crate::{DeviceInfo, Error, ErrorKind, Result, Signature};

/// The size of a padded grid's work-group, which keeps every GPU's lanes busy.
const GOOD_GROUP: usize = 256;
/// The width of that work-group in a grid of several rows. Such a row reads memory at full speed.
const GOOD_ROW: usize = 32;

/// One to three dimensions of work-items. A `usize`, or an array of them, converts into one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Grid {
    global: Sizes,
    local: Option<Sizes>,
    offset: Option<Sizes>,
    is_padded: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Sizes {
    dimensions: usize,
    values: [usize; 3],
}

impl Sizes {
    fn filled_with(mut self, filler: usize) -> [usize; 3] {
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
        Grid {
            global: Sizes { dimensions: N, values },
            local: None,
            offset: None,
            is_padded: false,
        }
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

    /// Rounds the grid up to whole work-groups, and chooses a good one unless [`Grid::local`] does.
    ///
    /// **The kernel must skip the extra items**, so give it the true size as an argument. It pays
    /// where a kernel asks for the size of the grid or the work-group, or its program has one that
    /// does. Other kernels are as fast on any grid.
    ///
    /// ```
    /// # use gpuhost_plugin_api::{Buffer, Grid, Kernel, Result};
    /// // kernel void halve(global float *x, uint len) {
    /// //     if (get_global_id(0) < len) x[get_global_id(0)] /= 2;
    /// // }
    /// fn launch(halve: &Kernel, x: &Buffer<f32>) -> Result<()> {
    ///     halve.launch(Grid::new(x.len()).padded(), (x, x.len() as u32))?.wait()
    /// }
    /// ```
    pub fn padded(self) -> Self {
        Grid { is_padded: true, ..self }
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
        let mut global = self.global.filled_with(1);
        let offset = self.offset.map_or([0; 3], |offset| offset.filled_with(0));
        let mut local = self.local.map(|local| local.filled_with(1)).or(kernel.required_work_group);
        if self.is_padded {
            let local = local.get_or_insert_with(|| good_work_group(global, kernel, device));
            for (items, &group) in global.iter_mut().zip(&*local) {
                // A size that cannot be rounded is refused below.
                *items = items.checked_next_multiple_of(group).unwrap_or(*items);
            }
        }
        let items =
            (0..3).try_fold(1usize, |n, i| n.checked_mul(global[i].checked_add(offset[i])?));
        if items.is_none() {
            return Err(Error::invalid("the grid has more items than can be counted"));
        }
        if let Some(local) = local {
            check_work_group(local, global, kernel, device)?;
        }
        Ok(Checked { dimensions, global, offset, local })
    }
}

/// Grows a work-group along the first row, then down, then in depth, and then along the row again.
fn good_work_group(global: [usize; 3], kernel: &Signature, device: &DeviceInfo) -> [usize; 3] {
    let group_limit = kernel.work_group_limit.min(GOOD_GROUP);
    let mut local = [1; 3];
    for (axis, most) in [(0, GOOD_ROW), (1, GOOD_GROUP), (2, GOOD_GROUP), (0, GOOD_GROUP)] {
        let most = most.min(device.max_work_item_sizes.get(axis).copied().unwrap_or(1));
        while local[axis] < global[axis]
            && 2 * local[axis] <= most
            && 2 * local.iter().product::<usize>() <= group_limit
        {
            local[axis] *= 2;
        }
    }
    local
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
