//! Turns everything that can go wrong inside wgpu into an [`Error`].

use std::panic::{self, AssertUnwindSafe};

use crate::backend::gpu::gpu_out_of_memory;
use crate::base::error::{Error, Result};

pub(super) const HELP: &str = "update the graphics driver, or use the `cpu` backend";

/// Runs `work` under error scopes, which leaves the device's own handlers to whoever owns it.
pub(super) fn guarded<T>(device: &wgpu::Device, work: impl FnOnce() -> Result<T>) -> Result<T> {
    guarded_or(device, work, failed)
}

/// The same, where `invalid` explains what wgpu's validation refuses.
pub(super) fn guarded_or<T>(
    device: &wgpu::Device,
    work: impl FnOnce() -> Result<T>,
    invalid: impl FnOnce(wgpu::Error) -> Error,
) -> Result<T> {
    use wgpu::ErrorFilter::{Internal, OutOfMemory, Validation};
    without_panic(|| {
        // Popped in reverse. Lack of memory goes first, since it causes the others.
        let validation = device.push_error_scope(Validation);
        let internal = device.push_error_scope(Internal);
        let memory = device.push_error_scope(OutOfMemory);
        let result = work();
        let caught = [memory, internal, validation].map(|scope| pollster::block_on(scope.pop()));
        match caught.into_iter().flatten().next() {
            None => result,
            Some(wgpu::Error::OutOfMemory { .. }) => Err(gpu_out_of_memory()),
            Some(error @ wgpu::Error::Validation { .. }) => Err(invalid(error)),
            Some(error) => Err(failed(error)),
        }
    })
}

/// wgpu panics when some calls meet a lost device. The device is not trusted again after that.
pub(crate) fn without_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        Err(failed(text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no reason given")))
    })
}

pub(super) fn never_done() -> Error {
    failed("it reported work as done that it never did")
}

pub(super) fn failed(cause: impl ToString) -> Error {
    Error::device(format!("the GPU failed or was lost: {}", one_line(cause))).with_help(HELP)
}

pub(super) fn one_line(text: impl ToString) -> String {
    text.to_string().split_whitespace().collect::<Vec<_>>().join(" ")
}
