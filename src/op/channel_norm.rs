//! FlowNet2's channel norm.

use super::schema::{Role, Schema, sum_over_channels};
use super::{Op, check};
use crate::base::error::Result;

pub(super) const SCHEMA: Schema = Schema {
    name: "channelnorm",
    title: "ChannelNorm",
    summary: "The length of each pixel's vector, from `[N, C, H, W]` to `[N, 1, H, W]`.",
    inputs: &[("input", Role::Tensor)],
    build: |_| Op::ChannelNorm,
    call_shapes: sum_over_channels,
    ..Schema::USUAL
};

pub(super) fn output_shape([input]: [&[usize]; 1]) -> Result<Vec<usize>> {
    let [n, _, h, w] = check::axes("input", input)?;
    check::made_from("input", input, vec![n, 1, h, w])
}
