//! The checkpoint reader, on files that PyTorch wrote and on files built here.

mod conventions;
mod forge;
mod fuzz;
mod layouts;
mod networks;
mod published;
mod refusals;
#[path = "../support/mod.rs"]
mod support;

use std::fs;
use std::path::PathBuf;

use anywarp::internals::Checkpoint;
use safetensors::{Dtype, SafeTensors};
use serde_json::{Map, Value};
use support::{in_repository, test_data};

/// Keys, shapes and bit patterns, sorted by key.
type Content = Vec<(String, Vec<usize>, Vec<u32>)>;

fn sample(name: &str) -> PathBuf {
    in_repository("tests/checkpoints/samples").join(name)
}

fn json(path: PathBuf) -> Map<String, Value> {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

fn content(checkpoint: &Checkpoint) -> anywarp::Result<Content> {
    let read = |(key, shape): (&str, &[usize])| {
        let values = checkpoint.read(key)?;
        assert_eq!(values.len(), shape.iter().product::<usize>());
        Ok((key.to_owned(), shape.to_vec(), values.into_iter().map(f32::to_bits).collect()))
    };
    checkpoint.tensors().map(read).collect()
}

/// Opens `bytes` as a file, and reads every tensor. Checks that an error names the file.
fn load(bytes: &[u8]) -> anywarp::Result<Content> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    let loaded = Checkpoint::open(file.path()).and_then(|checkpoint| content(&checkpoint));
    loaded
        .inspect_err(|error| assert!(error.to_string().starts_with(file.path().to_str().unwrap()), "{error}"))
}

fn expected(prefix: &str) -> Content {
    let bytes = fs::read(sample("expected.safetensors")).unwrap();
    let mut content = Content::new();
    for (key, tensor) in SafeTensors::deserialize(&bytes).unwrap().iter() {
        let Some(key) = key.strip_prefix(prefix) else { continue };
        let bits = match tensor.dtype() {
            Dtype::F32 => tensor.data().as_chunks().0.iter().map(|&bits| u32::from_le_bytes(bits)).collect(),
            _ => tensor
                .data()
                .as_chunks()
                .0
                .iter()
                .map(|&n| (i64::from_le_bytes(n) as f32).to_bits())
                .collect(),
        };
        content.push((key.to_owned(), tensor.shape().to_vec(), bits));
    }
    content.sort();
    content
}

#[test]
fn samples_have_the_values_that_pytorch_reads() {
    let index = json(sample("index.json"));
    let cases = index.iter().map(|(name, case)| (name.as_str(), case["expected_prefix"].as_str().unwrap()));
    let mut failures = Vec::new();
    for (name, prefix) in cases.chain([("expected.safetensors", "")]) {
        match Checkpoint::open(&sample(name)).and_then(|checkpoint| content(&checkpoint)) {
            Ok(found) if found == expected(prefix) => {}
            Ok(_) => failures.push(format!("{name}: wrong content")),
            Err(error) => failures.push(error.to_string()),
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn threads_read_at_once() {
    let checkpoint = Checkpoint::open(&sample("plain.zip.pth")).unwrap();
    let expected = expected("plain/");
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..100).for_each(|_| assert_eq!(content(&checkpoint).unwrap(), expected)));
        }
    });
}

#[test]
#[ignore = "needs ANYWARP_TEST_DATA"]
fn published_weights_are_read() {
    let open = |name| content(&Checkpoint::open(&test_data("data/weights").join(name)).unwrap()).unwrap();
    for name in ["raft-small.pth", "ebme-bi-flownet.pkl", "aliked-t16.pth"] {
        for (key, _, bits) in open(name) {
            assert!(!key.starts_with("module."), "{name}: {key}");
            assert!(bits.into_iter().map(f32::from_bits).all(f32::is_finite), "{name}: {key}");
        }
    }
    // The authors' parameter count.
    assert_eq!(open("raft-small.pth").iter().map(|(_, _, bits)| bits.len()).sum::<usize>(), 990_162);

    let expected = json(test_data("fixtures/checkpoints/pwc-fusion-py2.expected.json"));
    let found = open("pwc-fusion-py2.pth.tar");
    assert_eq!(found.len(), expected.len());
    for (key, shape, bits) in found {
        assert_eq!(expected[&key]["shape"], Value::from(shape), "{key}");
        assert_eq!(expected[&key]["bits_sum_u64"], bits.into_iter().map(u64::from).sum::<u64>(), "{key}");
    }
}
