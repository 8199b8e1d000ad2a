//! naga's HLSL, compiled to SPIR-V by glslang and run on a Vulkan driver.

use std::borrow::Cow;
use std::fs;
use std::process::Command;

use anywarp::Backend;
use anywarp::internals::{Features, Launch, Target};
use wgpu::BufferUsages as Usage;
use wgpu::util::{BufferInitDescriptor, DeviceExt};

use crate::writers::{Outcome, Valid};
use crate::{hold_to_parity, run_tool};

/// wgpu closes the gaps between a layout's bindings, so every shader gets all of them.
const BINDINGS: u32 = 8;

/// Rewrites the five things that glslang gets wrong. FXC takes them as they are, which `.ci/windows` shows.
fn for_glslang(hlsl: &str) -> String {
    let line = |(number, line): (usize, &str)| {
        let array_of_zeros = line.find("])0").and_then(|end| Some((line[..end].rfind('(')?, end)));
        let global = line.strip_prefix("static ").and_then(|rest| rest.strip_suffix(';')?.split_once(" = "));
        match (array_of_zeros, global) {
            // It cannot cast 0 to an array, as in `(float2[6])0`.
            (Some((start, end)), _) => {
                let (element, sides) = line[start + 1..end].split_once('[').unwrap();
                let repeat = |inner: String, side: &str| {
                    format!("{{{}}}", vec![inner; side.parse().unwrap()].join(","))
                };
                let zeros = sides.rsplit("][").fold(format!("({element})0"), repeat);
                format!(
                    "{element} zeros{number}[{sides}] = {zeros};\n{}zeros{number}{}\n",
                    &line[..start],
                    &line[end + 3..]
                )
            }
            // It cannot call a function for a global's value.
            (_, Some((name, value))) if value.starts_with("Constructarray") => {
                format!("static {name} = {{{}}};\n", value.split_once('(').unwrap().1.trim_end_matches(')'))
            }
            // Casting 0 to a global struct corrupts its memory.
            (_, Some((name, value))) if value.ends_with(")0") && name.starts_with(char::is_uppercase) => {
                format!("static {name};\n")
            }
            // It measures a byte buffer in words.
            _ => line.replace("buffer.GetDimensions(ret);", "buffer.GetDimensions(ret); ret *= 4;") + "\n",
        }
    };
    // Casting 0 to a matrix reads past the end of a constant, and so gives whatever was in memory.
    let matrix = "float4x4((float4)0, (float4)0, (float4)0, (float4)0)";
    hlsl.lines().enumerate().map(line).collect::<String>().replace("(float4x4)0", matrix)
}

fn spirv(wgsl: &str) -> Outcome<Vec<u32>> {
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("shader.hlsl"), for_glslang(&Valid::new(wgsl, Features::NONE)?.hlsl()?))?;
    run_tool(
        Command::new("glslangValidator")
            .current_dir(&folder)
            .args("-D -V -S comp -e main shader.hlsl -o shader.spv".split(' ')),
    )?;
    Ok(bytemuck::pod_collect_to_vec(&fs::read(folder.path().join("shader.spv"))?))
}

#[derive(Clone)]
struct Vulkan {
    device: wgpu::Device,
    queue: wgpu::Queue,
    layout: wgpu::BindGroupLayout,
}

