//! Deformable sampling and deformable convolution.

use super::parameter::{MAX, Parameter, Type, parameters};
use super::schema::Role::{Optional, Tensor};
use super::schema::Schema;
use super::{Op, check};
use crate::base::error::{Error, Result};
use crate::base::tensor::nchw;

pub(super) const SAMPLE: Schema = Schema {
    name: "deform_sample",
    title: "DeformSample",
    summary: "The sampling half of deformable convolution, to `[N, C * taps, Ho, Wo]`.",
    inputs: &[("input", Tensor), ("offset", Tensor), ("mask", Optional)],
    parameters: || {
        let kernel =
            Parameter::new::<[usize; 2]>("kernel_size", "The taps down and across.", None, Some(1..=MAX));
        [vec![kernel], Deform::parameters()].concat()
    },
    build: |given| {
        let (taps, kernel) = (Deform::read(given), Type::read(&given["kernel_size"]));
        Op::DeformSample(DeformSample { taps, kernel, masked: given["mask"] == true })
    },
    ..Schema::USUAL
};

pub(super) const CONVOLUTION: Schema = Schema {
    name: "deform_conv",
    title: "DeformConv",
    summary: "Deformable convolution, as in torchvision and mmcv: version 1, or version 2 with a mask.",
    inputs: &[
        ("input", Tensor),
        ("offset", Tensor),
        ("mask", Optional),
        ("weight", Tensor),
        ("bias", Optional),
    ],
    parameters: Deform::parameters,
    build: |given| {
        let (masked, biased) = (given["mask"] == true, given["bias"] == true);
        Op::DeformConv(DeformConv { taps: Deform::read(given), masked, biased })
    },
    ..Schema::USUAL
};

parameters! {
    /// Where a deformable kernel's taps lie before their offsets move them, for
    /// [`Device::deform_conv`](crate::Device::deform_conv) and
    /// [`Device::deform_sample`](crate::Device::deform_sample). Pairs are `[height, width]`.
    ///
    /// ```
    /// let same_size_3x3 = anywarp::Deform::new().padding([1, 1]);
    /// ```
    #[derive(Eq, Hash)]
    pub struct Deform;
    new {}
    set {
        /// The step between output pixels.
        stride: [usize; 2] = [1, 1], 1..=MAX;
        /// Zeros added on each side.
        padding: [usize; 2] = [0, 0];
        /// The step between taps.
        dilation: [usize; 2] = [1, 1], 1..=MAX;
    }
}

impl Default for Deform {
    fn default() -> Self {
        Self::new()
    }
}

/// Bare deformable sampling.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DeformSample {
    pub(crate) taps: Deform,
    pub(crate) kernel: [usize; 2],
    pub(crate) masked: bool,
}

impl DeformSample {
    /// A warp with zeros outside, whose flow has y first.
    pub(crate) fn warp() -> Self {
        Self { taps: Deform::new(), kernel: [1, 1], masked: false }
    }

    pub(super) fn output_shape(&self, inputs: &[&[usize]]) -> Result<Vec<usize>> {
        check::input_count(inputs, 2 + usize::from(self.masked))?;
        let [n, c, h, w] = check::image("input", inputs[0])?;
        self.taps.check()?;
        let Deform { stride, padding, dilation } = self.taps;
        let [ho, wo] = check::window_output([h, w], self.kernel, stride, padding, dilation)?;
        let taps = self.kernel[0].saturating_mul(self.kernel[1]);

        let offset = inputs[1];
        let offset_groups = (check::image("offset", offset)?[1] / taps / 2).max(1);
        let moved = taps.saturating_mul(offset_groups);
        let meaning = "batch, 2 * offset groups * taps, output height, output width";
        check::shape_is("offset", offset, [n, moved.saturating_mul(2), ho, wo], meaning)?;
        if !c.is_multiple_of(offset_groups) {
            return Err(Error::invalid(format!(
                "offset {offset:?} holds {offset_groups} offset groups, which do not divide {c} input channels"
            )));
        }
        if self.masked {
            let meaning = "batch, offset groups * taps, output height, output width";
            check::shape_is("mask", inputs[2], [n, moved, ho, wo], meaning)?;
        }
        Ok(vec![n, c.saturating_mul(taps), ho, wo])
    }

