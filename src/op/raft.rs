//! RAFT's operators.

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
    /// Correlates each pixel of the first input with a window in each level of the second.
    /// Nothing is stored between calls, so memory grows with pixels and not with their square.
    #[derive(Eq)]
    pub struct Lookup;
    new {
        /// How far the window reaches from its centre. More than 15 is not implemented.
        radius: usize;
    }
    set {}
    internal {
        /// With more than one, the second input is the [pyramid](Op::Pyramid) of a map as large as the first.
        levels: usize = 1;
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

    /// The levels in a plane of the second input.
    pub(crate) fn levels_of(&self, first: &[usize], second: &[usize]) -> Vec<Level> {
        levels(if self.levels == 1 { second } else { first }, self.levels)
    }

    pub(super) fn output_shape(&self, [first, second, positions]: [&[usize]; 3]) -> Result<Vec<usize>> {
        self.check()?;
        let [n, c, h, w] = check::axes("fmap1", first)?;
        let [_, _, level_h, level_w] = check::axes("fmap2", second)?;
        check::shape_is("fmap2", second, [n, c, level_h, level_w], "the batch and channels of fmap1")?;
        if self.levels != 1 && second != pyramid_shape(self.levels, [first])? {
            return Err(Error::invalid(format!("{second:?} is not a pyramid of {first:?}")));
        }
        check::shape_is("coords", positions, [n, 2, h, w], "batch, 2, height, width")?;
        if self.radius > Self::MAX_RADIUS {
            return Err(Error::unsupported(format!("the radius is at most {}", Self::MAX_RADIUS)));
        }
        check::made_from("fmap2", second, vec![n, self.levels * self.side().pow(2), h, w])
    }
}

/// An image after some halvings. Each of its pixels is the mean of a square block, and partial blocks are dropped.
#[derive(Clone, Copy)]
pub(crate) struct Level {
    /// The side of a block.
    pub block: usize,
    pub size: [usize; 2],
    /// Where it starts in a plane of the pyramid.
    pub start: usize,
}

impl Level {
    pub fn end(&self) -> usize {
        self.start + self.size[0] * self.size[1]
    }
}

/// The first `count` levels of an image of this shape, itself included.
pub(crate) fn levels(image: &[usize], count: usize) -> Vec<Level> {
    let first = Level { block: 1, size: [image[2], image[3]], start: 0 };
    let next = |last: &Level| {
        Some(Level { block: 2 * last.block, size: last.size.map(|side| side / 2), start: last.end() })
    };
    std::iter::successors(Some(first), next).take(count).collect()
}

pub(super) fn pyramid_shape(count: usize, [image]: [&[usize]; 1]) -> Result<Vec<usize>> {
    /// One invocation of a GPU's kernel sums a whole block.
    const MOST: usize = 6;
    let [n, c, h, w] = check::image("input", image)?;
    if !(1..=MOST).contains(&count) || h.min(w) >> (count - 1) == 0 {
        return Err(Error::invalid(format!("{h} x {w} pixels have no pyramid of {count} levels")));
    }
    Ok(vec![n, c, 1, levels(image, count)[count - 1].end()])
}

pub(super) fn upsampled_shape(factor: usize, [flow, mask]: [&[usize]; 2]) -> Result<Vec<usize>> {
    let [n, c, h, w] = check::image("flow", flow)?;
    check::parameter("factor", &[factor], 1)?;
    check::shape_is("mask", mask, [n, 9 * factor * factor, h, w], "9 logits for each new pixel")?;
    Ok(vec![n, c, h * factor, w * factor])
}
