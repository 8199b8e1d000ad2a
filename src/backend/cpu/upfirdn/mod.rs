//! StyleGAN2's resampling filter.

mod phases;
mod wide;

use super::kernel::{Machine, Step};
use crate::op::upfirdn::Upfirdn2d;

pub(super) fn step(op: Upfirdn2d, inputs: &[&[usize]], output: &[usize], machine: Machine) -> Step {
    wide::step(op, inputs, output, machine).unwrap_or_else(|| phases::step(op, inputs, output, machine))
}
