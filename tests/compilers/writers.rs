//! naga's writers, set up as wgpu sets them up for anywarp's pipelines.

use std::error::Error;

use anywarp::internals::Features;
use naga::back::{glsl, hlsl, msl, spv};
use naga::proc::{BoundsCheckPolicies, BoundsCheckPolicy};
use naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};
use naga::{Module, ResourceBinding, ShaderStage};

pub type Outcome<T> = Result<T, Box<dyn Error>>;

pub const APPLE: Features = Features { half: true, subgroups: true, single_matrices: true, ..Features::NONE };

/// A shader that naga accepts.
pub struct Valid {
    pub module: Module,
    info: ModuleInfo,
    has_features: bool,
}

impl Valid {
    /// With no capability beyond these features.
    pub fn new(wgsl: &str, features: Features) -> Outcome<Self> {
        let mut capabilities = Capabilities::empty();
        capabilities.set(Capabilities::SHADER_FLOAT16, features.half);
        capabilities.set(Capabilities::SUBGROUP, features.subgroups);
        capabilities
            .set(Capabilities::COOPERATIVE_MATRIX, features.single_matrices || features.half_matrices);
        let module = naga::front::wgsl::parse_str(wgsl)?;
        Ok(Self {
            info: Validator::new(ValidationFlags::all(), capabilities).validate(&module)?,
            module,
            has_features: wgsl.contains("subgroup_id"),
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
            // Matrices and the number of a subgroup came with 2.3.
            lang_version: (2, if self.has_features { 3 } else { 0 }),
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
