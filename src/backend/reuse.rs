//! Whether a run continues a video, so that it can skip the layers that [`graph::reuse`](crate::graph::Graph::is_reused) names.

use crate::io::digest::Digest;

/// What tells a run's two frames from any others. It is empty for a run that is to neither use nor leave features.
#[derive(Clone, Copy, Default)]
pub(super) struct Frames(Option<[Digest; 2]>);

impl Frames {
    pub fn of(inputs: &[&[u32]]) -> Self {
        let &[first, second] = inputs else { return Self::default() };
        Self(Some([first, second].map(|words| Digest::of(bytemuck::cast_slice(words)))))
    }

    /// `last` are those of the last run in the same memory, if that succeeded.
    pub fn follow(self, last: Self) -> bool {
        matches!((last.0, self.0), (Some([_, second]), Some([first, _])) if first == second)
    }
}
