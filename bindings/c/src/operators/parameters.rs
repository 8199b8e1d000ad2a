//! The options of the operators that have a function of their own. Where 0 makes no sense, it stands for 1.
//!
//! A new operator needs neither, since `anywarp_apply` reaches it.

use anywarp::internals::Op;
use anywarp::{
    Correlation, CorrelationWindow, Deform, GridSample, Interpolation, Padding, Pooling, Resample2d,
    RoiAlign, SpatialCorrelation,
};

use crate::arguments::{Growing, choice, reserved};
use crate::status::Result;

/// For `window`: where a kernel larger than 1 lies.
pub const ANYWARP_WINDOW_NVIDIA: i32 = 0;
pub const ANYWARP_WINDOW_CAFFE: i32 = 1;

/// For the `mode` of a warp.
pub const ANYWARP_BILINEAR: i32 = 0;
pub const ANYWARP_NEAREST: i32 = 1;
pub const ANYWARP_BICUBIC: i32 = 2;

/// For `padding_mode`.
pub const ANYWARP_PAD_ZEROS: i32 = 0;
pub const ANYWARP_PAD_BORDER: i32 = 1;
pub const ANYWARP_PAD_REFLECTION: i32 = 2;

/// For the `mode` of RoIAlign.
pub const ANYWARP_POOL_AVERAGE: i32 = 0;
pub const ANYWARP_POOL_MAX: i32 = 1;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct anywarp_correlation_options {
    pub struct_size: usize,
    pub max_displacement: u32,
    /// It is 0 by default, as in the original. Set it to `max_displacement` for an output of the inputs' size.
    pub pad_size: u32,
    /// This and the strides are 1 by default.
    pub kernel_size: u32,
    pub stride1: u32,
    pub stride2: u32,
    pub window: i32,
}

/// Each pair is vertical, then horizontal. All but `padding` are 1 by default.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct anywarp_spatial_correlation_options {
    pub struct_size: usize,
    pub patch_size: [u32; 2],
    pub kernel_size: [u32; 2],
    pub stride: [u32; 2],
    pub padding: [u32; 2],
    pub dilation: [u32; 2],
    pub dilation_patch: [u32; 2],
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct anywarp_resample2d_options {
    pub struct_size: usize,
    /// ANYWARP_BILINEAR or ANYWARP_NEAREST.
    pub mode: i32,
    /// It must be 0.
    pub reserved: i32,
}

/// Each pair is vertical, then horizontal. All but `padding` are 1 by default.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct anywarp_deform_options {
    pub struct_size: usize,
    pub stride: [u32; 2],
    pub padding: [u32; 2],
    pub dilation: [u32; 2],
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct anywarp_grid_sample_options {
    pub struct_size: usize,
    pub mode: i32,
    pub padding_mode: i32,
    pub align_corners: i32,
    /// It must be 0.
    pub reserved: i32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct anywarp_roi_align_options {
    pub struct_size: usize,
    /// Bins down and across. These and the scale are 1 by default.
    pub output_size: [u32; 2],
    pub spatial_scale: f32,
    /// Samples along each side of a bin. The default follows from the box's size.
    pub sampling_ratio: u32,
    pub aligned: i32,
    pub mode: i32,
}

macro_rules! growing {
    ($($options:ty: $bytes:literal),*) => {$(
        // SAFETY: it is a word, and then numbers that fill whole words.
        unsafe impl Growing for $options {
            const FIRST: usize = size_of::<usize>() + $bytes;
        }
    )*};
}

growing!(
    anywarp_correlation_options: 24,
    anywarp_spatial_correlation_options: 48,
    anywarp_resample2d_options: 8,
    anywarp_deform_options: 24,
    anywarp_grid_sample_options: 16,
    anywarp_roi_align_options: 24
);

pub(super) trait Options: Growing {
    fn op(self) -> Result<Op>;
}

fn plain(number: u32) -> usize {
    number as usize
}

fn or_one(number: u32) -> usize {
    plain(number.max(1))
}

impl Options for anywarp_correlation_options {
    fn op(self) -> Result<Op> {
        let windows = [
            (ANYWARP_WINDOW_NVIDIA, CorrelationWindow::Nvidia),
            (ANYWARP_WINDOW_CAFFE, CorrelationWindow::Caffe),
        ];
        let op = Correlation::new(plain(self.max_displacement))
            .pad_size(plain(self.pad_size))
            .kernel_size(or_one(self.kernel_size));
        let op = op.stride1(or_one(self.stride1)).stride2(or_one(self.stride2));
        Ok(Op::Correlation(op.window(choice("window", self.window, &windows)?)))
    }
}

impl Options for anywarp_spatial_correlation_options {
    fn op(self) -> Result<Op> {
        let op = SpatialCorrelation::new(self.patch_size.map(or_one))
            .kernel_size(self.kernel_size.map(or_one))
            .stride(self.stride.map(or_one))
            .padding(self.padding.map(plain))
            .dilation(self.dilation.map(or_one));
        Ok(Op::SpatialCorrelation(op.dilation_patch(self.dilation_patch.map(or_one))))
    }
}

impl Options for anywarp_resample2d_options {
    fn op(self) -> Result<Op> {
        reserved(self.reserved)?;
        let bilinear = choice("mode", self.mode, &[(ANYWARP_BILINEAR, true), (ANYWARP_NEAREST, false)])?;
        Ok(Op::Resample2d(Resample2d::new(bilinear)))
    }
}

impl anywarp_deform_options {
    pub(super) fn parameters(self) -> Deform {
        Deform::new()
            .stride(self.stride.map(or_one))
            .padding(self.padding.map(plain))
            .dilation(self.dilation.map(or_one))
    }
}

impl Options for anywarp_grid_sample_options {
    fn op(self) -> Result<Op> {
        use {Interpolation::*, Padding::*};
        reserved(self.reserved)?;
        let modes = [(ANYWARP_BILINEAR, Bilinear), (ANYWARP_NEAREST, Nearest), (ANYWARP_BICUBIC, Bicubic)];
        let paddings =
            [(ANYWARP_PAD_ZEROS, Zeros), (ANYWARP_PAD_BORDER, Border), (ANYWARP_PAD_REFLECTION, Reflection)];
        let op = GridSample::new().mode(choice("mode", self.mode, &modes)?).padding_mode(choice(
            "padding_mode",
            self.padding_mode,
            &paddings,
        )?);
        Ok(Op::GridSample(op.align_corners(self.align_corners != 0)))
    }
}

impl Options for anywarp_roi_align_options {
    fn op(self) -> Result<Op> {
        let modes = [(ANYWARP_POOL_AVERAGE, Pooling::Average), (ANYWARP_POOL_MAX, Pooling::Max)];
        let op = RoiAlign::new(self.output_size.map(or_one))
            .spatial_scale(if self.spatial_scale == 0.0 { 1.0 } else { self.spatial_scale })
            .sampling_ratio(plain(self.sampling_ratio))
            .aligned(self.aligned != 0);
        Ok(Op::RoiAlign(op.mode(choice("mode", self.mode, &modes)?)))
    }
}
