//! Correlation, in FlowNet2's convention and in the spatial sampler's.

use super::parameter::{Choice, MAX, Parameter, parameters};
use super::schema::{Role, Schema, sum_over_channels};
use super::{Op, check};
use crate::base::error::{Error, Result};
use crate::base::tensor::nchw;

pub(super) const FLOWNET: Schema = Schema {
    name: "correlation",
    title: "Correlation",
    summary: "FlowNet2's and PWC-Net's cost volume of two `[N, C, H, W]` maps: a mean over the channels at each shift.",
    inputs: &[("input1", Role::Tensor), ("input2", Role::Tensor)],
    parameters: || [Correlation::parameters(), vec![Parameter::one("corr_multiply")]].concat(),
    build: |given| Op::Correlation(Correlation::read(given)),
    ..Schema::USUAL
};

parameters! {
    /// Parameters of FlowNet2's correlation layer, for [`Device::correlation`](crate::Device::correlation). By default it
    /// compares single pixels, and keeps the height and width.
    ///
    /// ```
    /// use anywarp::Correlation;
    ///
    /// let flownetc = Correlation::new(20).stride2(2); // 21 x 21 shifts
    /// let pwcnet = Correlation::new(4); // 9 x 9 shifts
    /// ```
    #[derive(Eq, Hash)]
    pub struct Correlation;
    new {
        /// The largest shift, in pixels.
        max_displacement: usize;
    }
    set {
        /// Zeros added on every side of both inputs.
        pad_size: usize = max_displacement;
        /// The side of the compared patches, which must be odd.
        kernel_size: usize = 1, 1..=MAX;
        /// The step between output pixels.
        stride1: usize = 1, 1..=MAX;
        /// The step between shifts.
        stride2: usize = 1, 1..=MAX;
        /// Which original to follow when `kernel_size` is above 1.
        window: CorrelationWindow = CorrelationWindow::Nvidia;
    }
}

/// Where a [`Correlation`] kernel wider than one pixel lies. The two originals disagree.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CorrelationWindow {
    /// As in NVIDIA's flownet2-pytorch: the kernel's radius above and left of Caffe's.
    #[default]
    Nvidia,
    /// As in the authors' Caffe code.
    Caffe,
}

impl Choice for CorrelationWindow {
    const WORDS: &[(&str, Self)] = &[("nvidia", Self::Nvidia), ("caffe", Self::Caffe)];
}

impl Correlation {
    pub(super) fn window_area(&self) -> f64 {
        (self.kernel_size as f64).powi(2)
    }

    pub(super) fn output_shape(&self, inputs: [&[usize]; 2]) -> Result<Vec<usize>> {
        let [n, _, h, w] = same_images(inputs)?;
        self.check()?;
        if self.kernel_size.is_multiple_of(2) {
            return Err(Error::invalid(format!("kernel_size must be odd, but is {}", self.kernel_size)));
        }
        let border = self.max_displacement + self.kernel_size / 2;
        let side = |size: usize| (size + 2 * self.pad_size).saturating_sub(2 * border).div_ceil(self.stride1);
        if [h, w].into_iter().any(|size| size > 0 && side(size) == 0) {
            return Err(Error::invalid(format!(
                "a {h} x {w} input with pad_size {} has no pixel left inside a border of {border}",
                self.pad_size
            ))
            .with_help(format!("set pad_size to {border} to keep the size")));
        }
        check::made_from("input1", inputs[0], vec![n, self.shifts().saturating_pow(2), side(h), side(w)])
    }

    fn shifts(&self) -> usize {
        2 * (self.max_displacement / self.stride2) + 1
    }

    pub(crate) fn geometry(&self, input: &[usize], output: &[usize]) -> Geometry {
        let [batch, channels, h, w] = nchw(input);
        let lag = match self.window {
            CorrelationWindow::Nvidia => self.kernel_size / 2,
            CorrelationWindow::Caffe => 0,
        };
        let axis = |size, out| Axis {
            size,
            out,
            origin: self.max_displacement as isize - (self.pad_size + lag) as isize,
            stride: self.stride1,
            kernel: self.kernel_size,
            dilation: 1,
            shifts: self.shifts(),
            step: self.stride2,
        };
        let scale = (1.0 / (self.window_area() * channels as f64)) as f32;
        Geometry { batch, channels, y: axis(h, output[2]), x: axis(w, output[3]), scale }
    }
}

