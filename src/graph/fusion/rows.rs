//! Softmax and layer norm along the last axis.

use super::matcher::{Matcher, computes, either_way};
use crate::graph::{Node, Value};
use crate::op::Op;
use crate::op::function::Function;
use crate::op::fused::{Fused, LONGEST_ROW, Undefined};
use crate::op::tensor_ops::{Reduction, TensorOp};

pub(super) fn find(m: &mut Matcher<'_>, node: &Node) -> Option<(Op, Vec<Value>)> {
    let (op, mut inputs) = [softmax, normalised, divided, rescaled].iter().find_map(|rule| rule(m, node))?;
    if let (Fused::LayerNorm(length, _), 2) = (op, inputs.len()) {
        inputs.push(m.graph.zeros(length));
    }
    (m.count(inputs[0]) == m.count(node.outputs[0])).then_some((Op::Fused(op), inputs))
}

type Found = Option<(Fused, Vec<Value>)>;

/// What is reduced to give a value, and the length of its rows.
fn reduced(m: &Matcher<'_>, value: Value, reduction: Reduction) -> Option<(Value, usize)> {
    let node = m.producer(value)?;
    let &[_, length, 1] = m.graph.shape(node.inputs[0]) else { return None };
    (node.op == Op::TensorOp(TensorOp::Reduce(reduction, length))).then_some((node.inputs[0], length))
}

/// A node's second operand, if that is one value for each row, and the length of a row.
fn for_each_row(m: &Matcher<'_>, node: &Node) -> Option<(Value, usize)> {
    let (count, operand) = (m.count(node.outputs[0]), *node.inputs.get(1)?);
    let repeated = m.producer(operand).filter(|copy| matches!(copy.op, Op::TensorOp(TensorOp::Strided(_))));
    let length = count / m.count(repeated.map_or(operand, |copy| copy.inputs[0]));
    Some((m.per_row(node, operand, Some(length).filter(|&length| length > 1)?)?, length))
}

/// Rows of any length, since attention has no limit.
fn any_softmax(m: &Matcher<'_>, node: &Node) -> Option<(Value, usize, Undefined)> {
    if computes(node, Function::Select) {
        return unless_nan(m, node);
    }
    let (mut sum, length) = for_each_row(m, Some(node).filter(|node| computes(node, Function::Divide))?)?;
    let lowered = m.made_by(m.made_by(node.inputs[0], Function::Exp)?.inputs[0], Function::Subtract)?;
    let (x, mut largest) = (lowered.inputs[0], m.per_row(lowered, lowered.inputs[1], length)?);
    // PyTorch's attention takes 0 for the largest of a row that is all masked, and 1 for its sum.
    let floor = m.made_by(sum, Function::Max).filter(|floor| m.scalar(floor.inputs[1]) == Some(1.0));
    if let Some(floor) = floor {
        let choice = m.made_by(largest, Function::Select)?;
        let test = m.made_by(choice.inputs[0], Function::Equal)?;
        let constants = [test.inputs[1], choice.inputs[1]].map(|value| m.scalar(value));
        if constants != [Some(f32::NEG_INFINITY), Some(0.0)] || !m.is_same(test.inputs[0], choice.inputs[2]) {
            return None;
        }
        (sum, largest) = (floor.inputs[0], choice.inputs[2]);
    }
    let is_of = |value, reduction, wanted| {
        reduced(m, value, reduction).is_some_and(|(own, run)| m.is_same(own, wanted) && run == length)
    };
    let undefined = if floor.is_some() { Undefined::ZeroIfMasked } else { Undefined::Nan };
    (is_of(sum, Reduction::Sum, node.inputs[0]) && is_of(largest, Reduction::Max, x))
        .then_some((x, length, undefined))
}

/// A softmax, whether or not it has been fused.
pub(super) fn softmax_of(m: &Matcher<'_>, node: &Node) -> Option<(Value, usize, Undefined)> {
    match node.op {
        Op::Fused(Fused::Softmax(length, undefined)) => Some((node.inputs[0], length, undefined)),
        _ => any_softmax(m, node),
    }
}

/// `Where(IsNaN(softmax), 0, softmax)`
fn unless_nan(m: &Matcher<'_>, node: &Node) -> Option<(Value, usize, Undefined)> {
    let &[is_nan, zero, weights] = &node.inputs[..] else { return None };
    let not = m.made_by(is_nan, Function::Equal)?;
    let no = m.graph.values[m.source(not.inputs[1]).0]
        .constant
        .as_ref()
        .filter(|_| m.count(not.inputs[1]) == 1)?;
    let is_number = m.made_by(not.inputs[0], Function::Equal)?;
    let fits = no.load().is_ok_and(|words| words[0].to_bits() == 0)
        && m.scalar(zero) == Some(0.0)
        && m.count(weights) == m.count(node.outputs[0])
        && is_number.inputs.iter().all(|&input| m.is_same(input, weights))
        && m.count(is_nan) == m.count(weights);
    softmax_of(m, m.producer(weights).filter(|_| fits)?).map(|(x, length, _)| (x, length, Undefined::Zero))
}

