//! DLPack's capsules, in and out. These are the ones without a version, which every library takes and gives.

use std::ffi::{CStr, c_void};
use std::ptr::{NonNull, null_mut};

use anywarp::internals::cuda::{Dtype, View};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::convert::exception;

/// A consumer that takes the tensor over renames its capsule.
const UNUSED: &CStr = c"dltensor";
const CUDA: i32 = 2;
const CUDA_MANAGED: i32 = 13;

/// Each with its `DLDataTypeCode`.
const TYPES: [(Dtype, u8); 13] = {
    use Dtype::*;
    [
        (I8, 0),
        (I16, 0),
        (I32, 0),
        (I64, 0),
        (U8, 1),
        (U16, 1),
        (U32, 1),
        (U64, 1),
        (F16, 2),
        (F32, 2),
        (F64, 2),
        (Bf16, 4),
        (Bool, 6),
    ]
};

/// `DLManagedTensor`, with the structs in it written out, which leaves the layout as it is.
#[repr(C)]
struct Managed {
    data: *mut c_void,
    device_type: i32,
    device_id: i32,
    ndim: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    /// In elements, or null if it is row-major.
    strides: *const i64,
    byte_offset: u64,
    manager_ctx: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Managed)>,
}

/// A tensor of ours, with all that it points to.
#[repr(C)]
struct Exported {
    managed: Managed,
    _sizes: Vec<i64>,
    _owner: Box<dyn Send>,
}

pub fn dtype_named(name: &str) -> PyResult<Dtype> {
    let found = TYPES.iter().find(|(dtype, _)| dtype.name() == name);
    found
        .map(|&(dtype, _)| dtype)
        .ok_or_else(|| PyTypeError::new_err(format!("{name} is not a type of real numbers")))
}

/// A capsule's card and array. The capsule stays unused, so it still calls the deleter when it is dropped.
///
/// # Safety
///
/// The view must be used only while the capsule is alive, on that card, and on the stream that it was made for.
pub unsafe fn read(capsule: &Bound<'_, PyCapsule>) -> PyResult<(i32, View)> {
    // SAFETY: a capsule of this name holds this struct.
    let tensor = unsafe { capsule.pointer_checked(Some(UNUSED))?.cast::<Managed>().as_ref() };
    let Managed { device_type, code, bits, lanes, .. } = *tensor;
    let found = TYPES.iter().find(|&&(dtype, own)| (own, 8 * dtype.bytes(), 1) == (code, bits.into(), lanes));
    let &(dtype, _) = found.ok_or_else(|| {
        PyTypeError::new_err(format!(
            "expected an array of real numbers, but got DLPack's type {code} of {lanes}x{bits} bits"
        ))
    })?;
    let rank = usize::try_from(tensor.ndim).ok().filter(|&rank| rank == 0 || !tensor.shape.is_null());
    let rank = rank.filter(|_| [CUDA, CUDA_MANAGED].contains(&device_type));
    let rank = rank.ok_or_else(|| PyValueError::new_err("a DLPack capsule holds no CUDA array"))?;
    // SAFETY: the shape, and the strides unless they are null, have a number for each axis.
    let each = |numbers: *const i64| (0..rank).map(move |axis| unsafe { *numbers.add(axis) });
    let shape = each(tensor.shape).map(usize::try_from).collect::<Result<_, _>>()?;
    let strides =
        (!tensor.strides.is_null()).then(|| each(tensor.strides).map(|step| step as isize).collect());
    let address = (tensor.data.addr() as u64).wrapping_add(tensor.byte_offset);
    // SAFETY: the caller's. Allocations on a card are whole words, so those around the elements are there too.
    Ok((tensor.device_id, unsafe { View::new(address, dtype, shape, strides) }.map_err(exception)?))
}

/// A capsule of a dense view. `owner` is dropped, on any thread, when the consumer is done.
pub fn export<'py>(
    py: Python<'py>,
    card: i32,
    view: &View,
    owner: Box<dyn Send>,
) -> PyResult<Bound<'py, PyCapsule>> {
    unsafe extern "C" fn delete(managed: *mut Managed) {
        // SAFETY: it is the first field of a box from below, and DLPack has this called once.
        drop(unsafe { Box::from_raw(managed.cast::<Exported>()) });
    }

    unsafe extern "C" fn destroy(capsule: *mut ffi::PyObject) {
        // SAFETY: Python gives a capsule from below. If it still has this name, no consumer has taken the tensor.
        unsafe {
            if ffi::PyCapsule_IsValid(capsule, UNUSED.as_ptr()) == 1 {
                delete(ffi::PyCapsule_GetPointer(capsule, UNUSED.as_ptr()).cast());
            }
        }
    }

    let lengths = view.axes.iter().map(|&(length, _)| length as i64);
    let sizes: Vec<_> = lengths.chain(view.axes.iter().map(|&(_, step)| step as i64)).collect();
    let managed = Managed {
        data: std::ptr::without_provenance_mut(view.span.address() as usize),
        device_type: CUDA,
        device_id: card,
        ndim: view.axes.len() as i32,
        code: TYPES.iter().find(|(dtype, _)| *dtype == view.dtype).map_or(u8::MAX, |&(_, code)| code),
        bits: 8 * view.dtype.bytes() as u8,
        lanes: 1,
        shape: sizes.as_ptr(),
        strides: sizes[view.axes.len()..].as_ptr(),
        byte_offset: 0,
        manager_ctx: null_mut(),
        deleter: Some(delete),
    };
    let exported = NonNull::from(Box::leak(Box::new(Exported { managed, _sizes: sizes, _owner: owner })));
    // SAFETY: the pointer is valid until `delete`, which `destroy` or the consumer calls.
    unsafe { PyCapsule::new_with_pointer_and_destructor(py, exported.cast(), UNUSED, Some(destroy)) }
}
