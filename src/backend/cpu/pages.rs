//! Memory straight from the system.

use std::ops::{Deref, DerefMut};

use crate::base::error::Result;
use crate::base::memory::Mapping;

/// Words that start as zeros, and on a page, so on a cache line.
pub(super) struct Pages(Mapping);

impl Pages {
    pub fn new(words: usize) -> Result<Self> {
        let pages = Mapping::new(words.saturating_mul(4))?;
        // With small pages, a first run spends a fifth of its time in page faults. A refusal costs only that.
        #[cfg(target_os = "linux")]
        pages.0.advise(memmap2::Advice::HugePage).ok();
        Ok(Self(pages))
    }
}

impl Deref for Pages {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        bytemuck::cast_slice(&self.0.0)
    }
}

impl DerefMut for Pages {
    fn deref_mut(&mut self) -> &mut [f32] {
        bytemuck::cast_slice_mut(&mut self.0.0)
    }
}
