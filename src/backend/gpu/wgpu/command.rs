//! A step with its pipeline and bind group, ready to be encoded again and again.

use super::pipeline::Pipeline;
use std::sync::Arc;

pub(super) enum Command {
    Dispatch { pipeline: Arc<Pipeline>, bindings: wgpu::BindGroup, grid: [u32; 2] },
    Copy { from: (wgpu::Buffer, u64), to: (wgpu::Buffer, u64), size: u64 },
}

impl Command {
    pub fn is_dispatch(&self) -> bool {
        matches!(self, Self::Dispatch { .. })
    }
}
