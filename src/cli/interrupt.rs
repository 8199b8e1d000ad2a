//! Ctrl-C, which must leave no unfinished file.

/// From now on, an interrupt removes unfinished files before it ends the process.
#[cfg(unix)]
pub fn clean_up_first() -> crate::Result<()> {
    use signal_hook::consts::{SIGINT, SIGTERM};

    let Ok(mut signals) = signal_hook::iterator::Signals::new([SIGINT, SIGTERM]) else { return Ok(()) };
    let wait = move || {
        for signal in &mut signals {
            // Dying of the signal, rather than exiting, stops a shell's loop too.
            crate::internals::abandon_files(|| {
                signal_hook::low_level::emulate_default_handler(signal).ok();
            });
        }
    };
    crate::base::threads::start(|thread| thread.spawn(wait)).map(drop)
}

#[cfg(windows)]
pub fn clean_up_first() -> crate::Result<()> {
    ctrlc::set_handler(|| crate::internals::abandon_files(|| std::process::exit(130))).ok();
    Ok(())
}
