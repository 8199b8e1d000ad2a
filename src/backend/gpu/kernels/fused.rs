//! The kernels of transformers' layers.

use std::ops::Range;

use super::kernel::{Kernel, Launch, Operand, Piece, Port, THREADS};
use super::matmul;
use super::plain::Plain;
use crate::backend::gpu::program::{Program, source};
use crate::backend::gpu::target::Target;
use crate::op::fused::{Attention, Fused, Steps, Undefined};

pub(super) fn kernels(op: Fused, inputs: &[&[usize]], target: &Target) -> Vec<Box<dyn Kernel>> {
    let counts: Vec<usize> = inputs.iter().map(|shape| shape.iter().product()).collect();
    match op {
        Fused::Linear(epilogue) => matmul::kernels(inputs, Some(epilogue), target),
        Fused::LayerNorm(length, epsilon) => {
            let program =
                Program::new(source!("layer_norm", "rows"), THREADS).with("RESCALES", inputs.len() > 1);
            by_rows(&program, length, &counts, &[("epsilon", epsilon.to_bits())], target)
        }
        Fused::Softmax(length, undefined) => {
            let program = Program::new(source!("softmax", "rows", "softmax"), THREADS);
            by_rows(&program, length, &counts, &zeros(undefined), target)
        }
        // The planner copies those first.
        Fused::Attention(op) if spread_inputs(&op, target).contains(&true) => Vec::new(),
        Fused::Attention(op) => vec![Box::new(Attend { op, counts })],
    }
}

/// The inputs of which even the smallest piece, one query with all keys, spans more than a binding.
pub(crate) fn spread_inputs(op: &Attention, target: &Target) -> [bool; 5] {
    std::array::from_fn(|input| {
        let (Steps { row, column, .. }, [rows, columns]) = (op.inputs[input], op.sides(input));
        let rows = if matches!(input, 1 | 2) { rows } else { 1 };
        (rows - 1) * row as usize + (columns - 1) * column as usize >= target.binding_words
    })
}