fn softmax(m: &Matcher<'_>, node: &Node) -> Found {
    let (x, length, undefined) = any_softmax(m, node).filter(|&(_, length, _)| length <= LONGEST_ROW)?;
    Some((Fused::Softmax(length, undefined), vec![x]))
}

/// From a row's moments.
fn normalised(m: &Matcher<'_>, node: &Node) -> Found {
    let (mean, length) = for_each_row(m, Some(node).filter(|node| computes(node, Function::Normalise))?)?;
    let (moments, inverse) = (m.sole_producer(mean)?, m.per_row(node, node.inputs[2], length)?);
    let Op::Moments(epsilon) = moments.op else { return None };
    let fits = m.is_same(moments.inputs[0], node.inputs[0])
        && moments.outputs == [mean, inverse].map(|value| m.source(value))
        // An image's planes are left to the passes for images.
        && matches!(m.graph.shape(moments.inputs[0]), [_, _, _] | [_, _, 1, _]);
    (fits && length <= LONGEST_ROW).then(|| (Fused::LayerNorm(length, epsilon), vec![node.inputs[0]]))
}

/// `(x - mean(x)) / sqrt(mean((x - mean(x))^2) + epsilon)`, as it is exported before opset 17.
fn divided(m: &Matcher<'_>, node: &Node) -> Found {
    let (deviation, length) = for_each_row(m, Some(node).filter(|node| computes(node, Function::Divide))?)?;
    let averaged = |mean: Value| {
        let quotient = m
            .made_by(mean, Function::Divide)
            .filter(|node| m.scalar(node.inputs[1]) == Some(length as f32))?;
        reduced(m, quotient.inputs[0], Reduction::Sum).filter(|&(_, run)| run == length).map(|(x, _)| x)
    };
    let centred = |value: Value| {
        let difference = m.made_by(value, Function::Subtract)?;
        let x = averaged(m.per_row(difference, difference.inputs[1], length)?)?;
        m.is_same(x, difference.inputs[0]).then(|| m.source(x))
    };
    let (variance, 1.0, epsilon) = m.affine(m.producer(m.made_by(deviation, Function::Sqrt)?.inputs[0])?)?
    else {
        return None;
    };
    let (square, x) = (m.made_by(averaged(variance)?, Function::Multiply)?, centred(node.inputs[0])?);
    let fits = square.inputs.iter().all(|&factor| centred(factor) == Some(x))
        && m.count(square.outputs[0]) == m.count(x);
    (fits && length <= LONGEST_ROW).then(|| (Fused::LayerNorm(length, epsilon), vec![x]))
}

/// A layer norm with its scale, and with its shift unless that is zero.
fn rescaled(m: &Matcher<'_>, node: &Node) -> Found {
    let scaled = |product: &Node, [normal, scale]: [Value; 2]| {
        let norm = m.sole_producer(normal).filter(|norm| norm.inputs.len() == 1)?;
        let Op::Fused(Fused::LayerNorm(length, epsilon)) = norm.op else { return None };
        Some((length, epsilon, vec![norm.inputs[0], m.per_column(product, scale, length)?]))
    };
    let shifted = |(length, epsilon, mut inputs): (usize, f32, Vec<Value>), shift: Option<Value>| {
        if let Some(shift) = shift.filter(|&shift| m.scalar(shift) != Some(0.0)) {
            inputs.push(m.per_column(node, shift, length)?);
        }
        Some((Fused::LayerNorm(length, epsilon), inputs))
    };
    if computes(node, Function::MultiplyAdd) {
        return shifted(scaled(node, [node.inputs[0], node.inputs[1]])?, Some(node.inputs[2]));
    }
    if computes(node, Function::Multiply) {
        return shifted(either_way(node).find_map(|pair| scaled(node, pair))?, None);
    }
    either_way(Some(node).filter(|node| computes(node, Function::Add))?).find_map(|[normal, shift]| {
        let norm = m.sole_producer(normal)?;
        let (Op::Fused(Fused::LayerNorm(length, epsilon)), &[x, scale, earlier]) =
            (norm.op, &norm.inputs[..])
        else {
            return None;
        };
        let zeros = m.graph.values[earlier.0].constant.as_ref()?.load().ok()?;
        shifted((length, epsilon, vec![x, scale]), Some(shift))
            .filter(|_| zeros.iter().all(|&one| one == 0.0))
    })
}
