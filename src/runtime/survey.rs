//! Which devices there are, and which of them a caller's options mean.

use std::iter;
use std::sync::Arc;

use super::{DeviceOptions, visible};
use crate::backend::Engine;
use crate::backend::cpu::Cpu;
use crate::backend::gpu::{Adapter, Gpu, Search};
use crate::backend::info::{Backend, DeviceInfo, DeviceKind};
use crate::base::error::{Error, Result};

/// The APIs, best first where one card has several. CUDA follows Vulkan and DX12 because it has not been run on a real
/// card. GL is a last resort: it is slow to start, and calls every card's kind unknown.
pub(crate) const APIS: [Backend; 5] =
    [Backend::Metal, Backend::Vulkan, Backend::Dx12, Backend::Cuda, Backend::Gl];

/// A device, through one API, that has not been opened.
#[derive(Clone)]
pub(crate) struct Found {
    pub info: DeviceInfo,
    /// `None` for the CPU.
    pub adapter: Option<Adapter>,
}

/// One piece of hardware, through each API that drives it, best first.
pub(crate) type Card = Vec<Found>;

impl Found {
    pub fn cpu() -> Self {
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

impl From<Adapter> for Found {
    fn from(adapter: Adapter) -> Self {
        Self { info: adapter.info.clone(), adapter: Some(adapter) }
    }
}

pub(crate) fn search(api: Backend) -> Search {
    #[cfg(feature = "cuda")]
    let cuda = crate::backend::gpu::cuda::search;
    #[cfg(not(feature = "cuda"))]
    let cuda = || Search::absent("this build has no cuda backend", "build it with the `cuda` feature");
    if api == Backend::Cuda {
        return cuda();
    }
    let mut search = crate::backend::gpu::wgpu::search(api);
    visible::restrict(&mut search, cuda);
    search
}

/// What all the APIs that `backend` admits find, with the CPU if it admits that, in order of preference.
fn find(backend: Backend) -> (Vec<Found>, Search) {
    let mut found: Vec<Found> = backend.admits(Backend::Cpu).then(Found::cpu).into_iter().collect();
    let mut reasons = Search::default();
    for api in APIS.into_iter().filter(|&api| backend.admits(api)) {
        let Search { adapters, faults, absences } = search(api);
        found.extend(adapters.into_iter().map(Found::from));
        reasons.faults.extend(faults);
        reasons.absences.extend(absences);
    }
    found.sort_by_key(|found| found.info.kind.rank());
    (found, reasons)
}

/// Every device, in the order that indices count.
pub(crate) fn all() -> Vec<Card> {
    cards(find(Backend::Auto).0)
}

/// Sorts what the APIs found, in the order of [`APIS`], into cards.
pub(crate) fn cards(mut found: Vec<Found>) -> Vec<Card> {
    found.sort_by_key(|found| found.info.kind.rank());
    let mut cards: Vec<Card> = Vec::new();
    for new in found {
        let is_it = |card: &&mut Card| {
            card.iter().all(|known| known.info.backend != new.info.backend)
                && card.iter().any(|known| is_same_card(&known.info, &new.info))
        };
        match cards.iter_mut().find(is_it) {
            Some(card) => card.push(new),
            None => cards.push(vec![new]),
        }
    }
    cards
}

/// By its slot, or else by its name, which a driver may wrap, as in `NVIDIA T4/PCIe/SSE2` or `D3D12 (NVIDIA T4)`.
fn is_same_card(a: &DeviceInfo, b: &DeviceInfo) -> bool {
    let holds = |outer: &DeviceInfo, inner: &DeviceInfo| {
        let rest = outer.name.split_once(inner.name.as_str()).map(|(_, rest)| rest.trim_start());
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['/', '(', ')']))
    };
    match (&a.slot, &b.slot) {
        _ if !a.kind.is_gpu() || !b.kind.is_gpu() => false,
        (Some(one), Some(other)) => one == other,
        _ => holds(a, b) || holds(b, a),
    }
}

/// The hardware that `auto` tries before the CPU, in order. CUDA and GL are slow to start, so they are not asked until
/// the other APIs' discrete cards are used up, and GL only if no other API has a GPU.
pub(crate) fn gpus() -> impl Iterator<Item = Found> + Send {
    let through = |api: Backend| {
        let Search { adapters, faults, .. } = search(api);
        faults.iter().for_each(|fault| log::warn!("not using {api}: {}", fault.cause()));
        adapters.into_iter().filter(|adapter| adapter.info.kind.is_gpu()).map(Found::from)
    };
    let in_order = move || {
        let [quick @ .., cuda, gl] = APIS;
        let (discrete, mut others): (Vec<_>, Vec<_>) =
            quick.into_iter().flat_map(through).partition(|found| found.info.kind == DeviceKind::Discrete);
        let has_discrete = !discrete.is_empty();
        discrete.into_iter().chain(lazily(move || {
            others.extend(through(cuda));
            if others.is_empty() && !has_discrete {
                others.extend(through(gl));
            }
            others.sort_by_key(|found| found.info.kind.rank());
            others
        }))
    };
    lazily(in_order)
}

