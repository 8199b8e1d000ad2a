//! Everything that depends on who made the driver, each with its reason.

use super::turns::Turns;
use crate::backend::gpu::Adapter;
use crate::backend::gpu::target::{Features, Target};
use crate::backend::info::{Backend, DeviceInfo, DeviceKind};

/// Software drivers. Through GL or a virtual machine, they may claim to be something else.
const SOFTWARE: [&str; 5] = ["llvmpipe", "softpipe", "swiftshader", "basic render", "software rasterizer"];

pub(super) fn kind(about: &wgpu::AdapterInfo) -> DeviceKind {
    let name = about.name.to_lowercase();
    match about.device_type {
        _ if SOFTWARE.iter().any(|software| name.contains(software)) => DeviceKind::Software,
        wgpu::DeviceType::Cpu => DeviceKind::Software,
        wgpu::DeviceType::DiscreteGpu => DeviceKind::Discrete,
        wgpu::DeviceType::IntegratedGpu => DeviceKind::Integrated,
        wgpu::DeviceType::VirtualGpu | wgpu::DeviceType::Other => DeviceKind::OtherGpu,
    }
}

/// NVIDIA's EGL gives wgpu a desktop context of exactly version 3.3. It offers compute shaders as an
/// extension, but they are written only for 4.3 and later. The versions of GL ES start with a word.
pub(super) fn cannot_compute(about: &wgpu::AdapterInfo) -> bool {
    let mut numbers = about.driver_info.split(['.', ' ']).map(str::parse::<u32>);
    let is_old = matches!((numbers.next(), numbers.next()), (Some(Ok(major)), Some(Ok(minor))) if (major, minor) < (4, 3));
    about.backend == wgpu::Backend::Gl && is_old
}

pub(super) fn target(info: &DeviceInfo, limits: &wgpu::Limits, features: Features) -> Target {
    let words = |bytes: u64| usize::try_from(bytes / 4).unwrap_or(usize::MAX);
    Target {
        binding_words: words(limits.max_storage_buffer_binding_size).min(Target::MAX_BINDING_WORDS),
        buffer_words: words(limits.max_buffer_size),
        // A binding of vec4s must start on one.
        align_words: (limits.min_storage_buffer_offset_alignment as usize / 4).max(4),
        grid_side: limits.max_compute_workgroups_per_dimension.min(65_535) as usize,
        threads: threads(info, limits) as usize,
        shared_bytes: limits.max_compute_workgroup_storage_size as usize,
        loop_cap: if caps_loops(info) { 65_535 } else { usize::MAX },
        work_cap: if info.kind == DeviceKind::Discrete {
            Target::DISCRETE_WORK_CAP
        } else {
            Target::WEBGPU.work_cap
        },
        software: info.kind == DeviceKind::Software,
        features,
    }
}

/// Metal gives each pipeline a limit of its own, which falls with the registers that it needs, and does not run a larger
/// workgroup. wgpu neither asks for a limit nor checks it. WebGPU's default fits every pipeline.
fn threads(info: &DeviceInfo, limits: &wgpu::Limits) -> u32 {
    let most = if info.backend == Backend::Metal { Target::WEBGPU.threads as u32 } else { u32::MAX };
    most.min(limits.max_compute_invocations_per_workgroup).min(limits.max_compute_workgroup_size_x)
}

/// An app's frame waits behind one of our submissions, so they are shorter than on a device of our own. A software driver
/// is several times slower than the slowest GPU.
pub(super) fn shared_work_cap(target: &Target) -> f64 {
    target.work_cap / if target.software { 16.0 } else { 4.0 }
}

/// The percentage of its video memory beyond which a card is refused a buffer, where its driver might thrash or crash.
pub(super) const FULL: u8 = 95;

/// What wgpu is to refuse by itself. On Vulkan it holds an upload against the part of video memory that the host can map,
/// which without Resizable BAR is 256 MiB, although its allocator would go on to host memory. There `Wgpu::storage` refuses.
pub(super) fn memory_threshold(backend: Backend) -> Option<u8> {
    (backend != Backend::Vulkan).then_some(FULL)
}

/// On DX12, wgpu looks a card's slot up by its model, so equal cards all get the first one's.
pub(super) fn forget_false_slots(adapters: &mut [Adapter]) {
    let slots: Vec<_> = adapters.iter().map(|adapter| adapter.info.slot.clone()).collect();
    for Adapter { info, .. } in adapters {
        if info.backend == Backend::Dx12 && slots.iter().filter(|slot| **slot == info.slot).count() > 1 {
            info.slot = None;
        }
    }
}

/// See [`super::turns`].
pub(super) fn turns(info: &DeviceInfo) -> Turns {
    Turns(info.backend == Backend::Gl)
}

/// llvmpipe silently ends an invocation's loops after 65,535 iterations. Mesa 22 does, on Vulkan and
/// GL; Mesa 26 on Vulkan does not. Whatever has not been seen to be free of the cap is assumed to have it.
fn caps_loops(info: &DeviceInfo) -> bool {
    info.name.contains("llvmpipe") && lavapipe(info).is_none_or(|mesa| mesa < 26)
}

/// Mesa's major version, if this is its software driver for Vulkan.
fn lavapipe(info: &DeviceInfo) -> Option<u32> {
    let (_, version) = info.driver.split_once("Mesa ")?;
    version
        .split('.')
        .next()?
        .parse()
        .ok()
        .filter(|_| info.name.contains("llvmpipe") && info.backend == Backend::Vulkan)
}

/// lavapipe 26 lists only 8x8 matrices of f16, but computes the shapes of real GPUs too. So a test can run their very shaders.
pub(super) fn computes_any_matrix(info: &DeviceInfo) -> bool {
    lavapipe(info) == Some(26)
}

/// wgpu offers matrices on every Mac of Metal's second family, but only Apple's own GPUs are documented to have them.
pub(super) fn lacks_matrices(info: &DeviceInfo) -> bool {
    info.backend == Backend::Metal && !info.name.starts_with("Apple M")
}

/// The most invocations in a subgroup. On Metal, wgpu says 64 whatever the GPU, and Apple's have 32.
pub(super) fn subgroup_lanes(info: &DeviceInfo, about: &wgpu::AdapterInfo) -> u32 {
    if info.backend == Backend::Metal && !lacks_matrices(info) { 32 } else { about.subgroup_max_size }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    fn card(backend: Backend, slot: &str) -> DeviceInfo {
        DeviceInfo {
            name: String::new(),
            backend,
            kind: DeviceKind::Discrete,
            driver: String::new(),
            slot: Some(slot.into()),
        }
    }

    #[test]
    fn only_metals_workgroups_are_kept_below_its_limit() {
        let limits = wgpu::Limits {
            max_compute_invocations_per_workgroup: 1024,
            max_compute_workgroup_size_x: 1024,
            ..Default::default()
        };
        assert_eq!(
            [Backend::Metal, Backend::Dx12].map(|backend| target(
                &card(backend, ""),
                &limits,
                Features::NONE
            )
            .threads),
            [256, 1024]
        );
    }

    #[test]
    fn equal_cards_on_dx12_have_no_slot() {
        let adapter = |slot| Adapter::hosted(card(Backend::Dx12, slot), Target::WEBGPU, Arc::new(|_| Ok(())));
        let mut adapters = ["1", "2", "1"].map(adapter);
        forget_false_slots(&mut adapters);
        assert_eq!(adapters.map(|adapter| adapter.info.slot), [None, Some("2".into()), None]);
    }
}
