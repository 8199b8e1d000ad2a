//! Memory straight from the system.

use std::ops::{Deref, DerefMut};

use memmap2::MmapMut;

use crate::backend::out_of_memory;
use crate::error::Result;

/// Words that start as zeros, and on a page, so on a cache line.
pub(super) struct Pages(MmapMut);

impl Pages {
    pub fn new(words: usize) -> Result<Self> {
        let pages = words.checked_mul(4).and_then(|bytes| MmapMut::map_anon(bytes).ok());
        let pages = pages.ok_or_else(|| out_of_memory(words))?;
        // With small pages, a first run spends a fifth of its time in page faults. A refusal costs only that.
        #[cfg(target_os = "linux")]
        pages.advise(memmap2::Advice::HugePage).ok();
        Ok(Self(pages))
    }
}

impl Deref for Pages {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        bytemuck::cast_slice(&self.0)
    }
}

impl DerefMut for Pages {
    fn deref_mut(&mut self) -> &mut [f32] {
        bytemuck::cast_slice_mut(&mut self.0)
    }
}