/// The scalars of `shared/softmax.wgsl`.
fn zeros(undefined: Undefined) -> [(&'static str, u32); 2] {
    [
        ("zero_if_masked", (undefined != Undefined::Nan).into()),
        ("zero_if_spoiled", (undefined == Undefined::Zero).into()),
    ]
}

/// The variants of a kernel on `rows.wgsl`, which are one pipeline. Any inputs after the first are a scale and a shift.
fn by_rows(
    program: &Program,
    length: usize,
    counts: &[usize],
    scalars: &[(&'static str, u32)],
    target: &Target,
) -> Vec<Box<dyn Kernel>> {
    /// The elements of a row that an invocation takes, unless the row is longer than a workgroup's. With fewer, the barriers
    /// would take more time than the loads.
    const SHARE: usize = 16;
    let (rows, vectors) = (counts[0] / length, counts.len() - 1);
    let kernel = |(variant, sharers): (_, usize)| {
        let scalars = [scalars, &[("sharers", sharers as u32)]].concat();
        let launch = move |piece: &Piece| {
            let matrices = [Operand::input("src", 0, piece), Operand::dst(piece)];
            let vector = |(name, index)| Operand::input(name, index, piece).seen_as([1, 1, 1, length]);
            Launch {
                operands: (matrices.map(|operand| operand.seen_as([1, 1, rows, length])).into_iter())
                    .chain(["scale", "shift"].into_iter().zip(1..=vectors).map(vector))
                    .collect(),
                scalars: scalars.clone(),
                workgroups: piece.rows.len().div_ceil(THREADS / sharers),
                loops: 3 * length.div_ceil(sharers) + 24,
            }
        };
        let (program, domain) = (program.clone(), [1, 1, rows, 1]);
        Box::new(Plain { variant, program, domain, layouts: Vec::new(), launch }) as _
    };
    // Eight neighbours read a whole 32 bytes.
    let sharers = length.div_ceil(SHARE).max(8.min(length / 2)).next_power_of_two().min(THREADS);
    let mut variants = [("shared-rows", sharers), ("direct", 1)];
    if target.software {
        variants.reverse();
    }
    variants.map(kernel).into()
}

struct Attend {
    op: Attention,
    /// The elements of each input.
    counts: Vec<usize>,
}

/// A buffer of `dot_attention.wgsl`, with the members of its `Steps`.
macro_rules! with_steps {
    ($name:literal) => {
        with_steps!($name: "start" "outer" "middle" "inner" "row" "column" "rows" "columns")
    };
    ($name:literal: $($member:literal)*) => {
        ($name, [$(concat!("in_", $name, ".", $member)),*])
    };
}

impl Attend {
    /// Of a tile. `dot_attention.wgsl` is written for these.
    const QUERIES: usize = 64;
    const KEYS: usize = 32;
    const INPUTS: [(&str, [&str; 8]); 5] = [
        with_steps!("queries"),
        with_steps!("keys"),
        with_steps!("values"),
        with_steps!("first_mask"),
        with_steps!("second_mask"),
    ];

    /// The workgroups that divide a value's channels, and each compute the scores. More than 64 would take too many registers.
    fn strips(&self) -> usize {
        (self.op.value_depth as usize).div_ceil(64)
    }

    /// The quads of channels that an invocation sums.
    fn quads(&self) -> usize {
        (self.op.value_depth as usize).div_ceil(32 * self.strips())
    }

    /// From the first element that a piece touches in these rows of an operand to the last.
    fn span(&self, piece: &Piece, steps: Steps, rows: &Range<usize>, columns: usize) -> Range<usize> {
        let inner = self.op.batch[2] as usize;
        let starts = |channel| piece.batch.clone().map(move |n| self.op.start(steps, n * inner + channel));
        let first = starts(piece.channels.start).min().unwrap_or(0) + rows.start * steps.row as usize;
        let last = starts(piece.channels.end - 1).max().unwrap_or(0) + (rows.end - 1) * steps.row as usize;
        first..last + (columns - 1) * steps.column as usize + 1
    }
}

impl Kernel for Attend {
    fn variant(&self) -> &'static str {
        "tiled-64x32"
    }

    fn program(&self) -> Program {
        Program::new(source!("dot_attention", "outer", "softmax"), THREADS)
            .with("QUADS", self.quads())
            .with("FIRST_MASK", self.counts.len() > 3)
            .with("SECOND_MASK", self.counts.len() > 4)
    }

    fn shared_bytes(&self) -> usize {
        16 * (256 + 8 * 17 + 512)
    }

    fn domain(&self) -> [usize; 4] {
        let [outer, middle, inner] = self.op.batch;
        [outer * middle, inner, self.op.queries, 1].map(|side| side as usize)
    }

    fn launch(&self, piece: &Piece) -> Launch {
        let op = &self.op;
        let ([queries, depth], [keys, value_depth]) = (op.sides(0), op.sides(2));
        let mut scalars =
            vec![("middle", op.batch[1]), ("scale", op.scale.to_bits()), ("fills", op.fills.into())];
        scalars.extend(zeros(op.undefined));
        let mut operand =
            |(name, members): (_, [_; 8]), port, count, steps: Steps, rows: Range<usize>, columns| {
                let Steps { start, batch: [outer, middle, inner], row, column } = steps;
                let numbers = [start, outer, middle, inner, row, column, rows.end as u32, columns as u32];
                scalars.extend(members.into_iter().zip(numbers));
                Operand::new(name, port, piece)
                    .seen_as([1, 1, count, 1])
                    .rows(self.span(piece, steps, &rows, columns))
            };
        let input = |(index, &count): (usize, &usize)| {
            let rows = if matches!(index, 1 | 2) { 0..keys } else { piece.rows.clone() };
            operand(
                Self::INPUTS[index],
                Port::Input(index),
                count,
                op.inputs[index],
                rows,
                op.sides(index)[1],
            )
        };
        let mut operands: Vec<_> = self.counts.iter().enumerate().map(input).collect();
        let count = op.matrices() * queries * value_depth;
        let dst =
            operand(with_steps!("dst"), Port::Output(0), count, op.output, piece.rows.clone(), value_depth);
        operands.push(Operand { partly_written: true, ..dst });
        let tiles = piece.rows.len().div_ceil(Self::QUERIES) * self.strips();
        Launch {
            operands,
            scalars,
            workgroups: piece.batch.len() * piece.channels.len() * tiles,
            loops: keys.div_ceil(Self::KEYS) * (21 * depth.div_ceil(16) + 36 * self.quads() + 10) + 9,
        }
    }
}
