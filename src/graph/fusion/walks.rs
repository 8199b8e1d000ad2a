//! Chains of transposes, slices and repetitions as one walk.

use crate::graph::Node;
use crate::op::Op;
use crate::op::tensor_ops::TensorOp;

/// The length and the step of each axis, slowest first.
pub(crate) type Axes = Vec<(usize, isize)>;

/// The same walk with the fewest axes.
pub(crate) fn merged(axes: &[(usize, isize)]) -> Axes {
    let mut merged = Axes::new();
    for &(length, step) in axes.iter().filter(|(length, _)| *length != 1) {
        match merged.last_mut() {
            Some(outer) if outer.1 == step * length as isize => *outer = (outer.0 * length, step),
            _ => merged.push((length, step)),
        }
    }
    merged
}

/// The walk through a tensor of shape `own` that repeats it to `shape`.
pub(crate) fn broadcast(own: &[usize], shape: &[usize]) -> Axes {
    let steps = own.iter().rev().scan(1, |count, &side| {
        let step = std::mem::replace(count, *count * side);
        Some(if side == 1 { 0 } else { step as isize })
    });
    let mut axes: Axes = shape.iter().rev().copied().zip(steps.chain(std::iter::repeat(0))).collect();
    axes.reverse();
    axes
}

/// A walk from `start` through the result of the walk `inner`, as one through what that reads: its start, and the axes that each
/// of `outer` becomes. `None` if there is no such walk.
pub(crate) fn compose(
    inner: (usize, &[(usize, isize)]),
    start: usize,
    outer: &[(usize, isize)],
) -> Option<(usize, Vec<Axes>)> {
    // The inner axes are the digits of an index. Each has its place value, and the most that it reaches.
    let (mut digits, mut place, mut first) = (Vec::new(), 1, inner.0);
    for (length, step) in merged(inner.1).into_iter().rev() {
        digits.push((place, length, step, start / place % length));
        first = first.wrapping_add_signed((start / place % length) as isize * step);
        place *= length;
    }
    let mut split = |&(mut length, step): &(usize, isize)| {
        let (mut axes, mut step) = (Axes::new(), usize::try_from(step).ok()?);
        if step == 0 {
            return Some(vec![(length, 0)]);
        }
        while length > 1 {
            let (place, base, own, reach) =
                digits.iter_mut().find(|(place, base, ..)| step < place * base)?;
            let each = Some(step / *place).filter(|_| step.is_multiple_of(*place))?;
            let count = if (length - 1) * each < *base { length } else { *base / each };
            if !length.is_multiple_of(count) || (count < length && count * each != *base) {
                return None;
            }
            *reach += (count - 1) * each;
            axes.insert(0, (count, each as isize * *own));
            (length, step) = (length / count, step * count);
        }
        Some(axes)
    };
    let axes = outer.iter().map(&mut split).collect::<Option<_>>()?;
    digits.iter().all(|&(_, base, _, reach)| reach < base).then_some((first, axes))
}

/// A copy or a slice as a walk.
pub(crate) fn of(node: &Node, count: usize) -> Option<(usize, Axes)> {
    match node.op {
        Op::TensorOp(TensorOp::Strided(walk)) => Some((walk.start, merged(&walk.axes))),
        Op::View(start) => Some((start, vec![(count, 1)])),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::random::Random;
    use crate::base::tensor::offset;

    #[test]
    fn a_composed_walk_visits_what_the_two_do() {
        let (random, mut composed) = (&mut Random::new(1), 0);
        let mut below = |limit: usize| (random.signed().abs() * limit as f32) as usize % limit;
        for _ in 0..20_000 {
            let inner: Axes = (0..3).map(|_| (1 + below(4), below(40) as isize - 8)).collect();
            let (start, outer): (_, Axes) =
                (below(3), (0..2).map(|_| (1 + below(6), below(7) as isize)).collect());
            let count = |axes: &Axes| axes.iter().map(|(length, _)| length).product::<usize>();
            let is_inside = start + (offset(&outer, count(&outer) - 1) as usize) < count(&inner);
            let Some((first, axes)) = compose((100, &inner), start, &outer).filter(|_| is_inside) else {
                continue;
            };
            composed += 1;
            for index in 0..count(&outer) {
                let twice = 100 + offset(&inner, start + offset(&outer, index) as usize);
                assert_eq!(
                    first as isize + offset(&axes.concat(), index),
                    twice,
                    "{inner:?} {start} {outer:?}"
                );
            }
        }
        assert!(composed > 1000, "{composed}");
    }
}
