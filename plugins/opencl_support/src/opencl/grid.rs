//! Finds good work-groups for a launch of an awkward size. It is plain arithmetic.
//!
//! The *grid* is all of a launch's work-items. A driver must choose a work-group size that divides
//! the grid, and NVIDIA's looks along the first axis only. For a prime length, or for a single
//! column, it chooses one item, which leaves most of a GPU idle.
//!
//! Such a launch is *regrouped*. If a good work-group divides the grid, the launch only has to name
//! it. Otherwise the launch is *split*: the *bulk* of the grid runs in good work-groups, and the
//! *rest* in a second launch at an offset. Either way, each item is covered once.
//!
//! As in OpenCL, `global` is the size of the grid, and `local` that of a work-group.

/// A work-group of this many items keeps any GPU busy.
const GOOD_GROUP: usize = 256;
/// With fewer work-groups than this, a second launch costs more than it can gain.
const MANY_GROUPS: usize = 4096;
/// A row of this many neighbours reads memory at full speed.
const GOOD_ROW: usize = 16;

/// One launch as the driver gets it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Part {
    pub global: [usize; 3],
    pub offset: [usize; 3],
    /// `None` leaves the work-group to the driver.
    pub local: Option<[usize; 3]>,
}

/// The one or two launches that take the place of one in poor work-groups.
pub struct Regrouped {
    pub bulk: Part,
    /// `None` if the bulk is the whole grid.
    pub rest: Option<Part>,
    /// By what factor this reduces the number of work-groups.
    pub gain: usize,
}

/// How large a work-group may be.
#[derive(Clone, Copy)]
struct Limits<'a> {
    items: usize,
    axes: &'a [usize],
}

impl Limits<'_> {
    /// How far a work-group can reach along `axis`, if the earlier axes give it `items_so_far`.
    fn room(self, axis: usize, items_so_far: usize) -> usize {
        let axis_limit = self.axes.get(axis).copied().unwrap_or(1);
        axis_limit.min(self.items / items_so_far).max(1)
    }
}

impl Part {
    /// Whether the launch clearly needs no regrouping: the application has chosen its work-group,
    /// or it is too small to gain, or its rows are round enough for any driver to find a good
    /// work-group. Every launch is tested with this, so it is quick.
    pub fn is_plainly_good(&self) -> bool {
        let is_round = self.global[0].is_multiple_of(GOOD_GROUP / 2);
        self.local.is_some() || count_items(self.global) < MANY_GROUPS || is_round
    }

    /// Chooses a good work-group for the launch, and splits the grid where that does not divide it.
    /// Returns `None` if the driver would do well enough by itself.
    ///
    /// A work-group may have at most `group_limit` items in all, and `axis_limits` along each axis.
    pub fn regroup(&self, group_limit: usize, axis_limits: &[usize]) -> Option<Regrouped> {
        let limits = Limits { items: group_limit.min(GOOD_GROUP), axes: axis_limits };
        let fullest = self.fullest_group(limits);
        // A work-group is good if it has three quarters as many items as the fullest.
        let is_good = |items: usize| 4 * items >= 3 * count_items(fullest);

        let drivers_items = largest_divisor(self.global[0], limits.room(0, 1));
        if is_good(drivers_items) || count_items(self.global) / drivers_items < MANY_GROUPS {
            return None;
        }

        // A second launch takes several microseconds, so a group that divides the grid comes first.
        let dividing = self.dividing_groups(limits).find(|&local| is_good(count_items(local)));
        let local = dividing.unwrap_or(fullest);
        let (bulk, rest) = self.split(local);
        Some(Regrouped { bulk, rest, gain: count_items(local) / drivers_items })
    }

    /// The work-group that spans each axis of the grid in full, for as long as it has room. It ends
    /// at the first axis that is too long for that, so it divides the grid along all the others.
    fn fullest_group(&self, limits: Limits<'_>) -> [usize; 3] {
        let mut local = [1; 3];
        for axis in 0..3 {
            let room = limits.room(axis, count_items(local));
            local[axis] = room.min(self.global[axis]);
            if self.global[axis] > room {
                break;
            }
        }
        local
    }

    /// Work-groups that divide the grid: one for each good width of row, the widest first.
    fn dividing_groups(&self, limits: Limits<'_>) -> impl Iterator<Item = [usize; 3]> {
        let [columns, rows, layers] = self.global;
        let widths = (GOOD_ROW.min(columns)..=limits.room(0, 1)).rev();
        widths.filter(move |&width| columns.is_multiple_of(width)).map(move |width| {
            let height = largest_divisor(rows, limits.room(1, width));
            let depth = largest_divisor(layers, limits.room(2, width * height));
            [width, height, depth]
        })
    }

