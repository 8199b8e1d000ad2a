//! A Vulkan driver that passes a software one off as a discrete card, and then fails as real ones do.
//!
//! `FAULTY_VULKAN_DRIVER` names the real driver's library. `FAULTY_VULKAN` is a fault and when it begins, as in
//! `lost-in-wait,3`. With 0 that is at once, and with 1 after the first self-check. Each further one spares a job, which is a
//! submission of 20 dispatches or more.
//!
//! | Fault | What happens |
//! |---|---|
//! | `lost-in-submit` | submitting reports the device lost |
//! | `lost-in-wait` | the work is dropped, and waiting for it reports the device lost |
//! | `lost-in-silence` | the work is dropped, and everything reports success, which Vulkan allows |
//! | `hangs` | the work never ends |
//! | `out-of-memory` | no more memory can be allocated |
//! | `wrong` | shaders add where they should multiply |
//! | `small-bar` | the host can map only 8 MiB of video memory |
//! | `full` | other programs have left no video memory |
//! | `nvidia` | none, but the card is NVIDIA's |
//!
//! [`abort_command_buffer`] imitates Metal.
#![expect(clippy::missing_safety_doc, reason = "the contracts are Vulkan's")]

mod card;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CStr, c_char};
use std::mem::transmute_copy;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use ash::vk::{self, Handle};
use libloading::Library;
use parking_lot::Mutex;

static DRIVER: LazyLock<Library> = LazyLock::new(|| {
    // SAFETY: it is a Vulkan driver, which the loader would have loaded too.
    unsafe { Library::new(std::env::var("FAULTY_VULKAN_DRIVER").unwrap()) }.unwrap()
});
/// The real driver's versions of the functions that are replaced.
static REAL: Mutex<BTreeMap<String, unsafe extern "system" fn()>> = Mutex::new(BTreeMap::new());
static SUBMISSIONS: AtomicUsize = AtomicUsize::new(0);
/// Since the last submission.
static DISPATCHES: AtomicUsize = AtomicUsize::new(0);
/// The command buffers that dispatch or copy, and have not been submitted.
static WORKING: Mutex<BTreeSet<u64>> = Mutex::new(BTreeSet::new());
static UNTIL_ABORT: AtomicUsize = AtomicUsize::new(0);
static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

#[unsafe(no_mangle)]
pub extern "C" fn live_allocations() -> usize {
    ALLOCATIONS.load(Ordering::Relaxed)
}

/// Silently leaves out the `nth` command buffer with work from now on, counting from 1. Gives what was left of the last count.
#[unsafe(no_mangle)]
pub extern "C" fn abort_command_buffer(nth: usize) -> usize {
    UNTIL_ABORT.swap(nth, Ordering::Relaxed)
}

fn is_aborted(commands: vk::CommandBuffer) -> bool {
    let count_down =
        || UNTIL_ABORT.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1));
    WORKING.lock().remove(&commands.as_raw()) && count_down() == Ok(1)
}

fn is_set(fault: &str) -> bool {
    self::fault(usize::MAX) == fault
}

/// The fault, once `begun` submissions are more than those that go well.
fn fault(begun: usize) -> String {
    let setting = std::env::var("FAULTY_VULKAN").unwrap_or_default();
    let due = setting.split_once(',').filter(|(_, good)| begun > good.parse().unwrap());
    due.map_or("", |(fault, _)| fault).into()
}

fn submitted() -> usize {
    SUBMISSIONS.load(Ordering::Relaxed)
}

/// Replaces functions. In each body, `real` is the driver's own.
macro_rules! replace {
    ($real:ident; $(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)? $body:block)*) => {
        fn replacement(name: &CStr, real: vk::PFN_vkVoidFunction) -> vk::PFN_vkVoidFunction {
            let name = name.to_str().ok()?.trim_end_matches("KHR");
            $(if name == stringify!($name) {
                type Function = unsafe extern "system" fn($($type),*) $(-> $result)?;
                unsafe extern "system" fn ours($($argument: $type),*) $(-> $result)? {
                    let stored = REAL.lock()[stringify!($name)];
                    // SAFETY: it was stored under this name, and the caller's pointers are valid, as Vulkan demands.
                    unsafe {
                        let $real: Function = transmute_copy(&stored);
                        $body
                    }
                }
                REAL.lock().insert(name.into(), real?);
                // SAFETY: the loader casts it back to the type that its name stands for.
                return unsafe { transmute_copy(&(ours as Function)) };
            })*
            real
        }
    };
}

