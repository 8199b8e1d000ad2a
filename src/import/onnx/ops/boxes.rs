//! How much two boxes overlap, and the greedy choice that all kinds of non-maximum suppression make.

use std::collections::BinaryHeap;

use crate::base::dtype::Dtype;
use crate::base::error::Result;
use crate::base::{interrupt, memory};
use crate::op::top_k::rank;

/// The kept boxes whose bounds are tested together.
const LANES: usize = 16;

pub(super) trait Shape: Copy {
    /// The least `x` and `y`, and the greatest. Boxes whose bounds are apart do not overlap.
    fn bounds(&self) -> [f32; 4];

    /// The intersection over the union. It may be NaN, which is above no threshold.
    fn overlap(&self, other: &Self) -> f32;
}

/// Its arithmetic is in `f32` and in the usual order, so an overlap at the threshold is judged as other runtimes judge it.
#[derive(Clone, Copy)]
pub(super) struct Upright {
    pub corners: [f32; 4],
    /// 1 if the far corner is the last pixel inside, and otherwise 0.
    pub offset: f32,
}

impl Shape for Upright {
    fn bounds(&self) -> [f32; 4] {
        let [left, top, right, bottom] = self.corners;
        [left, top, right + self.offset, bottom + self.offset]
    }

    fn overlap(&self, other: &Self) -> f32 {
        let (a, b) = (self.corners, other.corners);
        let area = |of: [f32; 4]| (of[2] - of[0] + self.offset) * (of[3] - of[1] + self.offset);
        let side = |axis: usize| (a[axis + 2].min(b[axis + 2]) - a[axis].max(b[axis]) + self.offset).max(0.0);
        let common = side(0) * side(1);
        common / (area(a) + area(b) - common)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Rotated {
    /// Anticlockwise, if `y` points up.
    corners: [[f64; 2]; 4],
    area: f64,
}

impl Rotated {
    /// From the centre, the sides, and the angle in radians from `x` toward `y`.
    pub fn new(numbers: [f32; 5]) -> Self {
        let [x, y, width, height, angle] = numbers.map(f64::from);
        let (sin, cos) = angle.sin_cos();
        let corners = [[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]].map(|[across, down]| {
            let (across, down) = (across * width.abs(), down * height.abs());
            [x + across * cos - down * sin, y + across * sin + down * cos]
        });
        Self { corners, area: (width * height).abs() }
    }
}

/// Twice the area of a triangle, which is positive if `point` is left of the line from `from` to `to`.
fn turn(from: [f64; 2], to: [f64; 2], point: [f64; 2]) -> f64 {
    (to[0] - from[0]) * (point[1] - from[1]) - (to[1] - from[1]) * (point[0] - from[0])
}

impl Shape for Rotated {
    fn bounds(&self) -> [f32; 4] {
        let along = |axis: usize| self.corners.into_iter().map(move |corner| corner[axis] as f32);
        let [left, top] = [0, 1].map(|axis| along(axis).fold(f32::INFINITY, f32::min));
        let [right, bottom] = [0, 1].map(|axis| along(axis).fold(f32::NEG_INFINITY, f32::max));
        [left, top, right, bottom]
    }

    /// Sutherland and Hodgman's clipping: each side of the other box cuts a piece off this one.
    fn overlap(&self, other: &Self) -> f32 {
        let (mut polygon, mut cut) = (self.corners.to_vec(), Vec::with_capacity(8));
        for side in 0..4 {
            let depth = |point| turn(other.corners[side], other.corners[(side + 1) % 4], point);
            for (index, &here) in polygon.iter().enumerate() {
                let next = polygon[(index + 1) % polygon.len()];
                let [near, far] = [here, next].map(depth);
                cut.extend((near >= 0.0).then_some(here));
                if (near >= 0.0) != (far >= 0.0) {
                    cut.push([0, 1].map(|axis| here[axis] + (next[axis] - here[axis]) * near / (near - far)));
                }
            }
            std::mem::swap(&mut polygon, &mut cut);
            cut.clear();
        }
        let fan = polygon.windows(2).map(|edge| turn(polygon[0], edge[0], edge[1]) / 2.0);
        // A box that is only a point has no sides to cut with.
        let common = fan.sum::<f64>().min(other.area);
        (common / (self.area + other.area - common)) as f32
    }
}

/// The indices of the scores above `least`, best first, and equal ones in order. They are sorted only as far as they are taken.
pub(super) fn best_first(
    scores: impl ExactSizeIterator<Item = f32>,
    least: Option<f32>,
) -> Result<impl Iterator<Item = usize>> {
    let mut entries = memory::with_capacity(scores.len())?;
    let passed = (0u32..).zip(scores).filter(|(_, score)| least.is_none_or(|least| *score > least));
    entries.extend(
        passed.map(|(at, score)| u64::from(rank(Dtype::F32, score.to_bits())) << 32 | u64::from(!at)),
    );
    let mut heap = BinaryHeap::from(entries);
    Ok(std::iter::from_fn(move || heap.pop().map(|entry| !(entry as u32) as usize)))
}

/// Goes through boxes in `order`, and keeps each one unless it overlaps a kept one `too_much`, until it has the `most`.
/// `dropped` is told each other box, after the first kept one that it overlaps.
pub(super) fn suppress<S: Shape>(
    order: impl Iterator<Item = (usize, S)>,
    most: usize,
    too_much: impl Fn(f32) -> bool,
    mut dropped: impl FnMut(usize, usize),
) -> Result<Vec<usize>> {
    const EVERYWHERE: [f32; 4] = [f32::NEG_INFINITY, f32::NEG_INFINITY, f32::INFINITY, f32::INFINITY];
    let (mut kept, mut bounds) = (Vec::<(usize, S)>::new(), Vec::<[[f32; LANES]; 4]>::new());
    for (tried, (index, shape)) in order.enumerate() {
        if kept.len() >= most {
            break;
        }
        if tried % 1024 == 1023 {
            interrupt::check()?;
        }
        let own @ [left, top, right, bottom] = if too_much(0.0) { EVERYWHERE } else { shape.bounds() };
        let rival = bounds.iter().zip(kept.chunks(LANES)).find_map(|(sides, boxes)| {
            let meets = |lane: usize| {
                (sides[0][lane] <= right)
                    & (sides[1][lane] <= bottom)
                    & (sides[2][lane] >= left)
                    & (sides[3][lane] >= top)
            };
            // Without a branch, this is a few vector instructions, and most boxes are far apart.
            if !(0..LANES).fold(false, |any, lane| any | meets(lane)) {
                return None;
            }
            (0..boxes.len())
                .find(|&lane| meets(lane) && too_much(boxes[lane].1.overlap(&shape)))
                .map(|lane| boxes[lane].0)
        });
        if let Some(rival) = rival {
            dropped(rival, index);
            continue;
        }
        bounds.resize(kept.len() / LANES + 1, [[f32::NAN; LANES]; 4]);
        (0..4).for_each(|side| bounds[kept.len() / LANES][side][kept.len() % LANES] = own[side]);
        kept.push((index, shape));
    }
    Ok(kept.into_iter().map(|(index, _)| index).collect())
}
