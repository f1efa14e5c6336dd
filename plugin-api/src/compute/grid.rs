//! The items that a launch covers, and how they are grouped.
//!
//! A kernel runs once for each *item* of a grid, and the items run in *work-groups*. As in OpenCL,
//! `global` is the size of the grid, `local` is the size of a work-group, and `offset` is the id of
//! the first item. A *padded* grid is rounded up to whole work-groups.

use crate::{DeviceInfo, Error, ErrorKind, Result, Signature};

/// How many items a padded grid's work-group has at best. That many are enough to keep a GPU busy.
const GOOD_GROUP: usize = 256;
/// The width of that work-group in a grid of several rows. Such a row reads memory at full speed.
const GOOD_ROW: usize = 32;

/// One to three dimensions of work-items. A `usize`, or an array of them, converts into one.
///
/// ```
/// # use gpuhost_plugin_api::{Buffer, Grid, Kernel, Result};
/// # fn example(kernel: &Kernel, pixels: &Buffer<f32>) -> Result<()> {
/// // One dimension, and then two. The driver chooses the work-groups.
/// kernel.launch(pixels.len(), (pixels,))?;
/// kernel.launch([640, 480], (pixels,))?;
///
/// // Work-groups of 16 by 16 items.
/// kernel.launch(Grid::new([640, 480]).local([16, 16]), (pixels,))?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Grid {
    global: Sizes,
    local: Option<Sizes>,
    offset: Option<Sizes>,
    is_padded: bool,
}

/// One number for each dimension of a grid. Only the first `dimensions` of the values count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Sizes {
    dimensions: usize,
    values: [usize; 3],
}

impl Sizes {
    /// All three values, with `filler` for the dimensions that the grid does not have. A launch
    /// always has three, and takes 1 for an unused size and 0 for an unused offset.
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

/// A grid that suits its kernel, in the form that a [`Launch`](crate::backend::Launch) takes.
pub(super) struct CheckedGrid {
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
    ///
    /// If it does not divide the grid, add [`Grid::padded`]. Local memory is given with a
    /// [`Local`](crate::Local) argument instead.
    pub fn local(self, size: impl Into<Grid>) -> Self {
        Grid { local: Some(size.into().global), ..self }
    }

    /// Sets the id of the first item.
    ///
    /// ```
    /// # use gpuhost_plugin_api::{Buffer, Grid, Kernel, Result};
    /// # fn example(kernel: &Kernel, values: &Buffer<f32>) -> Result<()> {
    /// // `get_global_id(0)` runs from 1000 to 1499.
    /// kernel.launch(Grid::new(500).offset(1000), (values,))?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn offset(self, first: impl Into<Grid>) -> Self {
        Grid { offset: Some(first.into().global), ..self }
    }

    /// Rounds the grid up to whole work-groups, and chooses a good one unless [`Grid::local`] does.
    ///
    /// **The kernel must skip the extra items**, so give it the true size as an argument. Padding
    /// pays off for a kernel that asks for the size of the grid or the work-group, and for the
    /// other kernels in the same program. All other kernels are as fast on any grid.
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

    /// Settles the work-group and the padding, and checks them against the kernel and the device.
    pub(super) fn check(self, kernel: &Signature, device: &DeviceInfo) -> Result<CheckedGrid> {
        self.check_dimensions("work-group size", self.local)?;
        self.check_dimensions("offset", self.offset)?;

        let mut global = self.global.filled_with(1);
        let offset = match self.offset {
            Some(offset) => offset.filled_with(0),
            None => [0; 3],
        };
        // If neither the caller nor the kernel's source gives a work-group, this is `None`. The
        // driver then chooses, unless the grid is padded.
        let mut local = match self.local {
            Some(local) => Some(local.filled_with(1)),
            None => kernel.required_work_group,
        };

        if self.is_padded {
            let group = local.unwrap_or_else(|| good_work_group(global, kernel, device));
            global = round_up(global, group);
            local = Some(group);
        }

        if count_items(global, offset).is_none() {
            return Err(Error::invalid("the grid has more items than can be counted"));
        }
        if let Some(local) = local {
            check_work_group(local, global, kernel, device)?;
        }
        Ok(CheckedGrid { dimensions: self.global.dimensions, global, offset, local })
    }

