//! An app's textures and buffers, and how values get from and to them.
//!
//! They are only ever copied, to and from buffers of ours. One pair of kernels therefore serves all formats, no format
//! needs to be fit for storage, and sRGB levels are not converted.

use super::link::{Link, STORAGE, bytes};
use super::proof::Proof;
use super::{Wgpu, bind};
use crate::backend::gpu::kernels::pixels::{self, Pixels, Planes};
use crate::backend::gpu::recording::{Slice, Step};
use crate::backend::gpu::target::Target;
use crate::base::error::Result;
use crate::media::Size;

/// How a picture lies in a buffer, and how in a plan.
pub(crate) type Picture = (Pixels, Planes);

#[derive(Clone, Debug)]
pub(crate) enum Handle {
    Texture(wgpu::Texture),
    Buffer(wgpu::Buffer),
}

/// A resource of the app's that has been checked against a value.
#[derive(Clone)]
pub(crate) struct Port {
    pub handle: Handle,
    /// How much of it is copied.
    pub words: usize,
    /// `None` for the value's own words.
    pub picture: Option<Picture>,
    /// Paints flow, with this motion in full colour, or else the largest.
    pub wheel: Option<Option<f32>>,
}

impl Port {
    /// Into a new buffer.
    pub(super) fn copy(&self, link: &Link, encoder: &mut wgpu::CommandEncoder) -> wgpu::Buffer {
        let to = link.buffer(self.words, STORAGE);
        match &self.handle {
            Handle::Buffer(from) => encoder.copy_buffer_to_buffer(from, 0, &to, 0, bytes(self.words)),
            Handle::Texture(from) => {
                encoder.copy_texture_to_buffer(from.as_image_copy(), self.rows_in(&to), one_layer(from))
            }
        }
        to
    }

    fn rows_in<'a>(&self, buffer: &'a wgpu::Buffer) -> wgpu::TexelCopyBufferInfo<'a> {
        let bytes_per_row = self.picture.map(|(pixels, _)| pixels.stride as u32);
        wgpu::TexelCopyBufferInfo {
            buffer,
            layout: wgpu::TexelCopyBufferLayout { offset: 0, bytes_per_row, rows_per_image: None },
        }
    }
}

fn one_layer(texture: &wgpu::Texture) -> wgpu::Extent3d {
    wgpu::Extent3d { depth_or_array_layers: 1, ..texture.size() }
}

/// An input or an output in a plan's memory.
pub(super) struct Resident<'a> {
    pub gpu: &'a Wgpu,
    pub target: &'a Target,
    pub buffers: &'a [wgpu::Buffer],
    pub slice: &'a Slice,
}

impl Resident<'_> {
    /// `steps` gets the number by which its slices know `other`, beside the plan's buffers.
    fn encode(
        &self,
        proof: &mut Proof,
        other: &wgpu::Buffer,
        steps: impl FnOnce(usize) -> Result<Vec<Step>>,
    ) -> Result<()> {
        let buffers = [self.buffers, std::slice::from_ref(other)].concat();
        let commands = bind::bind(self.gpu, proof, &buffers, steps(self.buffers.len())?.iter())?;
        proof.encode(&commands, None);
        Ok(())
    }

    fn place(&self) -> (&wgpu::Buffer, u64, u64) {
        (&self.buffers[self.slice.buffer], bytes(self.slice.words.start), bytes(self.slice.words.len()))
    }

    pub fn copy_from(&self, proof: &mut Proof, from: &wgpu::Buffer) {
        let (to, start, size) = self.place();
        proof.copies().copy_buffer_to_buffer(from, 0, to, start, size);
    }

    pub fn copy_to(&self, proof: &mut Proof, to: &wgpu::Buffer) {
        let (from, start, size) = self.place();
        proof.copies().copy_buffer_to_buffer(from, start, to, 0, size);
    }

    pub fn unpack(&self, proof: &mut Proof, from: &wgpu::Buffer, (pixels, planes): Picture) -> Result<()> {
        self.encode(proof, from, |from| pixels.unpack(from, self.slice, planes, self.target))
    }

    /// A buffer whose first word will be the largest motion in this flow.
    pub fn largest_motion(&self, proof: &mut Proof, size: Size) -> Result<wgpu::Buffer> {
        let largest = self.gpu.link.buffer(1, STORAGE);
        proof.copies().clear_buffer(&largest, 0, None);
        self.encode(proof, &largest, |to| pixels::largest(self.slice, size, to, self.target))
            .map(|()| largest)
    }

    pub fn deliver(&self, proof: &mut Proof, port: &Port, largest_motion: f32) -> Result<()> {
        let (packed, (mut from, mut start, _)) =
            (port.picture.map(|_| self.gpu.link.buffer(port.words, STORAGE)), self.place());
        if let Some((packed, (pixels, planes))) = packed.as_ref().zip(port.picture) {
            let wheel = port.wheel.map(|full| full.unwrap_or(largest_motion.max(f32::MIN_POSITIVE)));
            self.encode(proof, packed, |to| pixels.pack(self.slice, to, planes, wheel, self.target))?;
            (from, start) = (packed, 0);
        }
        match &port.handle {
            Handle::Buffer(to) => proof.copies().copy_buffer_to_buffer(from, start, to, 0, bytes(port.words)),
            Handle::Texture(to) => {
                proof.copies().copy_buffer_to_texture(port.rows_in(from), to.as_image_copy(), one_layer(to))
            }
        }
        Ok(())
    }
}