    pub(crate) fn geometry(&self, inputs: &[&[usize]]) -> Sampling {
        let [batch, channels, height, width] = nchw(inputs[0]);
        let [_, offsets, out_height, out_width] = nchw(inputs[1]);
        let offset_groups = offsets / (2 * self.kernel[0] * self.kernel[1]);
        Sampling { op: *self, batch, channels, height, width, out_height, out_width, offset_groups }
    }
}

/// Deformable convolution: v1, or v2 when `masked`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DeformConv {
    pub(crate) taps: Deform,
    pub(crate) masked: bool,
    pub(crate) biased: bool,
}

impl DeformConv {
    /// Which input is the weight. Those before it are [`DeformSample`]'s, and the bias follows it.
    pub(crate) fn weight_index(&self) -> usize {
        2 + usize::from(self.masked)
    }

    /// The sampling half, for a weight of this shape.
    pub(crate) fn sampling(&self, weight: &[usize]) -> DeformSample {
        DeformSample { taps: self.taps, kernel: [weight[2], weight[3]], masked: self.masked }
    }

    pub(super) fn output_shape(&self, inputs: &[&[usize]]) -> Result<Vec<usize>> {
        let at = self.weight_index();
        check::input_count(inputs, at + 1 + usize::from(self.biased))?;
        let weight = inputs[at];
        let [outputs, group_channels, _, _] = check::image("weight", weight)?;
        let mut shape = self.sampling(weight).output_shape(&inputs[..at])?;
        let channels = inputs[0][1];
        let groups = channels / group_channels;
        if !channels.is_multiple_of(group_channels) || !outputs.is_multiple_of(groups) {
            return Err(Error::invalid(format!("weight {weight:?} does not fit {channels} input channels"))
                .with_help(
                    "weight is [outputs, channels / groups, height, width], and groups must divide both \
                     channels and outputs",
                ));
        }
        if self.biased && inputs[at + 1] != [outputs] {
            let bias = inputs[at + 1];
            return Err(Error::invalid(format!("bias needs shape [{outputs}], but has shape {bias:?}")));
        }
        shape[1] = outputs;
        Ok(shape)
    }

    pub(crate) fn geometry(&self, inputs: &[&[usize]]) -> Convolution {
        let weight = inputs[self.weight_index()];
        let sampling = self.sampling(weight).geometry(inputs);
        let groups = sampling.channels / weight[1];
        Convolution {
            op: *self,
            sampling,
            groups,
            group_channels: weight[1],
            group_outputs: weight[0] / groups,
        }
    }
}

/// The sizes of a checked [`DeformSample`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sampling {
    pub op: DeformSample,
    pub batch: usize,
    pub channels: usize,
    pub height: usize,
    pub width: usize,
    pub out_height: usize,
    pub out_width: usize,
    pub offset_groups: usize,
}

impl Sampling {
    pub fn taps(&self) -> usize {
        self.op.kernel[0] * self.op.kernel[1]
    }

    pub fn out_pixels(&self) -> usize {
        self.out_height * self.out_width
    }

    /// The input channels that share one set of offsets.
    pub fn offset_group_channels(&self) -> usize {
        self.channels / self.offset_groups
    }
}

/// The sizes of a checked [`DeformConv`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Convolution {
    pub op: DeformConv,
    pub sampling: Sampling,
    pub groups: usize,
    pub group_channels: usize,
    pub group_outputs: usize,
}

impl Convolution {
    /// The longest run of channels that never crosses a weight group or an offset group.
    pub fn segment(&self) -> usize {
        let (mut a, mut b) = (self.group_channels, self.sampling.offset_group_channels());
        while b != 0 {
            (a, b) = (b, a % b);
        }
        a
    }
}
