//! Values that stay on a GPU from one run to another.

#[cfg(feature = "cuda")]
use super::cuda::Memory;
use super::wgpu::Held;
use super::wgpu::port::{Handle, Port};
use crate::backend::{Input, Output};

/// Words in the memory of the [driver](super::Driver) that allocated them.
pub(crate) enum Resident {
    Wgpu {
        buffer: Held<wgpu::Buffer>,
        words: usize,
    },
    #[cfg(feature = "cuda")]
    Cuda(Memory),
}

impl Resident {
    pub fn words(&self) -> usize {
        match self {
            Self::Wgpu { words, .. } => *words,
            #[cfg(feature = "cuda")]
            Self::Cuda(memory) => memory.words,
        }
    }

    pub fn as_input(&self) -> Input<'_> {
        match self {
            Self::Wgpu { buffer, .. } => Input::Wgpu(buffer, None),
            #[cfg(feature = "cuda")]
            Self::Cuda(memory) => Input::Cuda(memory.span()),
        }
    }

    /// It must outlive the run.
    pub fn as_output(&self) -> Output {
        match self {
            Self::Wgpu { buffer, words } => {
                let handle = Handle::Buffer(wgpu::Buffer::clone(buffer));
                Output::Wgpu {
                    ports: vec![Port { handle, words: *words, picture: None, wheel: None }],
                    flow: None,
                }
            }
            #[cfg(feature = "cuda")]
            Self::Cuda(memory) => Output::Cuda(memory.span()),
        }
    }
}
