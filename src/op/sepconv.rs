//! Adaptive separable convolution.

use super::schema::{Role, Schema};
use super::{GradientOf, Op, check};
use crate::base::error::Result;

pub(super) const SCHEMA: Schema = Schema {
    name: "sepconv",
    title: "Sepconv",
    summary: "Filters a padded input with each pixel's own `vertical` and `horizontal` kernel, both `[N, taps, Ho, Wo]`.",
    inputs: &[("input", Role::Tensor), ("vertical", Role::Tensor), ("horizontal", Role::Tensor)],
    build: |_| Op::Sepconv(None),
    ..Schema::USUAL
};

pub(super) fn output_shape(of: GradientOf, inputs: &[&[usize]]) -> Result<Vec<usize>> {
    let [input, vertical, horizontal] = check::arity(&inputs[..inputs.len() - usize::from(of.is_some())])?;
    let ([n, c, ..], [_, down, h, w]) = (check::image("input", input)?, check::image("vertical", vertical)?);
    let across = check::image("horizontal", horizontal)?[1];
    check::shape_is("vertical", vertical, [n, down, h, w], "the batch of input")?;
    check::shape_is("horizontal", horizontal, [n, across, h, w], "the batch and size of vertical")?;
    let padded = [n, c, h.saturating_add(down - 1), w.saturating_add(across - 1)];
    check::shape_is("input", input, padded, "the kernels' size, padded by their taps less one")?;
    Ok(of.map_or_else(|| vec![n, c, h, w], |index| inputs[index].to_vec()))
}

pub(super) fn flops(inputs: &[&[usize]]) -> f64 {
    2.0 * inputs[1].iter().product::<usize>() as f64 * (inputs[0][1] * inputs[2][1]) as f64
}
