//! What lowering needs to know of a device.

use crate::base::precision::Precision;

/// A device's limits and character. Lengths are in 32-bit words.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    /// The longest storage binding.
    pub binding_words: usize,
    /// The longest buffer.
    pub buffer_words: usize,
    /// What a storage binding's offset must be a multiple of.
    pub align_words: usize,
    /// Workgroups along one axis of a grid.
    pub grid_side: usize,
    /// Invocations in a workgroup.
    pub threads: usize,
    /// Workgroup memory.
    pub shared_bytes: usize,
    /// Loop iterations, of all loops together, after which the driver silently ends an invocation's loops.
    pub loop_cap: usize,
    /// The most work (`Cost::work`) in one dispatch or submission, to stay far below the watchdog.
    pub work_cap: f64,
    /// Whether the driver emulates workgroups on a CPU, where workgroup memory only costs time.
    pub software: bool,
    /// What it has beyond WebGPU's core.
    pub features: Features,
}

/// No kernel needs any of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Features {
    /// Storage in f16.
    pub half: bool,
    /// Sums over a subgroup.
    pub subgroups: bool,
    /// Matrix units for 8x8 in f32.
    pub single_matrices: bool,
    /// Matrix units for 16x16, with operands in f16 and sums in f32.
    pub half_matrices: bool,
    /// Whether a subgroup may have 64 invocations, rather than at most 32.
    pub wide_subgroups: bool,
    /// Whether kernels can use the very buffers that the host maps, at no cost.
    pub mapped_storage: bool,
}

impl Features {
    /// WebGPU's core.
    pub const NONE: Self = Self {
        half: false,
        subgroups: false,
        single_matrices: false,
        half_matrices: false,
        wide_subgroups: false,
        mapped_storage: false,
    };
}

impl Target {
    /// The work cap of a discrete card. Even the slowest of the last decade do this in a tenth of a second.
    pub(crate) const DISCRETE_WORK_CAP: f64 = 5e10;
    /// The longest binding that shaders can use. They address bytes with 32 bits, which some drivers treat as signed.
    pub(crate) const MAX_BINDING_WORDS: usize = i32::MAX as usize / 4;

    /// WebGPU's default limits, on a slow GPU.
    pub const WEBGPU: Self = Self {
        binding_words: 32 << 20,
        buffer_words: 64 << 20,
        align_words: 64,
        grid_side: 65_535,
        threads: 256,
        shared_bytes: 16_384,
        loop_cap: usize::MAX,
        // A twentieth of a second at 100 GFLOP/s.
        work_cap: 5e9,
        software: false,
        features: Features::NONE,
    };

    /// As a graph of this precision may use it.
    pub(crate) fn in_precision(&self, precision: Precision) -> Self {
        let half = self.features.half && precision == Precision::F16;
        Self { features: Features { half, ..self.features }, ..*self }
    }
}
