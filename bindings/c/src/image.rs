//! Pictures that the caller has.

use anywarp::{Frame, PixelFormat};

use crate::arguments::{many, one};
use crate::status::{Failure, Result, invalid};

/// The samples of one pixel, in the order in which they lie in memory, each in the machine's byte order. Alpha is never read.
pub type anywarp_pixel_format = i32;

pub const ANYWARP_RGB8: anywarp_pixel_format = 0;
pub const ANYWARP_BGR8: anywarp_pixel_format = 1;
pub const ANYWARP_RGBA8: anywarp_pixel_format = 2;
pub const ANYWARP_BGRA8: anywarp_pixel_format = 3;
pub const ANYWARP_GREY8: anywarp_pixel_format = 4;
/// uint16_t. The samples may use only the low bits, as those of a 10-bit or 12-bit camera do.
pub const ANYWARP_RGB16: anywarp_pixel_format = 5;
pub const ANYWARP_BGR16: anywarp_pixel_format = 6;
pub const ANYWARP_RGBA16: anywarp_pixel_format = 7;
pub const ANYWARP_BGRA16: anywarp_pixel_format = 8;
pub const ANYWARP_GREY16: anywarp_pixel_format = 9;
/// IEEE half floats, in any unit that the two frames share.
pub const ANYWARP_RGB16F: anywarp_pixel_format = 10;
pub const ANYWARP_BGR16F: anywarp_pixel_format = 11;
pub const ANYWARP_RGBA16F: anywarp_pixel_format = 12;
pub const ANYWARP_BGRA16F: anywarp_pixel_format = 13;
pub const ANYWARP_GREY16F: anywarp_pixel_format = 14;
/// The same for floats.
pub const ANYWARP_RGB32F: anywarp_pixel_format = 15;
pub const ANYWARP_BGR32F: anywarp_pixel_format = 16;
pub const ANYWARP_RGBA32F: anywarp_pixel_format = 17;
pub const ANYWARP_BGRA32F: anywarp_pixel_format = 18;
pub const ANYWARP_GREY32F: anywarp_pixel_format = 19;
/// Combine it with a format, as in ANYWARP_RGBA16F | ANYWARP_LINEAR, if the samples are linear light, as a renderer's are.
pub const ANYWARP_LINEAR: anywarp_pixel_format = 256;

/// A view of a picture, in rows from the top.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct anywarp_image {
    /// Cast wider samples to this type. They need no alignment.
    pub data: *const u8,
    /// The bytes at `data`. The last row needs no padding.
    pub length: usize,
    pub width: usize,
    pub height: usize,
    /// The bytes from one row's start to the next's.
    pub stride: usize,
    pub format: anywarp_pixel_format,
}

/// The contract must hold for the image and its data.
pub(crate) unsafe fn frame(name: &str, image: *const anywarp_image) -> Result<Frame> {
    use PixelFormat::*;
    let formats = [
        (ANYWARP_RGB8, Rgb8),
        (ANYWARP_BGR8, Bgr8),
        (ANYWARP_RGBA8, Rgba8),
        (ANYWARP_BGRA8, Bgra8),
        (ANYWARP_GREY8, Grey8),
        (ANYWARP_RGB16, Rgb16),
        (ANYWARP_BGR16, Bgr16),
        (ANYWARP_RGBA16, Rgba16),
        (ANYWARP_BGRA16, Bgra16),
        (ANYWARP_GREY16, Grey16),
        (ANYWARP_RGB16F, Rgb16F),
        (ANYWARP_BGR16F, Bgr16F),
        (ANYWARP_RGBA16F, Rgba16F),
        (ANYWARP_BGRA16F, Bgra16F),
        (ANYWARP_GREY16F, Grey16F),
        (ANYWARP_RGB32F, Rgb32F),
        (ANYWARP_BGR32F, Bgr32F),
        (ANYWARP_RGBA32F, Rgba32F),
        (ANYWARP_BGRA32F, Bgra32F),
        (ANYWARP_GREY32F, Grey32F),
    ];
    // SAFETY: the contract.
    let image = unsafe { one(name, image) }?;
    let format = formats.into_iter().find(|(constant, _)| *constant == image.format & !ANYWARP_LINEAR);
    let Some((_, format)) = format else {
        return Err(invalid(format!("`{name}.format` is {}, which is none of its constants", image.format)));
    };
    // SAFETY: the contract.
    let pixels = unsafe { many(&format!("{name}.data"), image.data, image.length) }?;
    let read =
        if image.format & ANYWARP_LINEAR == 0 { Frame::from_pixels } else { Frame::from_linear_pixels };
    read(image.width, image.height, format, image.stride, pixels)
        .map_err(|error| Failure(Failure::from(error.clone()).0, format!("`{name}`: {error}")))
}
