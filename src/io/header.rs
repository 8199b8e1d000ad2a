//! The checks that come before the size in a file's header is believed.

use super::source::{damaged, malformed, truncated};
use crate::base::error::Result;
use crate::media::size::{Size, refusal};

impl Size {
    /// Checks a size that a file's header gave.
    pub fn claimed(width: impl Into<u64>, height: impl Into<u64>) -> Result<Self> {
        let (width, height) = (width.into(), height.into());
        Self::within_limit(width, height).ok_or_else(|| {
            let help = match width.min(height) {
                0 => "the file is damaged; copy or export it again",
                _ => "if that size is real, scale it down or crop it; if not, the file is damaged",
            };
            malformed(format!("the header's size of {}", refusal(width, height))).with_help(help)
        })
    }

    /// Fails unless there are the bytes that this size needs at the format's best compression.
    /// This is what stops a tiny file from causing a large allocation.
    pub fn needs_bytes(self, needed: usize, present: usize) -> Result<()> {
        if present >= needed {
            return Ok(());
        }
        Err(truncated(format!("{self} pixels need at least {needed} bytes of data, but it has {present}")))
    }

    /// Like [`Self::needs_bytes`], for formats in which left-over bytes mean a wrong header.
    pub fn needs_exactly(self, needed: usize, present: usize) -> Result<()> {
        if present > needed {
            let cause = format!("{self} pixels take {needed} bytes of data, but it has {present}");
            return Err(damaged("flow", cause));
        }
        self.needs_bytes(needed, present)
    }
}