impl Vulkan {
    fn open() -> Self {
        let backends = wgpu::Backends::VULKAN;
        let instance = wgpu::Instance::new(wgpu::InstanceDescriptor {
            backends,
            flags: wgpu::InstanceFlags::empty(),
            ..wgpu::InstanceDescriptor::new_without_display_handle()
        });
        let adapter = pollster::block_on(instance.request_adapter(&Default::default())).unwrap();
        let required_features = wgpu::Features::PASSTHROUGH_SHADERS;
        let descriptor = wgpu::DeviceDescriptor {
            required_features,
            required_limits: adapter.limits(),
            ..Default::default()
        };
        let (device, queue) = pollster::block_on(adapter.request_device(&descriptor)).unwrap();
        let entry = |binding| {
            let ty = if binding == 0 {
                wgpu::BufferBindingType::Uniform
            } else {
                wgpu::BufferBindingType::Storage { read_only: false }
            };
            let ty = wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None };
            wgpu::BindGroupLayoutEntry { binding, visibility: wgpu::ShaderStages::COMPUTE, ty, count: None }
        };
        let entries = &(0..BINDINGS).map(entry).collect::<Vec<_>>();
        let layout =
            device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries });
        Self { device, queue, layout }
    }

    fn pipeline(&self, spirv: &[u32]) -> wgpu::ComputePipeline {
        let main = wgpu::PassthroughShaderEntryPoint { name: "main".into(), workgroup_size: (0, 0, 0) };
        let descriptor = wgpu::ShaderModuleDescriptorPassthrough {
            entry_points: Cow::Owned(vec![main]),
            spirv: Some(spirv.into()),
            ..Default::default()
        };
        // SAFETY: glslang made it from a validated shader whose bindings the layout has, and buffer access is robust.
        let module = &unsafe { self.device.create_shader_module_passthrough(descriptor) };
        let layouts = wgpu::PipelineLayoutDescriptor {
            label: None,
            bind_group_layouts: &[Some(&self.layout)],
            immediate_size: 0,
        };
        self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: None,
            layout: Some(&self.device.create_pipeline_layout(&layouts)),
            module,
            entry_point: Some("main"),
            compilation_options: Default::default(),
            cache: None,
        })
    }

    fn run(
        &self,
        pipeline: &wgpu::ComputePipeline,
        Launch { grid, bindings, .. }: Launch<'_>,
    ) -> Outcome<()> {
        let buffer = |words: &[u32], usage| {
            self.device.create_buffer_init(&BufferInitDescriptor {
                label: None,
                contents: bytemuck::cast_slice(words),
                usage,
            })
        };
        let bound = |binding| {
            let words =
                bindings.iter().find(|(own, _)| *own == binding).map_or(&[0; 4][..], |(_, words)| words);
            buffer(words, Usage::UNIFORM | Usage::STORAGE | Usage::COPY_SRC)
        };
        let buffers: Vec<_> = (0..BINDINGS).map(bound).collect();
        let entries = (0..)
            .zip(&buffers)
            .map(|(binding, buffer)| wgpu::BindGroupEntry { binding, resource: buffer.as_entire_binding() });
        let entries = &entries.collect::<Vec<_>>();
        let group = self.device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &self.layout,
            entries,
        });

        let mut encoder = self.device.create_command_encoder(&Default::default());
        let mut pass = encoder.begin_compute_pass(&Default::default());
        pass.set_pipeline(pipeline);
        pass.set_bind_group(0, &group, &[]);
        pass.dispatch_workgroups(grid[0], grid[1], 1);
        drop(pass);
        let read_back = |(binding, words): &(u32, Vec<u32>)| {
            let readable = buffer(words, Usage::MAP_READ | Usage::COPY_DST);
            encoder.copy_buffer_to_buffer(&buffers[*binding as usize], 0, &readable, 0, None);
            encoder.map_buffer_on_submit(&readable, wgpu::MapMode::Read, .., Result::unwrap);
            readable
        };
        let results: Vec<_> = bindings.iter().map(read_back).collect();
        self.queue.submit([encoder.finish()]);
        self.device.poll(wgpu::PollType::wait_indefinitely())?;
        for ((_, words), result) in bindings.iter_mut().zip(results) {
            *words = bytemuck::pod_collect_to_vec(&result.get_mapped_range(..)?);
        }
        Ok(())
    }
}

#[test]
#[ignore = "slow, and needs glslangValidator and a Vulkan driver"]
fn hlsl_passes_parity() {
    let vulkan = Vulkan::open();
    let compiler = vulkan.clone();
    hold_to_parity(
        Backend::Dx12,
        Target::WEBGPU,
        move |wgsl| Ok(compiler.pipeline(&spirv(wgsl)?)),
        move |pipeline, launch| vulkan.run(pipeline, launch),
        |wgsl| spirv(wgsl).map(drop),
    );
}
