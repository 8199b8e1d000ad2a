//! ONNX models.

use std::ffi::{CString, c_char, c_void};
use std::ptr;

use anywarp::Model;

use crate::arguments::{self, Growing, bytes, check, fill, free, give, many, one, room, text};
use crate::device::{anywarp_device, anywarp_precision, precision};
use crate::status::{Result, anywarp_status, c_string, call};
use crate::tensor::{anywarp_array, anywarp_tensor, array};

/// An ONNX model on a device. The first run with each set of shapes makes a plan for them.
pub struct anywarp_model {
    model: Model,
    inputs: Names,
    outputs: Names,
}

struct Names {
    /// Into `_texts`.
    pointers: Vec<*const c_char>,
    _texts: Vec<CString>,
}

impl Names {
    fn of<'a>(names: impl Iterator<Item = &'a str>) -> Self {
        let texts: Vec<_> = names.map(c_string).collect();
        Self { pointers: texts.iter().map(|text| text.as_ptr()).collect(), _texts: texts }
    }

    /// The contract must hold for both pointers.
    unsafe fn lend(&self, names: *mut *const *const c_char, count: *mut usize) -> Result<()> {
        // SAFETY: the contract.
        unsafe {
            fill("names", names, 1, &[self.pointers.as_ptr()]).and(fill(
                "count",
                count,
                1,
                &[self.pointers.len()],
            ))
        }
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct anywarp_model_options {
    pub struct_size: usize,
    pub precision: anywarp_precision,
    /// It must be 0.
    pub reserved: i32,
}

// SAFETY: it is a word, and then numbers that fill whole words.
unsafe impl Growing for anywarp_model_options {
    const FIRST: usize = size_of::<usize>() + 8;
}

/// The contract must hold for `options`.
unsafe fn load(
    options: *const anywarp_model_options,
    read: impl FnOnce() -> Result<Model>,
) -> Result<anywarp_model> {
    // SAFETY: the contract.
    let given = unsafe { arguments::options("options", options) }?;
    arguments::reserved(given.reserved)?;
    let precision = precision(given.precision)?;
    let model = read()?.precision(precision);
    Ok(anywarp_model { inputs: Names::of(model.inputs()), outputs: Names::of(model.outputs()), model })
}

/// It fails with a list of all the nodes that cannot be run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anywarp_model_open(
    device: *const anywarp_device,
    path: *const c_char,
    model: *mut *mut anywarp_model,
) -> anywarp_status {
    // SAFETY: the contract.
    unsafe { anywarp_model_open_with(device, path, ptr::null(), model) }
}

/// The same, with options.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anywarp_model_open_with(
    device: *const anywarp_device,
    path: *const c_char,
    options: *const anywarp_model_options,
    model: *mut *mut anywarp_model,
) -> anywarp_status {
    // SAFETY: the contract.
    unsafe {
        give("model", model, || {
            load(options, || Ok(Model::open(&one("device", device)?.0, arguments::path("path", path)?)?))
        })
    }
}

/// The same from a file's bytes, which it copies. The model must hold all its weights.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anywarp_model_from_memory(
    device: *const anywarp_device,
    data: *const c_void,
    length: usize,
    options: *const anywarp_model_options,
    model: *mut *mut anywarp_model,
) -> anywarp_status {
    // SAFETY: the contract.
    unsafe {
        give("model", model, || {
            load(options, || Ok(Model::from_bytes(&one("device", device)?.0, bytes("data", data, length)?)?))
        })
    }
}

/// The inputs' names, in the model's order. They last until the model is freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anywarp_model_inputs(
    model: *const anywarp_model,
    names: *mut *const *const c_char,
    count: *mut usize,
) -> anywarp_status {
    // SAFETY: the contract.
    call(|| unsafe { one("model", model)?.inputs.lend(names, count) })
}

/// The same for the outputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anywarp_model_outputs(
    model: *const anywarp_model,
    names: *mut *const *const c_char,
    count: *mut usize,
) -> anywarp_status {
    // SAFETY: the contract.
    call(|| unsafe { one("model", model)?.outputs.lend(names, count) })
}

/// Takes every input with its name, and gives every output, in the model's order. Floats of any width are ANYWARP_F32, and
/// integers ANYWARP_I64.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anywarp_model_run(
    model: *const anywarp_model,
    names: *const *const c_char,
    inputs: *const anywarp_tensor,
    input_count: usize,
    outputs: *mut *mut anywarp_array,
    output_count: usize,
) -> anywarp_status {
    // SAFETY: the contract.
    call(|| unsafe {
        check("outputs", outputs, output_count)?;
        (0..output_count).for_each(|index| outputs.add(index).write(ptr::null_mut()));
        let model = &one("model", model)?.model;
        room("outputs", outputs, output_count, model.outputs().count())?;
        let mut arrays = Vec::new();
        for (&name, tensor) in
            many("names", names, input_count)?.iter().zip(many("inputs", inputs, input_count)?)
        {
            let name = text("names[i]", name)?;
            arrays.push((name, array(name, tensor)?));
        }
        let mut results = model.run(&arrays)?;
        let order: Vec<_> = model.outputs().collect();
        for (index, &name) in order.iter().enumerate() {
            // A model may list one output twice.
            let result = if order[index + 1..].contains(&name) {
                results.get(name).cloned()
            } else {
                results.remove(name)
            };
            let result = anywarp_array(result.expect("a run gives every output"));
            outputs.add(index).write(Box::into_raw(Box::new(result)));
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn anywarp_model_free(model: *mut anywarp_model) {
    // SAFETY: the contract.
    unsafe { free(model) }
}
