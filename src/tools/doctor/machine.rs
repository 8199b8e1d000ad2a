//! Every backend and device, each tried.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use crate::api::device::Device;
use crate::api::flow::{FlowModel, FlowOptions};
use crate::backend::gpu::Adapter;
use crate::backend::info::{Backend, DeviceInfo};
use crate::backend::{Compile, Engine};
use crate::base::error::{Error, Result};
use crate::graph::choice;
use crate::runtime::DeviceOptions;
use crate::runtime::self_check::checked;
use crate::runtime::survey::{self, APIS, Found};

/// Those that hide, choose or replace a driver.
const VARIABLES: [&str; 13] = [
    "ANYWARP_BACKEND",
    "ANYWARP_DEVICE",
    "CUDA_VISIBLE_DEVICES",
    "CUDA_DISABLE_PTX_JIT",
    "CUDA_CACHE_DISABLE",
    "NVIDIA_VISIBLE_DEVICES",
    "NVIDIA_DRIVER_CAPABILITIES",
    "VK_DRIVER_FILES",
    "VK_ICD_FILENAMES",
    "__EGL_VENDOR_LIBRARY_FILENAMES",
    "LIBGL_ALWAYS_SOFTWARE",
    "LD_LIBRARY_PATH",
    "WSL_DISTRO_NAME",
];

#[derive(Debug, Serialize)]
pub struct CheckUp {
    pub version: &'static str,
    pub system: String,
    pub variables: BTreeMap<&'static str, String>,
    pub devices: Vec<Card>,
    pub backends: Vec<Api>,
    pub auto: Choice,
    /// What the caller's options give, if they name a backend or a device.
    pub selected: Option<Choice>,
}

#[derive(Debug, Serialize)]
pub struct Card {
    pub index: usize,
    pub name: String,
    pub kind: String,
    pub adapters: Vec<Way>,
}

/// A device through one backend.
#[derive(Debug, Serialize)]
pub struct Way {
    pub backend: &'static str,
    pub driver: String,
    pub limits: BTreeMap<&'static str, u64>,
    pub passed: bool,
    pub problem: Option<Problem>,
}

#[derive(Debug, Serialize)]
pub struct Api {
    pub backend: &'static str,
    pub usable: bool,
    pub problems: Vec<Problem>,
}

#[derive(Debug, Default, Serialize)]
pub struct Choice {
    pub index: Option<usize>,
    pub name: Option<String>,
    pub backend: Option<&'static str>,
    pub problem: Option<Problem>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Problem {
    pub cause: String,
    pub help: Option<String>,
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        Self { cause: error.cause().to_owned(), help: error.help().map(String::from) }
    }
}

/// Opens every device and runs its self-check.
pub fn check_up(options: &DeviceOptions) -> CheckUp {
    let (mut found, mut reasons) = (vec![Found::cpu()], vec![(Backend::Cpu, Vec::new())]);
    for api in APIS {
        let search = survey::search(api);
        found.extend(search.adapters.into_iter().map(Found::from));
        reasons.push((api, search.faults.into_iter().chain(search.absences).map(Problem::from).collect()));
    }
    let cards = survey::cards(found);
    let card = |(index, card): (usize, &survey::Card)| Card {
        index,
        name: card[0].info.name.clone(),
        kind: card[0].info.kind.to_string(),
        adapters: card.iter().map(|found| try_out(found, options)).collect(),
    };
    let devices: Vec<Card> = cards.iter().enumerate().map(card).collect();

    let api = |(backend, problems): (Backend, Vec<Problem>)| {
        let ways = devices.iter().flat_map(|card| &card.adapters).filter(|way| way.backend == backend.name());
        let failures = ways.clone().filter_map(|way| way.problem.clone());
        Api {
            backend: backend.name(),
            problems: failures.chain(problems).collect(),
            usable: ways.clone().any(|way| way.passed),
        }
    };
    let choice = |device: Result<Device>| match device.map(|device| device.info()) {
        Ok(info) => Choice {
            index: cards.iter().position(|card| card.iter().any(|found| found.info == info)),
            backend: Some(info.backend.name()),
            name: Some(info.name),
            problem: None,
        },
        Err(error) => Choice { problem: Some(error.into()), ..Choice::default() },
    };
    let variable = |name| Some((name, std::env::var_os(name)?.to_string_lossy().into_owned()));
    CheckUp {
        version: env!("CARGO_PKG_VERSION"),
        system: format!(
            "{}, {}",
            sysinfo::System::long_os_version().unwrap_or_default(),
            std::env::consts::ARCH
        ),
        variables: VARIABLES.into_iter().filter_map(variable).collect(),
        backends: reasons.into_iter().map(api).collect(),
        auto: choice(Device::auto()),
        selected: (!options.is_automatic()).then(|| choice(Device::open(options))),
        devices,
    }
}

fn try_out(found: &Found, options: &DeviceOptions) -> Way {
    let engine = found.open(options);
    let mut limits = found.adapter.as_ref().map(gpu_limits).unwrap_or_default();
    if let Some(threads) = engine.as_ref().ok().and_then(|engine| engine.threads()) {
        limits.extend([("threads", threads as u64), ("budget_bytes", options.limits().budget)]);
    }
    let problem = engine.and_then(self_check).err().map(Problem::from);
    let DeviceInfo { backend, driver, .. } = found.info.clone();
    Way { backend: backend.name(), driver, limits, passed: problem.is_none(), problem }
}

/// With the part that precedes the built-in estimator's first job.
fn self_check(engine: Arc<dyn Engine>) -> Result<()> {
    let graph = FlowModel::builtin().0.graph([32, 48], &FlowOptions::new().settings)?;
    checked(engine)?.compile(&graph, &Compile::new(choice::Choice::Defaults, u64::MAX)).map(drop)
}

fn gpu_limits(Adapter { target, cuda, .. }: &Adapter) -> BTreeMap<&'static str, u64> {
    let mut limits = BTreeMap::from([
        ("binding_bytes", 4 * target.binding_words as u64),
        ("workgroup_threads", target.threads as u64),
        ("workgroup_bytes", target.shared_bytes as u64),
    ]);
    let whole = ("buffer_bytes", (target.buffer_words as u64).saturating_mul(4));
    limits.extend([cuda.map_or(whole, |card| ("memory_bytes", card.memory_bytes))]);
    limits
}
