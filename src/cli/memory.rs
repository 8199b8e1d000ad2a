//! How the command ends when memory runs out in code that cannot report it.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::base::memory;
use crate::internals::abandon_files;

/// If a block below this size is refused, there may be no memory for a message.
const LAST_CRUMBS: usize = 1 << 16;

/// Says so, and exits as for any other error. The allocator calls it, on any thread.
pub fn exhausted(bytes: usize) -> ! {
    static IS_ENDING: AtomicBool = AtomicBool::new(false);
    let mut stderr = std::io::stderr().lock();
    let is_ending = IS_ENDING.swap(true, Ordering::Relaxed);
    if is_ending || bytes < LAST_CRUMBS {
        stderr
            .write_all(
                b"error: out of memory\n  help: close other programs, or raise the process's memory limit\n",
            )
            .ok();
    } else {
        writeln!(stderr, "error: {}", memory::exhausted(bytes)).ok();
    }
    if !is_ending {
        abandon_files(|| exit());
    }
    exit()
}

/// Other threads are still at work, so the drivers' exit handlers must not run.
fn exit() -> ! {
    #[cfg(unix)]
    signal_hook::low_level::exit(1);
    #[cfg(not(unix))]
    std::process::exit(1);
}
