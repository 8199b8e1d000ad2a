//! Finding adapters.

use std::sync::Arc;

use super::features::{self, STORAGE_BUFFERS};
use super::{Wgpu, guard, quirks, vulkan};
use crate::backend::gpu::{Adapter, Search};
use crate::backend::info::{Backend, DeviceInfo, DeviceKind};
use crate::base::error::{Error, Result};

/// Its PCI vendor number.
const NVIDIA: u32 = 0x10de;

/// The adapters of one graphics API that can run the kernels.
pub(crate) fn search(backend: Backend) -> Search {
    let backends = match backend {
        Backend::Vulkan => wgpu::Backends::VULKAN,
        Backend::Metal => wgpu::Backends::METAL,
        Backend::Dx12 => wgpu::Backends::DX12,
        Backend::Gl => wgpu::Backends::GL,
        Backend::Auto | Backend::Cpu | Backend::Wgpu | Backend::Cuda => return Search::default(),
    };
    if !wgpu::Instance::enabled_backend_features().contains(backends) {
        return Search::absent(format!("this system has no {backend} backend"), "use `auto`");
    }
    let found = guard::without_panic(|| {
        let instance = wgpu::Instance::new(wgpu::InstanceDescriptor {
            backends,
            flags: wgpu::InstanceFlags::empty(),
            memory_budget_thresholds: wgpu::MemoryBudgetThresholds {
                for_resource_creation: quirks::memory_threshold(backend),
                for_device_loss: None,
            },
            ..wgpu::InstanceDescriptor::new_without_display_handle()
        });
        let adapters = pollster::block_on(instance.enumerate_adapters(backends));
        Ok(adapters.into_iter().map(describe).collect::<Vec<_>>())
    });
    let mut search = Search::default();
    for adapter in found.map_err(|error| search.faults.push(error)).unwrap_or_default() {
        match adapter {
            Ok(adapter) => search.adapters.push(adapter),
            Err(error) => search.absences.push(error),
        }
    }
    quirks::forget_false_slots(&mut search.adapters);
    if search.adapters.iter().all(|adapter| adapter.info.kind == DeviceKind::Software) {
        let but = if search.adapters.is_empty() { "with compute shaders" } else { "but a software driver" };
        let error = Error::device(format!("no {backend} device {but} was found"));
        search.absences.push(error.with_help(what_to_install(backend)));
    }
    search
}

fn what_to_install(backend: Backend) -> &'static str {
    match backend {
        Backend::Metal => "Metal comes with the system; a virtual machine may have no GPU",
        _ if cfg!(windows) => "install the graphics driver from the card's maker",
        Backend::Gl => {
            "install the card's driver and EGL (Debian and Ubuntu: libegl1); Vulkan is the better choice"
        }
        _ => {
            "install the Vulkan loader and the card's driver (Debian and Ubuntu: libvulkan1, and mesa-vulkan-drivers \
             for AMD and Intel); a container needs /dev/dri, or for NVIDIA, NVIDIA_DRIVER_CAPABILITIES=all"
        }
    }
}

fn describe(raw: wgpu::Adapter) -> Result<Adapter> {
    let mut limits = raw.limits();
    if !raw.get_downlevel_capabilities().flags.contains(wgpu::DownlevelFlags::COMPUTE_SHADERS) {
        limits.max_compute_invocations_per_workgroup = 0;
    }
    let about = raw.get_info();
    let info = identify(&about, &limits)?;
    let features = features::offered(&raw, &info);
    Ok(Adapter {
        target: quirks::target(&info, &limits, features),
        cuda: None,
        is_nvidia: about.vendor == NVIDIA,
        uuid: vulkan::uuid(&raw),
        info: info.clone(),
        open: Arc::new(move || Ok(Box::new(Wgpu::open(&raw, &info, features)?))),
    })
}

/// Refuses what cannot run the kernels within these limits.
pub(super) fn identify(about: &wgpu::AdapterInfo, limits: &wgpu::Limits) -> Result<DeviceInfo> {
    let backend = match about.backend {
        wgpu::Backend::Vulkan => Some(Backend::Vulkan),
        wgpu::Backend::Metal => Some(Backend::Metal),
        wgpu::Backend::Dx12 => Some(Backend::Dx12),
        wgpu::Backend::Gl => Some(Backend::Gl),
        _ => None,
    };
    let computes = limits.max_compute_invocations_per_workgroup > 0
        && limits.max_storage_buffers_per_shader_stage >= STORAGE_BUFFERS
        && !quirks::cannot_compute(about);
    let Some(backend) = backend.filter(|_| computes) else {
        let cause = format!("{} has no compute shaders with {STORAGE_BUFFERS} storage buffers", about.name);
        return Err(Error::device(cause).with_help("update its driver, or use another backend"));
    };
    let driver = format!("{} {}", about.driver, about.driver_info).trim().to_owned();
    // Metal names no driver: it comes with the system.
    let driver =
        if driver.is_empty() { sysinfo::System::long_os_version().unwrap_or_default() } else { driver };
    let slot = Some(about.device_pci_bus_id.clone()).filter(|slot| !slot.is_empty());
    Ok(DeviceInfo { name: about.name.clone(), backend, kind: quirks::kind(about), driver, slot })
}
