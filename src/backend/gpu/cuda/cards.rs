//! Finding NVIDIA cards, and saying why there is none.

use std::ffi::c_int;
use std::fs;
use std::sync::Arc;

use cudarc::driver::sys::{CUdevice, CUdevice_attribute as Attribute};

use super::Cuda;
use super::api::{Api, LIBRARY, UPDATE, call};
use super::context::{Context, text};
use super::pool::Pool;
use super::ptx::{MATRIX_CARDS, MATRIX_DRIVER, OLDEST_CARD};
use crate::backend::gpu::target::{Features, Target};
use crate::backend::gpu::{Adapter, CudaCard, Gpu, Search, cuda_version};
use crate::backend::info::{Backend, DeviceInfo, DeviceKind};
use crate::base::error::{Error, Result};

pub(crate) fn search() -> Search {
    if cfg!(any(target_vendor = "apple", not(target_pointer_width = "64"))) {
        return Search::absent("this system has no cuda backend", "use `auto`");
    }
    if std::env::var_os("CUDA_VISIBLE_DEVICES").is_some_and(|cards| cards.is_empty() || cards == "-1") {
        return Search::absent("CUDA_VISIBLE_DEVICES hides all NVIDIA cards", "unset it");
    }
    let Some(api) = Api::get() else { return without_driver() };
    let cards = api.and_then(|api| {
        let mut count = 0;
        // SAFETY: it writes one integer.
        unsafe { call!(api, cuDeviceGetCount(&raw mut count)) }?;
        if count <= 0 {
            return Err(Error::device("the NVIDIA driver finds no card")
                .with_help("see whether nvidia-smi lists one"));
        }
        Ok((0..count).map(|ordinal| describe(api, device(api, ordinal)?)).collect())
    });
    let mut search = Search::default();
    for card in cards.unwrap_or_else(|error| vec![Err(error)]) {
        match card {
            Ok(adapter) => search.adapters.push(adapter),
            Err(error) => search.faults.push(error),
        }
    }
    search
}

/// That is a fault only where there should be a card: on most machines it is none of the user's concern.
fn without_driver() -> Search {
    let cause = format!("the NVIDIA driver's library, {LIBRARY}, was not found");
    // NVIDIA's container images set it, and its runtime then brings the driver in.
    let wanted =
        std::env::var_os("NVIDIA_VISIBLE_DEVICES").is_some_and(|cards| !cards.is_empty() && cards != "void");
    let help = match (wanted, has_card_on_the_bus()) {
        (true, _) => "start the container with --gpus all, and with `compute` in NVIDIA_DRIVER_CAPABILITIES",
        (false, true) => UPDATE,
        (false, false) => {
            return Search::absent(
                cause,
                "if this machine has an NVIDIA card, install its driver; no CUDA toolkit is needed",
            );
        }
    };
    Search { faults: vec![Error::device(cause).with_help(help)], ..Search::default() }
}

/// Whether Linux lists a display controller (class 3) of NVIDIA's.
fn has_card_on_the_bus() -> bool {
    fs::read_dir("/sys/bus/pci/devices").into_iter().flatten().flatten().any(|device| {
        let says = |file, start| {
            fs::read_to_string(device.path().join(file)).is_ok_and(|text| text.starts_with(start))
        };
        says("vendor", "0x10de") && says("class", "0x03")
    })
}

/// Opens the card that other libraries in the process know by this number, to work on their memory.
pub(crate) fn share(ordinal: c_int) -> Result<(Gpu, Arc<Pool>)> {
    let missing = || Err(Error::device(format!("the NVIDIA driver's library, {LIBRARY}, was not found")));
    let api = Api::get().unwrap_or_else(missing)?;
    let device = device(api, ordinal)?;
    let (Adapter { info, target, cuda, .. }, context) =
        (describe(api, device)?, Context::retain(api, device)?);
    Ok((
        Gpu::of(
            info,
            target,
            Box::new(Cuda::new(context.clone(), cuda.map_or(OLDEST_CARD, |card| card.architecture), true)),
        ),
        Pool::new(context)?,
    ))
}

fn device(api: &Api, ordinal: c_int) -> Result<CUdevice> {
    let mut device = 0;
    // SAFETY: it writes one integer.
    unsafe { call!(api, cuDeviceGet(&raw mut device, ordinal)) }.map(|()| device)
}

fn describe(api: &'static Api, device: CUdevice) -> Result<Adapter> {
    let (mut name, mut bytes) = ([0_u8; 256], 0);
    // SAFETY: each writes one value of its pointer's type, or at most the length that it is given.
    unsafe {
        call!(api, cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as c_int, device))?;
        call!(api, cuDeviceTotalMem_v2(&raw mut bytes, device))?;
    }
    let ask = |attribute| {
        let mut value = 0;
        // SAFETY: it writes one integer.
        unsafe { call!(api, cuDeviceGetAttribute(&raw mut value, attribute, device)) }
            .map(|()| value.cast_unsigned())
    };
    let major = ask(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
    let minor = ask(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
    let (name, architecture) = (text(&name), 10 * major + minor);
    if architecture < OLDEST_CARD {
        let cause = format!(
            "{name} is too old for CUDA here: it is sm_{architecture}, and sm_{OLDEST_CARD} is needed"
        );
        return Err(Error::device(cause).with_help("use another backend"));
    }
    let (kind, work_cap) = match ask(Attribute::CU_DEVICE_ATTRIBUTE_INTEGRATED)? {
        0 => (DeviceKind::Discrete, Target::DISCRETE_WORK_CAP),
        _ => (DeviceKind::Integrated, Target::WEBGPU.work_cap),
    };
    let slot = format!(
        "{:04x}:{:02x}:{:02x}.0",
        ask(Attribute::CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID)?,
        ask(Attribute::CU_DEVICE_ATTRIBUTE_PCI_BUS_ID)?,
        ask(Attribute::CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID)?,
    );
    let driver = format!("CUDA {}, sm_{architecture}", cuda_version(api.version));
    Ok(Adapter {
        info: DeviceInfo { name, backend: Backend::Cuda, kind, driver, slot: Some(slot) },
        target: Target {
            binding_words: Target::MAX_BINDING_WORDS,
            buffer_words: bytes / 4,
            threads: ask(Attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)? as usize,
            shared_bytes: ask(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK)? as usize,
            work_cap,
            features: Features {
                half: true,
                subgroups: true,
                half_matrices: architecture >= MATRIX_CARDS[0] && api.version >= MATRIX_DRIVER,
                ..Features::NONE
            },
            ..Target::WEBGPU
        },
        cuda: Some(CudaCard { architecture, driver: api.version, memory_bytes: bytes as u64 }),
        is_nvidia: true,
        uuid: None,
        open: Arc::new(move || Ok(Box::new(Cuda::new(Context::retain(api, device)?, architecture, false)))),
    })
}
