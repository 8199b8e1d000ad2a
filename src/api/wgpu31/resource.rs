//! An app's textures and buffers, and whether they fit a tensor.

use wgpu::{BufferUsages, TextureFormat, TextureUsages};

use crate::backend::gpu::kernels::pixels::{Pixels, Planes};
use crate::backend::gpu::wgpu::port::{Handle, Picture, Port};
use crate::base::error::{Error, Result};
use crate::media::pixels::Sample;
use crate::media::{PixelFormat, Size};

/// A texture or a buffer of the app's. One that is read needs `COPY_SRC`, and one that is written `COPY_DST`.
///
/// A `&wgpu::Texture` converts to it. That must be 2-D, with one sample, and of the picture's size; its first level and
/// layer are used. Its format is `Rgba8Unorm`, `Bgra8Unorm`, either with `Srgb`, `R8Unorm`, or 1, 2 or 4 floats of 16
/// or 32 bits. Levels go from 0 to 1, and are taken and left as they are stored: there is no conversion to or from sRGB.
#[derive(Clone, Debug)]
pub struct Resource {
    handle: Handle,
    /// For a buffer of pixels, with its stride.
    format: Option<(PixelFormat, usize)>,
    /// The mean and the deviation.
    normalisation: Option<[[f32; 3]; 2]>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    Read,
    Write,
}

impl Resource {
    /// Rows of 8-bit pixels from the buffer's start, `stride` bytes apart.
    ///
    /// Copies move whole words. The buffer must therefore reach to the end of the word that holds the last pixel, and
    /// to be written, it needs a stride that is a multiple of 4. The padding between its rows is then set to zero.
    pub fn pixels(buffer: &wgpu::Buffer, format: PixelFormat, stride: usize) -> Self {
        Self { format: Some((format, stride)), ..Self::floats(buffer) }
    }

    /// `f32`s from the buffer's start: a model's tensor in row-major order, or flow as `[height][width][2]`.
    pub fn floats(buffer: &wgpu::Buffer) -> Self {
        Self { handle: Handle::Buffer(buffer.clone()), format: None, normalisation: None }
    }

    /// For a model whose tensor is `(level - mean) / deviation` in each channel of this picture, as an input or an output.
    #[cfg(feature = "onnx")]
    #[must_use]
    pub fn normalised(self, mean: [f32; 3], deviation: [f32; 3]) -> Self {
        Self { normalisation: Some([mean, deviation]), ..self }
    }

    #[cfg(feature = "onnx")]
    pub(super) fn is_floats(&self) -> bool {
        matches!((&self.handle, self.format), (Handle::Buffer(_), None))
    }

    /// Flow has fixed units.
    pub(super) fn unnormalised(&self) -> Result<&Self> {
        match self.normalisation {
            Some(_) => Err(Error::invalid("only a model's pictures can be normalised")),
            None => Ok(self),
        }
    }

    /// As so many floats.
    #[cfg(feature = "onnx")]
    pub(super) fn as_floats(&self, words: usize, access: Access) -> Result<Port> {
        self.unnormalised()?.port(words, None, access)
    }

