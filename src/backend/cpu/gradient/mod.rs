//! The backward kernels. No two tasks add to the same element, so the number of threads changes no result.

mod correlation;
mod norm;
mod pictures;
mod sampling;
pub(super) mod weights;

use super::attention::{self, Pass};
use super::kernel::{Machine, Step};
use crate::op::gradient::{Gradient, Sampler};
use crate::op::samples::Samples;

pub(super) fn step(op: Gradient, inputs: &[&[usize]], machine: Machine) -> Step {
    match op {
        Gradient::Correlation { op, second } => correlation::step(op.geometry(inputs), second, machine),
        Gradient::ChannelNorm => norm::step(inputs[0], machine),
        Gradient::Image(Sampler::Attention) => attention::step(Pass::Value, inputs, machine),
        Gradient::Positions(Sampler::Attention) => attention::step(Pass::Positions, inputs, machine),
        Gradient::Image(sampler) | Gradient::Positions(sampler) => {
            let (samples, of_image) = (Samples::new(sampler, inputs), matches!(op, Gradient::Image(_)));
            let general = if of_image { sampling::image } else { sampling::positions };
            pictures::step(samples, of_image, machine).unwrap_or_else(|| general(samples, machine))
        }
    }
}