fn unless_lost(wait: impl FnOnce() -> vk::Result) -> vk::Result {
    let result = wait();
    match &*fault(submitted()) {
        "lost-in-wait" | "lost-in-submit" => vk::Result::ERROR_DEVICE_LOST,
        "hangs" => panic!("this would wait for ever"),
        _ => result,
    }
}

replace! {
    real;

    fn vkGetDeviceProcAddr(device: vk::Device, name: *const c_char) -> vk::PFN_vkVoidFunction {
        replacement(CStr::from_ptr(name), real(device, name))
    }

    fn vkGetPhysicalDeviceProperties(device: vk::PhysicalDevice, properties: *mut vk::PhysicalDeviceProperties) {
        real(device, properties);
        card::disguise(&mut *properties);
    }

    fn vkGetPhysicalDeviceProperties2(device: vk::PhysicalDevice, all: *mut vk::PhysicalDeviceProperties2<'_>) {
        real(device, all);
        card::disguise(&mut (*all).properties);
        card::extend(all.cast());
    }

    fn vkGetPhysicalDeviceMemoryProperties(device: vk::PhysicalDevice, memory: *mut vk::PhysicalDeviceMemoryProperties) {
        real(device, memory);
        card::divide(&mut *memory);
    }

    fn vkGetPhysicalDeviceMemoryProperties2(device: vk::PhysicalDevice, all: *mut vk::PhysicalDeviceMemoryProperties2<'_>) {
        real(device, all);
        card::divide(&mut (*all).memory_properties);
        card::extend(all.cast());
    }

    fn vkGetBufferMemoryRequirements(device: vk::Device, buffer: vk::Buffer, needs: *mut vk::MemoryRequirements) {
        real(device, buffer, needs);
        (*needs).memory_type_bits = card::MEMORY_TYPES;
    }

    fn vkEnumerateDeviceExtensionProperties(
        device: vk::PhysicalDevice,
        layer: *const c_char,
        count: *mut u32,
        out: *mut vk::ExtensionProperties
    ) -> vk::Result {
        let (mut all, mut own) = (vec![vk::ExtensionProperties::default(); 512], 512);
        let result = real(device, layer, &raw mut own, all.as_mut_ptr());
        all.truncate(own as usize);
        all.retain(|extension| !card::EXTENSIONS.contains(&extension.extension_name_as_c_str().unwrap()));
        all.extend(card::EXTENSIONS.map(|name| vk::ExtensionProperties::default().extension_name(name).unwrap()));
        if !out.is_null() {
            all.truncate(*count as usize);
            out.copy_from(all.as_ptr(), all.len());
        }
        *count = all.len() as u32;
        result
    }

    fn vkCreateDevice(
        card: vk::PhysicalDevice,
        request: *const vk::DeviceCreateInfo<'_>,
        allocator: *const vk::AllocationCallbacks<'_>,
        device: *mut vk::Device
    ) -> vk::Result {
        let names = (0..(*request).enabled_extension_count as usize).map(|index| *(*request).pp_enabled_extension_names.add(index));
        let names: Vec<_> = names.filter(|&name| !card::EXTENSIONS.contains(&CStr::from_ptr(name))).collect();
        real(card, &(*request).enabled_extension_names(&names), allocator, device)
    }

    fn vkCmdDispatch(commands: vk::CommandBuffer, x: u32, y: u32, z: u32) {
        DISPATCHES.fetch_add(1, Ordering::Relaxed);
        WORKING.lock().insert(commands.as_raw());
        real(commands, x, y, z);
    }

    fn vkCmdCopyBuffer(commands: vk::CommandBuffer, from: vk::Buffer, to: vk::Buffer, count: u32, regions: *const vk::BufferCopy) {
        WORKING.lock().insert(commands.as_raw());
        real(commands, from, to, count, regions);
    }

    fn vkQueueSubmit(queue: vk::Queue, count: u32, batches: *const vk::SubmitInfo<'_>, fence: vk::Fence) -> vk::Result {
        let counts = DISPATCHES.swap(0, Ordering::Relaxed) >= if submitted() == 0 { 1 } else { 20 };
        SUBMISSIONS.fetch_add(counts.into(), Ordering::Relaxed);
        let fault = fault(submitted());
        if fault == "lost-in-submit" {
            return vk::Result::ERROR_DEVICE_LOST;
        }
        assert!(count <= 1, "wgpu submits one batch at a time");
        let Some(&batch) = batches.as_ref().filter(|_| count == 1) else { return real(queue, count, batches, fence) };
        let all = (0..batch.command_buffer_count as usize).map(|index| *batch.p_command_buffers.add(index));
        let kept: Vec<_> = all.filter(|&commands| !is_aborted(commands) && !fault.starts_with("lost")).collect();
        real(queue, 1, &batch.command_buffers(&kept), fence)
    }

    fn vkWaitSemaphores(device: vk::Device, what: *const vk::SemaphoreWaitInfo<'_>, timeout: u64) -> vk::Result {
        unless_lost(|| real(device, what, timeout))
    }

    fn vkGetSemaphoreCounterValue(device: vk::Device, semaphore: vk::Semaphore, value: *mut u64) -> vk::Result {
        if fault(submitted()) == "hangs" {
            *value = 0;
            return vk::Result::SUCCESS;
        }
        unless_lost(|| real(device, semaphore, value))
    }

    fn vkQueueWaitIdle(queue: vk::Queue) -> vk::Result {
        unless_lost(|| real(queue))
    }

    fn vkAllocateMemory(
        device: vk::Device,
        request: *const vk::MemoryAllocateInfo<'_>,
        allocator: *const vk::AllocationCallbacks<'_>,
        memory: *mut vk::DeviceMemory
    ) -> vk::Result {
        match &*fault(submitted() + 1) {
            "out-of-memory" => vk::Result::ERROR_OUT_OF_DEVICE_MEMORY,
            _ => {
                ALLOCATIONS.fetch_add(1, Ordering::Relaxed);
                real(device, &(*request).memory_type_index(0), allocator, memory)
            }
        }
    }

    fn vkFreeMemory(device: vk::Device, memory: vk::DeviceMemory, allocator: *const vk::AllocationCallbacks<'_>) {
        ALLOCATIONS.fetch_sub((!memory.is_null()).into(), Ordering::Relaxed);
        real(device, memory, allocator);
    }

    fn vkCreateShaderModule(
        device: vk::Device,
        request: *const vk::ShaderModuleCreateInfo<'_>,
        allocator: *const vk::AllocationCallbacks<'_>,
        module: *mut vk::ShaderModule
    ) -> vk::Result {
        let mut code = std::slice::from_raw_parts((*request).p_code, (*request).code_size / 4).to_vec();
        if fault(submitted() + 1) == "wrong" {
            miscompile(&mut code);
        }
        real(device, &(*request).code(&code), allocator, module)
    }
}

