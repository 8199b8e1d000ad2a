//! Forward warping, or softmax splatting.

use super::parameter::{Choice, parameters};
use super::schema::{Role, Schema};
use super::{Composite, Op, check};
use crate::base::error::{Error, Result};

/// Keeps a pixel that nothing reaches from being divided by zero.
pub(crate) const EPSILON: f32 = 1e-7;

pub(super) const SCHEMA: Schema = Schema {
    name: "softsplat",
    title: "Softsplat",
    summary: "Forward warping: adds each pixel bilinearly where its `flow`, `[N, 2, H, W]` with x first, leads.",
    inputs: &[("input", Role::Tensor), ("flow", Role::Tensor), ("metric", Role::Optional)],
    parameters: Softsplat::parameters,
    build: |given| Op::Composite(Composite::Softsplat(Softsplat::read(given))),
    ..Schema::USUAL
};

parameters! {
    /// Parameters of [`Device::softsplat`](crate::Device::softsplat).
    ///
    /// ```
    /// let softmax = anywarp::Softsplat::new().mode(anywarp::Splatting::Softmax);
    /// ```
    #[derive(Eq, Hash)]
    pub struct Softsplat;
    new {}
    set {
        /// How the pixels that meet are combined.
        mode: Splatting = Splatting::Sum;
        /// How a total weight of zero is kept out of the divisor.
        epsilon: Epsilon = Epsilon::Add;
    }
}

impl Default for Softsplat {
    fn default() -> Self {
        Self::new()
    }
}

/// How the pixels that meet are combined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Splatting {
    /// Their sum.
    Sum,
    /// Their mean.
    Average,
    /// Their mean, weighted by the metric.
    Linear,
    /// Their mean, weighted by the metric's exponential.
    Softmax,
}

impl Choice for Splatting {
    const WORDS: &[(&str, Self)] =
        &[("sum", Self::Sum), ("avg", Self::Average), ("linear", Self::Linear), ("soft", Self::Softmax)];
}

/// How a total weight of zero is kept out of the divisor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Epsilon {
    /// 1e-7 is added to every total.
    Add,
    /// A total of zero becomes 1.
    Zero,
    /// A total is at least 1e-7.
    Clip,
}

impl Choice for Epsilon {
    const WORDS: &[(&str, Self)] = &[("add", Self::Add), ("zero", Self::Zero), ("clip", Self::Clip)];
}

impl Softsplat {
    pub(super) fn output_shape(&self, inputs: &[&[usize]]) -> Result<Vec<usize>> {
        self.check()?;
        let is_weighted = matches!(self.mode, Splatting::Linear | Splatting::Softmax);
        if inputs.len() != 2 + usize::from(is_weighted) {
            return Err(Error::invalid("the modes linear and soft need a metric, and sum and avg take none"));
        }
        let [n, _, h, w] = check::image("input", inputs[0])?;
        check::shape_is("flow", inputs[1], [n, 2, h, w], "batch, 2, height, width")?;
        if is_weighted {
            check::shape_is("metric", inputs[2], [n, 1, h, w], "batch, 1, height, width")?;
        }
        Ok(inputs[0].to_vec())
    }
}
