//! RAFT's two operators.

use super::parameter::{MAX, Parameter, Type, parameters};
use super::schema::{Role, Schema};
use super::{Op, check};
use crate::base::error::{Error, Result};

pub(super) const LOOKUP: Schema = Schema {
    name: "corr_lookup",
    title: "CorrLookup",
    summary: "One level of RAFT's lookup around `coords`, `[N, 2, H, W]`: divided by the root of the channels, with x varying slowest.",
    inputs: &[("fmap1", Role::Tensor), ("fmap2", Role::Tensor), ("coords", Role::Fixed)],
    parameters: Lookup::parameters,
    is_public: false,
    build: |given| Op::Lookup(Lookup::read(given)),
    ..Schema::USUAL
};

pub(super) const UPSAMPLE: Schema = Schema {
    name: "convex_upsample",
    title: "ConvexUpsample",
    summary: "RAFT's upsampling of flow. `mask` has 9 logits for each new pixel.",
    inputs: &[("flow", Role::Tensor), ("mask", Role::Tensor)],
    parameters: || {
        vec![Parameter::new::<usize>(
            "factor",
            "How many times as large a side becomes.",
            None,
            Some(1..=MAX),
        )]
    },
    is_public: false,
    build: |given| Op::ConvexUpsample(Type::read(&given["factor"])),
    ..Schema::USUAL
};

parameters! {
    /// Correlates each pixel of the first input with a window of the second, which is a pooled level of a
    /// pyramid. Nothing is stored between calls, so memory grows with pixels and not with their square.
    #[derive(Eq)]
    pub struct Lookup;
    new {
        /// How far the window reaches from its centre. More than 15 is not implemented.
        radius: usize;
    }
    set {}
    internal {
        /// How often the second input has been halved.
        level: u32 = 0;
        /// Whether the positions are flow, rather than coordinates.
        relative: bool = false;
    }
}

impl Lookup {
    /// A kernel holds a row of the window in registers.
    const MAX_RADIUS: usize = 15;

    pub(crate) fn side(&self) -> usize {
        2 * self.radius + 1
    }

    pub(crate) fn shrink(&self) -> f32 {
        0.5_f32.powi(self.level as i32)
    }

    pub(super) fn output_shape(&self, [first, second, positions]: [&[usize]; 3]) -> Result<Vec<usize>> {
        self.check()?;
        let [n, c, h, w] = check::axes("fmap1", first)?;
        let [_, _, level_h, level_w] = check::axes("fmap2", second)?;
        check::shape_is("fmap2", second, [n, c, level_h, level_w], "the batch and channels of fmap1")?;
        check::shape_is("coords", positions, [n, 2, h, w], "batch, 2, height, width")?;
        if self.radius > Self::MAX_RADIUS {
            return Err(Error::unsupported(format!("the radius is at most {}", Self::MAX_RADIUS)));
        }
        check::made_from("fmap2", second, vec![n, self.side().pow(2), h, w])
    }
}

pub(super) fn upsampled_shape(factor: usize, [flow, mask]: [&[usize]; 2]) -> Result<Vec<usize>> {
    let [n, c, h, w] = check::image("flow", flow)?;
    check::parameter("factor", &[factor], 1)?;
    check::shape_is("mask", mask, [n, 9 * factor * factor, h, w], "9 logits for each new pixel")?;
    Ok(vec![n, c, h * factor, w * factor])
}
