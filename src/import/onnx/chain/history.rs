//! What earlier runs have shown of each node's sizes.
//!
//! No analysis of a file tells which sizes will really change, or along which axis. So a node is first planned for the exact
//! sizes that it gets, and for a rounded number of rows only once that number has been seen to change.

use std::collections::HashMap;

use parking_lot::Mutex;

/// Fewer rows would save little, and take more plans.
const FEWEST_ROWS: usize = 8;
/// After this many runs in a row that fill under a quarter of a plan's rows, a smaller one is worth making.
const PATIENCE: usize = 64;

/// By a node's first output.
#[derive(Default)]
pub(crate) struct History(Mutex<HashMap<String, Record>>);

#[derive(Default)]
struct Record {
    sizes: Option<(u64, Option<usize>)>,
    changes: Changes,
    /// The last shape that has the rows, and the axis along which it has changed.
    shape: Vec<usize>,
    axis: usize,
    /// In rising order.
    capacities: Vec<usize>,
    oversized: usize,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Changes {
    pub any: bool,
    pub rows: bool,
}

impl History {
    /// `sizes` is a hash of all that a node's plan depends on.
    pub(super) fn observe(&self, node: &str, sizes: u64, rows: Option<usize>) -> Changes {
        self.with(node, |record| {
            if let Some((old_sizes, old_rows)) = record.sizes.replace((sizes, rows)) {
                record.changes.any |= old_sizes != sizes;
                record.changes.rows |= old_rows != rows;
            }
            record.changes
        })
    }

    /// The axis along which a node's shape last changed, if only axes of length 1 come before it, and otherwise the first.
    pub(super) fn changing_axis(&self, node: &str, shape: &[usize]) -> usize {
        self.with(node, |record| {
            let old = std::mem::replace(&mut record.shape, shape.to_vec());
            record.axis = old.iter().zip(shape).position(|(old, new)| old != new).unwrap_or(record.axis);
            let is_first = record.axis < shape.len() && shape[..record.axis].iter().all(|&side| side == 1);
            if is_first { record.axis } else { 0 }
        })
    }

    /// The rows to plan for: the fewest that have been planned for and are enough, or else the next power of two.
    /// There is always a row to spare. Segments are cut by where padding is, so a count that left none would need other plans.
    pub(super) fn capacity(&self, node: &str, rows: usize) -> usize {
        let snug = rows.next_power_of_two().max(FEWEST_ROWS) + 1;
        self.with(node, |Record { capacities, oversized, .. }| {
            let at = capacities.partition_point(|&capacity| capacity <= rows);
            *oversized =
                if capacities.get(at).is_some_and(|&old| old > 2 * snug) { *oversized + 1 } else { 0 };
            if at == capacities.len() || *oversized > PATIENCE {
                capacities.insert(at, snug);
            }
            capacities[at]
        })
    }

    fn with<T>(&self, node: &str, work: impl FnOnce(&mut Record) -> T) -> T {
        work(self.0.lock().entry(node.into()).or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plan_is_made_for_a_new_maximum_or_after_a_long_lull() {
        let history = History::default();
        let capacities = [20, 3, 100, 33, 32, 128].map(|rows| history.capacity("node", rows));
        assert_eq!(capacities, [33, 33, 129, 129, 33, 129]);
        assert!((0..PATIENCE).all(|_| history.capacity("node", 2) == 33));
        assert_eq!(history.capacity("node", 2), 9);
    }
}
