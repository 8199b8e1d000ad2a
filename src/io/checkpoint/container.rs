//! What a file's first bytes say it is, and what to do when that is not a checkpoint.

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;

use super::data::Data;
use super::{SAVE_STATE_DICT, legacy};
use crate::base::error::{Error, ErrorKind, Result};
use crate::io::source::{self, Content, malformed, truncated};

/// One tar header.
const HEAD_BYTES: u64 = 512;
const WANTED: &str = "give a PyTorch checkpoint (.pth, .pt, .pth.tar) or a .safetensors file";
pub(super) const UNPACK: &str = "unpack it, and give the checkpoint inside";

pub(super) enum Container {
    Legacy,
    Zip,
    Safetensors,
}

/// The file and its format. Every error names the file.
pub(super) fn open(path: &Path) -> Result<(Data, Container)> {
    let named = |error: Error| error.within(path.display());
    // Checked before opening, which would block on a pipe that nothing writes to.
    if path.metadata().is_ok_and(|about| !about.is_file() && !about.is_dir()) {
        let error = Error::new(ErrorKind::Io, "this is a pipe or a device, not a file");
        return Err(named(error.with_help("save the checkpoint to a file, and give its path")));
    }
    let Ok((file, head)) = peek(path) else { return Err(diagnose(path)) };
    let container = recognise(&head).ok_or_else(|| diagnose(path))?.map_err(named)?;
    Ok((Data::File(file), container))
}

/// The same for a file's bytes. Errors name nothing.
pub(super) fn of_bytes(bytes: Vec<u8>) -> Result<(Data, Container)> {
    let head = &bytes[..bytes.len().min(HEAD_BYTES as usize)];
    source::refuse_failed_download(head)?;
    let container =
        recognise(head).ok_or_else(|| malformed("this is not a checkpoint").with_help(WANTED))??;
    Ok((Data::Memory(bytes), container))
}

fn peek(path: &Path) -> io::Result<(File, Vec<u8>)> {
    let mut file = File::open(path)?;
    let mut head = Vec::new();
    file.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
    file.rewind()?;
    Ok((file, head))
}

/// `None` for what has nothing to do with networks.
fn recognise(head: &[u8]) -> Option<Result<Container>> {
    let refuse = |what: &str, help| Err(malformed(format!("this is {what}")).with_help(help));
    // A plain pickle of tensors has the signature too, but further in.
    let holds = |text: &[u8]| head.windows(text.len()).take(24).any(|window| window == text);
    let is_tar = head.get(257..262) == Some(b"ustar");
    Some(match head {
        // First, because the header's length can look like any short signature.
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => Ok(Container::Safetensors),
        [b'P', b'K', 3, 4, ..] => Ok(Container::Zip),
        [0x80, 2..=5, ..] if holds(legacy::MAGIC) => Ok(Container::Legacy),
        [0x80, 2..=5, ..] if head.len() < 24 => Err(truncated("it ends before its header does")),
        [0x80, 2..=5, ..] => refuse("a Python pickle that torch.save did not write", SAVE_STATE_DICT),
        _ if is_tar && (head.starts_with(b"sys_info\0") || head.starts_with(b"././@PaxHeader")) => refuse(
            "a tar archive, or a checkpoint in the tar format of PyTorch 0.1",
            "unpack it; if it holds `sys_info` and `storages`, load and save it with a newer PyTorch",
        ),
        _ if is_tar => refuse("a tar archive", UNPACK),
        [0x1f, 0x8b, ..] => refuse("a gzip archive", UNPACK),
        [b'B', b'Z', b'h', ..]
        | [0xfd, b'7', b'z', b'X', b'Z', ..]
        | [0x28, 0xb5, 0x2f, 0xfd, ..]
        | [b'7', b'z', 0xbc, 0xaf, ..]
        | [b'R', b'a', b'r', b'!', ..] => refuse("a compressed archive", UNPACK),
        [0x89, b'H', b'D', b'F', ..] => refuse("an HDF5 file (Caffe or Keras weights)", WANTED),
        // Protocol buffers have no signature. ONNX starts with its version, and Caffe with a name or a layer.
        [0x08, 1..=32, 0x12 | 0x1a | 0x22 | 0x28 | 0x32 | 0x3a, ..] => refuse("an ONNX model", WANTED),
        [0x0a, ..] | [0xa2, 0x06, ..] if is_caffe(head) => refuse("a Caffe model", WANTED),
        _ => return None,
    })
}

/// Whether a list of layers, in either of Caffe's schemas, follows the optional name.
fn is_caffe(head: &[u8]) -> bool {
    let layers = match head {
        [0x0a, length, rest @ ..] => rest.get(usize::from(*length)..).unwrap_or_default(),
        _ => head,
    };
    matches!(layers, [0xa2, 0x06, ..] | [0x12 | 0x1a, ..])
}

/// Missing files, directories, failed downloads and pictures get the messages that every input gets.
fn diagnose(path: &Path) -> Error {
    let refuse = |content: Content| {
        Err(malformed(format!("this is not a checkpoint: it is {}", content.description())).with_help(WANTED))
    };
    let Err(error) = source::parse::<Infallible>(path, refuse);
    error
}
