//! Optical flow from pixel buffers.

use anywarp::{FlowEstimator, FlowModel, FlowOptions};

use crate::arguments::{self, Growing, fill, free, give, one, room};
use crate::device::{anywarp_device, anywarp_device_info, anywarp_precision, describe, precision};
use crate::flow_model::anywarp_flow_model;
use crate::image::{anywarp_image, frame};
use crate::status::{anywarp_status, call};

/// An estimator for frames of one size, on one device.
pub struct anywarp_flow {
    estimator: FlowEstimator,
    pixels: usize,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct anywarp_flow_options {
    pub struct_size: usize,
    /// A recurrent network's updates, such as RAFT's, up to 256. The default is that of the checkpoint's origin.
    pub iterations: u32,
    /// Computes on frames shrunk by this factor, at most 1, which is the default. The flow keeps the frames' size.
    pub scale: f32,
    /// Unless 0, finds the fastest kernels first, if the device's cache does not have them.
    pub tune: i32,
    /// It must be 0.
    pub reserved: i32,
    pub precision: anywarp_precision,
    /// Unless 0, anywarp_flow_estimate_both finds the two directions in one run, which shares the frames' features.
    pub both: i32,
}

// SAFETY: it is a word, and then numbers that fill whole words.
unsafe impl Growing for anywarp_flow_options {
    const FIRST: usize = size_of::<usize>() + 16;
}

/// Compiles kernels and plans memory, so keep it while the size stays the same. A `model` of NULL is the built-in
/// estimator, which needs no weights.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anywarp_flow_new(
    device: *const anywarp_device,
    model: *const anywarp_flow_model,
    width: usize,
    height: usize,
    options: *const anywarp_flow_options,
    flow: *mut *mut anywarp_flow,
) -> anywarp_status {
    // SAFETY: the contract.
    unsafe {
        give("flow", flow, || {
            let model = if model.is_null() { &FlowModel::builtin() } else { &one("model", model)?.0 };
            let given = arguments::options("options", options)?;
            arguments::reserved(given.reserved)?;
            let mut options = FlowOptions::new()
                .tune(given.tune != 0)
                .both(given.both != 0)
                .precision(precision(given.precision)?);
            if given.iterations > 0 {
                options = options.iterations(given.iterations as usize);
            }
            if given.scale != 0.0 {
                options = options.scale(given.scale.into());
            }
            let estimator = FlowEstimator::new(&one("device", device)?.0, model, width, height, &options)?;
            Ok(anywarp_flow { estimator, pixels: width * height })
        })
    }
}

/// Writes where each pixel of `first` has moved to in `second`, as [height][width][2] floats: x to the right and y down, in
/// pixels. `length` counts those floats.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anywarp_flow_estimate(
    flow: *const anywarp_flow,
    first: *const anywarp_image,
    second: *const anywarp_image,
    motion: *mut f32,
    length: usize,
) -> anywarp_status {
    // SAFETY: the contract.
    call(|| unsafe {
        let flow = one("flow", flow)?;
        room("motion", motion, length, 2 * flow.pixels)?;
        let field = flow.estimator.estimate(&frame("first", first)?, &frame("second", second)?)?;
        fill("motion", motion, length, field.as_slice())
    })
}

/// The same, and also writes the motion from `second` to `first`. `length` is that of each.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anywarp_flow_estimate_both(
    flow: *const anywarp_flow,
    first: *const anywarp_image,
    second: *const anywarp_image,
    forward: *mut f32,
    backward: *mut f32,
    length: usize,
) -> anywarp_status {
    // SAFETY: the contract.
    call(|| unsafe {
        let flow = one("flow", flow)?;
        room("forward", forward, length, 2 * flow.pixels)?;
        room("backward", backward, length, 2 * flow.pixels)?;
        let fields = flow.estimator.estimate_both(&frame("first", first)?, &frame("second", second)?)?;
        fill("forward", forward, length, fields[0].as_slice())?;
        fill("backward", backward, length, fields[1].as_slice())
    })
}

/// The device that it computes on. Under "auto", that changes if the device fails.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anywarp_flow_describe(
    flow: *const anywarp_flow,
    info: *mut anywarp_device_info,
) -> anywarp_status {
    // SAFETY: the contract.
    call(|| unsafe {
        let flow = one("flow", flow)?;
        describe(|| flow.estimator.device(), info)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn anywarp_flow_free(flow: *mut anywarp_flow) {
    // SAFETY: the contract.
    unsafe { free(flow) }
}
