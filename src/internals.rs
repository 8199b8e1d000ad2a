//! What the command, the tests and the benchmarks need. Any release may change any of it.

use std::sync::Arc;

use crate::backend::cpu::Cpu;
use crate::device::ladder::Ladder;
use crate::{Device, Result};

pub use crate::dataset::{Dataset, Row, Score};
pub use crate::io::Checkpoint;
pub use crate::io::folder::is_frame_name;
pub use crate::io::temporary::abandon_files;
pub use crate::io::{Format, Outputs, PictureOutput, Product};
pub use crate::kernels::target::Target;
pub use crate::models::networks;
pub use crate::op::Op;
pub use crate::op::conv::Conv;
pub use crate::pair::{Request, open_pair};
pub use crate::parity::case::Case;
pub use crate::parity::random::{DeformLayer, Random};
pub use crate::parity::seeded::seeded;
pub use crate::parity::stored::{Stored, stored};
pub use crate::parity::{Outcome, Status, Subject};
pub use crate::sequence::{Sequence, SequenceOptions};
pub use crate::workload::Workload;

/// What `auto` would be if `subject` were the best GPU, and a function that loses that GPU as a driver
/// reset would. `None` for the CPU.
pub fn auto_with(subject: &Subject) -> Result<Option<(Device, impl Fn() + use<>)>> {
    let Some(gpu) = subject.reopen().transpose()?.map(Arc::new) else { return Ok(None) };
    let engine = gpu.clone();
    let ladder =
        Ladder::of(Arc::new(Cpu::open(None)?), vec![(subject.info().clone(), Box::new(|| Ok(engine as _)))]);
    Ok(Some((Device::on(ladder), move || gpu.lose())))
}
