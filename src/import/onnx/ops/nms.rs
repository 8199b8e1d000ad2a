//! Non-maximum suppression: ONNX's, mmcv's and mmdeploy's. The host computes them.

use std::cmp::Reverse;

use super::Operator as Op;
use super::boxes::{Rotated, Shape, Upright, best_first, suppress};
use super::selection::indices;
use crate::base::dtype::Dtype;
use crate::base::error::{Error, Result};
use crate::base::values::{Number, Values};
use crate::base::{interrupt, memory};
use crate::graph::builder::{Builder, Term, term};
use crate::import::onnx::call::Call;
use crate::op::top_k::rank;

const BATCHED: &str = "background_label_id clip_boxes=0 iou_threshold is_normalized keep_topk num_classes return_index \
                       score_threshold topk";

pub(super) const ALL: &[Op] = &[
    Op::new("NonMaxSuppression", [2, 5], "center_point_box=0|1", standard).reads(&[0, 1, 2, 3, 4]),
    Op::new("mmcv::NonMaxSuppression", [2, 2], "iou_threshold offset=0|1", single).reads(&[0, 1]),
    Op::with_outputs(
        "mmcv::SoftNonMaxSuppression",
        [2, 2],
        "iou_threshold method=0|1|2 min_score offset=0|1 sigma",
        soft,
    )
    .reads(&[0, 1]),
    Op::new("mmdeploy::NMSRotated", [2, 2], "iou_threshold score_threshold", |_, call| {
        let [threshold, least] = ["iou_threshold", "score_threshold"].map(|name| attribute(call, name));
        by_class(call, Rotated::new, threshold?, Some(least?), usize::MAX)
    })
    .reads(&[0, 1]),
    Op::new("mmdeploy::NMSMatch", [4, 4], "", matches).reads(&[0, 1, 2, 3]),
    Op::with_outputs("mmdeploy::TRTBatchedNMS", [2, 2], BATCHED, |_, call| batched(call, upright))
        .reads(&[0, 1]),
    Op::with_outputs("mmdeploy::TRTBatchedRotatedNMS", [2, 2], BATCHED, |_, call| {
        batched(call, Rotated::new)
    })
    .reads(&[0, 1]),
];

fn upright(corners: [f32; 4]) -> Upright {
    Upright { corners, offset: 0.0 }
}

/// One that has no default.
fn attribute(call: &Call<'_>, name: &str) -> Result<f32> {
    let value = call.attribute(name).map(|_| call.float(name, 0.0) as f32);
    value.ok_or_else(|| Error::invalid(format!("the attribute {name:?} is missing")))
}

/// The first value of an input, if there is one.
fn number(call: &Call<'_>, index: usize) -> Result<Option<f64>> {
    Ok(call.numbers(index)?.map(|values| values[0]))
}

/// The numbers of each box, and the scores.
fn read<const N: usize>(call: &Call<'_>) -> Result<(Vec<[f32; N]>, Vec<f32>)> {
    let (boxes, scores) = (call.input(0)?.values()?, call.input(1)?.values()?);
    Ok((memory::copy(boxes.floats().as_chunks().0)?, memory::copy(&scores.floats())?))
}

fn misfit(call: &Call<'_>, wanted: &str) -> Error {
    let [boxes, scores] = [0, 1].map(|index| call.optional(index).map_or(&[][..], |term| &term.shape));
    Error::invalid(format!("it needs boxes and scores of shapes {wanted}, but has {boxes:?} and {scores:?}"))
}

/// Gives `rows` each image's boxes with the scores of each class. What it finds follows the image's and the class's numbers.
fn each_class<const N: usize, const FOUND: usize>(
    call: &Call<'_>,
    mut rows: impl FnMut(&[[f32; N]], &[f32]) -> Result<Vec<[usize; FOUND]>>,
) -> Result<Term> {
    let (classes, count) = match (&call.input(0)?.shape[..], &call.input(1)?.shape[..]) {
        (boxes, &[images, classes, count]) if boxes == [images, count, N] => (classes, count),
        _ => return Err(misfit(call, &format!("[images, boxes, {N}] and [images, classes, boxes]"))),
    };
    let ((boxes, scores), mut all) = (read::<N>(call)?, Vec::new());
    for (at, scores) in scores.chunks(count.max(1)).enumerate() {
        interrupt::check()?;
        let found = rows(&boxes[at / classes * count..][..count], scores)?;
        memory::reserve(&mut all, found.len() * (2 + FOUND))?;
        all.extend(found.into_iter().flat_map(|row| [at / classes, at % classes].into_iter().chain(row)));
    }
    indices(&[all.len() / (2 + FOUND), 2 + FOUND], &all)
}

