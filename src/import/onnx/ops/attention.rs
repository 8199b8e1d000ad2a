//! Scaled dot-product attention, and the rotary embedding of positions.

use super::Operator as Op;
use super::window::padded;
use crate::base::dtype::Dtype;
use crate::base::error::{Error, Result};
use crate::graph::builder::{Builder, Term};
use crate::import::onnx::call::Call;
use crate::op::function::Function::*;
use crate::op::tensor_ops::Reduction;

pub(super) const ALL: &[Op] = &[
    Op::with_outputs(
        "Attention",
        [3, 7],
        "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode=0|1|2|3 right_window_size scale softcap \
         softmax_precision",
        attention,
    ),
    Op::new("RotaryEmbedding", [3, 4], "interleaved num_heads rotary_embedding_dim", rotary),
];

const SWAP_HEADS: [usize; 4] = [0, 2, 1, 3];

/// `[batch, tokens, heads * size]` with an axis for the heads, of which an attribute has the number.
fn split_heads(call: &Call<'_>, x: &Term, attribute: &str) -> Result<Term> {
    match (&x.shape[..], call.size(attribute, 0, 1)) {
        (&[batch, tokens, width], Ok(heads)) if width.is_multiple_of(heads) => {
            x.reshaped([batch, tokens, heads, width / heads])
        }
        _ => Err(Error::invalid(format!(
            "shape {:?} needs 4 axes, or 3 and a {attribute} that divides the last",
            x.shape
        ))),
    }
}

fn attention(b: &mut Builder, call: &Call<'_>) -> Result<Vec<Term>> {
    let mut by_head = |index: usize, attribute: &str| match call.input(index)? {
        x if x.rank() == 4 => Ok(x.clone()),
        x => b.transpose(&split_heads(call, x, attribute)?, &SWAP_HEADS),
    };
    let (query, mut key, mut value) =
        (by_head(0, "q_num_heads")?, by_head(1, "kv_num_heads")?, by_head(2, "kv_num_heads")?);
    let fresh = key.shape[2];
    match (call.optional(4), call.optional(5), call.optional(6)) {
        (None, None, _) => {}
        (Some(keys), Some(values), None) if [keys.rank(), values.rank()] == [4; 2] => {
            (key, value) = (b.concat(&[keys, &key], 2)?, b.concat(&[values, &value], 2)?);
        }
        _ => {
            return Err(Error::invalid(
                "past keys and values come together, with 4 axes and without `nonpad_kv_seqlen`",
            ));
        }
    }
    let [batch, heads, queries, size] = [0, 1, 2, 3].map(|axis| query.shape[axis]);
    let (groups, keys) = (key.shape[1], key.shape[2]);
    if key.shape != [batch, groups, keys, size]
        || value.shape[..3] != key.shape[..3]
        || groups == 0
        || heads % groups != 0
    {
        return Err(Error::invalid(format!(
            "queries, keys and values of shapes {:?}, {:?} and {:?} do not fit together",
            query.shape, key.shape, value.shape
        )));
    }
    // The heads that share keys are one matrix, so no key is repeated.
    let grouped = |x: &Term| x.reshaped([batch, groups, heads / groups * queries, x.shape[3]]);
    let product = |b: &mut Builder, x: &Term, y: &Term| {
        b.matmul(&grouped(x)?, y)?.reshaped([batch, heads, queries, y.shape[3]])
    };

    let scaled = b.affine(&query, call.float("scale", (size as f64).sqrt().recip()), 0.0)?;
    let turned = b.transpose(&key, &[0, 1, 3, 2])?;
    let scores = product(b, &scaled, &turned)?;
    let capped = match call.float("softcap", 0.0) {
        cap if cap > 0.0 => {
            let squashed = b.affine(&scores, cap.recip(), 0.0).and_then(|x| b.activate(&x, Tanh))?;
            b.affine(&squashed, cap, 0.0)?
        }
        _ => scores.clone(),
    };
    let bias = bias(b, call, &scores, keys - fresh)?;
    let biased = bias.iter().try_fold(capped.clone(), |x, bias| b.map(Add, &[&x, bias]))?;
    if biased.shape != scores.shape {
        return Err(Error::invalid(format!("the mask does not fit scores of shape {:?}", scores.shape)));
    }
    let shares = b.softmax(&biased, &[3])?;
    let mixed = product(b, &shares, &value)?;

    let is_blind = bias.map(|bias| blind_queries(b, &bias)).transpose()?.flatten();
    let cleared = |b: &mut Builder, x: Term| {
        is_blind.iter().try_fold(x, |x, is_blind| b.map(Select, &[is_blind, &x.number(0.0)?, &x]))
    };
    let mut output = cleared(b, mixed)?;
    if call.input(0)?.rank() == 3 {
        output = b.transpose(&output, &SWAP_HEADS)?.reshaped([batch, queries, heads * value.shape[3]])?;
    }
    let stage = match call.int("qk_matmul_output_mode", 0) {
        1 => capped,
        2 => biased,
        3 => cleared(b, shares)?,
        _ => scores,
    };
    Ok(vec![output, key, value, stage])
}

