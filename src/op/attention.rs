//! Multi-scale deformable attention.
//!
//! As a node it takes `value [N, S, M, D]`, `levels [1, 1, L, 3]` with each one's height, width and start along `S`,
//! `locations [N, Q, M, L * P * 2]` and `weights [N, Q, M, L * P]`, and gives `[N, Q, M, D]`.

use super::schema::{Arranged, Role, Schema};
use super::{Op, check};
use crate::base::error::{Error, Result};
use crate::base::tensor::Tensor;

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
    if let Some(side) = sizes.iter().find(|side| side.fract() != 0.0 || **side < 0.0) {
        return Err(Error::invalid(format!(
            "spatial_shapes needs heights and widths in whole pixels, but has {side}"
        )));
    }
    let (value, levels) = (shapes[0], sizes.as_chunks().0.iter().map(|size| size.map(|side| side as usize)));
    let Operands { levels, locations, weights, .. } =
        Operands::new(value, &levels.collect::<Vec<_>>(), shapes[2], shapes[3])?;
    let output = [value[0], weights[1], value[2], value[3]];
    let shapes = [value, levels.shape(), &locations, &weights, &output].map(Vec::from).into();
    Ok(Arranged { shapes, table: levels.into_vec() })
}

/// A call's operands as the node takes them.
pub(crate) struct Operands {
    pub levels: Tensor,
    pub locations: [usize; 4],
    pub weights: [usize; 4],
    /// As the caller gets it.
    pub output: [usize; 3],
}

impl Operands {
    /// From the shapes that callers use.
    pub fn new(
        value: &[usize],
        levels: &[[usize; 2]],
        locations: &[usize],
        weights: &[usize],
    ) -> Result<Self> {
        let &[n, positions, heads, channels] = value else {
            return Err(Error::invalid(format!(
                "value needs shape [batch, positions, heads, channels], but has {value:?}"
            )));
        };
        check::parameter("a level's side", levels.as_flattened(), 1)?;
        check::parameter("the number of positions", &[positions], 1)?;
        let (mut table, mut start) = (Vec::new(), 0_usize);
        for &[height, width] in levels {
            table.extend([height, width, start].map(|number| number as f32));
            start = start.saturating_add(height.saturating_mul(width));
        }
        if start != positions {
            return Err(Error::invalid(format!(
                "spatial_shapes {levels:?} have {start} positions, but value has {positions}"
            )));
        }
        let count = levels.len();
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
        Ok(Self {
            levels: Tensor::new([1, 1, count, 3], table)?,
            locations: [n, queries, heads, 2 * count * points],
            weights: [n, queries, heads, count * points],
            output: [n, queries, heads * channels],
        })
    }
}

pub(super) fn output_shape([value, levels, locations, weights]: [&[usize]; 4]) -> Result<Vec<usize>> {
    let [n, _, heads, channels] = check::image("value", value)?;
    let ([.., count, _], [_, queries, _, samples]) =
        (check::image("levels", levels)?, check::image("attention_weights", weights)?);
    check::shape_is("levels", levels, [1, 1, count, 3], "height, width and start")?;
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
