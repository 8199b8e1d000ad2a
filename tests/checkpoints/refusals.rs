//! Each file that cannot be read gets a short message with its cause and a fix.

use std::fs;

use anywarp::ErrorKind;
use anywarp::internals::Checkpoint;

use crate::forge::*;
use crate::{load, sample};

#[test]
fn the_cause_is_named() {
    let one = |tensor| zipped(&dict(&[("w", tensor)]));
    let typed = |class, count| one(call("torch._utils._rebuild_tensor", &view_of(class, count, 0, &[], &[])));
    let plain_with = |name: &str, bytes: &[u8]| {
        let mut files = unzipped("plain.zip.pth");
        let folder = files[0].0.split_once('/').unwrap().0.to_owned();
        files.retain(|file| !file.0.ends_with(name));
        files.push((format!("{folder}/{name}"), bytes.into()));
        stored(&files, false)
    };
    let mut flipped = zipped(&weights(&["w"]));
    let at = flipped.windows(4).position(|bytes| bytes == 5_f32.to_le_bytes()).unwrap();
    flipped[at] ^= 1;
    let module = |children| [&b"ca\nB\n)\x81q\0"[..], &dict(&[("_modules", children)]), b"b"].concat();
    let shared_pairs = [&b"((NNtq\0("[..], &b"h\0".repeat(20_000), b"tq\x01"].concat();
    let amplified = [&shared_pairs[..], &b"ca\nB\nh\x01\x85R".repeat(20_000), b"t"].concat();
    let header = |dtype| format!(r#"{{"w":{{"dtype":"{dtype}","shape":[2],"data_offsets":[0,2]}}}}"#);
    let cases = [
        (Vec::new(), "is empty"),
        (b"<!DOCTYPE html><html>".into(), "HTML page"),
        (b"version https://git-lfs.github.com/spec/v1\n".into(), "Git LFS pointer"),
        (b"\x89PNG\r\n\x1a\n".into(), "PNG picture"),
        (b"\x1f\x8b\x08\0".into(), "gzip"),
        ([&[b'a'; 257][..], b"ustar"].concat(), "tar archive"),
        (b"\x08\x07\x12\x07pytorch".into(), "ONNX"),
        (b"\x0a\x03net\xa2\x06\x10".into(), "Caffe"),
        ([&b"\x80\x04"[..], &weights(&["w"]), b"."].concat(), "torch.save did not write"),
        (
            deflated(&vec![("models/raft-things.pth".into(), vec![0; 9])]),
            "such as \"models/raft-things.pth\"",
        ),
        (plain_with("constants.pkl", b""), "TorchScript"),
        (plain_with("byteorder", b"big"), "big-endian"),
        (plain_with("data/0", b"abcd"), "wrong length"),
        (flipped, "checksum"),
        (zipped(&view(0, &[6], &[1])), "no named tensors"),
        (zipped(&weights(&["w", "_orig_mod.w"])), "appears twice"),
        (one(view(1, &[6], &[1])), "reaches past"),
        (one(view(0, &[3], &[i64::MAX])), "reaches past"),
        (one(view(5, &[2], &[-1])), "invalid"),
        (one(view(0, &[1 << 20, 1 << 20], &[0, 0])), "too large"),
        (one(view(0, &[0, i64::MAX, 4], &[0, 0, 0])), "too large"),
        (typed("torch.FloatStorage", i64::MAX), "wrong length"),
        (typed("torch.ComplexFloatStorage", 3), "\"ComplexFloatStorage\" is not supported"),
        (one(call("torch._utils._rebuild_sparse_tensor", &[])), "\"sparse_tensor\" is not supported"),
        (zipped(b"\x8e\xff\xff\xff\xff\xff\xff\xff\x7f"), "truncated"),
        (zipped(&module(dict(&[("self", b"h\0".into())]))), "without end"),
        (zipped(&amplified), "too many"),
        (safetensors(&header("F8_E4M3"), &[0; 2]), "not supported"),
        (safetensors(&header("F32"), &[0; 2]), "damaged"),
        (safetensors(&header("U8"), &[0]), "truncated"),
    ];
    let mut failures = Vec::new();
    for (file, cause) in cases {
        let message = load(&file).map_or_else(|error| error.to_string(), |_| "loaded".into());
        if !message.contains(cause) || !message.contains("\n  help: ") || message.len() > 300 {
            failures.push(format!("{cause}: {message}"));
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn a_cut_anywhere_is_called_truncation() {
    for name in ["views.legacy.pth", "views.zip.pth", "expected.safetensors"] {
        let bytes = fs::read(sample(name)).unwrap();
        for length in (1..32).chain((32..bytes.len()).rev().step_by(bytes.len() / 200)) {
            let error = load(&bytes[..length]).unwrap_err();
            assert!(error.to_string().contains("truncated"), "{name} cut to {length}: {error}");
        }
    }
}

#[test]
fn a_wrong_path_or_key_is_named() {
    for (name, cause) in [("", "directory"), ("absent.pth", "no such file")] {
        let error = Checkpoint::open(&sample(name)).unwrap_err();
        assert!(error.kind() == ErrorKind::Io && error.to_string().contains(cause), "{error}");
    }
    let checkpoint = Checkpoint::open(&sample("plain.zip.pth")).unwrap();
    assert_eq!(checkpoint.shape("absent"), None);
    assert!(checkpoint.read("absent").unwrap_err().to_string().contains("no tensor \"absent\""));
}
