//! naga's writers, set up as wgpu sets them up for anywarp's pipelines.

use std::error::Error;

use naga::back::{glsl, hlsl, msl, spv};
use naga::proc::{BoundsCheckPolicies, BoundsCheckPolicy};
use naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};
use naga::{Module, ResourceBinding, ShaderStage};

pub type Outcome<T> = Result<T, Box<dyn Error>>;

/// A shader that needs no capability beyond WebGPU's own.
pub struct Valid {
    pub module: Module,
    info: ModuleInfo,
}

impl Valid {
    pub fn new(wgsl: &str) -> Outcome<Self> {
        let module = naga::front::wgsl::parse_str(wgsl)?;
        Ok(Self {
            info: Validator::new(ValidationFlags::all(), Capabilities::empty()).validate(&module)?,
            module,
        })
    }

    pub fn bindings(&self) -> impl Iterator<Item = ResourceBinding> {
        self.module.global_variables.iter().filter_map(|(_, global)| global.binding)
    }

    /// For a driver with robust buffer access.
    pub fn spirv(&self) -> Outcome<Vec<u32>> {
        let options = spv::Options {
            bounds_check_policies: BoundsCheckPolicies {
                index: BoundsCheckPolicy::Restrict,
                ..Default::default()
            },
            zero_initialize_workgroup_memory: spv::ZeroInitializeWorkgroupMemoryMode::None,
            force_loop_bounding: false,
            ..Default::default()
        };
        Ok(spv::write_vec(&self.module, &self.info, &options, None)?)
    }

    /// For FXC's shader model. A binding's register is its number.
    pub fn hlsl(&self) -> Outcome<String> {
        let options = hlsl::Options {
            shader_model: hlsl::ShaderModel::V5_1,
            zero_initialize_workgroup_memory: false,
            force_loop_bounding: false,
            ..Default::default()
        };
        let mut text = String::new();
        let written = hlsl::Writer::new(&mut text, &options, &Default::default()).write(
            &self.module,
            &self.info,
            None,
        )?;
        written.entry_point_names.into_iter().try_for_each(|name| name.map(drop))?;
        Ok(text)
    }

    /// A binding's slot is its number, and the buffers' sizes are in slot 30.
    pub fn msl(&self) -> Outcome<String> {
        let slot = |binding: ResourceBinding| {
            (
                binding,
                msl::BindTarget { buffer: Some(binding.binding as u8), mutable: true, ..Default::default() },
            )
        };
        let resources = msl::EntryPointResources {
            resources: self.bindings().map(slot).collect(),
            sizes_buffer: Some(30),
            ..Default::default()
        };
        let restrict = BoundsCheckPolicy::Restrict;
        let options = msl::Options {
            lang_version: (2, 0),
            per_entry_point_map: [("main".into(), resources)].into(),
            fake_missing_bindings: false,
            bounds_check_policies: BoundsCheckPolicies {
                index: restrict,
                buffer: restrict,
                ..Default::default()
            },
            zero_initialize_workgroup_memory: false,
            force_loop_bounding: false,
            ..Default::default()
        };
        let (text, written) = msl::write_string(&self.module, &self.info, &options, &Default::default())?;
        written.entry_point_names.into_iter().try_for_each(|name| name.map(drop))?;
        Ok(text)
    }

    pub fn glsl(&self) -> Outcome<String> {
        let stage = glsl::PipelineOptions {
            shader_stage: ShaderStage::Compute,
            entry_point: "main".into(),
            multiview: None,
        };
        let mut text = String::new();
        glsl::Writer::new(
            &mut text,
            &self.module,
            &self.info,
            &Default::default(),
            &stage,
            Default::default(),
        )?
        .write()?;
        Ok(text)
    }
}
