//! Fetches the pixels that a task will store, and their residuals, while it multiplies. A large map is in no near cache, and the
//! last stage has no work to hide the wait behind.

use std::ops::Range;

use super::Segment;
use crate::backend::cpu::kernel::{Task, run_of};
use crate::backend::cpu::vector::{LINE, prefetch};
use crate::op::winograd::Winograd;

/// The rows of both tensors under a few segments. Any further ones are not fetched.
const MOST_RUNS: usize = 48;

/// Runs of memory, as their starts and their cache lines.
pub(super) struct Upcoming {
    runs: [(*const f32, usize); MOST_RUNS],
    left: Range<usize>,
    /// The lines of each fetch.
    share: usize,
}

impl Upcoming {
    pub const NOTHING: Self = Self { runs: [(std::ptr::null(), 0); MOST_RUNS], left: 0..0, share: 0 };

    /// In so many fetches, for an image whose channels are last and in one group.
    pub fn stores(
        Winograd { gemm, y, x }: &Winograd,
        task: &Task<'_>,
        segments: impl Iterator<Item = Segment>,
        fetches: usize,
    ) -> Self {
        let mut upcoming = Self::NOTHING;
        let residual = gemm.op.residual.map(|_| task.inputs[3].as_ptr());
        for Segment { n, row, columns, .. } in segments {
            let [left, right] = [columns.start, columns.end].map(|tile| (tile * x.outputs()).min(gemm.x.out));
            for row in run_of(row, y.outputs(), gemm.y.out) {
                let at = ((n * gemm.y.out + row) * gemm.x.out + left) * gemm.group_outputs;
                for base in residual.into_iter().chain([task.outputs[0].pointer(0..0).cast_const()]) {
                    upcoming.push(base.wrapping_add(at), (right - left) * gemm.group_outputs);
                }
            }
        }
        upcoming.share = upcoming.runs.iter().map(|(_, lines)| lines).sum::<usize>().div_ceil(fetches.max(1));
        upcoming
    }

    fn push(&mut self, start: *const f32, words: usize) {
        if let Some(run) = self.runs.get_mut(self.left.end) {
            *run = (start, words.div_ceil(LINE));
            self.left.end += 1;
        }
    }

    #[inline(always)]
    pub fn fetch(&mut self) {
        let mut share = self.share;
        while share > 0 && !self.left.is_empty() {
            let (start, lines) = &mut self.runs[self.left.start];
            let count = share.min(*lines);
            (0..count).for_each(|line| prefetch(*start, line * LINE));
            (*start, *lines, share) = (start.wrapping_add(count * LINE), *lines - count, share - count);
            self.left.start += usize::from(*lines == 0);
        }
    }
}