/// What all the masks together add to the scores, if there are any. `past` keys come before the first query.
fn bias(b: &mut Builder, call: &Call<'_>, scores: &Term, past: usize) -> Result<Option<Term>> {
    let (queries, keys) = (scores.shape[2], scores.shape[3]);
    let (zero, never) = (scores.number(0.0)?, scores.number(f64::NEG_INFINITY)?);
    let mut bias = match call.optional(3) {
        Some(mask) if mask.dtype == Dtype::Bool => Some(b.map(Select, &[mask, &zero, &never])?),
        mask => mask.map(|mask| b.cast(mask, scores.dtype)).transpose()?,
    };
    // From opset 24, a short mask hides the other keys.
    if let Some(mask) = &mut bias
        && let Some(&length) = mask.shape.last().filter(|&&length| length < keys && call.opset >= 24)
    {
        *mask = padded(b, mask, &[(mask.rank() - 1, [0, (keys - length) as i64])], "constant", &never)?;
    }

    let (key, mut conditions) = (Term::counting(keys, 3, 4)?, Vec::new());
    let mut first = Term::integer(past as i64);
    if let Some(lengths) = call.optional(6) {
        let lengths = lengths.reshaped([scores.shape[0], 1, 1, 1])?;
        conditions.push(b.map(Less, &[&key, &lengths])?);
        first = b.map(Subtract, &[&lengths, &Term::integer(queries as i64)])?;
    }
    let window = |name| Some(call.int(name, -1).min((keys + queries) as i64)).filter(|&reach| reach >= 0);
    let ahead = if call.flag("is_causal", false) { Some(0) } else { window("right_window_size") };
    for (reach, is_ahead) in [(ahead, true), (window("left_window_size").map(|reach| -reach), false)] {
        let Some(reach) = reach else { continue };
        let start = b.map(Add, &[&first, &Term::integer(reach)])?;
        let end = b.map(Add, &[&Term::counting(queries, 2, 4)?, &start])?;
        conditions.push(b.map(LessOrEqual, &if is_ahead { [&key, &end] } else { [&end, &key] })?);
    }
    conditions.iter().try_fold(bias, |bias, is_seen| {
        b.map(Select, &[is_seen, bias.as_ref().unwrap_or(&zero), &never]).map(Some)
    })
}

/// Which queries have every key masked, and so give zeros. `None` if it is known that none does.
fn blind_queries(b: &mut Builder, bias: &Term) -> Result<Option<Term>> {
    let best = b.reduce(bias, bias.rank().checked_sub(1).as_slice(), Reduction::Max)?;
    let is_blind = b.map(Equal, &[&best, &best.number(f64::NEG_INFINITY)?])?;
    let is_never = is_blind.is_constant() && is_blind.values()?.iter().all(|one| one.integer() == 0);
    Ok((!is_never).then_some(is_blind))
}

fn rotary(b: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let input = call.input(0)?;
    let (x, head_axis) =
        if input.rank() == 4 { (input.clone(), 1) } else { (split_heads(call, input, "num_heads")?, 2) };
    let size = x.shape[3];
    let turned = Some(call.size("rotary_embedding_dim", 0, 0)?).filter(|&given| given > 0).unwrap_or(size);
    if turned > size || turned % 2 != 0 {
        return Err(Error::invalid(format!(
            "{turned} of a head's {size} channels cannot be rotated in pairs"
        )));
    }
    let (pairs, pair_axis) =
        if call.flag("interleaved", false) { ([turned / 2, 2], 4) } else { ([2, turned / 2], 3) };
    let mut table = |index: usize| {
        let mut table = call.input(index)?.clone();
        if let (Some(positions), &[length, half]) = (call.optional(3), &table.shape[..]) {
            b.check_indices(positions, length)?;
            let rows = b.gather(
                &table.reshaped([1, length, half])?,
                &positions.reshaped([1, positions.count(), 1])?,
            )?;
            table = rows.reshaped([&positions.shape[..], &[half]].concat())?;
        }
        let mut shape = table.shape.clone();
        if shape.len() != 3 || shape[2] != turned / 2 {
            return Err(Error::invalid(format!(
                "the angles have shape {shape:?}, but need [batch, tokens, {}]",
                turned / 2
            )));
        }
        shape.insert(head_axis, 1);
        shape.insert(pair_axis, 1);
        table.reshaped(shape)
    };
    let (cos, sin) = (table(1)?, table(2)?);
    let both = b.narrow(&x, 3, 0, turned)?.reshaped([&x.shape[..3], &pairs].concat())?;
    let (real, imaginary) = (b.narrow(&both, pair_axis, 0, 1)?, b.narrow(&both, pair_axis, 1, 1)?);
    let opposite = b.affine(&sin, -1.0, 0.0)?;
    let mut mix = |[of_real, of_imaginary]: [&Term; 2]| {
        b.map(Multiply, &[&real, of_real])
            .and_then(|part| b.map(MultiplyAdd, &[&imaginary, of_imaginary, &part]))
    };
    let parts = [mix([&cos, &opposite])?, mix([&sin, &cos])?];
    let rotated = b.concat(&parts.each_ref(), pair_axis)?.reshaped([&x.shape[..3], &[turned]].concat())?;
    let rest = b.narrow(&x, 3, turned, size - turned)?;
    b.concat(&[&rotated, &rest], 3)?.reshaped(input.shape.clone())
}
