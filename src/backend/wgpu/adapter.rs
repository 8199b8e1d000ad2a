//! Finding adapters.

use super::{guard, quirks};
use crate::backend::info::{Backend, DeviceInfo};

/// The most storage buffers that any kernel binds.
const STORAGE_BUFFERS: u32 = 6;

/// A GPU, or an imitation of one, that has not been opened.
#[derive(Clone, Debug)]
pub(crate) struct Adapter {
    pub info: DeviceInfo,
    pub(super) raw: wgpu::Adapter,
}

/// The adapters of one graphics API that can run the kernels. A missing driver or loader gives none.
pub(crate) fn adapters(backend: Backend) -> Vec<Adapter> {
    let backends = match backend {
        Backend::Vulkan => wgpu::Backends::VULKAN,
        Backend::Metal => wgpu::Backends::METAL,
        Backend::Dx12 => wgpu::Backends::DX12,
        Backend::Gl => wgpu::Backends::GL,
        Backend::Auto | Backend::Cpu | Backend::Wgpu => return Vec::new(),
    };
    let found = guard::without_panic(|| {
        let instance = wgpu::Instance::new(wgpu::InstanceDescriptor {
            backends,
            flags: wgpu::InstanceFlags::empty(),
            // Near the end of its memory, a driver should refuse a buffer rather than thrash or crash.
            memory_budget_thresholds: wgpu::MemoryBudgetThresholds {
                for_resource_creation: Some(95),
                for_device_loss: None,
            },
            ..wgpu::InstanceDescriptor::new_without_display_handle()
        });
        Ok(pollster::block_on(instance.enumerate_adapters(backends)))
    });
    let found = found.inspect_err(|error| log::warn!("{backend}: {}", error.cause())).unwrap_or_default();
    found.into_iter().filter_map(|raw| describe(raw, backend)).collect()
}

fn describe(raw: wgpu::Adapter, backend: Backend) -> Option<Adapter> {
    let about = raw.get_info();
    let computes = raw.get_downlevel_capabilities().flags.contains(wgpu::DownlevelFlags::COMPUTE_SHADERS);
    if !computes
        || quirks::cannot_compute(&about)
        || raw.limits().max_storage_buffers_per_shader_stage < STORAGE_BUFFERS
    {
        log::info!(
            "{} ({backend}) has no compute shaders with {STORAGE_BUFFERS} storage buffers",
            about.name
        );
        return None;
    }
    let driver = format!("{} {}", about.driver, about.driver_info).trim().to_owned();
    // Metal names no driver: it comes with the system.
    let driver =
        if driver.is_empty() { sysinfo::System::long_os_version().unwrap_or_default() } else { driver };
    let kind = quirks::kind(&about);
    Some(Adapter { info: DeviceInfo { name: about.name, backend, kind, driver }, raw })
}
