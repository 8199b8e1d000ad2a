//! Multi-scale deformable attention.
//!
//! As a node it takes `value [N, S, M, D]`, `levels [1, 1, L, 3]` with each one's height, width and start along `S`,
//! `locations [N, Q, M, L * P * 2]` and `weights [N, Q, M, L * P]`, and gives `[N, Q, M, D]`.

use super::check;
use crate::base::error::{Error, Result};
use crate::base::tensor::Tensor;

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
