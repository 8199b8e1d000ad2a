//! Which devices there are, and which of them a caller's options mean.

use std::sync::Arc;

use super::DeviceOptions;
use crate::backend::Engine;
use crate::backend::cpu::Cpu;
use crate::backend::info::{Backend, DeviceInfo};
use crate::backend::wgpu::{Adapter, Gpu, adapters};
use crate::error::{Error, Result};

/// The graphics APIs, best first where one card has several. GL is a last resort: it is slow to start,
/// and calls every card's kind unknown.
const APIS: [Backend; 4] = [Backend::Metal, Backend::Vulkan, Backend::Dx12, Backend::Gl];

/// A device that has not been opened.
#[derive(Clone, Debug)]
pub(crate) struct Found {
    pub info: DeviceInfo,
    /// `None` for the CPU.
    pub adapter: Option<Adapter>,
}

impl Found {
    fn cpu() -> Self {
        Self { info: Cpu::describe(), adapter: None }
    }

    /// Opens it without checking it.
    pub fn open(&self, options: &DeviceOptions) -> Result<Arc<dyn Engine>> {
        Ok(match &self.adapter {
            Some(adapter) => Arc::new(Gpu::open(adapter)?),
            None => Arc::new(Cpu::open(options.threads)?),
        })
    }
}

/// The devices that `backend` admits, in order of preference.
fn find(backend: Backend, skip_needless_gl: bool) -> Vec<Found> {
    let mut found: Vec<Found> = backend.admits(Backend::Cpu).then(Found::cpu).into_iter().collect();
    for api in APIS.into_iter().filter(|&api| backend.admits(api)) {
        if api == Backend::Gl && skip_needless_gl && found.iter().any(|found| found.info.kind.is_gpu()) {
            break;
        }
        found.extend(
            adapters(api)
                .into_iter()
                .map(|adapter| Found { info: adapter.info.clone(), adapter: Some(adapter) }),
        );
    }
    found.sort_by_key(|found| found.info.kind.rank());
    found
}

/// Every device, in the order that indices count.
pub(crate) fn all() -> Vec<Found> {
    find(Backend::Auto, false)
}

/// The hardware that `auto` tries before the CPU, in order.
pub(super) fn gpus() -> Vec<Found> {
    find(Backend::Wgpu, true).into_iter().filter(|found| found.info.kind.is_gpu()).collect()
}

/// The devices that fit the options' backend and device, best first. There is at least one.
pub(crate) fn matching(options: &DeviceOptions) -> Result<Vec<Found>> {
    let backend = options.backend;
    let Some(wanted) = options.device.as_deref().map(str::trim) else {
        return Some(find(backend, false)).filter(|found| !found.is_empty()).ok_or_else(|| missing(backend));
    };
    let everything = all();
    // A number beyond the list may be a model's, as in "3060".
    let index = wanted.parse::<usize>().ok().filter(|&index| index < everything.len().max(100));
    let is_wanted = |position: usize, info: &DeviceInfo| match index {
        Some(index) => index == position,
        None => info.to_string().to_lowercase().contains(&wanted.to_lowercase()),
    };
    let listed = || everything.iter().enumerate();
    let fitting: Vec<Found> = listed()
        .filter(|(position, found)| is_wanted(*position, &found.info) && backend.admits(found.info.backend))
        .map(|(_, found)| found.clone())
        .collect();
    if fitting.is_empty() || wanted.is_empty() {
        let within = if backend == Backend::Auto { String::new() } else { format!(" on backend {backend}") };
        let names: Vec<String> = listed().map(|(index, found)| format!("{index}: {}", found.info)).collect();
        return Err(Error::device(format!("there is no device {wanted:?}{within}")).with_help(format!(
            "set --device or ANYWARP_DEVICE to an index or a part of a name: {}",
            names.join("; ")
        )));
    }
    Ok(fitting)
}

fn missing(backend: Backend) -> Error {
    let help = match backend {
        Backend::Metal if !cfg!(target_vendor = "apple") => {
            "Metal exists only on Apple's systems; use `auto`"
        }
        Backend::Dx12 if !cfg!(windows) => "DX12 exists only on Windows; use `auto`",
        Backend::Vulkan | Backend::Gl if cfg!(target_vendor = "apple") => {
            "on Apple's systems, use `metal` or `auto`"
        }
        _ => "install the graphics driver, or use `auto`, which falls back to the CPU",
    };
    Error::device(format!("no {backend} device with compute shaders was found")).with_help(help)
}
