//! PyTorch's format before version 1.6: five pickles, then each storage as a count and its elements.

use std::collections::HashMap;
use std::io::{BufReader, Seek};

use super::Contents;
use super::data::Data;
use super::extent::{Extent, failed};
use super::object::Budget;
use super::pickle::{self, bad};
use super::torch::{self, Storage};
use crate::base::error::Result;

/// The integer that the first pickle holds.
pub(super) const MAGIC: &[u8] = b"\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
const VERSION: usize = 1001;

pub(super) fn tensors(file: &Data, length: u64) -> Result<Contents> {
    let mut input = BufReader::new(file.at(0));
    pickle::read(&mut input)?;
    if pickle::read(&mut input).map(|version| version.size(version.root))? != Some(VERSION) {
        return Err(bad("its format version is unknown"));
    }
    // The third describes the machine that wrote the file. Storages are little-endian whatever it says.
    pickle::read(&mut input)?;
    let objects = pickle::read(&mut input)?;
    let order = pickle::read(&mut input)?;
    let mut position = input.stream_position().map_err(failed)?;

    // Only the references give the size of an element, so those outside the weights matter too.
    let mut storages = HashMap::new();
    let mut budget = Budget::new();
    for storage in (0..objects.all.len()).filter_map(|id| Storage::of(&objects, id)) {
        budget.spend(size_of::<Storage>() + storage.key.len())?;
        storages.entry(storage.key).or_insert(storage);
    }
    let mut extents = HashMap::new();
    for &key in order.sequence(order.root).ok_or_else(|| bad("it has no list of storages"))? {
        let storage = order.text(key).and_then(|key| storages.remove(key));
        let storage = storage.ok_or_else(|| bad("it lists a storage that nothing uses"))?;
        let extent = Extent::plain(position + 8, storage.bytes()?).inside(length)?;
        if Extent::plain(position, 8).read::<u8>(file, 0..8)? != storage.count().to_le_bytes() {
            return Err(bad("a storage has the wrong length"));
        }
        position = extent.start + extent.length;
        extents.insert(storage.key, extent);
    }
    torch::tensors(&objects, |key| extents.get(key).copied())
}
