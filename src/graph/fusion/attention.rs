//! Attention, with the scales, masks and transposes around it.

use super::matcher::{Matcher, computes, either_way};
use super::rows::softmax_of;
use super::walks::{self, Axes};
use crate::graph::{Node, Value};
use crate::op::Op;
use crate::op::function::Function;
use crate::op::fused::{Attention, Fused, Steps};
use crate::op::pointwise::Pointwise;
use crate::op::tensor_ops::TensorOp;

/// The most channels of a query or a value. Kernels keep a few rows of them in their fastest memory.
const MOST_DEPTH: usize = 256;
const MATMUL: Op = Op::TensorOp(TensorOp::MatMul);

/// A batch of matrices within a value: the axes of the batch, and then a row's and a column's.
#[derive(Clone)]
struct Operand {
    value: Value,
    start: usize,
    axes: Axes,
}

impl Operand {
    /// All of a value that has this shape. A batch of one serves all `matrices`.
    fn whole(value: Value, shape: &[usize], matrices: usize) -> Self {
        Self { value, start: 0, axes: walks::broadcast(shape, &[matrices, shape[1], shape[2]]) }
    }

    fn batch(&self) -> &[(usize, isize)] {
        &self.axes[..self.axes.len() - 2]
    }

    /// The same within what a walk reads, if its rows and its columns each stay one axis. `cuts` are those of the batch so far.
    fn through(
        &self,
        value: Value,
        (start, axes): (usize, &[(usize, isize)]),
        cuts: &mut Cuts,
    ) -> Option<Self> {
        let (start, parts) = walks::compose((start, axes), self.start, &self.axes)?;
        let (batch, sides) = parts.split_at(parts.len() - 2);
        let mut axes = walks::merged(&batch.concat());
        for side in sides {
            axes.push(match walks::merged(side)[..] {
                [] => (1, 1),
                [one] => one,
                _ => return None,
            });
        }
        let moved = Self { value, start, axes };
        *cuts = cuts.with(moved.batch()).filter(|_| moved.axes.iter().all(|&(_, step)| step >= 0))?;
        Some(moved)
    }

    /// Goes back through copies and slices as far as it can. With `scale`, it also goes through constant factors.
    fn traced(mut self, m: &Matcher<'_>, cuts: &mut Cuts, mut scale: Option<&mut f32>) -> Self {
        while let Some(node) = m.producer(self.value) {
            let walk = walks::of(node, m.count(self.value));
            if let Some(earlier) =
                walk.and_then(|(start, axes)| self.through(node.inputs[0], (start, &axes), cuts))
            {
                self = earlier;
            } else if let (Some((value, factor, 0.0)), Some(scale)) = (m.affine(node), &mut scale) {
                (self.value, **scale) = (value, **scale * factor);
            } else {
                break;
            }
        }
        self
    }

    fn steps(&self, cuts: &Cuts) -> Steps {
        let [(_, row), (_, column)] = self.axes[self.axes.len() - 2..] else { unreachable!("it has both") };
        let batch = cuts.places().map(|place| crate::base::tensor::offset(self.batch(), place) as u32);
        Steps { start: self.start as u32, batch, row: row as u32, column: column as u32 }
    }
}

/// How the batch is cut into up to three axes that suit all operands: the place values of those, rising from 1, and its length.
#[derive(Clone)]
struct Cuts(Vec<usize>);

impl Cuts {
    fn of(matrices: usize) -> Self {
        Self(if matrices > 1 { vec![1, matrices] } else { vec![1] })
    }

    fn with(&self, axes: &[(usize, isize)]) -> Option<Self> {
        let mut cuts = self.0.clone();
        cuts.extend(
            (0..axes.len()).map(|first| axes[first..].iter().map(|(length, _)| length).product::<usize>()),
        );
        cuts.sort_unstable();
        cuts.dedup();
        (cuts.len() <= 4 && cuts.windows(2).all(|pair| pair[1].is_multiple_of(pair[0]))).then_some(Self(cuts))
    }

