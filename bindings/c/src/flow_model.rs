//! Flow networks, from files and from memory.

use std::ffi::{c_char, c_void};
use std::ptr;

use anywarp::{FlowModel, OnnxFlow};

use crate::arguments::{self, Growing, bytes, free, give, text};
use crate::status::{Result, anywarp_status};

/// A trained network. The estimators that are made from it share its weights.
pub struct anywarp_flow_model(pub(crate) FlowModel);

/// What an ONNX file does not say about its flow network. A checkpoint takes none of these.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct anywarp_flow_model_options {
    pub struct_size: usize,
    /// The value that the network expects for white, usually 1 or 255. An ONNX model needs it, whatever the frames' format.
    pub range: f32,
    /// Subtracted from each of the network's channels, after scaling to the range.
    pub mean: [f32; 3],
    /// Then each channel is divided by this. Three zeros mean three ones.
    pub std: [f32; 3],
    /// Unless 0, the network takes blue first, whatever the frames' format.
    pub bgr: i32,
    /// The motion that a 1 in the output means, in pixels of the network's input. The default is 1.
    pub unit: f32,
    /// It must be 0.
    pub reserved: i32,
    /// The name of the output that is the flow, if several could be.
    pub output: *const c_char,
}

// SAFETY: it is two words, with numbers between them that fill whole words.
unsafe impl Growing for anywarp_flow_model_options {
    const FIRST: usize = 2 * size_of::<usize>() + 40;
}

/// The contract must hold for the options and their text.
unsafe fn settings(options: *const anywarp_flow_model_options) -> Result<OnnxFlow> {
    // SAFETY: the contract.
    let (given, mut settings) = (unsafe { arguments::options("options", options) }?, OnnxFlow::new());
    arguments::reserved(given.reserved)?;
    if given.range != 0.0 {
        settings = settings.range(given.range);
    }
    if given.mean != [0.0; 3] {
        settings = settings.mean(given.mean);
    }
    if given.std != [0.0; 3] {
        settings = settings.std(given.std);
    }
    if given.bgr != 0 {
        settings = settings.bgr(true);
    }
    if given.unit != 0.0 {
        settings = settings.unit(given.unit);
    }
    if !given.output.is_null() {
        // SAFETY: the contract.
        settings = settings.output(unsafe { text("options.output", given.output) }?);
    }
    Ok(settings)
}

/// Opens a PyTorch or safetensors checkpoint of one of the networks in docs/models.md. Nothing in the file is executed, and
/// nothing is downloaded.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anywarp_flow_model_open(
    path: *const c_char,
    model: *mut *mut anywarp_flow_model,
) -> anywarp_status {
    // SAFETY: the contract.
    unsafe { anywarp_flow_model_open_with(path, ptr::null(), model) }
}

/// The same, or with options, any flow network as ONNX.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anywarp_flow_model_open_with(
    path: *const c_char,
    options: *const anywarp_flow_model_options,
    model: *mut *mut anywarp_flow_model,
) -> anywarp_status {
    // SAFETY: the contract.
    unsafe {
        give("model", model, || {
            Ok(anywarp_flow_model(FlowModel::open_with(arguments::path("path", path)?, &settings(options)?)?))
        })
    }
}

/// The same from a file's bytes, which it copies. An ONNX model must hold all its weights.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anywarp_flow_model_from_memory(
    data: *const c_void,
    length: usize,
    options: *const anywarp_flow_model_options,
    model: *mut *mut anywarp_flow_model,
) -> anywarp_status {
    // SAFETY: the contract.
    unsafe {
        give("model", model, || {
            let settings = settings(options)?;
            Ok(anywarp_flow_model(FlowModel::from_bytes(bytes("data", data, length)?, &settings)?))
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn anywarp_flow_model_free(model: *mut anywarp_flow_model) {
    // SAFETY: the contract.
    unsafe { free(model) }
}