    /// As a picture of `count` planes, in which a full level is `full`.
    pub(super) fn as_picture(&self, size: Size, count: usize, full: f64, access: Access) -> Result<Port> {
        let pixels = match (&self.handle, self.format) {
            (Handle::Texture(texture), _) => texels(texture, size)?,
            (Handle::Buffer(buffer), Some((format, stride))) => {
                if format.sample() != Sample::U8 {
                    return Err(Error::invalid(format!(
                        "a buffer's pixels must be bytes, but are {format:?}"
                    ))
                    .with_help("give floats as a texture"));
                }
                format.span(size, stride, usize::try_from(buffer.size()).unwrap_or(usize::MAX))?;
                if access == Access::Write && !stride.is_multiple_of(4) {
                    return Err(Error::invalid(format!(
                        "its stride must be a multiple of 4, but is {stride}"
                    )));
                }
                let (channels, places) = format.channels();
                Pixels { size, sample_bytes: 1, channels, is_bgr: places[0] == 2, stride }
            }
            (Handle::Buffer(_), None) if count == 2 => {
                Pixels { size, sample_bytes: 4, channels: 2, is_bgr: false, stride: 8 * size.width }
            }
            (Handle::Buffer(_), None) => {
                return Err(Error::invalid("a picture is not a buffer of floats")
                    .with_help("give a texture, or `Resource::pixels`"));
            }
        };
        let (fits, wanted) = match (count, access) {
            (1, Access::Read) => (pixels.channels == 1, "one channel"),
            (1, Access::Write) => (pixels.channels != 2, "one channel, or colours"),
            (2, _) => (
                pixels.channels >= 2 && pixels.sample_bytes > 1,
                "2 or 4 floats a pixel, such as `Rg32Float`",
            ),
            (_, Access::Read) => (pixels.channels != 2, "colours, or one channel"),
            (_, Access::Write) => (pixels.channels >= 3, "colours, such as `Rgba8Unorm`"),
        };
        if !fits {
            return Err(Error::invalid(format!("its format must have {wanted}")));
        }
        let [mean, deviation] = self.normalisation.unwrap_or([[0.0; 3], [1.0; 3]]);
        if !(mean.iter().all(|mean| mean.is_finite())
            && deviation.iter().all(|deviation| deviation.is_normal()))
        {
            return Err(Error::invalid("its mean and deviation must be finite, and the deviation not 0"));
        }
        let planes = Planes {
            count,
            mean: mean.map(f64::from),
            deviation: deviation.map(|own| f64::from(own) / full),
        };
        self.port(pixels.words(), Some((pixels, planes)), access)
    }

    fn port(&self, words: usize, picture: Option<Picture>, access: Access) -> Result<Port> {
        let (name, buffers, textures) = match access {
            Access::Read => ("COPY_SRC", BufferUsages::COPY_SRC, TextureUsages::COPY_SRC),
            Access::Write => ("COPY_DST", BufferUsages::COPY_DST, TextureUsages::COPY_DST),
        };
        let is_usable = match &self.handle {
            Handle::Texture(texture) => texture.usage().contains(textures),
            Handle::Buffer(buffer) if buffer.size() / 4 < words as u64 => {
                return Err(Error::invalid(format!(
                    "the buffer needs {} bytes, but has {}",
                    4 * words,
                    buffer.size()
                )));
            }
            Handle::Buffer(buffer) => buffer.usage().contains(buffers),
        };
        match is_usable {
            true => Ok(Port { handle: self.handle.clone(), words, picture, wheel: None }),
            false => Err(Error::invalid(format!("it lacks the usage {name}"))
                .with_help("add that where it is created")),
        }
    }
}

impl From<&wgpu::Texture> for Resource {
    fn from(texture: &wgpu::Texture) -> Self {
        Self { handle: Handle::Texture(texture.clone()), format: None, normalisation: None }
    }
}

/// How a texture lies in a buffer that it is copied to or from.
fn texels(texture: &wgpu::Texture, size: Size) -> Result<Pixels> {
    let (sample_bytes, is_bgr) = match texture.format().remove_srgb_suffix() {
        TextureFormat::R8Unorm | TextureFormat::Rgba8Unorm => (1, false),
        TextureFormat::Bgra8Unorm => (1, true),
        TextureFormat::R16Float | TextureFormat::Rg16Float | TextureFormat::Rgba16Float => (2, false),
        TextureFormat::R32Float | TextureFormat::Rg32Float | TextureFormat::Rgba32Float => (4, false),
        other => {
            return Err(Error::invalid(format!("textures of format {other:?} are not supported"))
                .with_help("use Rgba8Unorm, Bgra8Unorm, R8Unorm, or 1, 2 or 4 floats of 16 or 32 bits"));
        }
    };
    if texture.dimension() != wgpu::TextureDimension::D2 || texture.sample_count() != 1 {
        return Err(Error::invalid("the texture must be 2-D, with one sample")
            .with_help("resolve or copy it to one that is"));
    }
    let own = Size { width: texture.width() as usize, height: texture.height() as usize };
    if own != size {
        return Err(Error::invalid(format!("the texture is {own}, but must be {size}")));
    }
    let channels = usize::from(texture.format().components());
    let stride =
        (size.width * channels * sample_bytes).next_multiple_of(wgpu::COPY_BYTES_PER_ROW_ALIGNMENT as usize);
    Ok(Pixels { size, sample_bytes, channels, is_bgr, stride })
}
