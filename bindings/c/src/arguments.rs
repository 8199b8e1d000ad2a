//! C's arguments as Rust's. Each function needs [the contract](crate) to hold for its pointer.

use std::ffi::{CStr, c_char, c_void};
use std::path::Path;
use std::{ptr, slice};

use crate::status::{ANYWARP_UNSUPPORTED, Failure, Result, anywarp_status, call, invalid};

/// A `repr(C)` struct that starts with its `struct_size`, has no padding, and is valid with any bytes.
///
/// # Safety
///
/// All of that must be so.
pub(crate) unsafe trait Growing: Copy {
    /// Its size in the first version that had it.
    const FIRST: usize;
}

/// No struct will grow this large, so a size beyond it was never set.
const MAX_STRUCT: usize = 4096;

pub(crate) fn check<T>(name: &str, pointer: *const T, length: usize) -> Result<()> {
    if pointer.is_null() {
        return Err(invalid(format!("`{name}` is NULL")));
    }
    if !pointer.is_aligned() {
        return Err(invalid(format!("`{name}` is not aligned to {} bytes", align_of::<T>())));
    }
    match length.checked_mul(size_of::<T>()) {
        Some(bytes) if isize::try_from(bytes).is_ok() => Ok(()),
        _ => Err(invalid(format!("`{name}` cannot have a length of {length}"))),
    }
}

pub(crate) unsafe fn one<'a, T>(name: &str, pointer: *const T) -> Result<&'a T> {
    // SAFETY: the contract.
    Ok(&unsafe { many(name, pointer, 1) }?[0])
}

/// It may be null if it is empty.
pub(crate) unsafe fn many<'a, T>(name: &str, pointer: *const T, length: usize) -> Result<&'a [T]> {
    if length == 0 {
        return Ok(&[]);
    }
    check(name, pointer, length)?;
    // SAFETY: it is aligned and not null, and the contract says the rest.
    Ok(unsafe { slice::from_raw_parts(pointer, length) })
}

/// A copy of them.
pub(crate) unsafe fn bytes(name: &str, pointer: *const c_void, length: usize) -> Result<Vec<u8>> {
    check(name, pointer.cast::<u8>(), length)?;
    // SAFETY: the contract.
    Ok(anywarp::internals::memory::copy(unsafe { many(name, pointer.cast(), length) }?)?)
}

/// Copies `values` to memory that need not have been initialised.
pub(crate) unsafe fn fill<T: Copy>(name: &str, pointer: *mut T, length: usize, values: &[T]) -> Result<()> {
    room(name, pointer, length, values.len())?;
    // SAFETY: there is room, and `values` is ours.
    unsafe { ptr::copy_nonoverlapping(values.as_ptr(), pointer, values.len()) };
    Ok(())
}

pub(crate) fn room<T>(name: &str, pointer: *mut T, length: usize, needed: usize) -> Result<()> {
    if length != needed {
        return Err(invalid(format!("`{name}` must have a length of {needed}, but has {length}")));
    }
    check(name, pointer, length)
}

pub(crate) unsafe fn text<'a>(name: &str, pointer: *const c_char) -> Result<&'a str> {
    check(name, pointer, 1)?;
    // SAFETY: the contract.
    unsafe { CStr::from_ptr(pointer) }.to_str().map_err(|_| invalid(format!("`{name}` is not UTF-8")))
}

/// On Unix, a name is any bytes.
pub(crate) unsafe fn path<'a>(name: &str, pointer: *const c_char) -> Result<&'a Path> {
    #[cfg(unix)]
    if !pointer.is_null() {
        use std::os::unix::ffi::OsStrExt;
        // SAFETY: the contract.
        return Ok(Path::new(std::ffi::OsStr::from_bytes(unsafe { CStr::from_ptr(pointer) }.to_bytes())));
    }
    // SAFETY: the contract.
    unsafe { text(name, pointer) }.map(Path::new)
}

pub(crate) unsafe fn struct_size<T: Growing>(name: &str, pointer: *const T) -> Result<usize> {
    // SAFETY: every version of the struct starts with this.
    match *unsafe { one(name, pointer.cast::<usize>()) }? {
        size if (T::FIRST..=MAX_STRUCT).contains(&size) => Ok(size),
        size => Err(invalid(format!(
            "`{name}` has a struct_size of {size}\n  help: set that to the struct's sizeof"
        ))),
    }
}

/// Fields that the caller's version lacks are zero. Those that ours lacks must be.
pub(crate) unsafe fn options<T: Growing>(name: &str, pointer: *const T) -> Result<T> {
    // SAFETY: any bytes are valid.
    let mut options: T = unsafe { std::mem::zeroed() };
    if pointer.is_null() {
        return Ok(options);
    }
    // SAFETY: by the contract, it is as long as it says.
    let given = unsafe { many(name, pointer.cast::<u8>(), struct_size(name, pointer)?) }?;
    let (known, newer) = given.split_at(given.len().min(size_of::<T>()));
    if newer.iter().any(|&byte| byte != 0) {
        return Err(Failure(
            ANYWARP_UNSUPPORTED,
            format!("`{name}` sets a field that this version of anywarp lacks"),
        ));
    }
    // SAFETY: `known` is no longer than `options`, and any bytes are valid.
    unsafe { ptr::copy_nonoverlapping(known.as_ptr(), (&raw mut options).cast(), known.len()) };
    Ok(options)
}

/// What goes with one of the constants.
pub(crate) fn choice<T: Copy>(name: &str, number: i32, choices: &[(i32, T)]) -> Result<T> {
    let chosen = choices.iter().find(|(constant, _)| *constant == number).map(|&(_, choice)| choice);
    chosen.ok_or_else(|| invalid(format!("`{name}` is {number}, which is none of its constants")))
}

/// For a field that only keeps a struct free of padding.
pub(crate) fn reserved(value: i32) -> Result<()> {
    if value == 0 { Ok(()) } else { Err(invalid(format!("`reserved` must be 0, but is {value}"))) }
}

/// The body of a function that gives a handle.
pub(crate) unsafe fn give<T>(
    name: &str,
    handle: *mut *mut T,
    make: impl FnOnce() -> Result<T>,
) -> anywarp_status {
    call(|| {
        // SAFETY: the contract.
        let set = |value: *mut T| unsafe { fill(name, handle, 1, &[value]) };
        set(ptr::null_mut())?;
        set(Box::into_raw(Box::new(make()?)))
    })
}

pub(crate) unsafe fn free<T>(handle: *mut T) {
    if !handle.is_null() {
        call(|| {
            // SAFETY: by the contract, `give` made it.
            drop(unsafe { Box::from_raw(handle) });
            Ok(())
        });
    }
}
