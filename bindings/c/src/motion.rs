//! What follows from motion: masks, pictures and files.

use std::ffi::c_char;

use anywarp::FlowField;
use anywarp::internals::memory;

use crate::arguments::{self, fill, many, one, room};
use crate::device::anywarp_device;
use crate::image::{anywarp_image, frame};
use crate::status::{Result, anywarp_status, call, invalid};

/// The contract must hold for `motion`.
unsafe fn field(
    name: &str,
    motion: *const f32,
    length: usize,
    width: usize,
    height: usize,
) -> Result<FlowField> {
    if width.checked_mul(height).and_then(|pixels| pixels.checked_mul(2)) != Some(length) {
        return Err(invalid(format!(
            "`{name}` has a length of {length}, which is not twice {width}x{height}"
        )));
    }
    // SAFETY: the contract.
    Ok(FlowField::new(width, height, memory::copy(unsafe { many(name, motion, length) }?)?)?)
}

/// Writes [height][width] floats: 1 where a pixel of the first frame cannot be seen in the second, and 0 elsewhere. A pixel
/// counts as hidden if it leaves the frame, or if `backward` does not bring it back. `length` is that of each motion.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anywarp_motion_occlusion(
    device: *const anywarp_device,
    forward: *const f32,
    backward: *const f32,
    length: usize,
    width: usize,
    height: usize,
    mask: *mut f32,
    mask_length: usize,
) -> anywarp_status {
    // SAFETY: the contract.
    call(|| unsafe {
        let forward = field("forward", forward, length, width, height)?;
        let backward = field("backward", backward, length, width, height)?;
        room("mask", mask, mask_length, length / 2)?;
        fill("mask", mask, mask_length, forward.occlusion(&one("device", device)?.0, &backward)?.as_slice())
    })
}

/// Writes [height][width] floats: 1 where `second`, moved back along `motion`, has the colour of `first`, and 0 elsewhere.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anywarp_motion_confidence(
    device: *const anywarp_device,
    motion: *const f32,
    length: usize,
    first: *const anywarp_image,
    second: *const anywarp_image,
    mask: *mut f32,
    mask_length: usize,
) -> anywarp_status {
    // SAFETY: the contract.
    call(|| unsafe {
        let (first, second) = (frame("first", first)?, frame("second", second)?);
        let field = field("motion", motion, length, first.width(), first.height())?;
        room("mask", mask, mask_length, length / 2)?;
        fill(
            "mask",
            mask,
            mask_length,
            field.confidence(&one("device", device)?.0, &first, &second)?.as_slice(),
        )
    })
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
        let field = field("motion", motion, length, width, height)?;
        memory::probe(3 * width * height)?;
        fill("rgb", rgb, rgb_length, &field.to_rgb8())
    })
}

/// Writes the format that the name ends in: .flo, .kitti.png, .pfm, .npy, .exr, or .png for the picture. A failure leaves an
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
    call(|| unsafe {
        Ok(field("motion", motion, length, width, height)?.save(arguments::path("path", path)?)?)
    })
}