/// The image, the class and the box of each detection.
fn by_class<const N: usize, S: Shape>(
    call: &Call<'_>,
    shape: impl Fn([f32; N]) -> S,
    threshold: f32,
    least: Option<f32>,
    most: usize,
) -> Result<Term> {
    each_class(call, |boxes, scores| {
        let order = best_first(scores.iter().copied(), least)?.map(|at| (at, shape(boxes[at])));
        let kept = suppress(order, most, |overlap| overlap > threshold, |_, _| ())?;
        Ok(kept.into_iter().map(|at| [at]).collect())
    })
}

fn standard(_: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let (most, threshold) = (number(call, 2)?.unwrap_or(0.0), number(call, 3)?.unwrap_or(0.0));
    if !(0.0..=1.0).contains(&threshold) {
        return Err(Error::invalid(format!("the IoU threshold must be from 0 to 1, but is {threshold}")));
    }
    let is_centred = call.flag("center_point_box", false);
    let shape = |[a, b, c, d]: [f32; 4]| {
        // Either diagonal gives the box, from either end.
        let ordered = |one: f32, other: f32| if one >= other { (other, one) } else { (one, other) };
        let ((top, bottom), (left, right)) = (ordered(a, c), ordered(b, d));
        upright(match is_centred {
            true => [a - c / 2.0, b - d / 2.0, a + c / 2.0, b + d / 2.0],
            false => [left, top, right, bottom],
        })
    };
    by_class(call, shape, threshold as f32, number(call, 4)?.map(|least| least as f32), most as usize)
}

/// Each kept box with each box that it suppresses.
fn matches(_: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let (Some(threshold), Some(least)) = (number(call, 2)?, number(call, 3)?) else {
        return Err(Error::invalid("it needs both thresholds"));
    };
    each_class(call, |boxes, scores| {
        let order = best_first(scores.iter().copied(), None)?.map(|at| (at, upright(boxes[at])));
        let mut pairs = Vec::new();
        suppress(
            order,
            usize::MAX,
            |overlap| overlap >= threshold as f32,
            |kept, other| pairs.push([kept, other]),
        )?;
        pairs.retain(|&[kept, _]| scores[kept] > least as f32);
        pairs.sort_by_key(|&[kept, _]| (Reverse(rank(Dtype::F32, scores[kept].to_bits())), kept));
        Ok(pairs)
    })
}

/// The boxes and scores of mmcv's nodes, which take one class of one image.
fn listed(call: &Call<'_>) -> Result<(Vec<Upright>, Vec<f32>)> {
    if call.input(1)?.rank() != 1 || call.input(0)?.shape != [call.input(1)?.count(), 4] {
        return Err(misfit(call, "[boxes, 4] and [boxes]"));
    }
    let ((boxes, scores), offset) = (read(call)?, call.int("offset", 0) as f32);
    Ok((memory::collect(boxes.into_iter().map(|corners| Upright { corners, offset }))?, scores))
}

fn single(_: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let ((boxes, scores), threshold) = (listed(call)?, attribute(call, "iou_threshold")?);
    let order = best_first(scores.into_iter(), None)?.map(|at| (at, boxes[at]));
    let kept = suppress(order, usize::MAX, |overlap| overlap > threshold, |_, _| ())?;
    indices(&[kept.len()], &kept)
}

