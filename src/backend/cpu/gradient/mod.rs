//! The backward kernels. No two tasks add to the same element, so the number of threads changes no result.

mod correlation;
mod norm;
mod sampling;
pub(super) mod weights;

use super::kernel::{Machine, Step};
use crate::op::gradient::Gradient;
use crate::op::samples::Samples;

pub(super) fn step(op: Gradient, inputs: &[&[usize]], machine: Machine) -> Step {
    match op {
        Gradient::Correlation { op, second } => correlation::step(op.geometry(inputs), second, machine),
        Gradient::ChannelNorm => norm::step(inputs[0], machine),
        Gradient::Image(sampler) => sampling::image(Samples::new(sampler, inputs), machine),
        Gradient::Positions(sampler) => sampling::positions(Samples::new(sampler, inputs), machine),
    }
}
