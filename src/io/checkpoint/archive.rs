//! PyTorch's zip format: a folder with `data.pkl`, and a file in `data/` for each storage.

use std::collections::BTreeMap;
use std::io::BufReader;

use zip::{CompressionMethod, ZipArchive};

use super::container::UNPACK;
use super::data::Data;
use super::extent::Extent;
use super::object::too_complex;
use super::{Contents, SAVE_STATE_DICT, pickle, shortened, torch};
use crate::base::error::{Error, Result};
use crate::io::source::{damaged, malformed, truncated};

/// The pickle holds no tensor data. NumPy arrays saved beside the weights are what make one large.
const MAX_PICKLE_BYTES: u64 = 256 << 20;
/// The record that ends an archive, with the longest comment.
const END_BYTES: u64 = 22 + 0xffff;
const PICKLE: &str = "data.pkl";

/// Each file's name and bytes, or `None` if they are encrypted or compressed in some other way.
type Entries = BTreeMap<String, Option<Extent>>;

pub(super) fn tensors(file: &Data, length: u64) -> Result<Contents> {
    let entries = entries(file, length)?;
    let folder = folder(&entries)?;
    let entry = |name: &str| entries.get(&format!("{folder}{name}")).copied().flatten();
    if entry("constants.pkl").is_some() {
        return Err(malformed("this is a TorchScript archive, not a checkpoint")
            .with_help("save its weights with `torch.save(torch.jit.load(path).state_dict(), new_path)`"));
    }
    if entries.values().any(Option::is_none) {
        return Err(malformed("the archive is encrypted, or compressed with something other than deflate")
            .with_help("use the file as torch.save wrote it"));
    }
    if let Some(order) = entry("byteorder")
        && order.read::<u8>(file, 0..order.length.min(8))? == b"big"
    {
        return Err(malformed("big-endian checkpoints are not supported")
            .with_help("load and save it with PyTorch on a little-endian machine"));
    }
    let pickle = entry(PICKLE).filter(|pickle| pickle.length <= MAX_PICKLE_BYTES).ok_or_else(too_complex)?;
    let objects = pickle::read(&pickle.read::<u8>(file, 0..pickle.length)?[..])?;
    torch::tensors(&objects, |key| entry(&format!("data/{key}")))
}

fn entries(file: &Data, length: u64) -> Result<Entries> {
    // Without this, the zip reader searches all of a truncated file, and may find an archive stored in it.
    let tail: Vec<u8> = Extent::plain(0, length).read(file, length.saturating_sub(END_BYTES)..length)?;
    if !tail.windows(4).rev().any(|window| window == b"PK\x05\x06") {
        return Err(truncated("the zip directory at its end is missing"));
    }
    let broken = |error| damaged("zip", error);
    let mut archive = ZipArchive::new(BufReader::new(file.at(0))).map_err(broken)?;
    let mut entries = Entries::new();
    for index in 0..archive.len() {
        let entry = archive.by_index_raw(index).map_err(broken)?;
        let deflated = entry.compression() == CompressionMethod::DEFLATE;
        let readable = !entry.encrypted() && (deflated || entry.compression() == CompressionMethod::STORE);
        let extent = entry.data_start().filter(|_| readable).map(|start| Extent {
            start,
            length: entry.size(),
            deflated: deflated.then_some(entry.compressed_size()),
            // PyTorch writes zero when it is told to skip checksums.
            crc: Some(entry.crc32()).filter(|&crc| crc != 0),
        });
        let name = String::from_utf8_lossy(entry.name_raw()).replace('\\', "/");
        entries.insert(name, extent.map(|extent| extent.inside(length)).transpose()?);
    }
    Ok(entries)
}

/// The folder that holds the pickle, with its final slash. It is named after the file as first saved.
fn folder(entries: &Entries) -> Result<&str> {
    let folders = entries.keys().filter_map(|name| name.strip_suffix(PICKLE));
    let mut folders = folders.filter(|folder| folder.is_empty() || folder.ends_with('/'));
    match (folders.next(), folders.next()) {
        (Some(folder), None) => Ok(folder),
        (Some(_), _) => Err(malformed("the archive holds several checkpoints").with_help(SAVE_STATE_DICT)),
        (None, _) => Err(other_archive(entries)),
    }
}

fn other_archive(entries: &Entries) -> Error {
    let is_weights = |name: &&String| {
        let endings = [".pth", ".pt", ".pth.tar", ".ckpt", ".pkl", ".safetensors"];
        !name.starts_with("__MACOSX/") && endings.iter().any(|ending| name.ends_with(ending))
    };
    let help = match entries.keys().find(is_weights) {
        Some(name) => format!("{UNPACK}, such as {:?}", shortened(name)),
        None if entries.keys().any(|name| name.ends_with(".npy")) => SAVE_STATE_DICT.to_owned(),
        None => UNPACK.to_owned(),
    };
    malformed("this is a zip archive of other files, not a checkpoint").with_help(help)
}
