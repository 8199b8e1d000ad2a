//! The command's allocator. It holds the whole process to the budget, the decoders of other crates included.
//!
//! A program that embeds the library has an allocator of its own, and sets no limit here.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr::{self, NonNull};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Smaller blocks are not counted, which keeps them as fast as the system makes them.
const COUNTED_FROM: usize = 16 << 10;
/// The process may hold this much over the budget. Jobs are refused by their plans' sizes, which leave out what is small.
const SLACK: usize = 16 << 20;

static HELD: AtomicUsize = AtomicUsize::new(0);
static BUDGET: AtomicUsize = AtomicUsize::new(usize::MAX);
static LAST_RESORT: OnceLock<fn(usize) -> !> = OnceLock::new();

thread_local! {
    /// Whether the code that is allocating can report a failure.
    static IS_FALLIBLE: Cell<bool> = const { Cell::new(false) };
}

/// From now on, an allocation fails if the process would hold much more than `budget` bytes with it.
#[cfg(feature = "cli")]
pub(crate) fn limit_process(budget: u64) {
    BUDGET.store(budget.try_into().unwrap_or(usize::MAX), Relaxed);
}

/// From now on, a failure that would abort calls `exit` with the bytes that were wanted. It must not panic.
#[cfg(feature = "cli")]
pub(crate) fn on_exhaustion(exit: fn(usize) -> !) {
    LAST_RESORT.get_or_init(|| exit);
}

pub(super) fn fallibly<T>(allocate: impl FnOnce() -> T) -> T {
    IS_FALLIBLE.set(true);
    let made = allocate();
    IS_FALLIBLE.set(false);
    made
}

/// What the process would hold with `bytes` more, and its budget, if that is too much.
pub(super) fn excess(bytes: usize) -> Option<(usize, usize)> {
    let (needed, budget) = (HELD.load(Relaxed).saturating_add(bytes), BUDGET.load(Relaxed));
    (bytes >= COUNTED_FROM && needed > budget.saturating_add(SLACK)).then_some((needed, budget))
}

/// Allocates `bytes` if the budget allows. They count until they are [released](release).
pub(super) fn counted<T>(bytes: usize, allocate: impl FnOnce() -> Option<T>) -> Option<T> {
    resized(0, bytes, allocate)
}

pub(super) fn release(bytes: usize) {
    resized(bytes, 0, || Some(()));
}

#[inline]
fn resized<T>(old: usize, new: usize, allocate: impl FnOnce() -> Option<T>) -> Option<T> {
    let [old, new] = [old, new].map(|bytes| if bytes < COUNTED_FROM { 0 } else { bytes });
    if old == new {
        return allocate();
    }
    let made = excess(new.saturating_sub(old)).is_none().then(allocate)??;
    HELD.fetch_add(new.wrapping_sub(old), Relaxed);
    Some(made)
}

/// The system's allocator, for `#[global_allocator]` in a program that runs the command.
pub struct Allocator;

impl Allocator {
    #[inline]
    fn block(old: usize, new: usize, allocate: impl FnOnce() -> *mut u8) -> *mut u8 {
        if let Some(block) = resized(old, new, || NonNull::new(allocate())) {
            return block.as_ptr();
        }
        match LAST_RESORT.get() {
            Some(exit) if !IS_FALLIBLE.get() => exit(new.saturating_sub(old)),
            _ => ptr::null_mut(),
        }
    }
}

// SAFETY: every block is `System`'s, for the caller's own layout. A refusal is a null pointer, and leaves an existing
// block as it was. Nothing here unwinds.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        Self::block(0, layout.size(), || unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        Self::block(0, layout.size(), || unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller keeps the same contract, and the block is `System`'s.
        Self::block(layout.size(), size, || unsafe { System.realloc(block, layout, size) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        release(layout.size());
        // SAFETY: the caller keeps the same contract, and the block is `System`'s.
        unsafe { System.dealloc(block, layout) }
    }
}
