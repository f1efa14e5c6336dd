//! Divides a launch of an awkward size into parts with good work-groups. It is plain arithmetic.
//!
//! The *grid* is all of a launch's work-items. A driver must choose a work-group size that divides
//! the grid. For a prime length that is one item, which leaves most of a GPU idle. So the *bulk* of
//! the grid is launched in work-groups of a good size, and the *rest* in a second launch at an
//! offset. Together the two parts cover each item once, in as many work-groups as a padded grid
//! would have.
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

/// A launch in two parts, which take the place of one in poor work-groups.
pub struct Split {
    /// The bulk of the grid, and then the rest.
    pub parts: [Part; 2],
    /// By what factor the split reduces the number of work-groups.
    pub gain: usize,
}

impl Part {
    /// Whether the launch clearly needs no split: the application has chosen its work-group, or it
    /// is too small to gain, or its size is round enough for the driver to find a good work-group.
    /// Every launch is tested with this, so it is quick.
    pub fn is_plainly_good(&self) -> bool {
        let items: usize = self.global.iter().product();
        let is_round =
            self.global[0].is_multiple_of(GOOD_ROW) && items.is_multiple_of(GOOD_GROUP / 2);
        self.local.is_some() || items < MANY_GROUPS || is_round
    }

    /// Chooses a good work-group for the launch, and splits the grid where that does not divide it.
    /// Returns `None` if the gain is not worth a second launch.
    ///
    /// A work-group may have at most `group_limit` items in all, and `axis_limits` along each axis.
    pub fn split(&self, group_limit: usize, axis_limits: &[usize]) -> Option<Split> {
        let group_size = group_limit.min(GOOD_GROUP);

        // The work-group spans each axis of the grid in full, for as long as it has room. The grid
        // is cut along the first axis that is too long for that. With no such axis, the whole grid
        // fits in one work-group.
        let mut local = [1; 3];
        for (axis, &axis_limit) in axis_limits.iter().enumerate().take(3) {
            let items_so_far: usize = local.iter().product();
            let room = axis_limit.min(group_size / items_so_far).max(1);
            local[axis] = room.min(self.global[axis]);
            if self.global[axis] > room {
                return self.cut(axis, local);
            }
        }
        None
    }

    /// Cuts the grid in two along `axis`: the bulk, which work-groups of the size `local` fill
    /// exactly, and the rest. Returns `None` if the driver would do well enough with the whole
    /// grid.
    fn cut(&self, axis: usize, local: [usize; 3]) -> Option<Split> {
        let extent = self.global[axis];
        let good_width = local[axis];

        // Without a split, a work-group's width along this axis must divide the grid. This is the
        // best that the driver could then choose.
        let drivers_width = (1..=good_width).rfind(|&width| extent.is_multiple_of(width))?;
        let drivers_group_size = local.iter().product::<usize>() / good_width * drivers_width;
        let items: usize = self.global.iter().product();

        // A split gains little if the driver's width is three quarters of the good one, or if there
        // are few work-groups anyway.
        let is_nearly_as_good = 4 * drivers_width >= 3 * good_width;
        if is_nearly_as_good || items / drivers_group_size < MANY_GROUPS {
            return None;
        }

        let left_over = extent % good_width;
        let mut bulk = Part { local: Some(local), ..*self };
        bulk.global[axis] -= left_over;

        let mut rest_local = local;
        rest_local[axis] = left_over;
        let mut rest = Part { local: Some(rest_local), ..*self };
        rest.global[axis] = left_over;
        rest.offset[axis] += bulk.global[axis];
        Some(Split { parts: [bulk, rest], gain: good_width / drivers_width })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn whole(global: [usize; 3]) -> Part {
        Part { global, offset: [0; 3], local: None }
    }

    fn is_split(global: [usize; 3]) -> bool {
        !whole(global).is_plainly_good() && whole(global).split(1024, &[1024, 1024, 64]).is_some()
    }

    #[test]
    fn only_large_grids_without_a_good_divisor_are_split() {
        for global in [[1 << 20, 1, 1], [1920, 1080, 1], [1_000_000, 1, 1], [1009, 1, 1]] {
            assert!(!is_split(global), "{global:?}");
        }
        for global in [[10_000_019, 1, 1], [4001, 3001, 1], [3, 100_003, 1], [4, 4, 100_003]] {
            assert!(is_split(global), "{global:?}");
        }
    }

    proptest! {
        #[test]
        fn the_parts_tile_the_grid_in_work_groups_that_the_device_takes(
            global in prop::array::uniform3(prop_oneof![1..20usize, 1..20_000usize]),
            offset in prop::array::uniform3(0..1000usize),
            group_limit in 0..2000usize,
            axis_limits in prop::array::uniform3(1..2000usize),
        ) {
            let launch = Part { offset, ..whole(global) };
            let Some(split) = launch.split(group_limit, &axis_limits) else {
                return Ok(());
            };
            for part in split.parts {
                let local = part.local.unwrap();
                prop_assert!(local.iter().product::<usize>() <= group_limit);
                for axis in 0..3 {
                    prop_assert!(part.global[axis] > 0 && part.global[axis] % local[axis] == 0);
                    prop_assert!(local[axis] <= axis_limits[axis]);
                }
            }
            let [mut joined, rest] = split.parts;
            let cut = (0..3).find(|&axis| joined.offset[axis] != rest.offset[axis]).unwrap();
            prop_assert_eq!(joined.offset[cut] + joined.global[cut], rest.offset[cut]);
            joined.global[cut] += rest.global[cut];
            prop_assert_eq!((joined.global, joined.offset), (global, offset));
            prop_assert!((0..3).all(|axis| axis == cut || rest.global[axis] == global[axis]));
        }
    }
}
