//! What Vulkan tells of a card and wgpu does not pass on.

use ash::vk;
use wgpu::hal::api::Vulkan;

/// `None` on another backend, and before Vulkan 1.1.
fn ask<T>(
    adapter: &wgpu::Adapter,
    question: impl FnOnce(&wgpu::hal::vulkan::Adapter, &ash::Instance) -> Option<T>,
) -> Option<T> {
    // SAFETY: the adapter is only asked questions, and nothing of it is destroyed.
    let raw = unsafe { adapter.as_hal::<Vulkan>() }?;
    let instance = raw.shared_instance();
    let version =
        instance.instance_api_version().min(raw.physical_device_capabilities().properties().api_version);
    (version >= vk::API_VERSION_1_1).then(|| question(&raw, instance.raw_instance()))?
}

/// For NVIDIA's cards it is the one that CUDA and nvidia-smi give.
pub(super) fn uuid(adapter: &wgpu::Adapter) -> Option<[u8; 16]> {
    ask(adapter, |raw, instance| {
        let mut identity = vk::PhysicalDeviceIDProperties::default();
        let mut all = vk::PhysicalDeviceProperties2::default().push_next(&mut identity);
        // SAFETY: the device is this instance's, and Vulkan 1.1 has the function and both structures.
        unsafe { instance.get_physical_device_properties2(raw.raw_physical_device(), &mut all) };
        Some(identity.device_uuid)
    })
}

/// The bytes of video memory that this process uses, and those that it may use.
pub(super) fn video_memory(adapter: &wgpu::Adapter) -> Option<[u64; 2]> {
    ask(adapter, |raw, instance| {
        raw.physical_device_capabilities().supports_extension(ash::ext::memory_budget::NAME).then_some(())?;
        let mut heaps = vk::PhysicalDeviceMemoryBudgetPropertiesEXT::default();
        let mut all = vk::PhysicalDeviceMemoryProperties2::default().push_next(&mut heaps);
        // SAFETY: the device is this instance's, and has the function and the extension.
        unsafe { instance.get_physical_device_memory_properties2(raw.raw_physical_device(), &mut all) };
        // wgpu's allocator takes the first such type too.
        let is_local =
            |ty: &&vk::MemoryType| ty.property_flags.contains(vk::MemoryPropertyFlags::DEVICE_LOCAL);
        let heap = all.memory_properties.memory_types_as_slice().iter().find(is_local)?.heap_index as usize;
        Some([*heaps.heap_usage.get(heap)?, *heaps.heap_budget.get(heap)?])
    })
}
