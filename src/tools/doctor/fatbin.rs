//! Reads which images of its kernels nvcc put into a library. Nothing is loaded, run or decompressed.
//!
//! A section holds one container for each source file. A container is a header and then images, each with a header
//! of its own. NVIDIA does not document this; the offsets are those of the files that `fatbinary` writes.

use object::{Object, ObjectSection};

use super::architecture::{Form, Image, Reach};
use crate::base::error::{Error, ErrorKind, Result};

/// A container's first bytes: a mark, version 1, and the length of its header.
const MAGIC: [u8; 8] = [0x50, 0xed, 0x55, 0xba, 1, 0, 16, 0];
/// What a linked file has, and then what only an object file has. Windows cuts names to 8 letters.
const SECTIONS: [&str; 2] = [".nv_fatb", "__nv_rel"];
const EXACT_FLAG: u64 = 1 << 20;
const FAMILY_FLAG: u64 = 1 << 21;

/// The images of each module in a library, an object file or a bare `.fatbin`.
pub(super) fn modules(file: &[u8]) -> Result<Vec<Vec<Image>>> {
    if file.starts_with(&MAGIC) {
        return containers(file);
    }
    if !file.starts_with(b"\x7fELF") && !file.starts_with(b"MZ") {
        return Err(Error::new(ErrorKind::Format, "this is not a compiled library for Linux or Windows")
            .with_help("name the extension's .so, .pyd or .dll file; unpack a wheel or an egg first"));
    }
    let library = object::File::parse(file).map_err(damaged)?;
    let named =
        |start| library.sections().find(|section| section.name().is_ok_and(|name| name.starts_with(start)));
    match SECTIONS.into_iter().find_map(named) {
        Some(section) => containers(section.data().map_err(damaged)?),
        None => Ok(Vec::new()),
    }
}

fn containers(mut rest: &[u8]) -> Result<Vec<Vec<Image>>> {
    let mut modules = Vec::new();
    // The linker pads between them.
    while let Some(start) = rest.windows(MAGIC.len()).position(|bytes| bytes == MAGIC) {
        let container = &rest[start..];
        let (mut body, after) = split(split(container, 16)?.1, number(container, 8, 8)?)?;
        let mut images = Vec::new();
        while !body.is_empty() {
            let (header, payload) = split(body, number(body, 4, 4)?)?;
            images.extend(image(header)?);
            body = split(payload, number(header, 8, 8)?)?.1;
        }
        modules.extend((!images.is_empty()).then_some(images));
        rest = after;
    }
    Ok(modules)
}

/// `None` for a kind that no card runs, such as code for link-time optimisation.
fn image(header: &[u8]) -> Result<Option<Image>> {
    let (minor, major) = (number(header, 24, 2)? as u32, number(header, 26, 2)? as u32);
    let (architecture, flags) = (number(header, 28, 4)? as u32, number(header, 40, 8)?);
    let form = match number(header, 0, 2)? {
        1 => Form::Ptx(major, minor),
        2 => Form::MachineCode,
        _ => return Ok(None),
    };
    let reach = match flags {
        _ if flags & EXACT_FLAG != 0 => Reach::Exact,
        _ if flags & FAMILY_FLAG != 0 => Reach::Family,
        _ => Reach::Ordinary,
    };
    Ok(Some(Image { form, architecture, reach }))
}

/// Little-endian, of `length` bytes.
fn number(bytes: &[u8], offset: u64, length: u64) -> Result<u64> {
    let field = split(split(bytes, offset)?.1, length)?.0;
    Ok(field.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)))
}

fn split(bytes: &[u8], at: u64) -> Result<(&[u8], &[u8])> {
    let halves = usize::try_from(at).ok().and_then(|at| bytes.split_at_checked(at));
    halves.ok_or_else(|| damaged("its CUDA code ends too soon"))
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Format, format!("the library is truncated or damaged: {cause}"))
        .with_help("build or install it again")
}
