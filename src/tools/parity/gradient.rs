//! Cases of the backward passes.

use std::sync::LazyLock;

use super::seeded::seeded;
use crate::base::error::{ErrorKind, Result};
use crate::base::random::Random;
use crate::base::tensor::Tensor;
use crate::graph::Graph;
use crate::op::Op;
use crate::op::named::SCHEMAS;
use crate::op::resample::Resample2d;
use crate::op::schema::Schema;
use crate::op::weight_gradient::WeightGradient;
use crate::runtime::case::Case;

/// What each schema's backward pass is listed as.
static NAMES: LazyLock<Vec<String>> =
    LazyLock::new(|| SCHEMAS.iter().map(|schema| format!("{}_backward", schema.name)).collect());

impl Case {
    /// The backward pass of one operator's case, judged by the reference, if it has one. `gradient` gives an output's,
    /// from its name and shape.
    pub(super) fn backward(
        &self,
        mut gradient: impl FnMut(&str, &[usize]) -> Result<Tensor>,
    ) -> Result<Option<Self>> {
        let Some(forward) = self.operator else { return Ok(None) };
        let is_own = |(schema, _): &(&Schema, _)| schema.name == forward.name();
        let Some((schema, op)) = SCHEMAS.iter().zip(&*NAMES).find(is_own) else { return Ok(None) };
        let mut inputs = self.inputs.clone();
        for (name, output) in schema.outputs.iter().zip(&self.expected) {
            inputs.push(gradient(name, output.shape())?);
        }
        let shapes: Vec<_> = inputs.iter().map(Tensor::shape).collect();
        let graph = match Graph::backward(forward, &shapes, &schema.differentiable(self.inputs.len())) {
            Err(error) if error.kind() == ErrorKind::Unsupported => return Ok(None),
            graph => graph?,
        };
        let case = Self::of_graph(&self.name, graph, inputs)?;
        // Even the nearest pixel's gradient is a sum.
        Ok(Some(Self { op, tolerance: self.tolerance.max(case.tolerance), ..case }))
    }

    /// The same with a random gradient.
    pub fn random_backward(&self) -> Result<Option<Self>> {
        let mut random = Random::named(&self.name);
        self.backward(|_, shape| Ok(random.tensor(shape, 1.0)))
    }

    /// Whether this is a warp's backward pass whose gradient of the positions is all small, but not zero. That is a sum of
    /// differences of pixels, so with pixels near 1 it is then mostly their rounding, and no relative error can judge it.
    pub fn cancels(&self) -> bool {
        let largest =
            |tensor: &Tensor| tensor.as_slice().iter().fold(0.0, |largest, value| value.abs().max(largest));
        matches!(self.op, "resample2d_backward" | "grid_sample_backward")
            && (f32::MIN_POSITIVE..0.1).contains(&largest(&self.expected[1]))
    }
}

/// The backward passes of the seeded cases, and the cases that only a gradient needs.
pub fn seeded_backward() -> Result<Vec<Case>> {
    let random = &mut Random::named("gradients");
    // Whole blocks of the sorted entries then have one pixel.
    let flow =
        Tensor::from_fn(
            [1, 2, 24, 40],
            |_| if random.signed() < 0.6 { -90.0 } else { 3.3 * random.signed() },
        );
    let image = random.tensor([1, 5, 24, 40], 1.0);
    let piled =
        Case::new("most-samples-on-one-pixel", Op::Resample2d(Resample2d::bilinear()), vec![image, flow])?;
    let forward = seeded()?.into_iter().chain([piled]);
    forward.filter_map(|case| case.random_backward().transpose()).chain(weights(random)).collect()
}

fn weights(random: &mut Random) -> Vec<Result<Case>> {
    let plain = WeightGradient { kernel: [3, 3], stride: [1, 1], dilation: [1, 1], groups: 1, parts: 1 };
    let cases = [
        ("several-tiles", plain, [1, 70, 7, 8], [1, 67, 5, 6]),
        ("parts-across-images", WeightGradient { parts: 4, ..plain }, [3, 3, 9, 41], [3, 18, 7, 39]),
        ("many-channels", WeightGradient { kernel: [4, 2], ..plain }, [1, 101, 6, 7], [1, 113, 3, 6]),
        (
            "strided-3x7",
            WeightGradient { kernel: [3, 7], stride: [2, 2], groups: 2, ..plain },
            [3, 54, 24, 31],
            [3, 6, 11, 13],
        ),
        (
            "strided-5x4",
            WeightGradient { kernel: [5, 4], stride: [2, 2], parts: 2, ..plain },
            [1, 3, 22, 14],
            [1, 9, 9, 6],
        ),
        ("one-tap", WeightGradient { kernel: [1, 1], ..plain }, [2, 5, 3, 3], [2, 1, 3, 3]),
        (
            "grouped-strided-dilated",
            WeightGradient { kernel: [2, 3], stride: [2, 3], dilation: [3, 2], groups: 3, parts: 2 },
            [2, 6, 13, 18],
            [2, 15, 5, 5],
        ),
    ];
    let case = |(name, op, input, given): (&str, _, [usize; 4], [usize; 4])| {
        Case::new(name, Op::WeightGradient(op), vec![random.tensor(input, 1.0), random.tensor(given, 1.0)])
    };
    cases.map(case).into()
}
