//! Control flow and sequences. `control.rs` has all but the two operators that compute something.

use super::Operator as Op;
use crate::base::error::{Error, Result};
use crate::graph::builder::term::among;
use crate::graph::builder::{Builder, Term};
use crate::import::onnx::call::Call;

/// The most tensors that one is split into.
const MOST_PARTS: usize = 1 << 16;

pub(super) const ALL: &[Op] = &[
    Op::control("If", [1, usize::MAX], "then_branch else_branch").reads(&[0]),
    Op::control("Loop", [2, usize::MAX], "body").reads(&[0, 1]),
    Op::control("Identity", [1, 1], ""),
    Op::control("SequenceEmpty", [0, 0], "dtype"),
    Op::control("SequenceConstruct", [1, usize::MAX], ""),
    Op::control("SequenceInsert", [2, 3], "").known(&[2]),
    Op::control("SequenceAt", [2, 2], "").known(&[1]),
    Op::control("SequenceErase", [1, 2], "").known(&[1]),
    Op::control("SequenceLength", [1, 1], ""),
    Op::with_outputs("SplitToSequence", [1, 2], "axis keepdims", split).known(&[1]),
    Op::new("ConcatFromSequence", [1, 1], "axis new_axis", |b, call| {
        let (parts, axis) = (call.all()?, call.int("axis", 0));
        let first = parts.first().ok_or_else(|| Error::invalid("the sequence is empty"))?;
        if call.flag("new_axis", false) {
            stack(b, &parts, axis)
        } else {
            b.concat(&parts, first.axis(axis)?)
        }
    }),
];

/// Along a new axis.
pub(in crate::import::onnx) fn stack(b: &mut Builder, parts: &[&Term], axis: i64) -> Result<Term> {
    let widened = |part: &&Term| {
        let axis =
            among(axis, part.rank() + 1).ok_or_else(|| Error::invalid(format!("it has no axis {axis}")))?;
        Ok((axis, part.reshaped([&part.shape[..axis], &[1], &part.shape[axis..]].concat())?))
    };
    let parts = parts.iter().map(widened).collect::<Result<Vec<_>>>()?;
    b.concat(&parts.iter().map(|(_, part)| part).collect::<Vec<_>>(), parts[0].0)
}

fn split(b: &mut Builder, call: &Call<'_>) -> Result<Vec<Term>> {
    let (x, axis) = (call.input(0)?, call.axis(0)?);
    let (length, given) = (x.shape[axis], call.list("", 1)?.unwrap_or(vec![1]));
    let misfit = || {
        Error::invalid(format!(
            "an axis of {length} cannot be split as asked, into at most {MOST_PARTS} parts"
        ))
    };
    let mut lengths: Vec<usize> =
        given.iter().map(|&part| part.try_into().map_err(|_| misfit())).collect::<Result<_>>()?;
    if call.optional(1).is_none_or(|split| split.rank() == 0) {
        let each = lengths[0].max(1);
        lengths = (0..length).step_by(each).take(MOST_PARTS).map(|first| each.min(length - first)).collect();
    }
    if lengths.iter().fold(0, |sum: usize, &part| sum.saturating_add(part)) != length {
        return Err(misfit());
    }
    let (keeps_axis, mut first) = (call.optional(1).is_some() || call.flag("keepdims", true), 0);
    let part = |&length: &usize| {
        let part = b.narrow(x, axis, first, length)?;
        first += length;
        if keeps_axis { Ok(part) } else { part.reshaped([&x.shape[..axis], &x.shape[axis + 1..]].concat()) }
    };
    lengths.iter().map(part).collect()
}