pub(super) const SPATIAL: Schema = Schema {
    name: "spatial_correlation",
    title: "SpatialCorrelation",
    summary: "The correlation of spatial-correlation-sampler and mmcv: a sum, of shape `[N, patch height, patch width, Ho, Wo]`.",
    inputs: FLOWNET.inputs,
    parameters: SpatialCorrelation::parameters,
    build: |given| Op::SpatialCorrelation(SpatialCorrelation::read(given)),
    call_shapes: sum_over_channels,
    ..Schema::USUAL
};

parameters! {
    /// Parameters of the `spatial-correlation-sampler` package and of mmcv's `Correlation`, for
    /// [`Device::spatial_correlation`](crate::Device::spatial_correlation). Pairs are `[height, width]`.
    ///
    /// ```
    /// let flownetc = anywarp::SpatialCorrelation::new([21, 21]).dilation_patch([2, 2]);
    /// let stereo = anywarp::SpatialCorrelation::new([1, 81]);
    /// ```
    #[derive(Eq, Hash)]
    pub struct SpatialCorrelation;
    new {
        /// The number of shifts.
        patch_size: [usize; 2] = [1, 1], 1..=MAX;
    }
    set {
        /// The size of the compared windows.
        kernel_size: [usize; 2] = [1, 1], 1..=MAX;
        /// The step between output pixels.
        stride: [usize; 2] = [1, 1], 1..=MAX;
        /// Zeros added on each side.
        padding: [usize; 2] = [0, 0];
        /// The step between a window's pixels.
        dilation: [usize; 2] = [1, 1], 1..=MAX;
        /// The step between shifts.
        dilation_patch: [usize; 2] = [1, 1], 1..=MAX;
    }
}

impl SpatialCorrelation {
    pub(super) fn window_area(&self) -> f64 {
        self.kernel_size[0] as f64 * self.kernel_size[1] as f64
    }

    pub(super) fn output_shape(&self, inputs: [&[usize]; 2]) -> Result<Vec<usize>> {
        let [n, _, h, w] = same_images(inputs)?;
        let [ph, pw] = self.patch_size;
        self.check()?;
        let reach = [0, 1].map(|axis| (self.patch_size[axis] - 1).saturating_mul(self.dilation_patch[axis]));
        check::parameter("(patch_size - 1) * dilation_patch", &reach, 0)?;
        // An empty side stays empty, whatever the window.
        let sides = [h, w].map(|side| if side == 0 { check::MAX_SIDE } else { side });
        let [ho, wo] =
            check::window_output(sides, self.kernel_size, self.stride, self.padding, self.dilation)?;
        check::made_from("input1", inputs[0], vec![n, ph, pw, ho * h.min(1), wo * w.min(1)])
    }

    pub(crate) fn geometry(&self, input: &[usize], output: &[usize]) -> Geometry {
        let axis = |a: usize| Axis {
            size: input[2 + a],
            out: output[3 + a],
            origin: -(self.padding[a] as isize),
            stride: self.stride[a],
            kernel: self.kernel_size[a],
            dilation: self.dilation[a],
            shifts: self.patch_size[a],
            step: self.dilation_patch[a],
        };
        Geometry { batch: input[0], channels: input[1], y: axis(0), x: axis(1), scale: 1.0 }
    }
}

fn same_images([first, second]: [&[usize]; 2]) -> Result<[usize; 4]> {
    let shape = check::axes("input1", first)?;
    check::shape_is("input2", second, shape, "that of input1")?;
    Ok(shape)
}

/// Both conventions in the one form that the kernels compute.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Geometry {
    pub batch: usize,
    pub channels: usize,
    pub y: Axis,
    pub x: Axis,
    pub scale: f32,
}

/// Output `o` multiplies the first input at `origin + o * stride + tap * dilation` by the second
/// input `first_shift() + shift * step` further on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Axis {
    pub size: usize,
    pub out: usize,
    pub origin: isize,
    pub stride: usize,
    pub kernel: usize,
    pub dilation: usize,
    pub shifts: usize,
    pub step: usize,
}

impl Axis {
    pub fn first_shift(&self) -> isize {
        -(((self.shifts - 1) / 2 * self.step) as isize)
    }
}
