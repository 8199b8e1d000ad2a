//! The kernels that treat each channel apart: tables of taps, and moments.

use super::kernel::{ALL, Kernel, Launch, Operand, Piece, Port, THREADS};
use super::plain::{Plain, per_element};
use crate::backend::gpu::program::{Program, source};
use crate::backend::gpu::target::Target;
use crate::base::tensor::nchw;
use crate::op::taps::Taps;

pub(crate) fn taps(op: Taps, inputs: &[&[usize]], output: &[usize]) -> Box<dyn Kernel> {
    let [rows, columns] = [inputs[1], inputs[2]].map(|table| [1, 1, table[0], 2 * table[1]]);
    per_element(
        |elements| elements.program(source!("taps", "elements")),
        nchw(output),
        vec![("takes_max", op.max.into()), ("fill", op.fill.to_bits())],
        (inputs[1][1] + 1) * (inputs[2][1] + 2),
        move |piece| {
            vec![
                Operand::input("src", 0, piece).rows(ALL),
                Operand::input("rows", 1, piece).seen_as(rows),
                Operand::input("columns", 2, piece).seen_as(columns).rows(ALL),
            ]
        },
    )
}

pub(crate) fn moments(epsilon: f32, input: &[usize], target: &Target) -> Vec<Box<dyn Kernel>> {
    let (n, c, pixels) = (input[0], input[1], input[2..].iter().product::<usize>());
    let kernel = |(by_subgroups, threads): (bool, usize)| {
        let launch = move |piece: &Piece| {
            let operands = [
                Operand::input("src", 0, piece).seen_as([n, c, 1, pixels]),
                Operand::dst(piece).seen_as([n, c, 1, 1]),
                Operand::new("inverse", Port::Output(1), piece).seen_as([n, c, 1, 1]),
            ];
            Launch {
                operands: operands.map(|operand| operand.planes(piece.channels.clone()).rows(ALL)).to_vec(),
                scalars: Vec::new(),
                workgroups: piece.batch.len() * piece.channels.len(),
                loops: 2 * (pixels / threads + threads / 4 + 16),
            }
        };
        let program = Program::new(source!("moments"), threads)
            .with("EPSILON", epsilon)
            .with("SUBGROUPS", by_subgroups)
            .with("HALVINGS", !by_subgroups);
        let variant = if by_subgroups { "subgroups" } else { "direct" };
        Box::new(Plain { variant, program, domain: [n, c, 1, 1], layouts: Vec::new(), launch }) as _
    };
    // A whole plane falls to one workgroup, so take the largest that the device has and the plane can keep busy.
    let sizes = [8 * THREADS, 2 * THREADS, THREADS].into_iter().filter(|threads| 4 * threads <= pixels);
    let ways = [true, false].into_iter().skip(usize::from(!target.features.subgroups));
    ways.flat_map(|way| sizes.clone().chain([THREADS / 2]).map(move |threads| (way, threads)))
        .map(kernel)
        .collect()
}
