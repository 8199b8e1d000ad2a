//! The operators. `docs/operators.md` has their formulas.

mod parameters;

use std::ffi::c_char;
use std::ptr;

use anywarp::internals::{Operator, Role};
use anywarp::{Device, Tensor, TensorView};

use crate::arguments::{self, check, give, many, one, room, text};
use crate::device::anywarp_device;
use crate::status::{Result, anywarp_status, call, invalid};
use crate::tensor::{anywarp_array, anywarp_tensor, floats};
use parameters::*;

/// This and the next three need the contract to hold for their pointers.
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

/// There is a place in `inputs` for each of the schema's.
unsafe fn forward(
    device: &Device,
    operator: Operator,
    inputs: &[*const anywarp_tensor],
) -> Result<Vec<Tensor>> {
    let given = operator.schema.inputs.iter().zip(inputs);
    let given = given.filter(|((_, role), tensor)| *role != Role::Optional || !tensor.is_null());
    // SAFETY: the contract.
    let views = given.map(|((name, _), &tensor)| unsafe { floats(name, tensor) });
    Ok(operator.forward(device, &views.collect::<Result<Vec<_>>>()?)?)
}

/// The body of a function whose options are all of its operator's parameters.
unsafe fn typed(
    device: *const anywarp_device,
    inputs: &[*const anywarp_tensor],
    options: *const impl Options,
    output: *mut *mut anywarp_array,
) -> anywarp_status {
    // SAFETY: the contract.
    unsafe {
        apply(device, output, |device| {
            let operator = Operator::of(arguments::options("options", options)?.op()?)?;
            Ok(forward(device, operator, inputs)?.swap_remove(0))
        })
    }
}

/// Runs any operator by its name. docs/operators.md lists each one's inputs, outputs and parameters.
///
/// `parameters` is a JSON object, such as {"max_displacement": 4}, or NULL. What it leaves out has the default of that
/// list. `inputs` has a place for each input, which is NULL for an optional one that is left out. All are ANYWARP_F32.
/// `outputs` has a place for each output. On failure they are all NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anywarp_apply(
    device: *const anywarp_device,
    name: *const c_char,
    parameters: *const c_char,
    inputs: *const *const anywarp_tensor,
    input_count: usize,
    outputs: *mut *mut anywarp_array,
    output_count: usize,
) -> anywarp_status {
    // SAFETY: the contract.
    call(|| unsafe {
        check("outputs", outputs, output_count)?;
        (0..output_count).for_each(|index| outputs.add(index).write(ptr::null_mut()));
        let (name, inputs) = (text("name", name)?, many("inputs", inputs, input_count)?);
        let parameters = if parameters.is_null() { "{}" } else { text("parameters", parameters)? };
        let has = |index: usize| inputs.get(index).is_some_and(|tensor| !tensor.is_null());
        let operator = Operator::with_inputs(name, parameters, has)?;
        let places = operator.schema.inputs.len();
        if input_count != places {
            return Err(invalid(format!("`inputs` must have a length of {places}, but has {input_count}")));
        }
        room("outputs", outputs, output_count, operator.schema.outputs.len())?;
        for (index, result) in forward(&one("device", device)?.0, operator, inputs)?.into_iter().enumerate() {
            outputs.add(index).write(Box::into_raw(Box::new(anywarp_array(result.into()))));
        }
        Ok(())
    })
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
    unsafe { typed(device, &[input1, input2], options, output) }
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
    unsafe { typed(device, &[input1, input2], options, output) }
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
    unsafe { typed(device, &[input, flow], options, output) }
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
    unsafe { typed(device, &[input, grid], options, output) }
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
    unsafe { typed(device, &[input, rois], options, output) }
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
