//! Optical flow from pixel buffers.

use std::ffi::c_char;

use anywarp::internals::memory;
use anywarp::{FlowEstimator, FlowField, FlowModel, FlowOptions, Frame, PixelFormat};

use crate::arguments::{self, Growing, choice, fill, free, give, many, one, room};
use crate::device::{anywarp_device, anywarp_device_info, anywarp_precision, describe, precision};
use crate::status::{Failure, Result, anywarp_status, call, invalid};

/// The bytes of one pixel, in the order in which they lie in memory. Alpha is never read.
pub type anywarp_pixel_format = i32;

pub const ANYWARP_RGB8: anywarp_pixel_format = 0;
pub const ANYWARP_BGR8: anywarp_pixel_format = 1;
pub const ANYWARP_RGBA8: anywarp_pixel_format = 2;
pub const ANYWARP_BGRA8: anywarp_pixel_format = 3;
pub const ANYWARP_GREY8: anywarp_pixel_format = 4;

/// A view of a picture, in rows from the top.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct anywarp_image {
    pub data: *const u8,
    /// The bytes at `data`. The last row needs no padding.
    pub length: usize,
    pub width: usize,
    pub height: usize,
    /// The bytes from one row's start to the next's.
    pub stride: usize,
    pub format: anywarp_pixel_format,
}

/// A trained network. The estimators that are made from it share its weights.
pub struct anywarp_flow_model(FlowModel);

/// An estimator for frames of one size, on one device.
pub struct anywarp_flow {
    estimator: FlowEstimator,
    pixels: usize,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct anywarp_flow_options {
    pub struct_size: usize,
    /// RAFT's updates, up to 256. The default is that of the checkpoint's origin.
    pub iterations: u32,
    /// Computes on frames shrunk by this factor, at most 1, which is the default. The flow keeps the frames' size.
    pub scale: f32,
    /// Unless 0, finds the fastest kernels first, if the device's cache does not have them.
    pub tune: i32,
    /// It must be 0.
    pub reserved: i32,
    pub precision: anywarp_precision,
    /// It must be 0.
    pub reserved2: i32,
}

// SAFETY: it is a word, and then numbers that fill whole words.
unsafe impl Growing for anywarp_flow_options {
    const FIRST: usize = size_of::<usize>() + 16;
}

/// This and the next need the contract to hold for their pointer.
unsafe fn frame(name: &str, image: *const anywarp_image) -> Result<Frame> {
    use PixelFormat::*;
    let formats = [
        (ANYWARP_RGB8, Rgb8),
        (ANYWARP_BGR8, Bgr8),
        (ANYWARP_RGBA8, Rgba8),
        (ANYWARP_BGRA8, Bgra8),
        (ANYWARP_GREY8, Grey8),
    ];
    // SAFETY: the contract.
    let image = unsafe { one(name, image) }?;
    let format = choice(&format!("{name}.format"), image.format, &formats)?;
    // SAFETY: the contract.
    let pixels = unsafe { many(&format!("{name}.data"), image.data, image.length) }?;
    Frame::from_pixels(image.width, image.height, format, image.stride, pixels)
        .map_err(|error| Failure(Failure::from(error.clone()).0, format!("`{name}`: {error}")))
}

unsafe fn field(motion: *const f32, length: usize, width: usize, height: usize) -> Result<FlowField> {
    if width.checked_mul(height).and_then(|pixels| pixels.checked_mul(2)) != Some(length) {
        return Err(invalid(format!(
            "`motion` has a length of {length}, which is not twice {width}x{height}"
        )));
    }
    // SAFETY: the contract.
    Ok(FlowField::new(width, height, memory::copy(unsafe { many("motion", motion, length) }?)?)?)
}

/// Opens a PyTorch or safetensors checkpoint of FlowNet2, PWC-Net or RAFT. Nothing in the file is executed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anywarp_flow_model_open(
    path: *const c_char,
    model: *mut *mut anywarp_flow_model,
) -> anywarp_status {
    // SAFETY: the contract.
    unsafe {
        give("model", model, || Ok(anywarp_flow_model(FlowModel::open(arguments::path("path", path)?)?)))
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn anywarp_flow_model_free(model: *mut anywarp_flow_model) {
    // SAFETY: the contract.
    unsafe { free(model) }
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
            arguments::reserved(given.reserved2)?;
            let mut options = FlowOptions::new().tune(given.tune != 0).precision(precision(given.precision)?);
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

/// Pictures motion with the Middlebury colour wheel, as [height][width][3] RGB bytes. The largest gets full colour.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anywarp_motion_paint(
    motion: *const f32,
    length: usize,
    width: usize,
    height: usize,
    rgb: *mut u8,
    rgb_length: usize,
) -> anywarp_status {
    // SAFETY: the contract.
    call(|| unsafe {
        let field = field(motion, length, width, height)?;
        memory::probe(3 * width * height)?;
        fill("rgb", rgb, rgb_length, &field.to_rgb8())
    })
}

/// Writes the format that the name ends in: .flo, .kitti.png, .pfm, .npy, or .png for the picture. A failure leaves an
/// existing file as it was.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anywarp_motion_save(
    motion: *const f32,
    length: usize,
    width: usize,
    height: usize,
    path: *const c_char,
) -> anywarp_status {
    // SAFETY: the contract.
    call(|| unsafe { Ok(field(motion, length, width, height)?.save(arguments::path("path", path)?)?) })
}
