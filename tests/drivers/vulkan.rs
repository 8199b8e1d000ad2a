//! A Vulkan driver that passes a software one off as a discrete card, and then fails as real ones do.
//!
//! `FAULTY_VULKAN_DRIVER` names the real driver's library. `FAULTY_VULKAN` is a fault and the number of submissions
//! with work that go well before it, as in `lost-in-wait,3`:
//!
//! | Fault | What happens |
//! |---|---|
//! | `lost-in-submit` | submitting reports the device lost |
//! | `lost-in-wait` | the work is dropped, and waiting for it reports the device lost |
//! | `lost-in-silence` | the work is dropped, and everything reports success, which Vulkan allows |
//! | `hangs` | the work never ends |
//! | `out-of-memory` | no more memory can be allocated |
//! | `wrong` | shaders add where they should multiply |
#![expect(clippy::missing_safety_doc, reason = "the contracts are Vulkan's")]

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char};
use std::mem::transmute_copy;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, Mutex};

use ash::vk;
use libloading::Library;

/// The stand-in CUDA driver's first card has the same.
const NAME: &CStr = c"Stand-in card 0";

static DRIVER: LazyLock<Library> = LazyLock::new(|| {
    // SAFETY: it is a Vulkan driver, which the loader would have loaded too.
    unsafe { Library::new(std::env::var("FAULTY_VULKAN_DRIVER").unwrap()) }.unwrap()
});
/// The real driver's versions of the functions that are replaced.
static REAL: Mutex<BTreeMap<String, unsafe extern "system" fn()>> = Mutex::new(BTreeMap::new());
static SUBMISSIONS: AtomicUsize = AtomicUsize::new(0);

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
                    let stored = REAL.lock().unwrap()[stringify!($name)];
                    // SAFETY: it was stored under this name, and the caller's pointers are valid, as Vulkan demands.
                    unsafe {
                        let $real: Function = transmute_copy(&stored);
                        $body
                    }
                }
                REAL.lock().unwrap().insert(name.into(), real?);
                // SAFETY: the loader casts it back to the type that its name stands for.
                return unsafe { transmute_copy(&(ours as Function)) };
            })*
            real
        }
    };
}

fn disguise(properties: &mut vk::PhysicalDeviceProperties) {
    *properties = properties.device_type(vk::PhysicalDeviceType::DISCRETE_GPU).device_name(NAME).unwrap();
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
        disguise(&mut *properties);
    }

    fn vkGetPhysicalDeviceProperties2(device: vk::PhysicalDevice, all: *mut vk::PhysicalDeviceProperties2<'_>) {
        real(device, all);
        disguise(&mut (*all).properties);
    }

    fn vkQueueSubmit(queue: vk::Queue, count: u32, batches: *const vk::SubmitInfo<'_>, fence: vk::Fence) -> vk::Result {
        let has_work = (0..count as usize).any(|index| (*batches.add(index)).command_buffer_count > 0);
        SUBMISSIONS.fetch_add(has_work.into(), Ordering::Relaxed);
        match &*fault(submitted()) {
            "lost-in-submit" => vk::Result::ERROR_DEVICE_LOST,
            "lost-in-wait" | "lost-in-silence" => {
                let emptied: Vec<_> = (0..count as usize).map(|index| (*batches.add(index)).command_buffers(&[])).collect();
                real(queue, count, emptied.as_ptr(), fence)
            }
            _ => real(queue, count, batches, fence),
        }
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
            _ => real(device, request, allocator, memory),
        }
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
