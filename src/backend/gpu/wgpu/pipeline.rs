//! Compiles a shader with wgpu.

use std::borrow::Cow;

use super::guard::guarded;
use crate::backend::gpu::program::{Interface, Program};
use crate::base::error::Result;

pub(super) struct Pipeline {
    pub raw: wgpu::ComputePipeline,
    pub layout: wgpu::BindGroupLayout,
    pub interface: Interface,
}

impl Pipeline {
    /// Under its own guard, so that an invalid pipeline is never kept.
    pub fn new(device: &wgpu::Device, program: &Program) -> Result<Self> {
        guarded(device, || build(device, program))
    }
}

fn build(device: &wgpu::Device, program: &Program) -> Result<Pipeline> {
    let label = Some(program.source.name);
    let (module, interface) = program.parse()?;
    let descriptor =
        wgpu::ShaderModuleDescriptor { label, source: wgpu::ShaderSource::Naga(Cow::Owned(module)) };
    // A counter in every loop would stop drivers from unrolling the register tiles.
    let checks =
        wgpu::ShaderRuntimeChecks { force_loop_bounding: false, ..wgpu::ShaderRuntimeChecks::checked() };
    // SAFETY: bounds checks stay on, so the one duty left to us is that every loop ends. Each loop in `shaders/`
    // steps a counter towards a constant or a size from the host, and a tensor's values can only end it sooner.
    // `tests/compilers/main.rs` checks the form of each.
    let module = unsafe { device.create_shader_module_trusted(descriptor, checks) };

    let entry = |binding, ty| wgpu::BindGroupLayoutEntry {
        binding,
        visibility: wgpu::ShaderStages::COMPUTE,
        ty: wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None },
        count: None,
    };
    let mut entries =
        Vec::from_iter(interface.has_uniforms().then(|| entry(0, wgpu::BufferBindingType::Uniform)));
    entries.extend((interface.storage.iter()).map(|storage| {
        entry(storage.binding, wgpu::BufferBindingType::Storage { read_only: !storage.writable })
    }));
    let layout =
        device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label, entries: &entries });
    let raw = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label,
        layout: Some(&device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
            label,
            bind_group_layouts: &[Some(&layout)],
            immediate_size: 0,
        })),
        module: &module,
        entry_point: Some("main"),
        // Kernels write all of their workgroup memory before they read it.
        compilation_options: wgpu::PipelineCompilationOptions {
            zero_initialize_workgroup_memory: false,
            ..Default::default()
        },
        cache: None,
    });
    Ok(Pipeline { raw, layout, interface })
}