    /// Cuts the grid into the bulk, which work-groups of the size `local` fill exactly, and any
    /// rest. `local` must divide the grid along all axes but one.
    fn split(&self, local: [usize; 3]) -> (Part, Option<Part>) {
        let mut bulk = Part { local: Some(local), ..*self };
        let is_uneven = |&axis: &usize| !self.global[axis].is_multiple_of(local[axis]);
        let Some(axis) = (0..3).find(is_uneven) else { return (bulk, None) };

        let left_over = self.global[axis] % local[axis];
        bulk.global[axis] -= left_over;

        let mut rest_local = local;
        rest_local[axis] = left_over;
        let mut rest = Part { local: Some(rest_local), ..*self };
        rest.global[axis] = left_over;
        rest.offset[axis] += bulk.global[axis];
        (bulk, Some(rest))
    }
}

/// How many items a grid or a work-group of this size has.
fn count_items(size: [usize; 3]) -> usize {
    size.iter().product()
}

/// The largest number up to `limit` that divides `number`.
fn largest_divisor(number: usize, limit: usize) -> usize {
    (1..=limit.min(number)).rfind(|&divisor| number.is_multiple_of(divisor)).unwrap_or(1)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn whole(global: [usize; 3]) -> Part {
        Part { global, offset: [0; 3], local: None }
    }

    /// The work-group of each launch that is named for a typical GPU.
    fn named_groups(global: [usize; 3]) -> Vec<[usize; 3]> {
        let launch = whole(global);
        if launch.is_plainly_good() {
            return Vec::new();
        }
        let Some(regrouped) = launch.regroup(1024, &[1024, 1024, 64]) else { return Vec::new() };
        [regrouped.bulk].into_iter().chain(regrouped.rest).filter_map(|part| part.local).collect()
    }

    #[test]
    fn small_grids_and_rows_with_a_good_divisor_are_left_to_the_driver() {
        for global in [[1 << 20, 1, 1], [1920, 1080, 1], [1_000_000, 1, 1], [1009, 1, 1]] {
            assert!(named_groups(global).is_empty(), "{global:?}");
        }
    }

    #[test]
    fn a_good_work_group_of_several_rows_is_named_and_needs_no_second_launch() {
        assert_eq!(named_groups([1, 1_000_000, 1]), [[1, 250, 1]]);
        assert_eq!(named_groups([16, 1_000_000, 1]), [[16, 16, 1]]);
        assert_eq!(named_groups([2144, 2048, 1]), [[32, 8, 1]]);
        assert_eq!(named_groups([2491, 1116, 1]), [[53, 4, 1]]);
        assert_eq!(named_groups([64, 1, 100_000]), [[64, 1, 4]]);
    }

    #[test]
    fn a_large_grid_that_no_good_work_group_divides_is_split() {
        // The last has a large divisor, but only in rows of two, which read memory slowly.
        for global in [[10_000_019, 1, 1], [3, 100_003, 1], [4, 4, 100_003], [1502, 1024, 1]] {
            assert_eq!(named_groups(global).len(), 2, "{global:?}");
        }
    }

    proptest! {
        #[test]
        fn the_parts_tile_the_grid_in_work_groups_that_the_device_takes(
            global in prop::array::uniform3(prop_oneof![1..20usize, 1..20_000usize]),
            offset in prop::array::uniform3(0..1000usize),
            group_limit in 0..2000usize,
            axis_limits in prop::array::uniform3(prop_oneof![1..20usize, 1..2000usize]),
        ) {
            let launch = Part { offset, ..whole(global) };
            let Some(Regrouped { bulk, rest, .. }) = launch.regroup(group_limit, &axis_limits) else {
                return Ok(());
            };
            for part in [bulk].into_iter().chain(rest) {
                let local = part.local.unwrap();
                prop_assert!(count_items(local) <= group_limit);
                for axis in 0..3 {
                    prop_assert!(part.global[axis] > 0 && part.global[axis] % local[axis] == 0);
                    prop_assert!(local[axis] <= axis_limits[axis]);
                }
            }

            let mut joined = bulk;
            if let Some(rest) = rest {
                let cut = (0..3).find(|&axis| bulk.offset[axis] != rest.offset[axis]).unwrap();
                prop_assert_eq!(bulk.offset[cut] + bulk.global[cut], rest.offset[cut]);
                prop_assert!((0..3).all(|axis| axis == cut || rest.global[axis] == global[axis]));
                joined.global[cut] += rest.global[cut];
            }
            prop_assert_eq!((joined.global, joined.offset), (global, offset));
        }
    }
}
