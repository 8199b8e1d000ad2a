//! Scene cuts. Two frames are of one shot if patches of each are found in the other, anywhere, and move as their
//! neighbours do. Patches are compared by the directions of their edges, which a fade or a flash leaves as they are.
//!
//! No estimator takes part, so the answer is the same for all models and devices.

use super::Frame;

/// A thumbnail's pixels: 80x60, or 92x52.
const AREA: f64 = 4800.0;
/// A patch's side, in those.
const SIDE: usize = 10;
/// The mean square of its edges below which a patch is too plain to be looked for.
const PLAIN: f32 = 0.1;
/// The same for the variance of its smoothed gradients over that of its noise. Pure grain gives 0.16.
const GRAINY: f32 = 0.4;
/// A frame with fewer patches that are this far above their noise is all but blank, as the end of a fade is.
const CLEAR: f32 = 1.0;
const FEWEST_PATCHES: usize = 6;
/// The correlation from which a patch is found. Unrelated frames reach 0.8 by chance.
const CERTAIN: f32 = 0.9;
/// The same if two of its neighbours have moved with it, to within `SLACK` pixels.
const LIKELY: f32 = 0.5;
const SLACK: usize = 2;
/// The share of patches that are found within a shot. Cuts gave up to 0.06, and fast turns with a zoom at least 0.15.
const ONE_SHOT: f32 = 0.1;
/// How far the first search reaches, which settles most pairs.
const NEAR: usize = 3;
/// A frame that has this much more of its area burnt out than the other is a flash.
const FLASH: f32 = 0.4;

/// A frame in grey, at so small a size that every motion can be tried.
pub(crate) struct Thumbnail {
    width: usize,
    /// From 0 to 255.
    levels: Vec<f32>,
}

impl Thumbnail {
    pub fn of(frame: &Frame) -> Self {
        let (size, shown) = (frame.size(), frame.shown());
        let factor = (AREA / size.pixels() as f64).sqrt().min(1.0);
        let [width, height] = [size.width, size.height].map(|side| ((side as f64 * factor) as usize).max(1));
        let part = |index: usize, parts: usize, side: usize| index * side / parts..(index + 1) * side / parts;
        let mut levels = Vec::with_capacity(width * height);
        for rows in (0..height).map(|y| part(y, height, size.height)) {
            let mut sums = vec![0.0; size.width];
            for plane in frame.planes().chunks(size.pixels()) {
                for row in plane[rows.start * size.width..rows.end * size.width].chunks(size.width) {
                    sums.iter_mut().zip(row).for_each(|(sum, &number)| *sum += shown.share(number));
                }
            }
            levels.extend((0..width).map(|x| {
                let sums = &sums[part(x, width, size.width)];
                shown.level(sums.iter().sum::<f32>() / (3 * rows.len() * sums.len()) as f32)
            }));
        }
        Self { width, levels }
    }

    /// Whether a frame of the same size shows another shot.
    pub fn cuts_to(&self, next: &Self) -> bool {
        if (self.burnt_out() - next.burnt_out()).abs() > FLASH {
            return false;
        }
        // The edges of black bars are in every shot.
        let (width, height) = (self.width, self.levels.len() / self.width);
        let is_bar = |start: usize, step: usize, count: usize| {
            let first = self.levels[start];
            [self, next]
                .iter()
                .all(|one| (0..count).all(|n| (one.levels[start + n * step] - first).abs() < 1.0))
        };
        let inside = |side: usize, is_bar: &dyn Fn(usize) -> bool| {
            let margin = |bars: usize| bars + usize::from(bars > 0);
            let before = margin((0..side).take_while(|&at| is_bar(at)).count());
            before..side.saturating_sub(margin((0..side).rev().take_while(|&at| is_bar(at)).count()))
        };
        let (columns, rows) =
            (inside(width, &|x| is_bar(x, width, height)), inside(height, &|y| is_bar(y * width, 1, width)));
        if columns.len().min(rows.len()) <= 2 * SIDE {
            return false;
        }
        let [first, second] = [self, next].map(|one| {
            let levels = rows.clone().flat_map(|y| &one.levels[y * width..][columns.clone()]);
            Edges::of(columns.len(), &levels.copied().collect::<Vec<_>>())
        });
        let is_one_shot =
            |reach: usize| first.found_in(&second, reach) + second.found_in(&first, reach) >= 2.0 * ONE_SHOT;
        !(first.sought.is_empty() || second.sought.is_empty() || is_one_shot(NEAR) || is_one_shot(usize::MAX))
    }

    fn burnt_out(&self) -> f32 {
        self.levels.iter().filter(|&&level| level > 245.0).count() as f32 / self.levels.len() as f32
    }
}

/// Gradients, as x and y. All but the faintest have a length near 1.
struct Edges {
    width: usize,
    height: usize,
    gradients: Vec<[f32; 2]>,
    /// The corners of the patches that are looked for. There are none if the frame is all but blank.
    sought: Vec<[usize; 2]>,
}

type Patch = [[f32; 2]; SIDE * SIDE];