    /// Fails if `sizes` are given and do not have the grid's dimensions. `name` says what they are.
    fn check_dimensions(&self, name: &str, sizes: Option<Sizes>) -> Result<()> {
        let Some(Sizes { dimensions: given, .. }) = sizes else { return Ok(()) };
        let dimensions = self.global.dimensions;
        if given != dimensions {
            let message = format!("the grid has {dimensions} dimensions and its {name} {given}");
            return Err(Error::invalid(message));
        }
        Ok(())
    }
}

/// Rounds a grid up to whole work-groups.
///
/// A size is left as it is if rounding would overflow, or if the group's size is zero.
/// [`check_work_group`] then refuses it, because the group does not divide it.
fn round_up(mut global: [usize; 3], group: [usize; 3]) -> [usize; 3] {
    for (items, group_items) in global.iter_mut().zip(group) {
        if let Some(rounded) = items.checked_next_multiple_of(group_items) {
            *items = rounded;
        }
    }
    global
}

/// How many items the grid would have if it reached from id 0 to its last item. `None` if that
/// overflows, in which case the items' ids or their number might overflow too.
fn count_items(global: [usize; 3], offset: [usize; 3]) -> Option<usize> {
    let mut count: usize = 1;
    for (items, first) in global.into_iter().zip(offset) {
        let end = items.checked_add(first)?;
        count = count.checked_mul(end)?;
    }
    Some(count)
}

/// Chooses the work-group of a padded grid.
///
/// The aim is a group of [`GOOD_GROUP`] items, which keeps a GPU busy, in rows of at least
/// [`GOOD_ROW`] items, which read memory at full speed.
///
/// The group starts as one item, and is doubled along one axis after another: first the row, up to
/// `GOOD_ROW`, then the height, and then the depth. If the grid is too flat to fill the group that
/// way, the row grows further. An axis stops growing once it covers the grid or reaches a limit.
fn good_work_group(global: [usize; 3], kernel: &Signature, device: &DeviceInfo) -> [usize; 3] {
    let group_limit = kernel.work_group_limit.min(GOOD_GROUP);
    let mut local = [1; 3];
    for (axis, target) in [(0, GOOD_ROW), (1, GOOD_GROUP), (2, GOOD_GROUP), (0, GOOD_GROUP)] {
        let device_limit = device.max_work_item_sizes.get(axis).copied().unwrap_or(1);
        let axis_limit = target.min(device_limit);
        while local[axis] < global[axis]
            && 2 * local[axis] <= axis_limit
            && 2 * local.iter().product::<usize>() <= group_limit
        {
            local[axis] *= 2;
        }
    }
    local
}

/// Fails unless a work-group of the size `local` suits the grid, the kernel and the device.
///
/// A group that is too large is `Unsupported`, because another device may run it. Any other mistake
/// is `Invalid`.
fn check_work_group(
    local: [usize; 3],
    global: [usize; 3],
    kernel: &Signature,
    device: &DeviceInfo,
) -> Result<()> {
    if let Some(required) = kernel.required_work_group
        && required != local
    {
        let message = format!("work-group size {local:?} is not the {required:?} that it requires");
        return Err(Error::invalid(message));
    }

    // Some drivers run larger groups than the limit that they report for a kernel. So a group is
    // refused here only if it is over the device's limit too. Otherwise the driver decides.
    let limit = kernel.work_group_limit.max(device.max_work_group_size);
    let items = local.into_iter().fold(1, usize::saturating_mul);
    if items > limit {
        let message = format!("work-group size {items} is over this kernel's limit of {limit}");
        return Err(Error::new(ErrorKind::Unsupported, message));
    }

    for (axis, (local, global)) in local.into_iter().zip(global).enumerate() {
        if local == 0 || global % local != 0 {
            let message = format!(
                "work-group size {local} does not divide the grid's {global} in dimension {axis}"
            );
            let advice = "Round the grid up, and have the kernel skip the extra items.";
            return Err(Error::invalid(message).with_advice(advice));
        }
        if let Some(&limit) = device.max_work_item_sizes.get(axis)
            && local > limit
        {
            let message = format!(
                "work-group size {local} is over the device's limit of {limit} in dimension {axis}"
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
    }
    Ok(())
}
