//! Allocations whose size follows from an input. Where the standard library would abort, these give an error.

mod allocator;

use bytemuck::Zeroable;
use memmap2::MmapMut;

pub use allocator::Allocator;
#[cfg(feature = "cli")]
pub(crate) use allocator::{limit_process, on_exhaustion};

use super::error::{Error, ErrorKind, Result};

/// What must be left after a large allocation, so that the small ones that follow it do not abort.
const HEADROOM: usize = 4 << 20;
/// Below this, looking for the headroom would take longer than filling the memory.
const LARGE: usize = 1 << 18;

/// An empty vector with room for `count` items.
pub fn with_capacity<T>(count: usize) -> Result<Vec<T>> {
    let mut items = Vec::new();
    reserve(&mut items, count).map(|()| items)
}

/// Makes room for exactly `more` items.
pub fn reserve<T>(items: &mut Vec<T>, more: usize) -> Result<()> {
    if items.capacity() - items.len() >= more {
        return Ok(());
    }
    attempt(more.saturating_mul(size_of::<T>()), || items.try_reserve_exact(more).ok())
}

/// `count` zeros.
pub fn zeroed<T: Zeroable>(count: usize) -> Result<Vec<T>> {
    attempt(count.saturating_mul(size_of::<T>()), || bytemuck::try_zeroed_vec(count).ok())
}

/// All of `items`.
pub fn collect<T>(items: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>) -> Result<Vec<T>> {
    let items = items.into_iter();
    let mut all = with_capacity(items.len())?;
    all.extend(items);
    Ok(all)
}

/// A copy of `items`.
pub fn copy<T: Clone>(items: &[T]) -> Result<Vec<T>> {
    let mut all = with_capacity(items.len())?;
    all.extend_from_slice(items);
    Ok(all)
}

/// Fails unless `bytes` are to be had. It goes before code that would abort without them, such as a decoder's.
pub fn probe(bytes: usize) -> Result<()> {
    if bytes < LARGE { Ok(()) } else { Mapping::new(bytes).map(drop) }
}

fn attempt<T>(bytes: usize, allocate: impl FnOnce() -> Option<T>) -> Result<T> {
    let made = allocator::fallibly(allocate).ok_or_else(|| exhausted(bytes))?;
    if bytes >= LARGE && MmapMut::map_anon(HEADROOM).is_err() {
        drop(made);
        return Err(unavailable(bytes));
    }
    Ok(made)
}

/// Zeros straight from the system, which start on a page.
pub(crate) struct Mapping(pub MmapMut);

impl Mapping {
    pub fn new(bytes: usize) -> Result<Self> {
        attempt(bytes, || allocator::counted(bytes, || MmapMut::map_anon(bytes).ok()).map(Self))
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        allocator::release(self.0.len());
    }
}

/// Why `bytes` were not to be had.
pub(crate) fn exhausted(bytes: usize) -> Error {
    match allocator::excess(bytes) {
        Some((needed, budget)) => {
            over_budget(format_args!("at least {} MiB", needed.div_ceil(1 << 20)), budget as u64)
        }
        None => unavailable(bytes),
    }
}

fn unavailable(bytes: usize) -> Error {
    Error::new(ErrorKind::OutOfMemory, format!("cannot allocate {} MiB", bytes.div_ceil(1 << 20)))
        .with_help("use smaller inputs, close other programs, or raise the process's memory limit")
}

/// The refusal of a job that needs more than `budget` bytes.
pub(crate) fn over_budget(needed: impl std::fmt::Display, budget: u64) -> Error {
    let budget = match budget {
        bytes @ ..0x10_0000 => format!("{bytes} bytes"),
        bytes => format!("{} MiB", bytes >> 20),
    };
    Error::new(ErrorKind::OutOfMemory, format!("this needs {needed}, but the budget is {budget}"))
        .with_help("use smaller inputs, or raise the budget (--max-memory)")
}
