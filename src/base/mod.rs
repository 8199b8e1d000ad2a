//! What every layer needs: the error, tensors in host memory, allocations that can fail, and repeatable numbers.

#[cfg(feature = "onnx")]
pub(crate) mod array;
#[cfg_attr(not(feature = "onnx"), allow(dead_code))]
pub(crate) mod dtype;
pub(crate) mod error;
pub(crate) mod interrupt;
pub(crate) mod memory;
pub(crate) mod precision;
pub(crate) mod random;
pub(crate) mod tensor;
pub(crate) mod threads;
#[cfg_attr(not(feature = "onnx"), allow(dead_code))]
pub(crate) mod values;
