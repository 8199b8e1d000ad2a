//! Finding and opening devices.

use std::ffi::c_char;

use anywarp::{Device, DeviceInfo, DeviceOptions};

use crate::arguments::{self, Growing, fill, free, give, one, path, struct_size, text};
use crate::status::{Result, anywarp_status, call, invalid};

/// Where work runs. Open one and keep it, since it caches compiled kernels and working memory.
pub struct anywarp_device(pub(crate) Device);

/// The devices of this machine.
pub struct anywarp_device_list(Vec<DeviceInfo>);

#[repr(C)]
#[derive(Clone, Copy)]
pub struct anywarp_device_options {
    pub struct_size: usize,
    /// "cpu", "wgpu", "vulkan", "metal", "dx12", "gl" or "cuda". The default, "auto", takes the best GPU that passes a
    /// self-check, and moves on to the next, or to the CPU, if that fails. Any other fails instead.
    pub backend: *const c_char,
    /// An index in the list of devices, or a part of a name.
    pub device: *const c_char,
    /// Where the results of tuning are kept, or "" for nowhere. The default is in the user's cache folder.
    pub cache_dir: *const c_char,
    /// For the CPU. The default is one for each physical core.
    pub threads: usize,
    /// The most bytes that one job may allocate. The default is three quarters of the machine's memory.
    pub max_memory: usize,
}

// SAFETY: it is six words, none with invalid values.
unsafe impl Growing for anywarp_device_options {
    const FIRST: usize = 6 * size_of::<usize>();
}

/// Set its `struct_size`, and anywarp fills in the rest.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct anywarp_device_info {
    pub struct_size: usize,
    pub name: [c_char; 256],
    /// The driver and its version or, for the CPU, the instruction set.
    pub driver: [c_char; 256],
    /// As in the options, but never "auto" or "wgpu".
    pub backend: [c_char; 16],
    /// "discrete", "integrated", "other", "cpu" or "software".
    pub kind: [c_char; 16],
}

// SAFETY: it is a word, and whole words of bytes.
unsafe impl Growing for anywarp_device_info {
    const FIRST: usize = size_of::<usize>() + 544;
}

/// Cut between characters if it is too long.
fn field<const N: usize>(text: &str) -> [c_char; N] {
    let end = (0..N).rev().find(|&end| text.is_char_boundary(end)).unwrap_or(0);
    std::array::from_fn(|index| if index < end { text.as_bytes()[index] as c_char } else { 0 })
}

/// The contract must hold for `info`.
pub(crate) unsafe fn describe(
    device: impl FnOnce() -> DeviceInfo,
    info: *mut anywarp_device_info,
) -> Result<()> {
    // SAFETY: the contract.
    let (struct_size, device) = (unsafe { struct_size("info", info) }?, device());
    let filled = anywarp_device_info {
        struct_size,
        name: field(&device.name),
        driver: field(&device.driver),
        backend: field(device.backend.name()),
        kind: field(&device.kind.to_string()),
    };
    // SAFETY: the caller's struct is as long as it says, and ours has no padding. Fields that only theirs has become zero.
    unsafe {
        info.cast::<u8>().write_bytes(0, struct_size);
        info.cast::<u8>().copy_from((&raw const filled).cast(), struct_size.min(size_of_val(&filled)));
    }
    Ok(())
}

/// Lists the devices, in order of preference: GPUs, the CPU, then software drivers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anywarp_device_list_new(
    count: *mut usize,
    list: *mut *mut anywarp_device_list,
) -> anywarp_status {
    // SAFETY: the contract.
    unsafe {
        give("list", list, || {
            let devices = Device::list();
            fill("count", count, 1, &[devices.len()]).map(|()| anywarp_device_list(devices))
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn anywarp_device_list_get(
    list: *const anywarp_device_list,
    index: usize,
    info: *mut anywarp_device_info,
) -> anywarp_status {
    // SAFETY: the contract.
    call(|| unsafe {
        let devices = &one("list", list)?.0;
        let missing = || invalid(format!("`index` is {index}, but the list has {} devices", devices.len()));
        let device = devices.get(index).ok_or_else(missing)?;
        describe(|| device.clone(), info)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn anywarp_device_list_free(list: *mut anywarp_device_list) {
    // SAFETY: the contract.
    unsafe { free(list) }
}

/// No ANYWARP_ variable is read.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anywarp_device_open(
    options: *const anywarp_device_options,
    device: *mut *mut anywarp_device,
) -> anywarp_status {
    // SAFETY: the contract.
    unsafe {
        give("device", device, || {
            let (given, mut options) = (arguments::options("options", options)?, DeviceOptions::new());
            if !given.backend.is_null() {
                options = options.backend(text("backend", given.backend)?.parse()?);
            }
            if !given.device.is_null() {
                options = options.device(text("device", given.device)?);
            }
            if !given.cache_dir.is_null() {
                let folder = path("cache_dir", given.cache_dir)?;
                options = if folder.as_os_str().is_empty() {
                    options.no_cache()
                } else {
                    options.cache_dir(folder)
                };
            }
            if given.threads > 0 {
                options = options.threads(given.threads);
            }
            if given.max_memory > 0 {
                options = options.max_memory(given.max_memory as u64);
            }
            Ok(anywarp_device(Device::open(&options)?))
        })
    }
}

/// The device that large jobs go to.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anywarp_device_describe(
    device: *const anywarp_device,
    info: *mut anywarp_device_info,
) -> anywarp_status {
    // SAFETY: the contract.
    call(|| unsafe {
        let device = one("device", device)?;
        describe(|| device.0.info(), info)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn anywarp_device_free(device: *mut anywarp_device) {
    // SAFETY: the contract.
    unsafe { free(device) }
}

/// How a network's weights and activations are stored on a GPU. A device without f16 logs a warning and computes in f32.
pub type anywarp_precision = i32;

pub const ANYWARP_PRECISION_F32: anywarp_precision = 0;
pub const ANYWARP_PRECISION_F16: anywarp_precision = 1;

pub(crate) fn precision(number: anywarp_precision) -> crate::status::Result<anywarp::Precision> {
    use anywarp::Precision::{F16, F32};
    crate::arguments::choice(
        "options.precision",
        number,
        &[(ANYWARP_PRECISION_F32, F32), (ANYWARP_PRECISION_F16, F16)],
    )
}
