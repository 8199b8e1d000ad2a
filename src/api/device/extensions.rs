//! The operators that are built from the general kernels of the `onnx` feature. `docs/operators.md` has their formulas.

use super::Device;
use crate::base::error::Result;
use crate::base::tensor::{Tensor, TensorView};
use crate::op::Op;
use crate::op::composite::Composite;
use crate::op::dcn::{Dcnv3, Packing};
use crate::op::roi_pool::{DeformPsroiPool, DeformRoiPool};
use crate::op::softsplat::Softsplat;
use crate::op::upfirdn::Upfirdn2d;

impl Device {
    /// Forward warping: adds each pixel of `input` to the four pixels around where its `flow` leads.
    ///
    /// `input` and the output are `[N, C, H, W]`, and `flow` is `[N, 2, H, W]` with x first. The weighted modes need a
    /// `metric`, `[N, 1, H, W]`. A pixel whose flow is not finite goes nowhere.
    ///
    /// ```
    /// use anywarp::{Device, Softsplat, Tensor};
    ///
    /// let input = Tensor::new([1, 1, 1, 2], vec![8.0, 1.0])?;
    /// let flow = Tensor::new([1, 2, 1, 2], vec![0.25, 0.0, 0.0, 0.0])?;
    /// assert_eq!(Device::auto()?.softsplat(&input, &flow, None, Softsplat::new())?.as_slice(), [6.0, 3.0]);
    /// # Ok::<(), anywarp::Error>(())
    /// ```
    pub fn softsplat<'a>(
        &self,
        input: impl Into<TensorView<'a>>,
        flow: impl Into<TensorView<'a>>,
        metric: Option<TensorView<'a>>,
        parameters: Softsplat,
    ) -> Result<Tensor> {
        self.composite(Composite::Softsplat(parameters), [input.into(), flow.into()], metric)
    }

    /// DCNv3's sampling: for each group of channels, a weighted sum of bilinear samples around each output pixel.
    ///
    /// Channels are last. For `G` groups and `P` taps, `input` is `[N, H, W, G * C]`, `offset` is `[N, Ho, Wo, G * P * 2]` with
    /// x first, and `mask` is `[N, Ho, Wo, G * P]`. The output is `[N, Ho, Wo, G * C]`.
    ///
    /// ```
    /// use anywarp::{Dcnv3, Device, Tensor};
    ///
    /// let input = Tensor::new([1, 1, 2, 1], vec![10.0, 20.0])?;
    /// let offset = Tensor::new([1, 1, 1, 4], vec![0.5, 0.0, 0.0, 0.0])?;
    /// let mask = Tensor::new([1, 1, 1, 2], vec![2.0, 1.0])?;
    /// assert_eq!(Device::auto()?.dcnv3(&input, &offset, &mask, Dcnv3::new([1, 2]))?.as_slice(), [50.0]);
    /// # Ok::<(), anywarp::Error>(())
    /// ```
    pub fn dcnv3<'a>(
        &self,
        input: impl Into<TensorView<'a>>,
        offset: impl Into<TensorView<'a>>,
        mask: impl Into<TensorView<'a>>,
        parameters: Dcnv3,
    ) -> Result<Tensor> {
        self.composite(Composite::Dcnv3(parameters), [input.into(), offset.into()], Some(mask.into()))
    }

    /// DCNv4's sampling, which is [`dcnv3`](Self::dcnv3) with the offsets and the mask in one tensor.
    ///
    /// The last axis of `offset_mask` has, for each of the `groups`, `P * 2` offsets and then `P` weights. Anything after
    /// that is ignored. With `softmax`, the weights go through one.
    ///
    /// ```
    /// use anywarp::{Dcnv3, Device, Tensor};
    ///
    /// let input = Tensor::new([1, 1, 2, 1], vec![10.0, 20.0])?;
    /// let packed = Tensor::new([1, 1, 1, 8], vec![0.5, 0.0, 0.0, 0.0, 2.0, 1.0, 0.0, 0.0])?;
    /// assert_eq!(Device::auto()?.dcnv4(&input, &packed, 1, false, Dcnv3::new([1, 2]))?.as_slice(), [50.0]);
    /// # Ok::<(), anywarp::Error>(())
    /// ```
    pub fn dcnv4<'a>(
        &self,
        input: impl Into<TensorView<'a>>,
        offset_mask: impl Into<TensorView<'a>>,
        groups: usize,
        softmax: bool,
        parameters: Dcnv3,
    ) -> Result<Tensor> {
        let op = Composite::Dcnv4(parameters, Packing::new(groups).softmax(softmax));
        self.composite(op, [input.into(), offset_mask.into()], None)
    }

    /// mmcv's deformable RoI pooling: aligned [`roi_align`](Self::roi_align) whose bins are each moved.
    ///
    /// `offset` is `[R, 2, bins down, bins across]` with x first, in units of `gamma` times the box's size.
    ///
    /// ```
    /// use anywarp::{DeformRoiPool, Device, Tensor};
    ///
    /// let input = Tensor::new([1, 1, 1, 2], vec![10.0, 20.0])?;
    /// let first_pixel = Tensor::new([1, 5], vec![0.0, 0.0, 0.0, 1.0, 1.0])?;
    /// let right = Tensor::new([1, 2, 1, 1], vec![1.0, 0.0])?;
    /// let by_half = DeformRoiPool::new([1, 1]).gamma(0.5);
    /// assert_eq!(Device::auto()?.deform_roi_pool(&input, &first_pixel, Some(right.view()), by_half)?.as_slice(), [15.0]);
    /// # Ok::<(), anywarp::Error>(())
    /// ```
    pub fn deform_roi_pool<'a>(
        &self,
        input: impl Into<TensorView<'a>>,
        boxes: impl Into<TensorView<'a>>,
        offset: Option<TensorView<'a>>,
        parameters: DeformRoiPool,
    ) -> Result<Tensor> {
        self.composite(Composite::RoiPool(parameters), [input.into(), boxes.into()], offset)
    }

    /// DCNv2's deformable RoI pooling, in which each region of a box reads its own channels.
    ///
    /// `input` is `[N, C * group_size * group_size, H, W]`, and `offset` is `[R, 2 * classes, parts down, parts across]`. The
    /// output is `[R, C, bins down, bins across]`.
    ///
    /// ```
    /// use anywarp::{DeformPsroiPool, Device, Tensor};
    ///
    /// let input = Tensor::new([1, 4, 1, 1], vec![1.0, 2.0, 3.0, 4.0])?;
    /// let the_pixel = Tensor::new([1, 5], vec![0.0; 5])?;
    /// let quarters = DeformPsroiPool::new([2, 2]).group_size(2);
    /// assert_eq!(Device::auto()?.deform_psroi_pool(&input, &the_pixel, None, quarters)?.shape(), [1, 1, 2, 2]);
    /// # Ok::<(), anywarp::Error>(())
    /// ```
    pub fn deform_psroi_pool<'a>(
        &self,
        input: impl Into<TensorView<'a>>,
        boxes: impl Into<TensorView<'a>>,
        offset: Option<TensorView<'a>>,
        parameters: DeformPsroiPool,
    ) -> Result<Tensor> {
        self.composite(Composite::PsroiPool(parameters), [input.into(), boxes.into()], offset)
    }

    /// Adaptive separable convolution: each output pixel has its own vertical and horizontal kernel.
    ///
    /// `vertical` is `[N, Kv, H, W]` and `horizontal` is `[N, Kh, H, W]`. `input` is already padded, to
    /// `[N, C, H + Kv - 1, W + Kh - 1]`. The output is `[N, C, H, W]`.
    ///
    /// ```
    /// use anywarp::{Device, Tensor};
    ///
    /// let input = Tensor::new([1, 1, 2, 2], vec![1.0, 2.0, 3.0, 4.0])?;
    /// let lower_row = Tensor::new([1, 2, 1, 1], vec![0.0, 1.0])?;
    /// let mean = Tensor::new([1, 2, 1, 1], vec![0.5, 0.5])?;
    /// assert_eq!(Device::auto()?.sepconv(&input, &lower_row, &mean)?.as_slice(), [3.5]);
    /// # Ok::<(), anywarp::Error>(())
    /// ```
    pub fn sepconv<'a>(
        &self,
        input: impl Into<TensorView<'a>>,
        vertical: impl Into<TensorView<'a>>,
        horizontal: impl Into<TensorView<'a>>,
    ) -> Result<Tensor> {
        self.apply(Op::Sepconv(None), &[input.into(), vertical.into(), horizontal.into()])
    }

    /// RAFT-Stereo's lookup: linear samples, one element apart, along the last axis of `volume`, with zeros outside.
    ///
    /// `volume` is `[N, H, W, W2]`, and `coords` is `[N, 1, H, W]`. The output is `[N, 2 * radius + 1, H, W]`.
    ///
    /// ```
    /// use anywarp::{Device, Tensor};
    ///
    /// let volume = Tensor::new([1, 1, 1, 2], vec![10.0, 20.0])?;
    /// let between = Tensor::new([1, 1, 1, 1], vec![0.5])?;
    /// assert_eq!(Device::auto()?.stereo_lookup(&volume, &between, 1)?.as_slice(), [5.0, 15.0, 10.0]);
    /// # Ok::<(), anywarp::Error>(())
    /// ```
    pub fn stereo_lookup<'a>(
        &self,
        volume: impl Into<TensorView<'a>>,
        coords: impl Into<TensorView<'a>>,
        radius: usize,
    ) -> Result<Tensor> {
        self.apply(Op::StereoLookup(radius, None), &[volume.into(), coords.into()])
    }

    /// StyleGAN2's resampling: inserts zeros, pads, convolves with `kernel`, and subsamples.
    ///
    /// `input` is `[N, C, H, W]`, and `kernel` is `[height, width]` and serves every channel.
    ///
    /// ```
    /// use anywarp::{Device, Tensor, Upfirdn2d};
    ///
    /// let input = Tensor::new([1, 1, 1, 2], vec![10.0, 20.0])?;
    /// let triangle = Tensor::new([1, 3], vec![0.5, 1.0, 0.5])?;
    /// let wider = Upfirdn2d::new().up([1, 2]).pad_before([0, 1]);
    /// assert_eq!(Device::auto()?.upfirdn2d(&input, &triangle, wider)?.as_slice(), [10.0, 15.0, 20.0]);
    /// # Ok::<(), anywarp::Error>(())
    /// ```
    pub fn upfirdn2d<'a>(
        &self,
        input: impl Into<TensorView<'a>>,
        kernel: impl Into<TensorView<'a>>,
        parameters: Upfirdn2d,
    ) -> Result<Tensor> {
        self.apply(Op::Upfirdn2d(parameters), &[input.into(), kernel.into()])
    }

    fn composite<'a>(
        &self,
        op: Composite,
        inputs: [TensorView<'a>; 2],
        last: Option<TensorView<'a>>,
    ) -> Result<Tensor> {
        self.apply(Op::Composite(op), &inputs.into_iter().chain(last).collect::<Vec<_>>())
    }
}
