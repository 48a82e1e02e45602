//! Gives scratch values buffers, so that values whose lives do not overlap share one.
//!
//! A value has a buffer to itself while it lives, since WebGPU refuses a dispatch that reads one range of a buffer and
//! writes another.

use std::cmp::Reverse;

use crate::base::sort::SharedSort;

#[derive(Debug, Default)]
pub struct Assignment {
    /// For each value its slot, or `None` if no launch binds it.
    pub slot_of: Vec<Option<usize>>,
    pub slot_bytes: Vec<u64>,
}

/// `uses` lists the values that each launch binds.
pub fn assign(value_bytes: &[u64], uses: &[Vec<usize>]) -> Assignment {
    let mut last_use = vec![0; value_bytes.len()];
    for (launch, values) in uses.iter().enumerate() {
        values.iter().for_each(|&value| last_use[value] = launch);
    }
    let mut assignment = Assignment { slot_of: vec![None; value_bytes.len()], slot_bytes: Vec::new() };
    let mut busy_until: Vec<usize> = Vec::new();
    for (launch, values) in uses.iter().enumerate() {
        for &value in values {
            if assignment.slot_of[value].is_some() {
                continue;
            }
            let (bytes, sizes) = (value_bytes[value], &mut assignment.slot_bytes);
            // The tightest free slot that fits, or else the one that has to grow least.
            let free = (0..sizes.len()).filter(|&slot| busy_until[slot] < launch);
            let slot =
                free.min_by_key(|&slot| (sizes[slot] < bytes, sizes[slot].abs_diff(bytes))).unwrap_or_else(|| {
                    sizes.push(0);
                    busy_until.push(0);
                    sizes.len() - 1
                });
            sizes[slot] = sizes[slot].max(bytes);
            busy_until[slot] = last_use[value];
            assignment.slot_of[value] = Some(slot);
        }
    }
    assignment
}

/// Which buffer of a `pool`, given by their sizes, each of a plan's `slots` takes: the tightest, largest slots first.
/// `None` needs a new one.
pub fn share(pool: &[u64], slots: &[u64]) -> Vec<Option<usize>> {
    let (mut order, mut taken): (Vec<_>, _) = ((0..slots.len()).collect(), vec![None; slots.len()]);
    order.order_by_key(|&slot| Reverse(slots[slot]));
    for slot in order {
        let free = (0..pool.len()).filter(|&at| pool[at] >= slots[slot] && !taken.contains(&Some(at)));
        taken[slot] = free.min_by_key(|&at| pool[at]);
    }
    taken
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chain_needs_two_slots() {
        let uses: Vec<_> = (0..9).map(|value| vec![value, value + 1]).collect();
        assert_eq!(assign(&[64; 10], &uses).slot_bytes, [64, 64]);
    }

    #[test]
    fn values_that_live_together_never_share() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let bytes: Vec<u64> = (0..20).map(|_| random.u64(1..1000)).collect();
            let uses: Vec<Vec<usize>> = (0..15).map(|_| (0..3).map(|_| random.usize(..20)).collect()).collect();
            let Assignment { slot_of, slot_bytes } = assign(&bytes, &uses);
            for now in 0..uses.len() {
                let used_in = |launches: &[Vec<usize>], value| launches.iter().any(|values| values.contains(&value));
                let living = (0..20).filter(|&value| used_in(&uses[..=now], value) && used_in(&uses[now..], value));
                let mut taken = std::collections::HashSet::new();
                for value in living {
                    let slot = slot_of[value].unwrap();
                    assert!(taken.insert(slot) && slot_bytes[slot] >= bytes[value]);
                }
            }
        }
    }
}
