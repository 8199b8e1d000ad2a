//! Tensors that the caller has, and those that we give.

use std::ffi::c_void;

use anywarp::{Array, TensorView};

use crate::arguments::{fill, free, many, one};
use crate::status::{Result, anywarp_status, call, invalid};

/// The type of a tensor's values.
pub type anywarp_type = i32;

pub const ANYWARP_F32: anywarp_type = 0;
/// For models only.
pub const ANYWARP_I64: anywarp_type = 1;
/// One byte each, where any but 0 is true. For models only.
pub const ANYWARP_BOOL: anywarp_type = 2;

/// A view of row-major values. Images are [batch, channels, height, width].
#[repr(C)]
#[derive(Clone, Copy)]
pub struct anywarp_tensor {
    pub data: *const c_void,
    /// The number of values, which must be the product of the shape.
    pub length: usize,
    pub shape: *const usize,
    pub rank: usize,
    pub dtype: anywarp_type,
}

/// A result, which owns its values.
pub struct anywarp_array(pub(crate) Array<'static>);

/// Far more axes than any model has.
const MAX_RANK: usize = 64;

/// A tensor and its shape. This and the next two need the contract to hold for the tensor and its fields.
unsafe fn parts<'a>(name: &str, tensor: *const anywarp_tensor) -> Result<(anywarp_tensor, &'a [usize])> {
    // SAFETY: the contract.
    let tensor = *unsafe { one(name, tensor) }?;
    if tensor.rank > MAX_RANK {
        return Err(invalid(format!("`{name}` has a rank of {}", tensor.rank)));
    }
    // SAFETY: the contract.
    let shape = unsafe { many(&format!("{name}.shape"), tensor.shape, tensor.rank) }?;
    if shape.iter().try_fold(1, |count: usize, &side| count.checked_mul(side)) != Some(tensor.length) {
        return Err(invalid(format!("`{name}` has shape {shape:?}, but a length of {}", tensor.length)));
    }
    Ok((tensor, shape))
}

pub(crate) unsafe fn floats<'a>(name: &str, tensor: *const anywarp_tensor) -> Result<TensorView<'a>> {
    // SAFETY: the contract.
    let (tensor, shape) = unsafe { parts(name, tensor) }?;
    if tensor.dtype != ANYWARP_F32 {
        return Err(invalid(format!("`{name}` must have the dtype ANYWARP_F32")));
    }
    // SAFETY: the contract.
    Ok(TensorView::new(shape, unsafe { many(&format!("{name}.data"), tensor.data.cast(), tensor.length) }?)?)
}

pub(crate) unsafe fn array<'a>(name: &str, given: &anywarp_tensor) -> Result<Array<'a>> {
    // SAFETY: the contract. Booleans are read as bytes, since C's may hold any.
    unsafe {
        let ((tensor, shape), data) = (parts(name, given)?, format!("{name}.data"));
        Ok(match tensor.dtype {
            ANYWARP_F32 => floats(name, given)?.into(),
            ANYWARP_I64 => Array::integers(shape, many(&data, tensor.data.cast::<i64>(), tensor.length)?)?,
            ANYWARP_BOOL => {
                let bytes = many(&data, tensor.data.cast::<u8>(), tensor.length)?;
                Array::booleans(
                    shape,
                    anywarp::internals::memory::collect(bytes.iter().map(|&byte| byte != 0))?,
                )?
            }
            other => {
                return Err(invalid(format!("`{name}.dtype` is {other}, which is none of its constants")));
            }
        })
    }
}

/// Points `view` at the array's shape and values, which last until the array is freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anywarp_array_view(
    array: *const anywarp_array,
    view: *mut anywarp_tensor,
) -> anywarp_status {
    // SAFETY: the contract.
    call(|| unsafe {
        let array = &one("array", array)?.0;
        let (dtype, data) = match (array.as_f32(), array.as_i64()) {
            (Some(values), _) => (ANYWARP_F32, values.as_ptr().cast()),
            (_, Some(values)) => (ANYWARP_I64, values.as_ptr().cast()),
            _ => (ANYWARP_BOOL, array.as_bool().unwrap_or_default().as_ptr().cast()),
        };
        let shape = array.shape();
        let tensor = anywarp_tensor {
            data,
            length: shape.iter().product(),
            shape: shape.as_ptr(),
            rank: shape.len(),
            dtype,
        };
        fill("view", view, 1, &[tensor])
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn anywarp_array_free(array: *mut anywarp_array) {
    // SAFETY: the contract.
    unsafe { free(array) }
}
