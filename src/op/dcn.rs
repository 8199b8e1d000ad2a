//! The sampling of DCNv3 and DCNv4, which is deformable attention with a level for each tap.

use super::attention::Level;
use super::parameter::{MAX, parameters};
use super::schema::{Role, Schema};
use super::{Composite, Op, check};
use crate::base::error::{Error, Result};

pub(super) const V3: Schema = Schema {
    name: "dcnv3",
    title: "Dcnv3",
    summary: "InternImage's sampling, with channels last. For G groups and P taps it takes `[N, H, W, G * C]`, \
        `[N, Ho, Wo, G * P * 2]` with x first and `[N, Ho, Wo, G * P]`.",
    inputs: &[("input", Role::Tensor), ("offset", Role::Tensor), ("mask", Role::Tensor)],
    parameters: Dcnv3::parameters,
    build: |given| Op::Composite(Composite::Dcnv3(Dcnv3::read(given))),
    ..Schema::USUAL
};

pub(super) const V4: Schema = Schema {
    name: "dcnv4",
    title: "Dcnv4",
    summary: "As `dcnv3`, but `offset_mask` has each group's offsets and then its mask. What follows the last group is ignored.",
    inputs: &[("input", Role::Tensor), ("offset_mask", Role::Tensor)],
    parameters: || {
        let packing = Packing::parameters();
        [&packing[..1], &Dcnv3::parameters(), &packing[1..]].concat()
    },
    build: |given| Op::Composite(Composite::Dcnv4(Dcnv3::read(given), Packing::read(given))),
    ..Schema::USUAL
};

parameters! {
    /// Parameters of [`Device::dcnv3`](crate::Device::dcnv3) and [`Device::dcnv4`](crate::Device::dcnv4). Pairs are
    /// `[height, width]`.
    ///
    /// ```
    /// let intern_image = anywarp::Dcnv3::new([3, 3]).padding([1, 1]);
    /// ```
    pub struct Dcnv3;
    new {
        /// The taps down and across.
        kernel_size: [usize; 2], 1..=31;
    }
    set {
        /// The step between output pixels.
        stride: [usize; 2] = [1, 1], 1..=MAX;
        /// Zeros added on each side.
        padding: [usize; 2] = [0, 0];
        /// The step between taps.
        dilation: [usize; 2] = [1, 1], 1..=MAX;
        /// Multiplies each tap's distance from the centre, and its offset.
        offset_scale: f32 = 1.0;
        /// Whether the middle tap is left out.
        remove_center: bool = false;
    }
}

parameters! {
    /// How DCNv4's second input is read.
    pub struct Packing;
    new {
        /// The groups of channels, each of which has its own offsets and mask.
        groups: usize, 1..=MAX;
    }
    set {
        /// Whether the mask goes through a softmax over the taps.
        softmax: bool = false;
    }
}

impl Dcnv3 {
    pub(crate) fn taps(&self) -> usize {
        self.kernel_size[0] * self.kernel_size[1] - usize::from(self.remove_center)
    }

    /// The taps in order, which is column by column, for an image of this size and outputs in so many columns.
    pub(crate) fn levels(&self, size: [usize; 2], columns: usize) -> Vec<Level> {
        let [down, across] = self.kernel_size;
        let shift = |axis: usize, tap: usize| {
            let centre = (self.dilation[axis] * (self.kernel_size[axis] - 1) / 2) as f32;
            centre - self.padding[axis] as f32
                + ((tap * self.dilation[axis]) as f32 - centre) * self.offset_scale
        };
        let level = |[row, column]: [usize; 2]| Level {
            size: [size[1] as f32, size[0] as f32],
            start: 0.0,
            columns: columns as f32,
            scale: [self.offset_scale; 2],
            shift: [shift(1, column), shift(0, row)],
            stride: [self.stride[1] as f32, self.stride[0] as f32],
        };
        let all = (0..down * across).map(|tap| [tap % down, tap / down]);
        all.filter(|&tap| !self.remove_center || tap != [down / 2, across / 2]).map(level).collect()
    }

    /// The output's shape, for an input in so many groups.
    fn shape_in(&self, groups: impl Fn() -> usize, input: &[usize]) -> Result<[usize; 4]> {
        self.check()?;
        if self.taps() == 0 {
            return Err(Error::invalid("remove_center leaves a kernel_size of 1 no taps"));
        }
        let ([n, h, w, c], groups) = (check::image("input", input)?, groups());
        if !c.is_multiple_of(groups) {
            return Err(Error::invalid(format!(
                "{groups} groups do not divide the channels of input {input:?}"
            ))
            .with_help("the channels are the last axis"));
        }
        let [ho, wo] =
            check::window_output([h, w], self.kernel_size, self.stride, self.padding, self.dilation)?;
        check::parameter("the pixels of an image", &[h.saturating_mul(w), ho.saturating_mul(wo)], 1)?;
        Ok([n, ho, wo, c])
    }

    pub(super) fn output_shape(&self, inputs: &[&[usize]]) -> Result<Vec<usize>> {
        let [input, offset, mask] = check::arity(inputs)?;
        let weights = check::image("mask", mask)?[3];
        let groups = || (weights / self.taps()).max(1);
        let (output @ [n, ho, wo, _], all) = (self.shape_in(groups, input)?, groups() * self.taps());
        check::shape_is("mask", mask, [n, ho, wo, all], "batch, output height, output width, groups * taps")?;
        check::shape_is("offset", offset, [n, ho, wo, 2 * all], "a pair for each element of the mask")?;
        Ok(output.into())
    }
}

impl Packing {
    pub(super) fn output_shape(&self, op: Dcnv3, inputs: &[&[usize]]) -> Result<Vec<usize>> {
        self.check()?;
        let [input, packed] = check::arity(inputs)?;
        let output @ [n, ho, wo, _] = op.shape_in(|| self.groups, input)?;
        let length = check::image("offset_mask", packed)?[3].max(3 * self.groups * op.taps());
        let meaning = "batch, output height, output width, at least 3 * groups * taps";
        check::shape_is("offset_mask", packed, [n, ho, wo, length], meaning)?;
        Ok(output.into())
    }
}
