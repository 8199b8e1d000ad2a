//! Pointwise arithmetic, and the activations that other kernels fuse.

use super::kernel::{Kernel, Operand};
use super::plain::per_element;
use crate::backend::gpu::program::source;
use crate::op::pointwise::{Activation, Function, Pointwise};

/// The members of `Activation` in `activation.wgsl`.
pub(crate) fn activation(activation: Activation) -> [u32; 2] {
    let (kind, parameter) = match activation {
        Activation::None => (0, 1.0),
        Activation::Leaky(slope) => (0, slope),
        Activation::Sigmoid => (1, 0.0),
        Activation::Tanh => (2, 0.0),
        Activation::AtLeast(threshold) => (3, threshold),
    };
    [kind, f32::to_bits(parameter)]
}

pub(crate) fn pointwise(op: Pointwise, inputs: &[&[usize]], output: &[usize]) -> Box<dyn Kernel> {
    let (formula, scale, shift) = match op.function {
        // Adding 0 would take the sign off -0.
        Function::Copy | Function::Formula(_) => (0, 1.0, -0.0),
        Function::Affine(scale, shift) => (0, scale, shift),
        Function::Add => (1, 1.0, 0.0),
        Function::Subtract => (1, -1.0, 0.0),
        Function::Multiply => (2, 0.0, 0.0),
        Function::MultiplyAdd => (3, 0.0, 0.0),
        Function::Normalise => (4, 0.0, 0.0),
        Function::Mix => (5, 0.0, 0.0),
    };
    let ([kind, parameter], ports) =
        (activation(op.activation), [0, 1, 2].map(|index| index.min(inputs.len() - 1)));
    let scalars = vec![
        ("activation.kind", kind),
        ("activation.parameter", parameter),
        ("formula", formula),
        ("scale", f32::to_bits(scale)),
        ("shift", f32::to_bits(shift)),
        ("first_batched", (inputs[0][0] > 1).into()),
        ("second_batched", (inputs[ports[1]][0] > 1).into()),
        ("third_batched", (inputs[ports[2]][0] > 1).into()),
    ];
    per_element(
        |elements| match op.function {
            Function::Formula(formula) => elements
                .program(source!("formula", "elements", "exact", "elementary", "activation", "pointwise"))
                .with("FORMULA", formula as usize),
            _ => elements.program(source!("pointwise", "elements", "activation", "pointwise")),
        },
        output,
        scalars,
        // A remainder's long division.
        36,
        move |piece| {
            ["first", "second", "third"]
                .into_iter()
                .zip(ports)
                .map(|(name, port)| Operand::input(name, port, piece))
                .collect()
        },
    )
}
