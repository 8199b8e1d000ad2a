//! The operators as users call them. `docs/operators.md` has their formulas.

use super::Device;
use super::call::Operator;
use crate::base::error::Result;
use crate::base::tensor::{Tensor, TensorView};
use crate::op::Op;
use crate::op::correlation::{Correlation, SpatialCorrelation};
use crate::op::deform::{Deform, DeformConv, DeformSample};
use crate::op::grid_sample::GridSample;
use crate::op::resample::Resample2d;
use crate::op::roi_align::RoiAlign;

impl Device {
    /// FlowNet2's and PWC-Net's correlation: at each shift, the mean over channels of `input1` times
    /// the shifted `input2`, with zeros outside.
    ///
    /// Both inputs are `[N, C, H, W]`. The output is `[N, D * D, Ho, Wo]`, where
    /// `D = 2 * (max_displacement / stride2) + 1` and the horizontal shift varies fastest.
    ///
    /// ```
    /// use anywarp::{Correlation, Device, Tensor};
    ///
    /// let before = Tensor::new([1, 1, 1, 3], vec![0.0, 2.0, 0.0])?;
    /// let after = Tensor::new([1, 1, 1, 3], vec![0.0, 0.0, 3.0])?;
    /// let cost = Device::auto()?.correlation(&before, &after, Correlation::new(1))?;
    /// assert_eq!(cost.shape(), [1, 9, 1, 3]);
    /// // Channel 5 is one pixel to the right, which is where the middle pixel went.
    /// assert_eq!(cost.as_slice()[5 * 3..6 * 3], [0.0, 6.0, 0.0]);
    /// # Ok::<(), anywarp::Error>(())
    /// ```
    pub fn correlation<'a>(
        &self,
        input1: impl Into<TensorView<'a>>,
        input2: impl Into<TensorView<'a>>,
        parameters: Correlation,
    ) -> Result<Tensor> {
        self.apply(Op::Correlation(parameters), &[input1.into(), input2.into()])
    }

    /// The correlation of `spatial-correlation-sampler` and mmcv: a sum over channels, not a mean.
    ///
    /// Both inputs are `[N, C, H, W]`. The output is `[N, patch height, patch width, Ho, Wo]`.
    ///
    /// ```
    /// use anywarp::{Device, SpatialCorrelation, Tensor};
    ///
    /// let row = Tensor::new([1, 1, 1, 2], vec![2.0, 3.0])?;
    /// let cost = Device::auto()?.spatial_correlation(&row, &row, SpatialCorrelation::new([1, 3]))?;
    /// assert_eq!(cost.shape(), [1, 1, 3, 1, 2]);
    /// assert_eq!(cost.as_slice(), [0.0, 6.0, 4.0, 9.0, 6.0, 0.0]);
    /// # Ok::<(), anywarp::Error>(())
    /// ```
    pub fn spatial_correlation<'a>(
        &self,
        input1: impl Into<TensorView<'a>>,
        input2: impl Into<TensorView<'a>>,
        parameters: SpatialCorrelation,
    ) -> Result<Tensor> {
        self.apply(Op::SpatialCorrelation(parameters), &[input1.into(), input2.into()])
    }

    /// FlowNet2's warp: each output pixel is `input` at that pixel plus its flow, with the border
    /// replicated.
    ///
    /// `input` is `[N, C, H, W]`, and `flow` is `[N, 2, H, W]` in pixels, horizontal first. An input
    /// larger than the flow is cropped to its top left corner.
    ///
    /// ```
    /// use anywarp::{Device, Resample2d, Tensor};
    ///
    /// let input = Tensor::new([1, 1, 1, 3], vec![10.0, 20.0, 30.0])?;
    /// let half_right = Tensor::new([1, 2, 1, 3], vec![0.5, 0.5, 0.5, 0.0, 0.0, 0.0])?;
    /// let warped = Device::auto()?.resample2d(&input, &half_right, Resample2d::bilinear())?;
    /// assert_eq!(warped.as_slice(), [15.0, 25.0, 30.0]);
    /// # Ok::<(), anywarp::Error>(())
    /// ```
    pub fn resample2d<'a>(
        &self,
        input: impl Into<TensorView<'a>>,
        flow: impl Into<TensorView<'a>>,
        parameters: Resample2d,
    ) -> Result<Tensor> {
        self.apply(Op::Resample2d(parameters), &[input.into(), flow.into()])
    }

    /// FlowNet2's channel norm: the Euclidean length of each pixel, from `[N, C, H, W]` to `[N, 1, H, W]`.
    /// [`Device`] has an example.
    pub fn channelnorm<'a>(&self, input: impl Into<TensorView<'a>>) -> Result<Tensor> {
        self.apply(Op::ChannelNorm, &[input.into()])
    }

    /// Deformable convolution, as in torchvision and mmcv: v1 without a mask, v2 with one.
    ///
    /// For a kernel of `K` taps, `G` groups and `Og` offset groups (all three follow from the shapes):
    ///
    /// | Tensor | Shape |
    /// |---|---|
    /// | `input` | `[N, C, H, W]` |
    /// | `offset` | `[N, 2 * Og * K, Ho, Wo]`, in pixels, vertical first for each tap |
    /// | `mask` | `[N, Og * K, Ho, Wo]`, used as given |
    /// | `weight` | `[outputs, C / G, kernel height, kernel width]` |
    /// | `bias` | `[outputs]` |
    /// | the result | `[N, outputs, Ho, Wo]` |
    ///
    /// ```
    /// use anywarp::{Deform, Device, Tensor};
    ///
    /// let input = Tensor::new([1, 1, 1, 2], vec![10.0, 20.0])?;
    /// let half_right = Tensor::new([1, 2, 1, 2], vec![0.0, 0.0, 0.5, 0.5])?;
    /// let weight = Tensor::new([1, 1, 1, 1], vec![2.0])?;
    /// let bias = Tensor::new([1], vec![1.0])?;
    /// let device = Device::auto()?;
    /// let output = device.deform_conv(&input, &half_right, None, &weight, Some(bias.view()), Deform::new())?;
    /// assert_eq!(output.as_slice(), [31.0, 21.0]); // The second sample is half outside.
    /// # Ok::<(), anywarp::Error>(())
    /// ```
    pub fn deform_conv<'a>(
        &self,
        input: impl Into<TensorView<'a>>,
        offset: impl Into<TensorView<'a>>,
        mask: Option<TensorView<'a>>,
        weight: impl Into<TensorView<'a>>,
        bias: Option<TensorView<'a>>,
        parameters: Deform,
    ) -> Result<Tensor> {
        let op = DeformConv { taps: parameters, masked: mask.is_some(), biased: bias.is_some() };
        let inputs = [Some(input.into()), Some(offset.into()), mask, Some(weight.into()), bias];
        self.apply(Op::DeformConv(op), &inputs.into_iter().flatten().collect::<Vec<_>>())
    }

    /// The sampling half of [`deform_conv`](Self::deform_conv), for a kernel of `[height, width]`.
    ///
    /// The output is `[N, C * K, Ho, Wo]`, with the tap varying fastest within the second axis.
    ///
    /// ```
    /// use anywarp::{Deform, Device, Tensor};
    ///
    /// let input = Tensor::new([1, 1, 1, 2], vec![10.0, 20.0])?;
    /// let inwards = Tensor::new([1, 4, 1, 1], vec![0.0, 0.25, 0.0, -0.25])?;
    /// let columns = Device::auto()?.deform_sample(&input, &inwards, None, [1, 2], Deform::new())?;
    /// assert_eq!(columns.as_slice(), [12.5, 17.5]);
    /// # Ok::<(), anywarp::Error>(())
    /// ```
    pub fn deform_sample<'a>(
        &self,
        input: impl Into<TensorView<'a>>,
        offset: impl Into<TensorView<'a>>,
        mask: Option<TensorView<'a>>,
        kernel_size: [usize; 2],
        parameters: Deform,
    ) -> Result<Tensor> {
        let op = DeformSample { taps: parameters, kernel: kernel_size, masked: mask.is_some() };
        let inputs: Vec<_> = [input.into(), offset.into()].into_iter().chain(mask).collect();
        self.apply(Op::DeformSample(op), &inputs)
    }

    /// PyTorch's `grid_sample` in two dimensions.
    ///
    /// `input` is `[N, C, H, W]`. `grid` is `[N, Ho, Wo, 2]` and holds `(x, y)`, with the image running
    /// from -1 to 1. The output is `[N, C, Ho, Wo]`.
    ///
    /// ```
    /// use anywarp::{Device, GridSample, Tensor};
    ///
    /// let input = Tensor::new([1, 1, 2, 2], vec![1.0, 2.0, 3.0, 4.0])?;
    /// let centre_and_corner = Tensor::new([1, 1, 2, 2], vec![0.0, 0.0, 1.0, -1.0])?;
    /// let aligned = GridSample::new().align_corners(true);
    /// assert_eq!(Device::auto()?.grid_sample(&input, &centre_and_corner, aligned)?.as_slice(), [2.5, 2.0]);
    /// # Ok::<(), anywarp::Error>(())
    /// ```
    pub fn grid_sample<'a>(
        &self,
        input: impl Into<TensorView<'a>>,
        grid: impl Into<TensorView<'a>>,
        parameters: GridSample,
    ) -> Result<Tensor> {
        self.apply(Op::GridSample(parameters), &[input.into(), grid.into()])
    }

    /// RoIAlign, as in torchvision and mmcv: each box, pooled to the same number of bins.
    ///
    /// `input` is `[N, C, H, W]`. `rois` is `[R, 5]`, and a row is `(batch index, x1, y1, x2, y2)`; an index outside the
    /// batch is an error. The output is `[R, C, bins down, bins across]`.
    ///
    /// ```
    /// use anywarp::{Device, RoiAlign, Tensor};
    ///
    /// let input = Tensor::new([1, 1, 2, 2], vec![1.0, 2.0, 3.0, 4.0])?;
    /// let all_of_it = Tensor::new([1, 5], vec![0.0, 0.0, 0.0, 2.0, 2.0])?;
    /// let halves = RoiAlign::new([2, 1]).aligned(true);
    /// assert_eq!(Device::auto()?.roi_align(&input, &all_of_it, halves)?.as_slice(), [1.5, 3.5]);
    /// # Ok::<(), anywarp::Error>(())
    /// ```
    pub fn roi_align<'a>(
        &self,
        input: impl Into<TensorView<'a>>,
        rois: impl Into<TensorView<'a>>,
        parameters: RoiAlign,
    ) -> Result<Tensor> {
        self.apply(Op::RoiAlign(parameters), &[input.into(), rois.into()])
    }

    /// Deformable DETR's multi-scale deformable attention: for each query and head, a weighted sum of bilinear samples
    /// from several levels, with zeros outside.
    ///
    /// For `M` heads of `D` channels, and `L` levels of `P` points:
    ///
    /// | Argument | Shape |
    /// |---|---|
    /// | `value` | `[N, S, M, D]`, with the levels' pixels one after another along `S` |
    /// | `spatial_shapes` | each level's `[height, width]` |
    /// | `sampling_locations` | `[N, Q, M, L, P, 2]`, as `(x, y)` with the image running from 0 to 1 |
    /// | `attention_weights` | `[N, Q, M, L, P]`, used as given |
    /// | the result | `[N, Q, M * D]` |
    ///
    /// ```
    /// use anywarp::{Device, Tensor};
    ///
    /// let value = Tensor::new([1, 2, 1, 1], vec![10.0, 20.0])?;
    /// let centre = Tensor::new([1, 1, 1, 1, 1, 2], vec![0.5, 0.5])?;
    /// let weight = Tensor::new([1, 1, 1, 1, 1], vec![2.0])?;
    /// assert_eq!(Device::auto()?.ms_deform_attn(&value, &[[1, 2]], &centre, &weight)?.as_slice(), [30.0]);
    /// # Ok::<(), anywarp::Error>(())
    /// ```
    pub fn ms_deform_attn<'a>(
        &self,
        value: impl Into<TensorView<'a>>,
        spatial_shapes: &[[usize; 2]],
        sampling_locations: impl Into<TensorView<'a>>,
        attention_weights: impl Into<TensorView<'a>>,
    ) -> Result<Tensor> {
        let sides = spatial_shapes.as_flattened();
        let sizes = Tensor::from_fn([spatial_shapes.len(), 2], |index| sides[index] as f32);
        let [value, locations, weights] = [value.into(), sampling_locations.into(), attention_weights.into()];
        self.apply(Op::DeformAttention, &[value, sizes.view(), locations, weights])
    }

    /// For an operator that has one output.
    pub(super) fn apply(&self, op: Op, inputs: &[TensorView<'_>]) -> Result<Tensor> {
        Ok(Operator::of(op)?.forward(self, inputs)?.swap_remove(0))
    }
}
