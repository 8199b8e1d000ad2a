//! Multi-scale deformable attention.
//!
//! As a node it takes `value [N, S, M, D]`, `levels [1, 1, L, 10]` with a [`Level`] in each row,
//! `locations [N, Q, M, L * P * 2]` and `weights [N, Q, M, L * P]`, and gives `[N, Q, M, D]`.

use super::schema::{Arranged, Role, Schema};
use super::{Op, check};
use crate::base::error::{Error, Result};
use crate::base::tensor::{Tensor, nchw};

pub(super) const SCHEMA: Schema = Schema {
    name: "ms_deform_attn",
    title: "DeformAttention",
    summary: "Deformable DETR's multi-scale attention. It takes `[N, S, M, D]`, each level's height and width, \
        `[N, Q, M, L, P, 2]` with x first and `[N, Q, M, L, P]`, and gives `[N, Q, M * D]`.",
    inputs: &[
        ("value", Role::Tensor),
        ("spatial_shapes", Role::Sizes),
        ("sampling_locations", Role::Tensor),
        ("attention_weights", Role::Tensor),
    ],
    build: |_| Op::DeformAttention,
    call_shapes,
    arrange: Some(arrange),
    ..Schema::USUAL
};

/// Where the samples of a level lie. Pairs have x first.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(crate) struct Level {
    pub size: [f32; 2],
    /// Along the value's positions.
    pub start: f32,
    /// The queries form rows of so many, in all levels.
    pub columns: f32,
    /// A position in pixels is `location * scale + shift`, plus `stride` times the query's column or row.
    pub scale: [f32; 2],
    pub shift: [f32; 2],
    pub stride: [f32; 2],
}

impl Level {
    pub const FIELDS: usize = size_of::<Self>() / 4;

    pub fn position(&self, axis: usize, query: usize, location: f32) -> f32 {
        let own = [query % self.columns as usize, query / self.columns as usize][axis];
        location * self.scale[axis] + (self.stride[axis] * own as f32 + self.shift[axis])
    }
}

/// The rest is checked when it runs, since that takes the values of `spatial_shapes`.
fn call_shapes(_: Op, inputs: &[&[usize]]) -> Result<Vec<Vec<usize>>> {
    match *inputs {
        [&[n, _, heads, channels], [_, 2], &[_, queries, ..], _] => {
            Ok(vec![vec![n, queries, heads.saturating_mul(channels)]])
        }
        _ => Err(Error::invalid(format!(
            "ms_deform_attn: value needs shape [batch, positions, heads, channels], spatial_shapes [levels, 2] and \
             sampling_locations [batch, queries, heads, levels, points, 2], but the inputs have {inputs:?}"
        ))),
    }
}

fn arrange(shapes: &[&[usize]], sizes: &[f32]) -> Result<Arranged> {
    let ([n, positions, heads, channels], locations, weights) = (nchw(shapes[0]), shapes[2], shapes[3]);
    if let Some(side) = sizes.iter().find(|side| side.fract() != 0.0 || **side < 0.0) {
        return Err(Error::invalid(format!(
            "spatial_shapes needs heights and widths in whole pixels, but has {side}"
        )));
    }
    let levels: Vec<[usize; 2]> =
        sizes.as_chunks().0.iter().map(|size| size.map(|side| side as usize)).collect();
    check::parameter("a level's side", levels.as_flattened(), 1)?;
    check::parameter("the number of positions", &[positions], 1)?;
    let (mut table, mut start, count) = (Vec::new(), 0_usize, levels.len());
    for &[height, width] in &levels {
        let size = [width as f32, height as f32];
        let level = Level {
            size,
            start: start as f32,
            columns: 1.0,
            scale: size,
            shift: [-0.5; 2],
            stride: [0.0; 2],
        };
        table.extend_from_slice(bytemuck::cast_slice::<_, f32>(&[level]));
        start = start.saturating_add(height.saturating_mul(width));
    }
    if start != positions {
        return Err(Error::invalid(format!(
            "spatial_shapes {levels:?} have {start} positions, but value has {positions}"
        )));
    }
    let (queries, points) = match *locations {
        [batch, queries, m, l, points, 2] if [batch, m, l] == [n, heads, count] => (queries, points),
        _ => {
            return Err(Error::invalid(format!(
                "sampling_locations needs shape [{n}, queries, {heads}, {count}, points, 2], but has {locations:?}"
            )));
        }
    };
    if weights != &locations[..5] {
        return Err(Error::invalid(format!(
            "attention_weights needs shape {:?}, but has {weights:?}",
            &locations[..5]
        )));
    }
    let [locations, weights, output] =
        [2 * count * points, count * points, channels].map(|last| vec![n, queries, heads, last]);
    Ok(Arranged {
        shapes: vec![shapes[0].to_vec(), vec![1, 1, count, Level::FIELDS], locations, weights, output],
        table,
    })
}

pub(super) fn output_shape([value, levels, locations, weights]: [&[usize]; 4]) -> Result<Vec<usize>> {
    let [n, _, heads, channels] = check::image("value", value)?;
    let ([.., count, _], [_, queries, _, samples]) =
        (check::image("levels", levels)?, check::image("attention_weights", weights)?);
    check::shape_is("levels", levels, [1, 1, count, Level::FIELDS], "a row for each level")?;
    check::shape_is(
        "attention_weights",
        weights,
        [n, queries, heads, samples / count * count],
        "whole levels",
    )?;
    check::shape_is(
        "sampling_locations",
        locations,
        [n, queries, heads, 2 * samples],
        "a pair for each weight",
    )?;
    Ok(vec![n, queries, heads, channels])
}

/// The node's inputs, from the value, the locations and the weights in the shapes that callers use.
pub(crate) fn node_inputs(
    levels: &[[usize; 2]],
    [value, locations, weights]: [Tensor; 3],
) -> Result<Vec<Tensor>> {
    let sizes: Vec<f32> = levels.as_flattened().iter().map(|&side| side as f32).collect();
    let shapes = [value.shape(), &[levels.len(), 2], locations.shape(), weights.shape()];
    call_shapes(Op::DeformAttention, &shapes)?;
    let Arranged { shapes, table } = arrange(&shapes, &sizes)?;
    let values = [value.into_vec(), table, locations.into_vec(), weights.into_vec()];
    shapes.into_iter().zip(values).map(|(shape, values)| Tensor::new(shape, values)).collect()
}
