//! Jobs through a folder of frames or a video: [`flow`] and [`warp`], which `docs/sequences.md` describes, and an ONNX `model`,
//! which `docs/run.md` does. The other files are what they share.

pub(crate) mod ahead;
mod colour;
mod flow;
mod folder;
#[cfg(feature = "onnx")]
mod model;
mod record;
mod resume;
mod settings;
mod sinks;
mod source;
mod warp;
mod window;

use std::fmt::Display;

use crate::base::error::{Error, ErrorKind};
pub use flow::{Cut, Sequence, SequenceOptions};
#[cfg(feature = "onnx")]
pub use model::{ModelOptions, ModelSequence, Started};
pub use settings::Method;
pub use source::is_sequence;
pub use warp::WarpSequence;
pub use window::Ends;

/// What a run has done.
#[derive(Default)]
pub struct Summary {
    /// The pairs or frames that it computed.
    pub computed: usize,
    /// Those that an earlier run had done.
    pub skipped: usize,
    /// The files in its folders that are results of other frames or settings.
    pub older: usize,
}

impl Summary {
    fn count(&mut self, is_computed: bool) {
        *if is_computed { &mut self.computed } else { &mut self.skipped } += 1;
    }
}

/// Says which of many pairs an error is about, unless the device is at fault.
pub(crate) fn blame_pair(from: &dyn Display, to: &dyn Display, error: Error) -> Error {
    match error.kind() {
        ErrorKind::InvalidInput => error.within(format_args!("from {from} to {to}")),
        _ => error,
    }
}