    fn cut(&self, index: usize) -> usize {
        self.0[index.min(self.0.len() - 1)]
    }

    fn places(&self) -> [usize; 3] {
        [2, 1, 0].map(|index| self.cut(index))
    }

    fn sides(&self) -> [u32; 3] {
        [2, 1, 0].map(|index| (self.cut(index + 1) / self.cut(index)) as u32)
    }
}

pub(super) fn find(m: &mut Matcher<'_>, node: &Node) -> Option<(Op, Vec<Value>)> {
    let shape = |value| m.graph.shape(value);
    let weights = m.sole_producer(Some(node).filter(|node| node.op == MATMUL)?.inputs[0])?;
    let (mut scores, keys, undefined) = softmax_of(m, weights)?;
    let (&[matrices, queries, value_depth], values) = (shape(node.outputs[0]), node.inputs[1]) else {
        return None;
    };
    let all = [matrices, queries, keys];
    // A softmax that has not been fused reads the scores twice.
    let mut made =
        if matches!(weights.op, Op::Fused(_)) { m.sole_producer(scores) } else { m.producer(scores) }?;
    let (mut cuts, mut masks, mut scale) = (Cuts::of(matrices), Vec::new(), 1.0);
    let mut factors = Vec::new();
    let filling = filled(m, made).map(|kept| (kept, made.inputs[3 - kept]));
    while made.op != MATMUL {
        if let Some((earlier, factor, 0.0)) = m.affine(made) {
            (scores, scale) = (earlier, scale * factor);
        } else if masks.len() < 2 {
            let is_earlier =
                |&[earlier, _]: &[Value; 2]| m.count(earlier) == m.count(scores) && is_scores(m, earlier);
            let ([earlier, mask], sign) = match filling {
                Some((kept, _)) if masks.is_empty() => ([made.inputs[kept], made.inputs[0]], 1.0),
                _ if computes(made, Function::Add) => (either_way(made).find(is_earlier)?, 1.0),
                _ if computes(made, Function::Subtract) => {
                    (either_way(made).next().filter(is_earlier)?, -1.0)
                }
                _ => return None,
            };
            factors.insert(0, sign * scale);
            let mask = Operand::whole(scores, &all, matrices).through(
                mask,
                (0, &m.broadcast(made, mask)),
                &mut cuts,
            )?;
            masks.insert(0, mask);
            scores = earlier;
        } else {
            return None;
        }
        made = m.sole_producer(scores)?;
    }
    let depth = shape(made.inputs[0])[2];
    if shape(made.outputs[0]) != all || shape(node.inputs[0]) != all || depth.max(value_depth) > MOST_DEPTH {
        return None;
    }

    let mut operands = [made.inputs[0], made.inputs[1], values]
        .map(|value| Operand::whole(value, shape(value), matrices))
        .to_vec();
    operands[1].axes.swap(1, 2);
    let trace =
        |(index, operand): (usize, Operand)| operand.traced(m, &mut cuts, (index < 2).then_some(&mut scale));
    let operands: Vec<_> = operands.into_iter().chain(masks).enumerate().map(trace).collect();
    let op = Attention {
        batch: cuts.sides(),
        queries: queries as u32,
        keys: keys as u32,
        depth: depth as u32,
        value_depth: value_depth as u32,
        scale,
        undefined,
        fills: filling.is_some(),
        inputs: std::array::from_fn(|index| {
            operands.get(index).map_or(Steps::default(), |operand| operand.steps(&cuts))
        }),
        output: Operand::whole(node.outputs[0], &[matrices, queries, value_depth], matrices).steps(&cuts),
    };
    let mut inputs: Vec<_> = operands.iter().map(|operand| operand.value).collect();
    for (mask, factor) in inputs[3..].iter_mut().zip(factors).filter(|&(_, factor)| factor != 1.0) {
        *mask = m.graph.apply(Op::Pointwise(Pointwise::of(Function::Affine(factor, 0.0))), &[*mask]).ok()?;
    }
    if let Some((kept, fill)) = filling {
        let mut choice = [inputs.pop()?, fill, fill];
        choice[kept] = m.graph.zeros(1);
        inputs.push(m.graph.apply(Op::TensorOp(TensorOp::Typed(Function::Select)), &choice).ok()?);
    }
    scale.is_normal().then_some((Op::Fused(Fused::Attention(op)), inputs))
}

