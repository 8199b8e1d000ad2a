//! Pickles and archives that current PyTorch would not write.

use std::fs::File;
use std::io::{Cursor, Read, Write};

use flate2::Compression;
use flate2::write::DeflateEncoder;
use zip::write::SimpleFileOptions;
use zip::{ZipArchive, ZipWriter};

pub type Files = Vec<(String, Vec<u8>)>;

pub fn text(text: &str) -> Vec<u8> {
    [&[b'U', text.len() as u8], text.as_bytes()].concat()
}

pub fn int(value: i64) -> Vec<u8> {
    [&b"\x8a\x08"[..], &value.to_le_bytes()].concat()
}

pub fn float(value: f64) -> Vec<u8> {
    [&b"G"[..], &value.to_be_bytes()].concat()
}

pub fn tuple(items: &[Vec<u8>]) -> Vec<u8> {
    [b"(", &items.concat()[..], b"t"].concat()
}

pub fn dict(entries: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let entries: Vec<_> = entries.iter().flat_map(|(key, value)| [text(key), value.clone()]).collect();
    [b"}(", &entries.concat()[..], b"u"].concat()
}

pub fn global(name: &str) -> Vec<u8> {
    let (module, name) = name.rsplit_once('.').unwrap();
    format!("c{module}\n{name}\n").into_bytes()
}

pub fn call(name: &str, arguments: &[Vec<u8>]) -> Vec<u8> {
    [global(name), tuple(arguments), b"R".into()].concat()
}

/// The arguments that describe a view of the one storage, which has 24 bytes.
pub fn view_of(class: &str, count: i64, offset: i64, shape: &[i64], strides: &[i64]) -> [Vec<u8>; 4] {
    let ints = |values: &[i64]| tuple(&values.iter().copied().map(int).collect::<Vec<_>>());
    let storage = tuple(&[text("storage"), global(class), text("0"), text("cuda:1"), int(count)]);
    [[storage, b"Q".into()].concat(), int(offset), ints(shape), ints(strides)]
}

/// A view of the floats 0 to 5.
pub fn view(offset: i64, shape: &[i64], strides: &[i64]) -> Vec<u8> {
    call("torch._utils._rebuild_tensor", &view_of("torch.cuda.FloatStorage", 6, offset, shape, strides))
}

/// A dictionary with a tensor under each key.
pub fn weights(keys: &[&str]) -> Vec<u8> {
    dict(&keys.iter().map(|&key| (key, view(0, &[6], &[1]))).collect::<Vec<_>>())
}

fn pickle(value: &[u8]) -> Vec<u8> {
    [b"\x80\x02", value, b"."].concat()
}

fn floats() -> Vec<u8> {
    (0..6_u8).flat_map(|value| f32::from(value).to_le_bytes()).collect()
}

pub fn legacy(root: &[u8]) -> Vec<u8> {
    [legacy_head(root, 6), floats()].concat()
}

/// All that precedes the elements of the one storage.
pub fn legacy_head(root: &[u8], count: u64) -> Vec<u8> {
    let magic = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
    let pickles = [magic, &int(1001)[..], b"}", root, &tuple(&[text("0")])].map(pickle);
    [pickles.concat(), count.to_le_bytes().into()].concat()
}

pub fn zipped(root: &[u8]) -> Vec<u8> {
    stored(&vec![("a/data.pkl".into(), pickle(root)), ("a/data/0".into(), floats())], false)
}

pub fn safetensors(header: &str, data: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}

pub fn unzipped(name: &str) -> Files {
    let mut archive = ZipArchive::new(File::open(crate::sample(name)).unwrap()).unwrap();
    let count = archive.len();
    let read = |index| {
        let mut entry = archive.by_index(index).unwrap();
        let mut bytes = Vec::new();
        entry.read_to_end(&mut bytes).unwrap();
        (entry.name().unwrap().into_owned(), bytes)
    };
    (0..count).map(read).collect()
}

pub fn stored(files: &Files, zip64: bool) -> Vec<u8> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in files {
        archive.start_file(name, SimpleFileOptions::default().large_file(zip64)).unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

/// Written out here because the zip crate is built without compression.
pub fn deflated(files: &Files) -> Vec<u8> {
    let (mut body, mut directory) = (Vec::new(), Vec::new());
    let word = |value: usize| (value as u32).to_le_bytes();
    for (name, bytes) in files {
        let mut encoder = DeflateEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(bytes).unwrap();
        let packed = encoder.finish().unwrap();
        let sizes = [crc32fast::hash(bytes) as usize, packed.len(), bytes.len(), name.len()].map(word);
        let shared = [b"\x14\0\0\0\x08\0\0\0\x21\0", sizes.as_flattened()].concat();
        directory.extend(
            [b"PK\x01\x02\x14\0", &shared[..], &[0; 10], &word(body.len()), name.as_bytes()].concat(),
        );
        body.extend([b"PK\x03\x04", &shared[..], name.as_bytes(), &packed].concat());
    }
    let end = [0, files.len() * 0x1_0001, directory.len(), body.len()].map(word);
    [&body[..], &directory, b"PK\x05\x06", end.as_flattened(), &[0; 2]].concat()
}
