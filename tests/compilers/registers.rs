//! Compiles emitted SPIR-V with AMD's compiler, and fails on scratch memory, spills, or too many registers.
//! It leaves each shader's assembly beside it, in a `.lst` file.
//!
//! `tests/compilers/run` sets up the driver: Mesa's RADV, told to act as a card that is not there. wgpu cannot open
//! such a device, so this talks to Vulkan itself.

use std::collections::HashMap;
use std::error::Error;
use std::fs::{self, File};
use std::path::Path;

use ash::khr::pipeline_executable_properties as properties;
use ash::vk;
use serde::Deserialize;

/// With more, fewer waves share a core than it takes to hide a load.
const MOST_REGISTERS: u64 = 128;
const FORBIDDEN: [&str; 3] = ["Scratch size", "Spilled VGPRs", "Spilled SGPRs"];

type Outcome<T> = Result<T, Box<dyn Error>>;

#[derive(Deserialize)]
struct Shader {
    file: String,
    /// 0 is the uniform block, and the others are storage buffers.
    bindings: Vec<u32>,
    default: bool,
}

struct Compiler {
    device: ash::Device,
    properties: properties::Device,
    /// It keeps the loader in memory.
    _entry: ash::Entry,
}

impl Compiler {
    fn open() -> Outcome<Self> {
        // SAFETY: the system's loader is trusted, and each structure outlives the call that it is passed to.
        unsafe {
            let entry = ash::Entry::load()?;
            let application = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_1);
            let instance = entry
                .create_instance(&vk::InstanceCreateInfo::default().application_info(&application), None)?;
            let is_amd = |&card: &_| instance.get_physical_device_properties(card).vendor_id == 0x1002;
            let card = instance
                .enumerate_physical_devices()?
                .into_iter()
                .find(is_amd)
                .ok_or("RADV offers no device")?;
            let (queues, names) = (
                [vk::DeviceQueueCreateInfo::default().queue_priorities(&[1.0])],
                [properties::NAME.as_ptr()],
            );
            let robust = vk::PhysicalDeviceFeatures::default().robust_buffer_access(true);
            let mut statistics = vk::PhysicalDevicePipelineExecutablePropertiesFeaturesKHR::default()
                .pipeline_executable_info(true);
            let request = (vk::DeviceCreateInfo::default().queue_create_infos(&queues))
                .enabled_extension_names(&names)
                .enabled_features(&robust)
                .push_next(&mut statistics);
            let device = instance.create_device(card, &request, None)?;
            Ok(Self { properties: properties::Device::new(&instance, &device), device, _entry: entry })
        }
    }

    /// Its statistics and its assembly. The objects are left for the end of the process to free.
    fn compile(&self, code: &[u32], bindings: &[u32]) -> Outcome<(HashMap<String, u64>, Vec<u8>)> {
        let binding = |&number: &u32| {
            let kind = if number == 0 {
                vk::DescriptorType::UNIFORM_BUFFER
            } else {
                vk::DescriptorType::STORAGE_BUFFER
            };
            let binding = vk::DescriptorSetLayoutBinding::default().binding(number).descriptor_type(kind);
            binding.descriptor_count(1).stage_flags(vk::ShaderStageFlags::COMPUTE)
        };
        let (device, bindings) = (&self.device, bindings.iter().map(binding).collect::<Vec<_>>());
        // SAFETY: naga validated the code, and the layout has its bindings. A statistic is read as the type that its
        // format names.
        unsafe {
            let sets = [device.create_descriptor_set_layout(
                &vk::DescriptorSetLayoutCreateInfo::default().bindings(&bindings),
                None,
            )?];
            let layout = device
                .create_pipeline_layout(&vk::PipelineLayoutCreateInfo::default().set_layouts(&sets), None)?;
            let module =
                device.create_shader_module(&vk::ShaderModuleCreateInfo::default().code(code), None)?;
            let stage = vk::PipelineShaderStageCreateInfo::default()
                .stage(vk::ShaderStageFlags::COMPUTE)
                .module(module)
                .name(c"main");
            let request = vk::ComputePipelineCreateInfo::default().stage(stage).layout(layout);
            let request = request.flags(
                vk::PipelineCreateFlags::CAPTURE_STATISTICS_KHR
                    | vk::PipelineCreateFlags::CAPTURE_INTERNAL_REPRESENTATIONS_KHR,
            );
            let pipeline = device
                .create_compute_pipelines(vk::PipelineCache::null(), &[request], None)
                .map_err(|(_, error)| error)?[0];
            let mut found = HashMap::new();
            let executable = vk::PipelineExecutableInfoKHR::default().pipeline(pipeline);
            for statistic in self.properties.get_pipeline_executable_statistics(&executable)? {
                if statistic.format == vk::PipelineExecutableStatisticFormatKHR::UINT64 {
                    found.insert(statistic.name_as_c_str()?.to_str()?.to_owned(), statistic.value.u64);
                }
            }
            Ok((found, self.assembly(&executable)?))
        }
    }

    fn assembly(&self, executable: &vk::PipelineExecutableInfoKHR<'_>) -> Outcome<Vec<u8>> {
        // SAFETY: the pipeline is alive. Without a pointer for a text, the driver gives only its size.
        let mut texts =
            unsafe { self.properties.get_pipeline_executable_internal_representations(executable) }?;
        let text =
            texts.iter_mut().find(|text| text.name_as_c_str() == Ok(c"Assembly")).ok_or("no assembly")?;
        let mut assembly = vec![0_u8; text.data_size];
        text.p_data = assembly.as_mut_ptr().cast();
        let (fill, mut count) =
            (self.properties.fp().get_pipeline_executable_internal_representations_khr, texts.len() as u32);
        // SAFETY: there are `count` structures, and the one pointer among them has room for its `data_size`.
        unsafe { fill(self.device.handle(), executable, &raw mut count, texts.as_mut_ptr()) }.result()?;
        assembly.retain(|&byte| byte != 0);
        Ok(assembly)
    }
}

fn main() -> Outcome<()> {
    let folder = std::env::args().nth(1).ok_or("usage: registers DIR, where emit has written SPIR-V")?;
    let shaders: Vec<Shader> = serde_json::from_slice(&fs::read(Path::new(&folder).join("index.json"))?)?;
    let (compiler, mut faults, mut most) = (Compiler::open()?, 0, [0; 2]);
    for Shader { file, bindings, default } in &shaders {
        let code = ash::util::read_spv(&mut File::open(Path::new(&folder).join(file))?)?;
        let (statistics, assembly) = compiler.compile(&code, bindings)?;
        fs::write(Path::new(&folder).join(file).with_extension("lst"), assembly)?;
        let limits = FORBIDDEN.map(|name| (name, 0)).into_iter();
        for (name, limit) in limits.chain([("VGPRs", if *default { MOST_REGISTERS } else { u64::MAX })]) {
            let value = *statistics.get(name).ok_or(format!("the driver reports no {name}"))?;
            if value > limit {
                println!("{file}: {name} is {value}, above {limit}");
                faults += 1;
            }
        }
        most[usize::from(*default)] = statistics["VGPRs"].max(most[usize::from(*default)]);
    }
    println!("{} shaders: at most {} VGPRs in a default, and {} in another", shaders.len(), most[1], most[0]);
    if faults > 0 || shaders.is_empty() { Err(format!("{faults} limits were passed").into()) } else { Ok(()) }
}