fn lazily<I: IntoIterator>(items: impl FnOnce() -> I) -> impl Iterator<Item = I::Item> {
    iter::once_with(items).flatten()
}

/// The devices that fit the options' backend and device, best first. There is at least one.
pub(crate) fn matching(options: &DeviceOptions) -> Result<Vec<Found>> {
    let backend = options.backend;
    let admitted = || match find(backend) {
        (found, reasons) if found.is_empty() => Err(missing(backend, reasons)),
        (found, reasons) => {
            reasons.faults.iter().for_each(|fault| log::warn!("{}", fault.cause()));
            Ok(found)
        }
    };
    let Some(wanted) = options.device.as_deref().map(str::trim) else { return admitted() };
    let everything = all();
    // A number beyond the list may be a model's, as in "3060".
    let index = wanted.parse::<usize>().ok().filter(|&index| index < everything.len().max(100));
    let is_wanted = |position: usize, found: &Found| match index {
        Some(index) => index == position,
        None => found.info.to_string().to_lowercase().contains(&wanted.to_lowercase()),
    };
    let listed = || everything.iter().enumerate();
    let fitting: Vec<Found> = listed()
        .flat_map(|(position, card)| card.iter().filter(move |found| is_wanted(position, found)))
        .filter(|found| backend.admits(found.info.backend))
        .cloned()
        .collect();
    if fitting.is_empty() || wanted.is_empty() {
        // A backend that is broken says why.
        admitted()?;
        let within = if backend == Backend::Auto { String::new() } else { format!(" on backend {backend}") };
        let names = listed().map(|(index, card)| {
            let backends: Vec<_> = card.iter().map(|found| found.info.backend.name()).collect();
            format!("{index}: {} ({})", card[0].info.name, backends.join(", "))
        });
        return Err(Error::device(format!("there is no device {wanted:?}{within}")).with_help(format!(
            "set --device or ANYWARP_DEVICE to an index or a part of a name: {}",
            names.collect::<Vec<_>>().join("; ")
        )));
    }
    Ok(fitting)
}

fn missing(backend: Backend, Search { faults, absences, .. }: Search) -> Error {
    faults.into_iter().chain(absences).next().filter(|_| backend != Backend::Wgpu).unwrap_or_else(|| {
        Error::device(format!("no {backend} device with compute shaders was found"))
            .with_help("install the graphics driver, or use `auto`, which falls back to the CPU")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_card_is_listed_once() {
        use Backend::{Cuda, Dx12, Gl, Vulkan};
        let gpu = |backend, name: &str, slot: &str| {
            let kind = if backend == Gl { DeviceKind::OtherGpu } else { DeviceKind::Discrete };
            let slot = Some(slot.to_owned()).filter(|slot| !slot.is_empty());
            Found {
                info: DeviceInfo { name: name.into(), backend, kind, driver: String::new(), slot },
                adapter: None,
            }
        };
        type Cards = &'static [&'static [usize]];
        let rows: [(&str, Vec<Found>, Cards); 6] = [
            (
                "one card",
                vec![gpu(Vulkan, "T4", "1"), gpu(Cuda, "Tesla T4", "1"), gpu(Gl, "T4/PCIe/SSE2", "")],
                &[&[0, 1, 2]],
            ),
            (
                "twins, which CUDA counts the other way",
                vec![
                    gpu(Vulkan, "T4", "1"),
                    gpu(Vulkan, "T4", "2"),
                    gpu(Cuda, "T4", "2"),
                    gpu(Cuda, "T4", "1"),
                ],
                &[&[0, 3], &[1, 2]],
            ),
            (
                "twins without slots",
                vec![gpu(Dx12, "T4", ""), gpu(Dx12, "T4", ""), gpu(Cuda, "T4", "1"), gpu(Cuda, "T4", "2")],
                &[&[0, 2], &[1, 3]],
            ),
            (
                "WSL",
                vec![gpu(Vulkan, "Microsoft Direct3D12 (RTX 3060)", ""), gpu(Cuda, "RTX 3060", "1")],
                &[&[0, 1]],
            ),
            (
                "one name within another",
                vec![gpu(Vulkan, "RTX 3060 Ti", ""), gpu(Cuda, "RTX 3060", "1")],
                &[&[0], &[1]],
            ),
            (
                "two instances on one card",
                vec![gpu(Cuda, "A100", "1"), gpu(Cuda, "A100", "1")],
                &[&[0], &[1]],
            ),
        ];
        for (why, found, expected) in rows {
            let infos = |card: &Card| card.iter().map(|found| found.info.clone()).collect::<Vec<_>>();
            let pick = |indices: &&[usize]| {
                indices.iter().map(|&index| found[index].info.clone()).collect::<Vec<_>>()
            };
            let expected: Vec<_> = expected.iter().map(pick).collect();
            assert_eq!(cards(found).iter().map(infos).collect::<Vec<_>>(), expected, "{why}");
        }
    }
}