impl Edges {
    fn of(columns: usize, levels: &[f32]) -> Self {
        let rows = levels.len() / columns;
        // Smoothed, so that motion by half a pixel changes little.
        let smooth = |x: usize, y: usize| {
            let taps = |at: usize, side: usize| [at.saturating_sub(1), at, at, (at + 1).min(side - 1)];
            taps(y, rows).iter().flat_map(|y| taps(x, columns).map(|x| levels[y * columns + x])).sum::<f32>()
                / 16.0
        };
        let smooth: Vec<f32> = (0..levels.len()).map(|at| smooth(at % columns, at / columns)).collect();
        let (width, height) = (columns - 1, rows - 1);
        let gradient = |at: usize| {
            let [a, b, c, d] = [0, 1, columns, columns + 1].map(|by| smooth[at + at / width + by]);
            [(b - a + d - c) / 2.0, (c - a + d - b) / 2.0]
        };
        let mut edges = Self {
            width,
            height,
            gradients: (0..width * height).map(gradient).collect(),
            sought: Vec::new(),
        };
        // A picture has little that changes along both axes from one pixel to the next.
        let noise = |[x, y]: [usize; 2]| {
            let squares = (0..SIDE * SIDE).map(|at| {
                let [a, b, c, d] = [0, 1, columns, columns + 1]
                    .map(|by| levels[(y + at / SIDE) * columns + x + at % SIDE + by]);
                (a - b - c + d).powi(2) / 4.0
            });
            squares.sum::<f32>()
        };
        let clarity = |corner| (corner, edges.patch(corner).1 / noise(corner).max(f32::MIN_POSITIVE));
        let mut patches: Vec<_> = edges.corners(SIDE).map(clarity).collect();
        let mean = edges.gradients.iter().map(|[x, y]| x.hypot(*y)).sum::<f32>() / (width * height) as f32;
        for gradient in &mut edges.gradients {
            let length = gradient[0].hypot(gradient[1]);
            *gradient = gradient.map(|part| part / (length + 0.25 * mean + 0.05));
        }
        patches.retain(|&(corner, clarity)| {
            clarity > GRAINY && edges.patch(corner).1 > PLAIN * (SIDE * SIDE) as f32
        });
        if patches.iter().filter(|(_, clarity)| *clarity > CLEAR).count() >= FEWEST_PATCHES {
            edges.sought = patches.into_iter().map(|(corner, _)| corner).collect();
        }
        edges
    }

    fn corners(&self, step: usize) -> impl Iterator<Item = [usize; 2]> {
        let along = move |side: usize| (0..=side - SIDE).step_by(step);
        along(self.height).flat_map(move |y| along(self.width).map(move |x| [x, y]))
    }

    /// Less its mean, which a slope of light would give, and its sum of squares.
    fn patch(&self, [x, y]: [usize; 2]) -> (Patch, f32) {
        let mut patch: Patch = [[0.0; 2]; SIDE * SIDE];
        for (row, gradients) in patch.chunks_mut(SIDE).enumerate() {
            gradients.copy_from_slice(&self.gradients[(y + row) * self.width + x..][..SIDE]);
        }
        let sum = patch.iter().fold([0.0; 2], |sum, [x, y]| [sum[0] + x, sum[1] + y]);
        let mean = sum.map(|sum| sum / patch.len() as f32);
        patch.iter_mut().for_each(|gradient| *gradient = [gradient[0] - mean[0], gradient[1] - mean[1]]);
        (patch, dot(&patch, &patch))
    }

    /// The share of patches that are found at most `reach` away.
    fn found_in(&self, other: &Self, reach: usize) -> f32 {
        let distance = |a: [usize; 2], b: [usize; 2]| a[0].abs_diff(b[0]).max(a[1].abs_diff(b[1]));
        let patches: Vec<_> = self.sought.iter().map(|&from| (from, self.patch(from))).collect();
        let mut matches: Vec<_> = patches.iter().map(|&(from, _)| (from, from, 0.0)).collect();
        for to in other.corners(1) {
            let mut there = None;
            for ((from, (patch, energy)), best) in patches.iter().zip(&mut matches) {
                if distance(*from, to) <= reach {
                    let (there, its_energy) = there.get_or_insert_with(|| other.patch(to));
                    let correlation = dot(patch, there) / ((energy + 1.0) * (*its_energy + 1.0)).sqrt();
                    *best = if correlation > best.2 { (*from, to, correlation) } else { *best };
                }
            }
        }
        // Within a short reach, neighbours agree by chance.
        matches.retain(|&(.., correlation)| correlation > if reach == NEAR { CERTAIN } else { LIKELY });
        let is_found = |&&(from, to, correlation): &&([usize; 2], [usize; 2], f32)| {
            let moves_along = |&&(its_from, its_to, _): &&([usize; 2], [usize; 2], f32)| {
                let sums = [[from, its_to], [its_from, to]].map(|[a, b]| [a[0] + b[0], a[1] + b[1]]);
                distance(from, its_from) == SIDE && distance(sums[0], sums[1]) <= SLACK
            };
            correlation > CERTAIN || matches.iter().filter(moves_along).count() >= 2
        };
        matches.iter().filter(is_found).count() as f32 / patches.len() as f32
    }
}

/// In eight lanes, so that it is vectorised.
fn dot(a: &Patch, b: &Patch) -> f32 {
    let mut sums = [0.0; 8];
    for (a, b) in a.as_flattened().as_chunks::<8>().0.iter().zip(b.as_flattened().as_chunks::<8>().0) {
        for lane in 0..8 {
            sums[lane] += a[lane] * b[lane];
        }
    }
    sums.iter().sum()
}

/// Whether two frames show different shots.
pub fn is_cut(frames: [&Frame; 2]) -> bool {
    let [first, second] = frames.map(Thumbnail::of);
    frames[0].size() != frames[1].size() || first.cuts_to(&second)
}
