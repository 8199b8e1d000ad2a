//! How finely a network's numbers are stored.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::error::{Error, Result};

/// How a network's weights and activations are stored on a GPU. Its inputs and outputs are `f32` either way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Precision {
    /// Gives the original's numbers.
    #[default]
    F32,
    /// Needs about half the memory, and lets matrix units do the products. Sums, coordinates and flow stay in `f32`. A value
    /// that is too large fails the run, and a device without `f16` logs a warning and computes in `f32`.
    F16,
}

impl Precision {
    /// `f32` or `f16`.
    pub fn name(self) -> &'static str {
        self.choose("f32", "f16")
    }

    /// The first in `f32`, and the second in `f16`.
    pub(crate) fn choose<T>(self, single: T, half: T) -> T {
        if self == Self::F16 { half } else { single }
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Also takes other libraries' names, such as `fp16`, `float16` and `half`, in any letter case.
impl FromStr for Precision {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().to_ascii_lowercase().as_str() {
            "f32" | "fp32" | "float32" | "single" | "32" => Ok(Self::F32),
            "f16" | "fp16" | "float16" | "half" | "16" => Ok(Self::F16),
            _ => {
                Err(Error::invalid(format!("there is no precision named {text:?}"))
                    .with_help("use f32 or f16"))
            }
        }
    }
}
