//! Pointwise arithmetic, and the activations that other kernels fuse.

use super::kernel::{Kernel, Operand, Piece, Port};
use super::plain::{Elements, per_element};
use crate::backend::gpu::program::{Program, number_of, source};
use crate::base::dtype::Dtype;
use crate::op::function::{Fault, Function};
use crate::op::pointwise::{Pointwise, runs};

/// The members of `Activation` in `activation.wgsl`.
fn activation(function: Function) -> [u32; 2] {
    match function {
        Function::Identity => activation(Function::Leaky(1.0)),
        Function::Leaky(parameter)
        | Function::AtLeast(parameter)
        | Function::Swish(parameter)
        | Function::Capped(parameter) => [number_of(function), parameter.to_bits()],
        _ => [number_of(function), 1_f32.to_bits()],
    }
}

/// The uniforms of a store that applies one activation, and another after a residual if it adds one.
pub(super) fn store_scalars(first: Function, residual: Option<Function>) -> Vec<(&'static str, u32)> {
    let names = ["activation.kind", "activation.parameter", "after.kind", "after.parameter"];
    let values = [first, residual.unwrap_or(Function::Identity)].map(activation).concat();
    names.into_iter().zip(values).chain([("has_residual", residual.is_some().into())]).collect()
}

/// Adds what `activation.wgsl` needs for these.
pub(super) fn with_activations(program: Program, all: impl IntoIterator<Item = Function>) -> Program {
    let is_extended = all.into_iter().any(Function::is_extended_activation);
    if is_extended { program.with("EXTENDED", true) } else { program }
}

/// Adds what `integers.wgsl` needs.
pub(super) fn with_faults(program: Program, has_faults: bool) -> Program {
    program
        .with("FAULTS", has_faults)
        .with("OVERFLOW", Fault::Overflow as usize)
        .with("DIVISION_BY_ZERO", Fault::DivisionByZero as usize)
}

/// The second output, like the first.
pub(super) fn faults(piece: &Piece, size: [usize; 4], has_faults: bool) -> Option<Operand> {
    has_faults
        .then(|| Operand::new("faults", Port::Output(1), piece).planes(piece.channels.clone()).seen_as(size))
}

pub(crate) fn pointwise(op: Pointwise, inputs: &[&[usize]], output: &[usize]) -> Box<dyn Kernel> {
    let (function, scale, shift) = match op.function {
        Function::Affine(scale, shift) => (op.function, scale, shift),
        Function::Subtract => (Function::Add, -1.0, 0.0),
        // Adding 0 would take the sign off -0.
        other => (other, 1.0, -0.0),
    };
    let [kind, parameter] = activation(op.activation);
    let scalars = vec![
        ("activation.kind", kind),
        ("activation.parameter", parameter),
        ("kind", number_of(function)),
        ("scale", f32::to_bits(scale)),
        ("shift", f32::to_bits(shift)),
    ];
    let program = |elements: Elements| match function.is_polynomial() {
        true => elements.program(source!("polynomial", "elements", "activation", "pointwise")),
        false => elements
            .program(source!("function", "elements", "exact", "elementary", "activation", "pointwise"))
            .with("KIND", number_of(function) as usize),
    };
    let program = |elements| with_activations(program(elements), [op.activation]);
    broadcasting(program, (inputs, output), scalars, false)
}

/// `dtype` is the first input's.
pub(super) fn typed(
    function: Function,
    dtype: Dtype,
    shapes: (&[&[usize]], &[usize]),
    has_faults: bool,
) -> Box<dyn Kernel> {
    let scalars = vec![
        ("kind", number_of(function)),
        ("takes_floats", (dtype == Dtype::F32).into()),
        ("gives_floats", (function == Function::Cast(Dtype::F32)).into()),
        ("gives_booleans", (function == Function::Cast(Dtype::Bool)).into()),
    ];
    let program = |elements: Elements| {
        with_faults(elements.program(source!("typed_pointwise", "elements", "integers")), has_faults)
    };
    broadcasting(program, shapes, scalars, has_faults)
}

/// Each pixel of the operands' [`runs`] is a row, so that a plane of any length can be split anywhere.
fn broadcasting(
    program: impl FnOnce(Elements) -> Program,
    (inputs, output): (&[&[usize]], &[usize]),
    mut scalars: Vec<(&'static str, u32)>,
    has_faults: bool,
) -> Box<dyn Kernel> {
    let sizes: Vec<_> = runs(inputs, output)
        .expect("the node was checked")
        .into_iter()
        .map(|[n, c, pixels]| [n, c, pixels, 1])
        .collect();
    let (size, ports) = (sizes[inputs.len()], [0, 1, 2].map(|index| index.min(inputs.len() - 1)));
    scalars.extend(
        ["first_batched", "second_batched", "third_batched"]
            .into_iter()
            .zip(ports.map(|port| (sizes[port][0] > 1).into())),
    );
    // The loops are a remainder's long division, and a power's products.
    per_element(program, size, scalars, 36, move |piece| {
        let input = |(name, port): (_, usize)| Operand::input(name, port, piece).seen_as(sizes[port]);
        ["first", "second", "third"]
            .into_iter()
            .zip(ports)
            .map(input)
            .chain(faults(piece, size, has_faults))
            .collect()
    })
}
