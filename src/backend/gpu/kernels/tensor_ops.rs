//! The kernels of the tensor operators.

use super::kernel::{ALL, Kernel, Launch, Operand, Piece, THREADS};
use super::plain::{Elements, Plain, per_element, plain};
use crate::backend::gpu::program::{Program, source};
use crate::backend::gpu::target::Target;
use crate::base::tensor::nchw;
use crate::op::tensor_ops::{AXES, Reduction, Strided, TensorOp};

pub(crate) fn kernels(
    op: TensorOp,
    inputs: &[&[usize]],
    output: &[usize],
    target: &Target,
) -> Vec<Box<dyn Kernel>> {
    vec![match op {
        TensorOp::Strided(walk) => strided(walk, inputs[0][3], output),
        TensorOp::Taps { max, fill } => per_element(
            |elements| elements.program(source!("taps", "elements", "tensor_ops")),
            output,
            vec![("takes_max", max.into()), ("fill", fill.to_bits())],
            (inputs[1][3] / 2 + 1) * (inputs[2][3] / 2 + 2),
            |piece| {
                vec![whole("src", 0, piece), Operand::input("rows", 1, piece), whole("columns", 2, piece)]
            },
        ),
        TensorOp::Gather => per_element(
            |elements| elements.program(source!("gather", "elements", "tensor_ops")),
            output,
            Vec::new(),
            0,
            |piece| vec![whole("src", 0, piece), Operand::input("indices", 1, piece)],
        ),
        // One invocation takes a whole column, which must end well before the watchdog.
        TensorOp::Scatter(_) if inputs[0][2] + inputs[1][2] > 1 << 18 => return Vec::new(),
        TensorOp::Scatter(reduction) => scatter(reduction, inputs),
        TensorOp::Reduce(reduction) => reduce(reduction, inputs[0]),
        TensorOp::MatMul => {
            let order = if target.software { [false, true] } else { [true, false] };
            return order.map(|staged| matmul(staged, inputs, output)).into();
        }
    }]
}

/// All rows of the piece's planes.
fn whole(name: &'static str, index: usize, piece: &Piece) -> Operand {
    Operand::input(name, index, piece).planes(piece.channels.clone()).rows(ALL)
}

fn strided(walk: Strided, input_width: usize, output: &[usize]) -> Box<dyn Kernel> {
    const NAMES: [[&str; 2]; AXES] = [
        ["a0.length", "a0.step"],
        ["a1.length", "a1.step"],
        ["a2.length", "a2.step"],
        ["a3.length", "a3.step"],
        ["a4.length", "a4.step"],
        ["a5.length", "a5.step"],
    ];
    let numbers = walk.axes.into_iter().rev().flat_map(|(length, step)| [length as u32, step as u32]);
    let scalars = NAMES.into_iter().flatten().zip(numbers).chain([("start", walk.start as u32)]).collect();
    let rank = AXES - walk.axes[..AXES - 1].iter().take_while(|(length, _)| *length == 1).count();
    let program = |elements: Elements| {
        elements.program(source!("strided", "elements", "tensor_ops")).with("RANK", rank)
    };
    per_element(program, output, scalars, 0, move |piece| {
        let reach = walk.reach(piece.rows.start * walk.size[1], piece.rows.end * walk.size[1] - 1);
        let [first, last] = reach.map(|index| index as usize / input_width);
        vec![Operand::input("src", 0, piece).rows(first..last + 1)]
    })
}

fn scatter(reduction: Option<Reduction>, inputs: &[&[usize]]) -> Box<dyn Kernel> {
    let ([_, outer, length, inner], picks) = (nchw(inputs[0]), inputs[1][2]);
    let launch = move |piece: &Piece| Launch {
        operands: vec![
            whole("src", 0, piece),
            whole("indices", 1, piece),
            whole("updates", 2, piece),
            Operand::dst(piece).planes(piece.channels.clone()).rows(ALL),
        ],
        scalars: vec![("kind", reduction.map_or(u32::MAX, |reduction| reduction as u32))],
        workgroups: Elements(1, inner).workgroups(piece),
        loops: length + picks + 2,
    };
    plain(Elements(1, inner).program(source!("scatter", "elements", "tensor_ops")), [1, outer, 1, 1], launch)
}

fn reduce(reduction: Reduction, input: &[usize]) -> Box<dyn Kernel> {
    let [_, outer, length, inner] = nchw(input);
    // Teams where a row is contiguous, and where there are too few outputs to fill a GPU.
    let team = match length {
        2048.. if inner == 1 || outer * inner < 4096 => THREADS,
        32.. if inner == 1 => 16,
        _ => 1,
    };
    let launch = move |piece: &Piece| Launch {
        operands: vec![whole("src", 0, piece), Operand::dst(piece).planes(piece.channels.clone())],
        scalars: vec![("kind", reduction as u32), ("neutral", (reduction.neutral() as f32).to_bits())],
        workgroups: (piece.channels.len() * inner).div_ceil(THREADS / team),
        loops: length / team + 12,
    };
    plain(Program::new(source!("reduce", "tensor_ops"), THREADS).with("TEAM", team), [1, outer, 1, 1], launch)
}

fn matmul(staged: bool, inputs: &[&[usize]], output: &[usize]) -> Box<dyn Kernel> {
    let ([n, _, rows, columns], depth) = (nchw(output), inputs[0][3]);
    let (variant, threads) = if staged { ("tiled-64x64", 2 * THREADS) } else { ("direct", THREADS / 2) };
    let scalars =
        vec![("src_batched", (inputs[0][0] > 1).into()), ("second_batched", (inputs[1][0] > 1).into())];
    let launch = move |piece: &Piece| Launch {
        operands: vec![Operand::input("src", 0, piece), whole("second", 1, piece), Operand::dst(piece)],
        scalars: scalars.clone(),
        workgroups: piece.batch.len() * piece.rows.len().div_ceil(threads / 4) * columns.div_ceil(64),
        loops: depth + depth / 8 + 48,
    };
    let program = Program::new(source!("matmul", "tensor_ops"), threads).with("STAGED", staged);
    Box::new(Plain { variant, program, domain: [n, 1, rows, 1], layouts: Vec::new(), launch })
}
