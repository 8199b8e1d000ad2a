//! How a run is cut into submissions: short enough for the system's watchdog and for cancelling, and otherwise few.

use std::ops::Range;
use std::time::Duration;

use parking_lot::Mutex;

use super::recording::{Recording, Step};
use super::target::Target;

/// What a submission should take, once a run has been timed.
const SECONDS: f64 = 1.0 / 30.0;
/// Nodes differ in their speed, so a timed submission has at most this many times the work of an untimed one.
const MOST_GROWTH: f64 = 10.0;
/// Copies end a compute pass. On Metal, wgpu makes three command buffers of both, and gives up at 4096 unsubmitted ones.
const PASSES: usize = 128;

pub(crate) struct Pace {
    /// Each step's work, and whether it ends a compute pass.
    steps: Vec<(f64, bool)>,
    /// The work that the slowest device of its kind can be given at once.
    safe_work: f64,
    /// That of the last run, as a multiple of the slowest device's.
    speed: Mutex<f64>,
}

impl Pace {
    pub fn new(recording: &Recording, target: &Target) -> Self {
        let step = |index: usize| match &recording.steps[index..] {
            [(_, Step::Dispatch(dispatch)), rest @ ..] => {
                (dispatch.work, matches!(rest, [(_, Step::Copy { .. }), ..]))
            }
            _ => (0.0, false),
        };
        Self {
            steps: (0..recording.steps.len()).map(step).collect(),
            safe_work: target.work_cap,
            speed: Mutex::new(1.0),
        }
    }

    /// Sizes later submissions by how long a whole run has taken.
    pub fn observe(&self, run: Duration) {
        let work: f64 = self.steps.iter().map(|(work, _)| work).sum();
        *self.speed.lock() =
            (work * SECONDS / run.as_secs_f64().max(1e-6) / self.safe_work).clamp(1.0, MOST_GROWTH);
    }

    /// The steps of each, from `first` on.
    pub fn submissions(&self, first: usize) -> Vec<Range<usize>> {
        let most = self.safe_work * *self.speed.lock();
        let (mut submissions, mut start, mut work, mut passes) = (Vec::new(), first, 0.0, 0);
        for (index, &(own, ends_pass)) in self.steps.iter().enumerate().skip(first) {
            work += own;
            passes += usize::from(ends_pass);
            if work > most || passes > PASSES {
                submissions.push(start..index);
                (start, work, passes) = (index, own, 0);
            }
        }
        submissions.push(start..self.steps.len());
        submissions
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn submissions_follow_the_last_run_within_limits() {
        let pace = Pace { steps: vec![(1.0, false); 600], safe_work: 10.0, speed: Mutex::new(1.0) };
        assert_eq!(pace.submissions(0).len(), 60);
        for (milliseconds, submissions) in [(499, 15), (0, 6), (60_000, 60)] {
            pace.observe(Duration::from_millis(milliseconds));
            assert_eq!(pace.submissions(0).len(), submissions);
            assert!(pace.submissions(0).into_iter().flatten().eq(0..600));
        }
    }
}
