//! What a caller may say about the device to open.

use std::path::PathBuf;

use crate::backend::info::Backend;
use crate::base::error::Result;

/// How to choose and use a [`Device`](crate::Device).
///
/// ```
/// use anywarp::{Backend, Device, DeviceOptions};
///
/// let options = DeviceOptions::new().backend(Backend::Cpu).threads(2).max_memory(1 << 30);
/// assert_eq!(Device::open(&options)?.info().backend, Backend::Cpu);
/// # Ok::<(), anywarp::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct DeviceOptions {
    pub(crate) backend: Backend,
    pub(crate) device: Option<String>,
    pub(crate) threads: Option<usize>,
    pub(crate) max_memory: Option<u64>,
    pub(crate) cache: CacheFolder,
}

/// What a job, and the check of its result on the CPU, may each use.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub threads: Option<usize>,
    pub budget: u64,
}

#[derive(Clone, Debug, Default)]
pub(crate) enum CacheFolder {
    #[default]
    Users,
    At(PathBuf),
    Off,
}

impl DeviceOptions {
    /// [`Backend::Auto`], with the default threads, memory budget and cache folder. No `ANYWARP_` variable is read.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes the backend from `ANYWARP_BACKEND`, the device from `ANYWARP_DEVICE` and the cache folder from
    /// `ANYWARP_CACHE_DIR`, where they are set and not empty.
    ///
    /// # Errors
    ///
    /// If `ANYWARP_BACKEND` names no backend.
    pub fn from_env() -> Result<Self> {
        let backend = variable("ANYWARP_BACKEND").map(|name| name.parse::<Backend>()).transpose();
        let backend = backend.map_err(|error| error.within("ANYWARP_BACKEND"))?.unwrap_or_default();
        let folder = std::env::var_os("ANYWARP_CACHE_DIR").filter(|folder| !folder.is_empty());
        let cache = folder.map_or(CacheFolder::Users, |folder| CacheFolder::At(folder.into()));
        Ok(Self { backend, device: variable("ANYWARP_DEVICE"), cache, ..Self::default() })
    }

    /// Any backend but [`Backend::Auto`] is a demand: if it does not work, that is an error.
    #[must_use]
    pub fn backend(self, backend: Backend) -> Self {
        Self { backend, ..self }
    }

    /// Demands one device: by its index in [`Device::list`](crate::Device::list), or by a part of its
    /// name in any letter case.
    #[must_use]
    pub fn device(self, index_or_name: impl ToString) -> Self {
        Self { device: Some(index_or_name.to_string()), ..self }
    }

    /// The CPU backend's threads, the calling one included. The default is one for each physical core.
    #[must_use]
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// The most bytes that one job may allocate. A larger job is refused before it starts. The default
    /// is three quarters of the machine's memory, or of its container's.
    #[must_use]
    pub fn max_memory(self, bytes: u64) -> Self {
        Self { max_memory: Some(bytes), ..self }
    }

    /// Where the results of [tuning](crate::FlowOptions::tune) are kept. The default is `anywarp` in the user's cache
    /// folder. Only tuning writes there, and processes may share it.
    #[must_use]
    pub fn cache_dir(self, folder: impl Into<PathBuf>) -> Self {
        Self { cache: CacheFolder::At(folder.into()), ..self }
    }

    /// Neither reads nor writes a cache folder. What is tuned then lasts as long as the device.
    #[must_use]
    pub fn no_cache(self) -> Self {
        Self { cache: CacheFolder::Off, ..self }
    }

    pub(crate) fn cache_folder(&self) -> Option<PathBuf> {
        match &self.cache {
            CacheFolder::Users => Some(dirs::cache_dir()?.join("anywarp")),
            CacheFolder::At(folder) => Some(folder.clone()),
            CacheFolder::Off => None,
        }
    }

    /// Whether the caller left the choice, and so any fallback, to us.
    pub(crate) fn is_automatic(&self) -> bool {
        self.backend == Backend::Auto && self.device.is_none()
    }

    pub(crate) fn limits(&self) -> Limits {
        Limits { threads: self.threads, budget: self.budget() }
    }

    fn budget(&self) -> u64 {
        self.max_memory.unwrap_or_else(|| {
            let mut system = sysinfo::System::new();
            system.refresh_memory_specifics(sysinfo::MemoryRefreshKind::nothing().with_ram());
            match system.total_memory() {
                // The system does not say; failed allocations are still reported.
                0 => u64::MAX,
                total => {
                    system.cgroup_limits().map_or(total, |limits| limits.total_memory.min(total)) / 4 * 3
                }
            }
        })
    }
}

fn variable(name: &str) -> Option<String> {
    Some(std::env::var_os(name)?.to_string_lossy().trim().to_owned()).filter(|value| !value.is_empty())
}