/// Which of a node's operands it keeps, if it replaces some elements of that by a constant other than zero.
fn filled(m: &Matcher<'_>, node: &Node) -> Option<usize> {
    [1, 2].into_iter().filter(|_| computes(node, Function::Select)).find(|&kept| {
        m.count(node.inputs[kept]) == m.count(node.outputs[0])
            && m.scalar(node.inputs[3 - kept]).is_some_and(|fill| fill.abs() >= f32::MIN_POSITIVE)
    })
}

/// Whether a value is a matrix product, with nothing but a few sums and factors after that.
fn is_scores(m: &Matcher<'_>, value: Value) -> bool {
    let is_sum = |node: &Node| computes(node, Function::Add) || computes(node, Function::Subtract);
    let mut values = vec![value];
    (0..4).any(|_| {
        let nodes: Vec<_> = values.drain(..).filter_map(|value| m.sole_producer(value)).collect();
        values.extend(
            nodes
                .iter()
                .filter(|node| is_sum(node) || m.affine(node).is_some())
                .flat_map(|node| &node.inputs),
        );
        nodes.iter().any(|node| node.op == MATMUL)
    })
}

/// Attention writes its result where the transposition that follows would put it.
pub(super) fn transposed(m: &mut Matcher<'_>, node: &Node) -> Option<(Op, Vec<Value>)> {
    let Op::TensorOp(TensorOp::Strided(walk)) = node.op else { return None };
    let made = m.sole_producer(node.inputs[0])?;
    let Op::Fused(Fused::Attention(mut op)) = made.op else { return None };
    // The copy's axes in the order that the input has them, each with its step in the output.
    let own = walks::merged(&walk.axes);
    let mut inverse: Vec<_> = own
        .iter()
        .zip(walks::broadcast(&lengths(&own), &lengths(&own)))
        .map(|(&(_, step), axis)| (step, axis))
        .collect();
    inverse.sort_by_key(|&(step, _)| -step);
    let (steps, inverse): (Vec<_>, Axes) = inverse.into_iter().unzip();
    let is_whole =
        walks::broadcast(&lengths(&inverse), &lengths(&inverse)).iter().map(|(_, step)| step).eq(&steps);
    if !is_whole || m.count(node.outputs[0]) != m.count(node.inputs[0]) {
        return None;
    }

    let operand = |steps: Steps, [rows, columns]: [u32; 2]| {
        let axes = op.batch.into_iter().zip(steps.batch).chain([(rows, steps.row), (columns, steps.column)]);
        Operand {
            value: node.outputs[0],
            start: steps.start as usize,
            axes: axes.map(|(length, step)| (length as usize, step as isize)).collect(),
        }
    };
    let before = operand(op.output, [op.queries, op.value_depth]);
    let mut cuts = Cuts::of(op.matrices()).with(before.batch())?;
    let output = before.through(node.outputs[0], (0, &inverse), &mut cuts)?.steps(&cuts);
    let inputs = op.inputs.map(|steps| operand(steps, [1, 1]).steps(&cuts));
    (op.batch, op.inputs, op.output) = (cuts.sides(), inputs, output);
    (output.column == 1).then(|| (Op::Fused(Fused::Attention(op)), made.inputs.clone()))
}

fn lengths(axes: &[(usize, isize)]) -> Vec<usize> {
    axes.iter().map(|&(length, _)| length).collect()
}
