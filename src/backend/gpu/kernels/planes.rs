//! The kernels that treat each channel apart: resizing, pooling and moments.

use super::kernel::{ALL, Kernel, Launch, Operand, Piece, Port, THREADS, times};
use super::plain::{Elements, per_element, plain};
use crate::backend::gpu::program::{Program, source};
use crate::base::tensor::nchw;
use crate::op::resize::Resize;

pub(crate) fn resize(op: Resize, input: &[usize], output: &[usize]) -> Box<dyn Kernel> {
    let [y, x] = op.maps([input[2], input[3]]);
    let names =
        ["y.step", "y.ahead", "y.behind", "y.unit", "x.step", "x.ahead", "x.behind", "x.unit", "blends"];
    let values = [y.step, y.ahead, y.behind, y.unit, x.step, x.ahead, x.behind, x.unit, op.blends().into()];
    let scalars = names.into_iter().zip(values.map(|value| value as u32)).collect();
    per_element(
        |elements| elements.program(source!("resize", "elements")),
        output,
        scalars,
        0,
        move |piece| {
            vec![
                Operand::input("src", 0, piece)
                    .rows(y.locate(piece.rows.start).0..y.locate(piece.rows.end - 1).0 + 2),
            ]
        },
    )
}

pub(crate) fn mean_pool(side: usize, output: &[usize]) -> Box<dyn Kernel> {
    let program = |elements: Elements| elements.program(source!("mean_pool", "elements"));
    per_element(program, output, vec![("side", side as u32)], side * side + 1, move |piece| {
        vec![Operand::input("src", 0, piece).rows(times(&piece.rows, side))]
    })
}

pub(crate) fn moments(epsilon: f32, input: &[usize]) -> Vec<Box<dyn Kernel>> {
    let [n, c, height, width] = nchw(input);
    let kernel = |threads: usize| {
        let launch = move |piece: &Piece| {
            let operands = [
                Operand::input("src", 0, piece),
                Operand::dst(piece),
                Operand::new("inverse", Port::Output(1), piece),
            ];
            Launch {
                operands: operands.map(|operand| operand.planes(piece.channels.clone()).rows(ALL)).to_vec(),
                scalars: Vec::new(),
                workgroups: piece.batch.len() * piece.channels.len(),
                loops: 2 * (height * width / threads + 16),
            }
        };
        let program = Program::new(source!("moments"), threads).with("EPSILON", epsilon);
        plain(program, [n, c, 1, 1], launch)
    };
    // A whole plane falls to one workgroup, so take the largest that the device has and the plane can keep busy.
    let sizes =
        [8 * THREADS, 2 * THREADS, THREADS].into_iter().filter(|threads| 4 * threads <= height * width);
    sizes.chain([THREADS / 2]).map(kernel).collect()
}
