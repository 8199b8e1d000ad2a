//! GELU, SiLU, ReLU6, hard sigmoid and hard swish, from the arithmetic that they are exported as.

use std::f32::consts::FRAC_1_SQRT_2;

use super::matcher::{Matcher, computes, either_way, is_near};
use crate::graph::{Node, Value};
use crate::op::Op;
use crate::op::function::Function;
use crate::op::pointwise::Pointwise;

/// A pattern has no more nodes in a row than this. It keeps the search short in a long chain of arithmetic.
const DEPTH: usize = 3;

pub(super) fn find(m: &mut Matcher<'_>, node: &Node) -> Option<(Op, Vec<Value>)> {
    let (function, x) = clipped(m, node).or_else(|| gated(m, node))?;
    Some((Op::Pointwise(Pointwise::of(function)), vec![m.shaped_like(x, node)?]))
}

/// `(x, scale, shift)`, where the value is `x * scale + shift`. It goes back a node at a time, from the value itself.
fn lines<'a>(m: &'a Matcher<'_>, value: Value) -> impl Iterator<Item = (Value, f32, f32)> + 'a {
    let earlier = |&(value, scale, shift): &(Value, f32, f32)| {
        m.affine(m.producer(value)?).map(|(x, a, b)| (x, scale * a, scale * b + shift))
    };
    std::iter::successors(Some((value, 1.0, 0.0)), earlier).take(DEPTH)
}

/// What a node clips at 0 and at some top.
fn clip(m: &Matcher<'_>, node: &Node) -> Option<(Value, f32)> {
    let (&[x, low, high], true) = (&node.inputs[..], computes(node, Function::Clip)) else { return None };
    Some((x, m.scalar(high).filter(|&top| top > 0.0 && top.is_finite() && m.scalar(low) == Some(0.0))?))
}

/// `x`, if a value that is clipped at `top` is so many times the hard sigmoid of `x`.
fn ramp(m: &Matcher<'_>, value: Value, top: f32) -> Option<Value> {
    lines(m, value)
        .find(|&(_, scale, shift)| is_near(6.0 * scale, top) && is_near(2.0 * shift, top))
        .map(|(x, ..)| x)
}

fn clipped(m: &Matcher<'_>, node: &Node) -> Option<(Function, Value)> {
    let (x, top) = clip(m, node)?;
    Some(
        ramp(m, x, top)
            .filter(|_| top == 1.0)
            .map_or((Function::Capped(top), x), |x| (Function::HardSigmoid, x)),
    )
}

/// The factors of a product that are no constants, and the product of those that are.
fn factors(m: &Matcher<'_>, node: &Node, depth: usize) -> Vec<(Vec<Value>, f32)> {
    // An operand is either a factor, or is taken apart further.
    let of = |value: Value| {
        let parts = m.producer(value).filter(|_| depth > 1).map(|node| factors(m, node, depth - 1));
        [(vec![value], 1.0)].into_iter().chain(parts.into_iter().flatten()).collect::<Vec<_>>()
    };
    match m.affine(node) {
        Some((x, scale, 0.0)) => {
            of(x).into_iter().map(|(values, product)| (values, product * scale)).collect()
        }
        None if computes(node, Function::Multiply) => {
            let (left, right) = (of(node.inputs[0]), of(node.inputs[1]));
            let pairs =
                left.iter().flat_map(|a| right.iter().map(move |b| ([&a.0[..], &b.0].concat(), a.1 * b.1)));
            pairs.filter(|(values, _)| values.len() == 2).collect()
        }
        _ => Vec::new(),
    }
}

/// `x` times a function of `x`.
fn gated(m: &Matcher<'_>, node: &Node) -> Option<(Function, Value)> {
    let gate = |[x, gate]: [Value; 2], factor: f32| {
        let made = m.producer(gate).filter(|_| m.count(x) == m.count(node.outputs[0]))?;
        let (first, is_x) = (made.inputs[0], |value| m.is_same(value, x));
        let slope = |value| {
            lines(m, value).find(|&(own, _, shift)| is_x(own) && shift == 0.0).map(|(_, scale, _)| scale)
        };
        let function = match made.op {
            Op::Pointwise(Pointwise { function: Function::Identity, activation }) => match activation {
                Function::Sigmoid if factor == 1.0 => Function::Swish(slope(first)?),
                Function::HardSigmoid if factor == 1.0 && is_x(first) => Function::HardSwish,
                Function::Capped(top) if is_near(factor * top, 1.0) && is_x(ramp(m, first, top)?) => {
                    Function::HardSwish
                }
                _ => return None,
            },
            _ => {
                let is_half =
                    |&(_, scale, shift): &(Value, f32, f32)| scale * factor == 0.5 && shift == scale;
                let erf = m.made_by(lines(m, gate).find(is_half)?.0, Function::Erf)?;
                Some(Function::Gelu)
                    .filter(|_| slope(erf.inputs[0]).is_some_and(|slope| is_near(slope, FRAC_1_SQRT_2)))?
            }
        };
        Some((function, x))
    };
    factors(m, node, DEPTH).into_iter().find_map(|(inputs, factor)| {
        either_way(&Node { inputs, ..node.clone() }).find_map(|pair| gate(pair, factor))
    })
}
