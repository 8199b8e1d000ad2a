//! What every layer needs: the error, tensors in host memory, allocations that can fail, and repeatable numbers.

#[cfg(feature = "onnx")]
pub(crate) mod array;
pub(crate) mod error;
pub(crate) mod interrupt;
pub(crate) mod memory;
pub(crate) mod random;
pub(crate) mod tensor;
pub(crate) mod threads;
