//! What the driver says of its card.

use std::ffi::CStr;

use ash::vk::{self, MemoryPropertyFlags as Flags};

use crate::is_set;

/// The stand-in CUDA driver's cards have the same names and slots. A copy of this library with another last digit here is
/// another card.
static NAME: &CStr = c"Stand-in card 0";
/// Answered here, whether or not the real driver has them.
pub const EXTENSIONS: [&CStr; 2] = [ash::ext::pci_bus_info::NAME, ash::ext::memory_budget::NAME];
/// One bit for each. All are the real driver's first.
pub const MEMORY_TYPES: u32 = 0b111;

fn name() -> &'static CStr {
    std::hint::black_box(NAME)
}

/// Video memory, the host's, and the part of video memory that the host can map.
fn heaps() -> [u64; 3] {
    [8 << 30, 16 << 30, if is_set("small-bar") { 8 << 20 } else { 8 << 30 }]
}

pub fn disguise(properties: &mut vk::PhysicalDeviceProperties) {
    *properties = properties.device_type(vk::PhysicalDeviceType::DISCRETE_GPU).device_name(name()).unwrap();
    if is_set("nvidia") {
        properties.vendor_id = 0x10de;
    }
}

pub fn divide(memory: &mut vk::PhysicalDeviceMemoryProperties) {
    let mapped = Flags::HOST_VISIBLE | Flags::HOST_COHERENT;
    let types = [Flags::DEVICE_LOCAL, mapped | Flags::HOST_CACHED, mapped | Flags::DEVICE_LOCAL];
    (memory.memory_type_count, memory.memory_heap_count) = (3, 3);
    for (index, (property_flags, size)) in types.into_iter().zip(heaps()).enumerate() {
        memory.memory_types[index] = vk::MemoryType { property_flags, heap_index: index as u32 };
        memory.memory_heaps[index] =
            vk::MemoryHeap { size, flags: vk::MemoryHeapFlags::from_raw((index != 1).into()) };
    }
}

/// Fills in the structures of a chain that tell of the card.
pub unsafe fn extend(mut chain: *mut vk::BaseOutStructure<'_>) {
    let number = name().to_bytes().last().unwrap() - b'0';
    // SAFETY: the caller's chain is valid, and each structure is of the type that its tag says.
    unsafe {
        while !chain.is_null() {
            match (*chain).s_type {
                vk::StructureType::PHYSICAL_DEVICE_PCI_BUS_INFO_PROPERTIES_EXT => {
                    (*chain.cast::<vk::PhysicalDevicePCIBusInfoPropertiesEXT<'_>>()).pci_bus =
                        1 + u32::from(number);
                }
                vk::StructureType::PHYSICAL_DEVICE_ID_PROPERTIES => {
                    (*chain.cast::<vk::PhysicalDeviceIDProperties<'_>>()).device_uuid = [0xa0 + number; 16];
                }
                vk::StructureType::PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT => {
                    let budgets = &mut *chain.cast::<vk::PhysicalDeviceMemoryBudgetPropertiesEXT<'_>>();
                    budgets.heap_budget[..3].copy_from_slice(&heaps());
                    budgets.heap_usage[..3].copy_from_slice(&[
                        if is_set("full") { heaps()[0] } else { 0 },
                        0,
                        0,
                    ]);
                }
                _ => {}
            }
            chain = (*chain).p_next;
        }
    }
}
