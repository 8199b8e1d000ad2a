//! Finding a network among other tensors, and keeping to the weights that were opened.

use std::fs::{self, File};

use anywarp::internals::fingerprint;
use anywarp::{Device, FlowEstimator, FlowModel, FlowOptions, Frame};
use tempfile::NamedTempFile;

use crate::forge::*;
use crate::support::weights::{Entry, checkpoint, entries, hollow_checkpoint};

fn under(prefix: &str, network: &str) -> Vec<Entry> {
    entries(network)
        .into_iter()
        .map(|entry| Entry { key: format!("{prefix}{}", entry.key), ..entry })
        .collect()
}

fn other(key: &str, shape: &[usize]) -> Vec<Entry> {
    vec![Entry { key: key.into(), shape: shape.into(), seed: key.into(), offset: 0.0, scale: 0.0 }]
}

/// The model's name, or the error.
fn opened(file: &NamedTempFile) -> String {
    FlowModel::open(file.path()).map_or_else(|error| error.to_string(), |model| format!("={}.", model.name()))
}

#[test]
fn a_network_is_found_under_any_prefix_and_is_never_part_of_another() {
    let (small, layer) = (|prefix| under(prefix, "RAFT small"), [8, 3, 3, 3]);
    let without = |network, part: &str| {
        entries(network).into_iter().filter(|entry| !entry.key.starts_with(part)).collect()
    };
    let rows: [([Vec<Entry>; 2], &str); 13] = [
        ([small("model."), other("mean", &[3])], "=RAFT small."),
        ([small("module."), other("head.weight", &layer)], "=RAFT small."),
        ([small("a.b.c.d.e.f.g.h.i.module."), other("a.b.weight", &layer)], "=RAFT small."),
        ([small("flow/"), other("depth/conv1.weight", &layer)], "=RAFT small."),
        ([small(""), other("std", &[1, 3, 1, 1])], "=RAFT small."),
        ([small(""), other("loss_fn.vgg.0.weight", &layer)], "=RAFT small."),
        ([under("net.", "FlowNet2CS"), other("step", &[])], "=FlowNet2CS."),
        (
            [small("net."), other("net.corr_block.raw_P", &[128, 128])],
            "RAFT small, has no `net.corr_block.raw_P`",
        ),
        // Both are all zeros.
        ([small("teacher."), small("student.")], "=RAFT small."),
        ([small(""), under("old.", "PWC-Net")], "several networks: PWC-Net under `old.`; RAFT small"),
        (
            [without("FlowNet2", "flownetfusion.deconv"), vec![]],
            "is missing; the nearest known model is FlowNet2,",
        ),
        ([without("FlowNet2", "flownetfusion."), vec![]], "is missing; the nearest known model is FlowNet2,"),
        (
            [entries("FlowNet2CS"), other("flownets_9.conv1.0.weight", &layer)],
            "FlowNet2CS, has no `flownets_9",
        ),
    ];
    let found =
        rows.into_iter().map(|(parts, expected)| (opened(&hollow_checkpoint(&parts.concat())), expected));
    let failures: Vec<_> = found.filter(|(found, expected)| !found.contains(expected)).collect();
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn a_network_is_found_among_dictionaries() {
    // Each tensor repeats the element at `offset`.
    let tensors = |prefix, offset| {
        let tensor = move |entry: Entry| {
            let shape: Vec<_> = entry.shape.iter().map(|&side| side as i64).collect();
            (entry.key, view(offset, &shape, &vec![0; shape.len()]))
        };
        under(prefix, "RAFT small").into_iter().map(tensor).collect::<Vec<_>>()
    };
    let set = |all: &[(String, Vec<u8>)]| {
        dict(&all.iter().map(|(key, value)| (key.as_str(), value.clone())).collect::<Vec<_>>())
    };
    let (right, wrong) = (set(&tensors("net.", 0)), set(&tensors("net.", 1)));
    let keys: Vec<String> = (0..200).map(|index| format!("layer{index}")).collect();
    let larger = weights(&keys.iter().map(String::as_str).collect::<Vec<_>>());
    let sparse = vec![("graph".to_owned(), call("torch._utils._rebuild_sparse_tensor", &[]))];
    let within = |key, value: &[u8]| dict(&[(key, value.to_vec())]);
    let file = |root: &[u8]| {
        let file = NamedTempFile::new().unwrap();
        fs::write(&file, zipped(root)).unwrap();
        file
    };
    let chosen = |root: &[u8]| fingerprint(&FlowModel::open(file(root).path()).unwrap());
    let expected = chosen(&right);
    assert_ne!(chosen(&wrong), expected);
    let rows = [
        dict(&[("model", larger), ("flow", right.clone())]),
        dict(&[("ema", wrong.clone()), ("model", right.clone())]),
        dict(&[("callbacks", within("EMA", &within("state_dict", &wrong))), ("state_dict", right.clone())]),
        dict(&[("best", within("model", &wrong)), ("model", right.clone())]),
        dict(&[("model", right.clone()), ("state_dict", wrong.clone())]),
        dict(&[("raft", right), ("raft_ema", wrong)]),
        set(&[tensors("net.", 0), sparse].concat()),
    ];
    for (row, root) in rows.iter().enumerate() {
        assert_eq!(chosen(root), expected, "row {row}");
    }

    let both = set(&[tensors("teacher.", 0), tensors("student.", 1)].concat());
    let error = opened(&file(&within("runs", &tuple(&[int(0), within("model", &both)]))));
    assert!(error.contains("`student.` in `runs[1]/model`; RAFT small under `teacher.`"), "{error}");
}

#[test]
fn a_model_keeps_the_weights_that_were_opened_or_fails() {
    let others: Vec<_> =
        entries("RAFT small").into_iter().map(|entry| Entry { seed: entry.key.repeat(2), ..entry }).collect();
    let [old, new] =
        [entries("RAFT small"), others].map(|entries| fs::read(checkpoint(&entries).path()).unwrap());
    let (folder, frame) = (tempfile::tempdir().unwrap(), Frame::from_rgb8(8, 8, &[99; 192]).unwrap());
    let (path, spare) = (folder.path().join("weights"), folder.path().join("spare"));
    let open = || fs::write(&path, &old).map(|()| FlowModel::open(&path).unwrap()).unwrap();
    let run = |model: &FlowModel| {
        let estimator = FlowEstimator::new(&Device::cpu()?, model, 8, 8, &FlowOptions::new().iterations(1))?;
        anywarp::Result::Ok(estimator.estimate(&frame, &frame)?.into_vec())
    };
    let expected = run(&open()).unwrap();

    let model = open();
    fs::write(&spare, &new).and_then(|()| fs::rename(&spare, &path)).unwrap();
    assert_eq!(run(&model).unwrap(), expected, "replaced");
    assert_ne!(fingerprint(&model), fingerprint(&FlowModel::open(&path).unwrap()));
    assert_eq!(fingerprint(&model), fingerprint(&open()));

    for (why, bytes) in [("rewritten", &new[..]), ("truncated", &old[..old.len() / 2])] {
        let (model, time) = (open(), fs::metadata(&path).unwrap().modified().unwrap());
        fs::write(&path, bytes).unwrap();
        File::options().write(true).open(&path).unwrap().set_modified(time).unwrap();
        let error = run(&model).unwrap_err().to_string();
        assert!(error.contains("has changed since it was opened"), "{why}: {error}");
    }
}
