//! Checkpoints with generated weights.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use anywarp::internals::{Random, networks, plausible_range};
use serde_json::{Map, json};
use tempfile::NamedTempFile;

/// Uniform values within `scale` of `offset`, from a stream that `seed` names.
#[derive(Clone)]
pub struct Entry {
    pub key: String,
    pub shape: Vec<usize>,
    pub seed: String,
    pub offset: f64,
    pub scale: f64,
}

/// A network's tensors.
pub fn entries(network: &str) -> Vec<Entry> {
    let (_, tensors) = networks().unwrap().into_iter().find(|(name, _)| name == network).unwrap();
    let entry = |(key, shape): (String, Vec<usize>)| {
        let (offset, scale) = plausible_range(&key, &shape);
        Entry { seed: key.clone(), key, shape, offset, scale }
    };
    tensors.into_iter().map(entry).collect()
}

/// The tensors of a fixture's manifest.
pub fn entries_of(manifest: &serde_json::Value) -> Vec<Entry> {
    let tensors = manifest["tensors"].as_array().unwrap();
    let entry = |tensor: &serde_json::Value| {
        let source = tensors.iter().find(|other| other["key"] == tensor["same_as"]).unwrap_or(tensor);
        let [offset, scale] = ["offset", "scale"].map(|name| source[name].as_f64().unwrap_or(0.0));
        let [key, seed] = [tensor, source].map(|entry| entry["key"].as_str().unwrap().to_owned());
        Entry { key, shape: serde_json::from_value(tensor["shape"].clone()).unwrap(), seed, offset, scale }
    };
    tensors.iter().map(entry).collect()
}

/// Writes a safetensors header, and gives the length that the whole file must have.
fn write_header(file: &mut impl Write, entries: &[Entry]) -> u64 {
    let (mut header, mut end) = (Map::new(), 0);
    for Entry { key, shape, .. } in entries {
        let start = end;
        end += 4 * shape.iter().product::<usize>();
        header.insert(key.clone(), json!({ "dtype": "F32", "shape": shape, "data_offsets": [start, end] }));
    }
    let header = serde_json::to_vec(&header).unwrap();
    file.write_all(&[&(header.len() as u64).to_le_bytes(), header.as_slice()].concat()).unwrap();
    (8 + header.len() + end) as u64
}

pub fn write(path: &Path, entries: &[Entry]) {
    let mut file = BufWriter::new(File::create(path).unwrap());
    write_header(&mut file, entries);
    for entry in entries {
        let mut random = Random::named(&entry.seed);
        for _ in 0..entry.shape.iter().product() {
            file.write_all(&((entry.offset + entry.scale * f64::from(random.signed())) as f32).to_le_bytes())
                .unwrap();
        }
    }
    file.flush().unwrap();
}

pub fn checkpoint(entries: &[Entry]) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    write(file.path(), entries);
    file
}

/// All zeros, which most file systems keep as a hole.
pub fn hollow_checkpoint(entries: &[Entry]) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    let length = write_header(&mut file, entries);
    file.as_file().set_len(length).unwrap();
    file
}
