//! FlowNet2's channel norm.

use super::Op;
use super::schema::{Role, Schema, sum_over_channels};

pub(super) const SCHEMA: Schema = Schema {
    name: "channelnorm",
    title: "ChannelNorm",
    summary: "The length of each pixel's vector, from `[N, C, H, W]` to `[N, 1, H, W]`.",
    inputs: &[("input", Role::Tensor)],
    build: |_| Op::ChannelNorm,
    call_shapes: sum_over_channels,
    ..Schema::USUAL
};