/// Turns SPIR-V's `OpFMul` into `OpFAdd`. An instruction's first word has its length above its opcode.
fn miscompile(code: &mut [u32]) {
    let mut at = 5;
    while let Some(word) = code.get_mut(at) {
        if *word & 0xffff == 133 {
            *word -= 133 - 129;
        }
        at += (*word >> 16) as usize;
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "system" fn vk_icdNegotiateLoaderICDInterfaceVersion(version: *mut u32) -> vk::Result {
    // SAFETY: every driver has this function, of this type.
    unsafe {
        // Later versions would have the loader ask for more entry points.
        *version = (*version).min(5);
        DRIVER
            .get::<unsafe extern "system" fn(*mut u32) -> vk::Result>(
                "vk_icdNegotiateLoaderICDInterfaceVersion",
            )
            .unwrap()(version)
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "system" fn vk_icdGetInstanceProcAddr(
    instance: vk::Instance,
    name: *const c_char,
) -> vk::PFN_vkVoidFunction {
    // SAFETY: every driver has this function, of this type, and the name ends in a zero.
    unsafe {
        let real = DRIVER.get::<vk::PFN_vkGetInstanceProcAddr>("vk_icdGetInstanceProcAddr").unwrap();
        replacement(CStr::from_ptr(name), real(instance, name))
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "system" fn vk_icdGetPhysicalDeviceProcAddr(
    instance: vk::Instance,
    name: *const c_char,
) -> vk::PFN_vkVoidFunction {
    // SAFETY: as above.
    unsafe {
        DRIVER.get::<vk::PFN_vkGetInstanceProcAddr>("vk_icdGetPhysicalDeviceProcAddr").unwrap()(
            instance, name,
        )
    }
}
