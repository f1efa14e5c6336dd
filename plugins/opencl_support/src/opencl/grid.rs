//! Divides a launch of an awkward size into parts with good work-groups. It is plain arithmetic.
//!
//! A driver must choose a work-group that divides the grid, which for a prime length is one item.
//! So most of the grid is launched in good work-groups, and the rest at an offset. Together the
//! parts cover each item once, in as many work-groups as a padded grid would have.

/// The size of a work-group that keeps every GPU's lanes busy.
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
    /// How many times as many work-groups the single launch has.
    pub gain: usize,
}

impl Part {
    /// Whether a driver is likely to do well with this launch unsplit. Every launch is tested with
    /// this, so it is quick.
    pub fn is_plainly_good(&self) -> bool {
        let items: usize = self.global.iter().product();
        let is_round =
            self.global[0].is_multiple_of(GOOD_ROW) && items.is_multiple_of(GOOD_GROUP / 2);
        self.local.is_some() || items < MANY_GROUPS || is_round
    }

    /// Splits the launch, if the gain is worth a second launch. A work-group may have `group_limit`
    /// items, and `axis_limits` in each dimension.
    pub fn split(&self, group_limit: usize, axis_limits: &[usize]) -> Option<Split> {
        let group_size = group_limit.min(GOOD_GROUP);

        // The work-group takes in whole axes while they fit. The first that does not is cut.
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

    /// Cuts off what work-groups of the size `local` leave over along `axis`. Returns `None` if the
    /// driver would do well enough with the whole launch.
    fn cut(&self, axis: usize, local: [usize; 3]) -> Option<Split> {
        let extent = self.global[axis];
        let step = local[axis];

        // The driver can do no better along this axis than the largest size that divides it.
        let divisor = (1..=step).rfind(|&size| extent.is_multiple_of(size))?;
        let drivers_group_size = local.iter().product::<usize>() / step * divisor;
        let items: usize = self.global.iter().product();

        let is_three_quarters_full = 4 * divisor >= 3 * step;
        if is_three_quarters_full || items / drivers_group_size < MANY_GROUPS {
            return None;
        }

        let left_over = extent % step;
        let mut bulk = Part { local: Some(local), ..*self };
        bulk.global[axis] -= left_over;

        let mut rest_local = local;
        rest_local[axis] = left_over;
        let mut rest = Part { local: Some(rest_local), ..*self };
        rest.global[axis] = left_over;
        rest.offset[axis] += bulk.global[axis];
        Some(Split { parts: [bulk, rest], gain: step / divisor })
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
