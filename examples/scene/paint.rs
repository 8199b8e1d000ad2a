//! The colours of surfaces, in linear light. Each depends only on the place on its solid, and so moves with that.

use std::f64::consts::TAU;

use crate::geometry::{Vector, vector};

#[derive(Clone, Copy)]
pub enum Paint {
    /// A colour with a fine grain.
    Plain(Vector),
    /// From one colour to another, in patches of about this size.
    Mottled(Vector, Vector, f64),
    /// So many stripes around the upright axis.
    Striped(&'static [Vector], f64),
    /// Boards of this height.
    Boards(Vector, f64),
    /// A windmill's canvas on its lattice.
    Sail,
    /// Grass, with a road along x.
    Land,
    Sky,
}

pub const HAZE: Vector = vector(0.62, 0.74, 0.88);

/// A number from 0 to 1 that is always the same for these three.
pub fn scatter(x: i64, y: i64, z: i64) -> f64 {
    let stir = |state: u64, number: i64| {
        let state = (state ^ number as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        state ^ (state >> 29)
    };
    ([x, y, z, 1].into_iter().fold(7, stir) >> 11) as f64 / (1_u64 << 53) as f64
}

/// Value noise, from -0.5 to 0.5.
fn noise(at: Vector) -> f64 {
    let [x, y, z] = [at.x, at.y, at.z].map(|place| {
        let (cell, share) = (place.floor(), place - place.floor());
        let eased = share * share * (3.0 - 2.0 * share);
        [(cell as i64, 1.0 - eased), (cell as i64 + 1, eased)]
    });
    let corner = |index: usize| {
        let (x, y, z) = (x[index & 1], y[index >> 1 & 1], z[index >> 2]);
        scatter(x.0, y.0, z.0) * x.1 * y.1 * z.1
    };
    (0..8).map(corner).sum::<f64>() - 0.5
}

/// Noise of sizes from 1 downwards, each `fading` times as strong as the last.
fn fractal(at: Vector, octaves: i32, fading: f64) -> f64 {
    (0..octaves).map(|octave| noise(at * 2.13_f64.powi(octave)) * fading.powi(octave)).sum()
}

impl Paint {
    /// `at` is in metres from the solid's centre.
    pub fn colour(self, at: Vector) -> Vector {
        let grain = || 1.0 + 0.22 * fractal(at * 3.0, 4, 0.9);
        let is_line = |place: f64, apart: f64, share: f64| (place / apart).rem_euclid(1.0) < share;
        match self {
            Self::Plain(colour) => colour * grain(),
            Self::Mottled(dark, light, size) => {
                dark.towards(light, 0.5 + 0.9 * fractal(at * size.recip(), 4, 0.85))
            }
            Self::Striped(colours, count) => {
                colours[((at.z.atan2(at.x) / TAU + 0.5) * count) as usize % colours.len()] * grain()
            }
            Self::Boards(colour, height) => {
                let board = 0.8 + 0.4 * scatter((at.y / height).floor() as i64, 0, 0);
                colour * (grain() * if is_line(at.y, height, 0.14) { 0.4 } else { board })
            }
            Self::Sail if is_line(at.y, 0.5, 0.14) || is_line(at.x, 0.4, 0.14) => vector(0.2, 0.1, 0.05),
            Self::Sail => vector(0.95, 0.88, 0.72) * grain(),
            Self::Land if at.z.abs() + 0.3 * fractal(at * 1.5, 3, 0.7) < 2.3 => {
                let is_marking = at.z.abs() < 0.09 && is_line(at.x, 2.4, 0.55);
                let colour = if is_marking { vector(0.8, 0.78, 0.7) } else { vector(0.15, 0.145, 0.15) };
                colour * (1.0 + 0.4 * fractal(at, 6, 0.95))
            }
            Self::Land => {
                let grass =
                    vector(0.07, 0.2, 0.02).towards(vector(0.3, 0.4, 0.06), 0.5 + fractal(at * 0.15, 3, 0.7));
                let blades = grass * (1.0 + 0.5 * fractal(at * 2.0, 5, 1.0)).max(0.2);
                blades.towards(vector(0.95, 0.8, 0.15), 30.0 * (noise(at * 11.0) - 0.36))
            }
            Self::Sky => {
                let up = at.unit();
                let blue = HAZE.towards(vector(0.1, 0.28, 0.72), 2.6 * up.y);
                let cloud = fractal(vector(up.x, 0.0, up.z) * (1.9 / (up.y.abs() + 0.2)), 7, 0.6);
                blue.towards(vector(0.97, 0.96, 0.95), 0.12 + 2.0 * cloud)
            }
        }
    }
}
