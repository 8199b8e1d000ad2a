//! How backends and devices are named.

use std::fmt;
use std::str::FromStr;

use crate::base::error::{Error, Result};

/// A way to compute, or a rule for choosing one. It parses from, and prints as, its lower-case name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// The best GPU that passes its self-check, or else the CPU. Never a software driver.
    #[default]
    Auto,
    /// SIMD kernels on threads. It needs no driver.
    Cpu,
    /// The best adapter of any graphics API, a software driver included.
    Wgpu,
    /// Vulkan, through wgpu.
    Vulkan,
    /// Metal, through wgpu.
    Metal,
    /// Direct3D 12, through wgpu.
    Dx12,
    /// OpenGL or OpenGL ES, through wgpu.
    Gl,
    /// An NVIDIA card, through its driver alone. It needs the `cuda` feature, which is on by default.
    Cuda,
}

impl Backend {
    const ALL: [Self; 8] =
        [Self::Auto, Self::Cpu, Self::Wgpu, Self::Vulkan, Self::Metal, Self::Dx12, Self::Gl, Self::Cuda];

    /// The name that `--backend` takes.
    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Cpu => "cpu",
            Self::Wgpu => "wgpu",
            Self::Vulkan => "vulkan",
            Self::Metal => "metal",
            Self::Dx12 => "dx12",
            Self::Gl => "gl",
            Self::Cuda => "cuda",
        }
    }

    /// Whether a device of backend `actual` satisfies this choice.
    pub(crate) fn admits(self, actual: Self) -> bool {
        self == Self::Auto
            || self == actual
            || (self == Self::Wgpu && !matches!(actual, Self::Cpu | Self::Cuda))
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Backend {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.trim().to_ascii_lowercase();
        Self::ALL.into_iter().find(|backend| backend.name() == name).ok_or_else(|| {
            Error::invalid(format!("there is no backend named {text:?}"))
                .with_help(format!("choose one of {}", Self::ALL.map(Self::name).join(", ")))
        })
    }
}

/// What sort of hardware a device is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeviceKind {
    /// A graphics card with its own memory.
    Discrete,
    /// A GPU that shares the system's memory.
    Integrated,
    /// A virtual GPU, or one whose driver does not say.
    OtherGpu,
    /// The processor, through [`Backend::Cpu`].
    Cpu,
    /// A driver that imitates a GPU on the processor. It is much slower than [`Backend::Cpu`].
    Software,
}

impl DeviceKind {
    /// Its place in the order of preference.
    pub(crate) fn rank(self) -> usize {
        match self {
            Self::Discrete => 0,
            Self::Integrated => 1,
            Self::OtherGpu => 2,
            Self::Cpu => 3,
            Self::Software => 4,
        }
    }

    pub(crate) fn is_gpu(self) -> bool {
        self.rank() < Self::Cpu.rank()
    }
}

impl fmt::Display for DeviceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Discrete => "discrete",
            Self::Integrated => "integrated",
            Self::OtherGpu => "other",
            Self::Cpu => "cpu",
            Self::Software => "software",
        })
    }
}

/// A device that was found on this machine.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The product's name, as its driver gives it.
    pub name: String,
    /// How it is driven: never [`Backend::Auto`] or [`Backend::Wgpu`].
    pub backend: Backend,
    /// What sort of hardware it is.
    pub kind: DeviceKind,
    /// The driver and its version or, for the CPU, the instruction set.
    pub driver: String,
    /// Its place on the PCI bus, as `0000:01:00.0`, which tells equal cards apart.
    pub(crate) slot: Option<String>,
}

impl fmt::Display for DeviceInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.name, self.backend)
    }
}