/// Lowers the scores of overlapping boxes, and drops those that fall too far. It gives the boxes with their scores, and their indices.
fn soft(_: &mut Builder, call: &Call<'_>) -> Result<Vec<Term>> {
    let ((boxes, mut scores), method) = (listed(call)?, call.int("method", 1));
    let [threshold, sigma, least] = ["iou_threshold", "sigma", "min_score"].map(|name| attribute(call, name));
    let (threshold, sigma, least) = (threshold?, sigma?, least?);
    let factor = |overlap: f32| match method {
        0 if overlap >= threshold => 0.0,
        1 if overlap >= threshold => 1.0 - overlap,
        2 => (-overlap * overlap / sigma).exp(),
        _ => 1.0,
    };
    // Boxes trade places as they do in mmcv, which decides between equal scores.
    let (mut order, mut done) = (memory::collect(0..boxes.len())?, 0);
    while done < order.len() {
        interrupt::check()?;
        let better = |best: usize, at: usize| if scores[order[at]] > scores[order[best]] { at } else { best };
        let best = (done..order.len()).fold(done, better);
        order.swap(done, best);
        let mut at = done + 1;
        while let Some(&other) = order.get(at) {
            scores[other] *= factor(boxes[order[done]].overlap(&boxes[other]));
            if scores[other] < least {
                order.swap_remove(at);
            } else {
                at += 1;
            }
        }
        done += 1;
    }
    let detections = Term::computed(&[done, 5], Dtype::F32, &|at| {
        let index = order[at / 5];
        Number::Real((*boxes[index].corners.get(at % 5).unwrap_or(&scores[index])).into())
    })?;
    Ok(vec![detections, indices(&[done], &order)?])
}

/// The best `keep_topk` detections of each image: boxes with their scores, labels and indices. Zeros and -1 fill what is left.
fn batched<const N: usize, S: Shape>(call: &Call<'_>, shape: impl Fn([f32; N]) -> S) -> Result<Vec<Term>> {
    let (images, count, classes, sets) = match (&call.input(0)?.shape[..], &call.input(1)?.shape[..]) {
        (boxes @ &[_, _, sets, _], &[images, count, classes])
            if boxes == [images, count, sets, N] && (sets == 1 || sets == classes) =>
        {
            (images, count, classes, sets)
        }
        _ => {
            return Err(misfit(
                call,
                &format!("[images, boxes, 1 or classes, {N}] and [images, boxes, classes]"),
            ));
        }
    };
    let (threshold, least) = (attribute(call, "iou_threshold")?, attribute(call, "score_threshold")?);
    let tried = usize::try_from(call.int("topk", -1)).ok().filter(|&tried| tried > 0).unwrap_or(count);
    let most = usize::try_from(call.int("keep_topk", -1)).unwrap_or(count);
    let (boxes, scores) = read::<N>(call)?;
    let mut detections = memory::zeroed::<f32>(term::count(&[images, most, N + 1])?)?;
    let mut places = memory::collect((0..images * most).map(|_| None))?;
    for image in 0..if scores.is_empty() { 0 } else { images } {
        let score = |class: usize, at: usize| scores[(image * count + at) * classes + class];
        let numbers = |class: usize, at: usize| boxes[(image * count + at) * sets + class % sets];
        let mut found = Vec::new();
        for class in (0..classes).filter(|&class| class as i64 != call.int("background_label_id", -1)) {
            interrupt::check()?;
            let order = best_first((0..count).map(|at| score(class, at)), Some(least))?.take(tried);
            let order = order.map(|at| (at, shape(numbers(class, at))));
            let kept = suppress(order, most, |overlap| overlap > threshold, |_, _| ())?;
            found.extend(kept.into_iter().map(|at| (class, at)));
        }
        let best = best_first(found.iter().map(|&(class, at)| score(class, at)), None)?;
        for (row, (class, at)) in (image * most..(image + 1) * most).zip(best.map(|which| found[which])) {
            detections[row * (N + 1)..][..N].copy_from_slice(&numbers(class, at));
            detections[row * (N + 1) + N] = score(class, at);
            places[row] = Some([class, class % sets * count + at]);
        }
    }
    let column = |index: usize| {
        Term::computed(&[images, most], Dtype::I32, &|row| {
            Number::Integer(places[row].map_or(-1, |place| place[index] as i64))
        })
    };
    Ok(vec![
        Term::known(&[images, most, N + 1], Dtype::F32, Values::Real(detections.into())),
        column(0)?,
        column(1)?,
    ])
}
