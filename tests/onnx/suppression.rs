//! mmcv's and mmdeploy's NMS nodes, on boxes whose overlaps are easily worked out. ONNX's node tests cover its own.

use std::collections::HashMap;
use std::f32::consts::{FRAC_PI_2, FRAC_PI_4};

use anywarp::{Array, Device};

use crate::forge::*;
use crate::{array, error_of, open};

/// The first two overlap by 80 / 120, or by 99 / 143 with an offset of 1. The first and the last do by 50 / 150.
const BOXES: [f32; 16] = [0., 0., 10., 10., 2., 0., 12., 10., 50., 50., 60., 60., 0., 5., 10., 15.];
const SCORES: [f32; 4] = [0.8, 0.9, 0.3, 0.6];

fn run(line: &str, boxes: Array<'_>, scores: Array<'_>) -> HashMap<String, Array<'static>> {
    let declared = |name, array: &Array<'_>| input(name, FLOAT, &"n ".repeat(array.shape().len()));
    let parts = [
        declared("boxes", &boxes),
        declared("scores", &scores),
        floats("half", &[1], &[0.5]),
        graph(&[line], line.split_once(" = ").unwrap().0),
    ];
    open(&Device::cpu().unwrap(), &model(&parts))
        .unwrap()
        .run(&[("boxes", boxes), ("scores", scores)])
        .unwrap()
}

fn listed(line: &str, count: usize) -> HashMap<String, Array<'static>> {
    run(line, array(&[count, 4], &BOXES[..4 * count]), array(&[count], &SCORES[..count]))
}

#[test]
fn mmcv_keeps_the_best_of_overlapping_boxes() {
    for (attributes, count, want) in [
        ("iou_threshold=0.5 offset=0", 4, &[1, 3, 2][..]),
        ("iou_threshold=0.2 offset=0", 4, &[1, 2]),
        ("iou_threshold=0.68 offset=0", 4, &[1, 0, 3, 2]),
        ("iou_threshold=0.68 offset=1", 4, &[1, 3, 2]),
        ("iou_threshold=0.5 offset=0", 0, &[]),
    ] {
        let got = listed(&format!("y = mmcv::NonMaxSuppression boxes scores {attributes}"), count);
        assert_eq!(got["y"].as_i64().unwrap(), want, "{attributes}");
    }
}

#[test]
fn mmcvs_soft_nms_lowers_scores() {
    let gaussian = 0.8 * (-(2.0_f32 / 3.0).powi(2) / 0.5).exp();
    for (method, order, scores) in [
        (0, &[1, 2][..], &[0.9, 0.3][..]),
        (1, &[1, 2, 0], &[0.9, 0.3, 0.8 / 3.0]),
        (2, &[1, 0, 2], &[0.9, gaussian, 0.3]),
    ] {
        let attributes = format!("iou_threshold=0.5 sigma=0.5 min_score=0.05 offset=0 method={method}");
        let got = listed(&format!("found y = mmcv::SoftNonMaxSuppression boxes scores {attributes}"), 3);
        assert_eq!(got["y"].as_i64().unwrap(), order);
        let row = |(&at, &score): (&i64, _)| [&BOXES[4 * at as usize..][..4], &[score]].concat();
        let want: Vec<f32> = order.iter().zip(scores).flat_map(row).collect();
        assert!(error_of(got["found"].as_f32().unwrap(), &want) < 1e-7, "method {method}");
    }
}

#[test]
fn mmdeploys_batched_nms_fills_a_fixed_number_of_rows() {
    let scores = array(&[1, 4, 2], &[0.8, 0.7, 0.9, 0.1, 0.3, 0.1, 0.1, 0.1]);
    let line = "found labels y = mmdeploy::TRTBatchedNMS boxes scores num_classes=2 topk=10 keep_topk=4 \
                iou_threshold=0.5 score_threshold=0.2 background_label_id=-1 is_normalized=0 clip_boxes=0 return_index=1";
    let got = run(line, array(&[1, 4, 1, 4], &BOXES), scores);
    let want = [[2., 0., 12., 10., 0.9], [0., 0., 10., 10., 0.7], [50., 50., 60., 60., 0.3], [0.; 5]];
    assert_eq!((got["found"].shape(), got["found"].as_f32().unwrap()), (&[1, 4, 5][..], want.as_flattened()));
    assert_eq!(got["labels"].as_i64().unwrap(), [0, 1, 0, -1]);
    assert_eq!(got["y"].as_i64().unwrap(), [1, 0, 2, -1]);
}

#[test]
fn mmdeploys_rotated_nms_clips_the_boxes() {
    // A square overlaps itself turned by 45 degrees by 0.707, and a cross's arms overlap by 4 / 36.
    let boxes = [
        [0., 0., 4., 4., 0.],
        [0., 0., 4., 4., FRAC_PI_4],
        [30., 0., 10., 2., 0.],
        [30., 0., 10., 2., FRAC_PI_2],
    ];
    for (threshold, want) in
        [(0.71, &[1, 0, 3, 2][..]), (0.7, &[1, 3, 2]), (0.115, &[1, 3, 2]), (0.11, &[1, 3])]
    {
        let attributes = format!("iou_threshold={threshold} score_threshold=0.1");
        let line = format!("y = mmdeploy::NMSRotated boxes scores {attributes}");
        let got = run(&line, array(&[1, 4, 5], boxes.as_flattened()), array(&[1, 1, 4], &SCORES));
        assert_eq!(got["y"].as_i64().unwrap(), want.iter().flat_map(|&at| [0, 0, at]).collect::<Vec<_>>());

        let line =
            format!("found labels y = mmdeploy::TRTBatchedRotatedNMS boxes scores keep_topk=4 {attributes}");
        let got = run(&line, array(&[1, 4, 1, 5], boxes.as_flattened()), array(&[1, 4, 1], &SCORES));
        assert_eq!(got["y"].as_i64().unwrap(), [want, &[-1; 4][want.len()..]].concat());
    }
}

#[test]
fn mmdeploys_match_pairs_each_box_with_those_it_suppresses() {
    let line = "y = mmdeploy::NMSMatch boxes scores half half";
    let got = run(line, array(&[1, 4, 4], &BOXES), array(&[1, 1, 4], &SCORES));
    assert_eq!((got["y"].shape(), got["y"].as_i64().unwrap()), (&[1, 4][..], &[0, 0, 1, 0][..]));
}
