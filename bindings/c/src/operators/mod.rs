//! The operators. `docs/operators.md` has their formulas.

mod parameters;

use anywarp::{Device, Tensor, TensorView};

use crate::arguments::{self, give, many, one};
use crate::device::anywarp_device;
use crate::status::{Result, anywarp_status};
use crate::tensor::{anywarp_array, anywarp_tensor, floats};
use parameters::*;

/// This and the next need the contract to hold for their pointers.
unsafe fn apply(
    device: *const anywarp_device,
    output: *mut *mut anywarp_array,
    work: impl FnOnce(&Device) -> Result<Tensor>,
) -> anywarp_status {
    // SAFETY: the contract.
    unsafe { give("output", output, || Ok(anywarp_array(work(&one("device", device)?.0)?.into()))) }
}

unsafe fn optional<'a>(name: &str, tensor: *const anywarp_tensor) -> Result<Option<TensorView<'a>>> {
    // SAFETY: the contract.
    (!tensor.is_null()).then(|| unsafe { floats(name, tensor) }).transpose()
}

/// FlowNet2's and PWC-Net's correlation, from two [N, C, H, W] to [N, D * D, Ho, Wo], where
/// D = 2 * (max_displacement / stride2) + 1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anywarp_correlation(
    device: *const anywarp_device,
    input1: *const anywarp_tensor,
    input2: *const anywarp_tensor,
    options: *const anywarp_correlation_options,
    output: *mut *mut anywarp_array,
) -> anywarp_status {
    // SAFETY: the contract.
    unsafe {
        apply(device, output, |device| {
            let parameters = arguments::options("options", options)?.parameters()?;
            Ok(device.correlation(floats("input1", input1)?, floats("input2", input2)?, parameters)?)
        })
    }
}

/// The correlation of spatial-correlation-sampler, from two [N, C, H, W] to [N, patch height, patch width, Ho, Wo].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anywarp_spatial_correlation(
    device: *const anywarp_device,
    input1: *const anywarp_tensor,
    input2: *const anywarp_tensor,
    options: *const anywarp_spatial_correlation_options,
    output: *mut *mut anywarp_array,
) -> anywarp_status {
    // SAFETY: the contract.
    unsafe {
        apply(device, output, |device| {
            let parameters = arguments::options("options", options)?.parameters();
            Ok(device.spatial_correlation(
                floats("input1", input1)?,
                floats("input2", input2)?,
                parameters,
            )?)
        })
    }
}

/// FlowNet2's warp of [N, C, H, W] along flow of [N, 2, H, W], in pixels and horizontal first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anywarp_resample2d(
    device: *const anywarp_device,
    input: *const anywarp_tensor,
    flow: *const anywarp_tensor,
    options: *const anywarp_resample2d_options,
    output: *mut *mut anywarp_array,
) -> anywarp_status {
    // SAFETY: the contract.
    unsafe {
        apply(device, output, |device| {
            let parameters = arguments::options("options", options)?.parameters()?;
            Ok(device.resample2d(floats("input", input)?, floats("flow", flow)?, parameters)?)
        })
    }
}

/// Each pixel's length, from [N, C, H, W] to [N, 1, H, W].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anywarp_channelnorm(
    device: *const anywarp_device,
    input: *const anywarp_tensor,
    output: *mut *mut anywarp_array,
) -> anywarp_status {
    // SAFETY: the contract.
    unsafe { apply(device, output, |device| Ok(device.channelnorm(floats("input", input)?)?)) }
}

/// Deformable convolution, with torchvision's shapes. `mask` and `bias` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anywarp_deform_conv(
    device: *const anywarp_device,
    input: *const anywarp_tensor,
    offset: *const anywarp_tensor,
    mask: *const anywarp_tensor,
    weight: *const anywarp_tensor,
    bias: *const anywarp_tensor,
    options: *const anywarp_deform_options,
    output: *mut *mut anywarp_array,
) -> anywarp_status {
    // SAFETY: the contract.
    unsafe {
        apply(device, output, |device| {
            let parameters = arguments::options("options", options)?.parameters();
            let (input, offset, weight) =
                (floats("input", input)?, floats("offset", offset)?, floats("weight", weight)?);
            let (mask, bias) = (optional("mask", mask)?, optional("bias", bias)?);
            Ok(device.deform_conv(input, offset, mask, weight, bias, parameters)?)
        })
    }
}

/// The sampling half of deformable convolution, to [N, C * taps, Ho, Wo]. `mask` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anywarp_deform_sample(
    device: *const anywarp_device,
    input: *const anywarp_tensor,
    offset: *const anywarp_tensor,
    mask: *const anywarp_tensor,
    kernel_height: usize,
    kernel_width: usize,
    options: *const anywarp_deform_options,
    output: *mut *mut anywarp_array,
) -> anywarp_status {
    // SAFETY: the contract.
    unsafe {
        apply(device, output, |device| {
            let parameters = arguments::options("options", options)?.parameters();
            let (input, offset, mask) =
                (floats("input", input)?, floats("offset", offset)?, optional("mask", mask)?);
            Ok(device.deform_sample(input, offset, mask, [kernel_height, kernel_width], parameters)?)
        })
    }
}

/// PyTorch's grid_sample of [N, C, H, W] at [N, Ho, Wo, 2], to [N, C, Ho, Wo].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anywarp_grid_sample(
    device: *const anywarp_device,
    input: *const anywarp_tensor,
    grid: *const anywarp_tensor,
    options: *const anywarp_grid_sample_options,
    output: *mut *mut anywarp_array,
) -> anywarp_status {
    // SAFETY: the contract.
    unsafe {
        apply(device, output, |device| {
            let parameters = arguments::options("options", options)?.parameters()?;
            Ok(device.grid_sample(floats("input", input)?, floats("grid", grid)?, parameters)?)
        })
    }
}

/// RoIAlign of [N, C, H, W] and [R, 5] rows of (batch index, x1, y1, x2, y2), to [R, C, bins down, bins across].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anywarp_roi_align(
    device: *const anywarp_device,
    input: *const anywarp_tensor,
    rois: *const anywarp_tensor,
    options: *const anywarp_roi_align_options,
    output: *mut *mut anywarp_array,
) -> anywarp_status {
    // SAFETY: the contract.
    unsafe {
        apply(device, output, |device| {
            let parameters = arguments::options("options", options)?.parameters()?;
            Ok(device.roi_align(floats("input", input)?, floats("rois", rois)?, parameters)?)
        })
    }
}

/// Deformable DETR's attention. `value` is [N, S, M, D], `spatial_shapes` has a height and a width for each of the L
/// `levels`, the locations are [N, Q, M, L, P, 2], the weights [N, Q, M, L, P], and the output [N, Q, M * D].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anywarp_ms_deform_attn(
    device: *const anywarp_device,
    value: *const anywarp_tensor,
    spatial_shapes: *const usize,
    levels: usize,
    sampling_locations: *const anywarp_tensor,
    attention_weights: *const anywarp_tensor,
    output: *mut *mut anywarp_array,
) -> anywarp_status {
    // SAFETY: the contract.
    unsafe {
        apply(device, output, |device| {
            let levels = many("spatial_shapes", spatial_shapes.cast::<[usize; 2]>(), levels)?;
            let locations = floats("sampling_locations", sampling_locations)?;
            let weights = floats("attention_weights", attention_weights)?;
            Ok(device.ms_deform_attn(floats("value", value)?, levels, locations, weights)?)
        })
    }
}
