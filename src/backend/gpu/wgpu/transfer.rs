//! Copies between the host and [resident](Resident) values.

use wgpu::{BufferUsages as Usage, MapMode};

use super::Wgpu;
use super::guard::failed;
use super::link::bytes;
use super::port::{Handle, Port};
use super::proof::Proof;
use super::turns::Held;
use crate::backend::gpu::Resident;
use crate::backend::{Input, Output, elsewhere, make_room};
use crate::base::error::Result;

pub(super) const WRITTEN: Usage = Usage::MAP_WRITE.union(Usage::COPY_SRC);
pub(super) const READ: Usage = Usage::MAP_READ.union(Usage::COPY_DST);

/// Into a mapped buffer, which it then unmaps.
pub(super) fn write(buffer: &wgpu::Buffer, words: &[u32]) -> Result<()> {
    buffer
        .get_mapped_range_mut(..bytes(words.len()))
        .map_err(failed)?
        .copy_from_slice(bytemuck::cast_slice(words));
    buffer.unmap();
    Ok(())
}

/// The first words of a mapped buffer, which it then unmaps. They replace the content of `output`.
pub(super) fn read(buffer: &wgpu::Buffer, words: usize, output: &mut Vec<u32>) -> Result<()> {
    make_room(output, words)?;
    let view = buffer.get_mapped_range(..bytes(words)).map_err(failed)?;
    output.extend_from_slice(bytemuck::try_cast_slice(&view).map_err(failed)?);
    drop(view);
    buffer.unmap();
    Ok(())
}

pub(super) struct Stored {
    pub buffer: Held<wgpu::Buffer>,
    pub words: usize,
}

impl Resident for Stored {
    fn words(&self) -> usize {
        self.words
    }

    fn as_input(&self) -> Input<'_> {
        Input::Wgpu(&self.buffer, None)
    }

    fn as_output(&self) -> Output {
        let handle = Handle::Buffer(wgpu::Buffer::clone(&self.buffer));
        Output::Wgpu {
            ports: vec![Port { handle, words: self.words, picture: None, wheel: None }],
            flow: None,
        }
    }
}

fn buffer_of(resident: &dyn Resident) -> Result<&wgpu::Buffer> {
    if let Input::Wgpu(buffer, _) = resident.as_input() { Ok(buffer) } else { Err(elsewhere()) }
}

impl Wgpu {
    pub(super) fn upload(&self, mut values: &[(&[u32], &dyn Resident)]) -> Result<()> {
        /// The words after which a submission ends, so that the staging copies of a whole model do not pile up.
        const BATCH: usize = 16 << 20;
        let mut proof = Proof::new(self, 0)?;
        while !values.is_empty() {
            proof.start()?;
            let mut staged = 0;
            while let (..BATCH, [(words, to), rest @ ..]) = (staged, values) {
                let staging = self.link.buffer(words.len(), WRITTEN);
                write(&staging, words)?;
                proof.copies().copy_buffer_to_buffer(&staging, 0, buffer_of(*to)?, 0, bytes(words.len()));
                (staged, values) = (staged + words.len(), rest);
            }
            let mapping = proof.send_home(&[], [], || Ok(()))?;
            proof.arrival(&mapping, 0)?;
        }
        Ok(())
    }

    pub(super) fn download(&self, from: &dyn Resident) -> Result<Vec<u32>> {
        let (mut proof, staging) = (Proof::new(self, 0)?, self.link.buffer(from.words(), READ));
        proof.start()?;
        proof.copies().copy_buffer_to_buffer(buffer_of(from)?, 0, &staging, 0, bytes(from.words()));
        let mapping = proof.send_home(&[], [(&staging, MapMode::Read)], || Ok(()))?;
        proof.arrival(&mapping, 0)?;
        let mut words = Vec::new();
        read(&staging, from.words(), &mut words).map(|()| words)
    }
}
