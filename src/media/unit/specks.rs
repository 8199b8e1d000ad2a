//! Hot pixels. They do not move with the scene, so even when clipped to white they mislead an estimator.

use crate::media::Size;

/// How far a sample's neighbourhood reaches.
const RADIUS: usize = 2;
/// More strays than this in a neighbourhood are something in the scene, such as a lamp.
const LARGEST_SPECK: usize = 9;

/// Replaces each small group of stray samples by the median around it. `is_stray` takes an index into `planes`.
pub(crate) fn remove(size: Size, planes: &mut [f32], is_stray: impl Fn(usize) -> bool) {
    let around = |centre: usize, side: usize| centre.saturating_sub(RADIUS)..(centre + RADIUS + 1).min(side);
    let mut sound = Vec::new();
    for at in (0..planes.len()).filter(|&at| is_stray(at)) {
        let (start, pixel) = (at - at % size.pixels(), at % size.pixels());
        let (rows, columns) =
            (around(pixel / size.width, size.height), around(pixel % size.width, size.width));
        let count = rows.len() * columns.len();
        let places = rows.flat_map(|y| columns.clone().map(move |x| start + y * size.width + x));
        sound.clear();
        sound.extend(places.filter(|&place| !is_stray(place)).map(|place| planes[place]));
        if !sound.is_empty() && count - sound.len() <= LARGEST_SPECK {
            let middle = sound.len() / 2;
            planes[at] = *sound.select_nth_unstable_by(middle, f32::total_cmp).1;
        }
    }
}
