//! Seeded networks give the flow of their publishers' code. `tests/published_models.py` runs that, and writes the samples.

use anywarp::FlowOptions;

use crate::conventions::flow;
use crate::support::in_repository;
use crate::support::weights::{Entry, checkpoint, entries};

/// The script's weights, with which the frames still matter after the last layer.
fn seeded(network: &str, gain: f64) -> Vec<Entry> {
    let seed = |entry: Entry| {
        let spread = |terms: usize| (0.0, gain * (3.0 / terms as f64).sqrt());
        let (offset, scale) = match entry.shape[..] {
            [inputs, 2, 4, 4] => spread(16 * inputs),
            [_] if entry.key.ends_with("gamma") => (1.0, 0.3),
            [_] => (entry.offset, entry.scale),
            _ => spread(entry.shape[1..].iter().product()),
        };
        Entry { offset, scale, ..entry }
    };
    entries(network).into_iter().map(seed).collect()
}

#[test]
fn seeded_networks_give_their_publishers_flow() {
    let (rows, mut failures) = (crate::json(in_repository("tests/checkpoints/published.json")), Vec::new());
    assert_eq!(rows.len(), 6);
    for (network, row) in rows {
        let file = checkpoint(&seeded(&network, row["gain"].as_f64().unwrap()));
        let flow = flow(&file, [149, 123], &FlowOptions::new()).unwrap();
        let found: Vec<f32> = (0..9).flat_map(|at| flow.get(at % 3 * 74, at / 3 * 61).unwrap()).collect();
        let expected: [f32; 18] = serde_json::from_value(row["flow"].clone()).unwrap();
        if !found.iter().zip(expected).all(|(found, expected)| (found - expected).abs() < 2e-3) {
            failures.push(format!("{network}: {found:?}"));
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn a_tensor_may_have_its_other_name() {
    let once = FlowOptions::new().iterations(1);
    for (network, [usual, other], options) in [
        ("SEA-RAFT S", ["downsample.1", "bn3"], &once),
        ("RAFT large", ["downsample.1", "norm3"], &once),
        ("PWC-Net (sniklaus)", ["net", "module"], &FlowOptions::new()),
    ] {
        let own = seeded(network, 1.0);
        let rename = |entry: &Entry| Entry { key: entry.key.replace(usual, other), ..entry.clone() };
        let renamed: Vec<_> = own.iter().map(rename).collect();
        let [own, renamed] =
            [own, renamed].map(|entries| flow(&checkpoint(&entries), [20, 12], options).unwrap().into_vec());
        assert_eq!(own, renamed, "{network}");
    }
}
