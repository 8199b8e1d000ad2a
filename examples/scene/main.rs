//! Ray-traces two frames of a moving scene, and their true flow: `cargo run --release --example scene -- FOLDER`.
//!
//! Every solid is rigid. So the point that a pixel's centre sees has a known place in the second frame, even if it is
//! hidden there. `picture` makes the README's picture from these files.

mod geometry;
mod paint;
mod world;

use std::path::PathBuf;

use anywarp::FlowField;

use geometry::{Vector, vector};
use paint::{HAZE, Paint};
use world::{Solid, World};

const WIDTH: u32 = 1280;
const HEIGHT: u32 = 720;
/// The focal length, in pixels.
const FOCAL: f64 = 0.85 * WIDTH as f64;
const CENTRE: [f64; 2] = [(WIDTH - 1) as f64 / 2.0, (HEIGHT - 1) as f64 / 2.0];
/// Where a pixel is sampled: a rotated grid, which smooths level and upright edges best.
const SAMPLES: [[f64; 2]; 4] = [[-0.375, -0.125], [0.125, -0.375], [0.375, 0.125], [-0.125, 0.375]];

struct Hit {
    /// An index in the world's solids.
    solid: usize,
    distance: f64,
    /// In the solid's own axes, from its centre.
    place: Vector,
    normal: Vector,
}

/// The first thing that a ray meets, which is the sky if nothing else. `along` has a length of 1.
fn trace(world: &World, from: Vector, along: Vector) -> Hit {
    let meet = |(solid, Solid { shape, pose, size, .. }): (usize, &Solid)| {
        let offset = from - pose.origin;
        if offset.dot(offset) - offset.dot(along).powi(2) > size.dot(*size) {
            return None;
        }
        let (from, along) = (pose.inward(offset), pose.inward(along));
        let (distance, normal) = shape.meet(from.over(*size), along.over(*size))?;
        let normal = pose.outward(normal.over(*size)).unit();
        Some(Hit { solid, distance, place: from + along * distance, normal })
    };
    let hits = world.solids.iter().enumerate().filter_map(meet);
    hits.min_by(|a, b| a.distance.total_cmp(&b.distance)).expect("the sky surrounds all")
}

fn look(world: &World, [x, y]: [f64; 2]) -> Hit {
    let along = world.camera.outward(vector(x - CENTRE[0], CENTRE[1] - y, FOCAL)).unit();
    trace(world, world.camera.origin, along)
}

/// Lit by the sun and the sky, and seen through haze.
fn light(world: &World, hit: &Hit) -> Vector {
    let Solid { pose, paint, .. } = &world.solids[hit.solid];
    let (colour, sun) = (paint.colour(hit.place), vector(-0.55, 0.62, -0.56).unit());
    if matches!(paint, Paint::Sky) {
        return colour;
    }
    let above = pose.origin + pose.outward(hit.place) + hit.normal * 1e-4;
    let is_sunny = matches!(world.solids[trace(world, above, sun).solid].paint, Paint::Sky);
    let direct = vector(1.15, 1.03, 0.84) * (f64::from(is_sunny) * hit.normal.dot(sun).max(0.0));
    let ambient = vector(0.3, 0.36, 0.46) * (0.8 + 0.25 * hit.normal.y);
    HAZE.towards(colour.times(direct + ambient), (-hit.distance / 600.0).exp())
}

fn pixel(world: &World, x: u32, y: u32) -> image::Rgb<u8> {
    let sample = |[dx, dy]: [f64; 2]| light(world, &look(world, [f64::from(x) + dx, f64::from(y) + dy]));
    let sum = SAMPLES.into_iter().fold(vector(0.0, 0.0, 0.0), |sum, offset| sum + sample(offset));
    let byte = |sum: f64| (255.0 * (sum / SAMPLES.len() as f64).powf(1.0 / 2.2)).round() as u8;
    image::Rgb([sum.x, sum.y, sum.z].map(byte))
}

fn motion([before, after]: &[World; 2], [x, y]: [f64; 2]) -> [f32; 2] {
    let hit = look(before, [x, y]);
    let pose = after.solids[hit.solid].pose;
    let seen = after.camera.inward(pose.origin + pose.outward(hit.place) - after.camera.origin);
    [CENTRE[0] + FOCAL * seen.x / seen.z - x, CENTRE[1] - FOCAL * seen.y / seen.z - y].map(|by| by as f32)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = PathBuf::from(std::env::args_os().nth(1).ok_or("name the folder to write to")?);
    std::fs::create_dir_all(&folder)?;
    let worlds = [0.0, 1.0].map(World::at);
    for (name, world) in ["frame1.png", "frame2.png"].into_iter().zip(&worlds) {
        image::RgbImage::from_fn(WIDTH, HEIGHT, |x, y| pixel(world, x, y)).save(folder.join(name))?;
    }
    let motions =
        (0..WIDTH * HEIGHT).flat_map(|index| motion(&worlds, [index % WIDTH, index / WIDTH].map(f64::from)));
    Ok(FlowField::new(WIDTH as usize, HEIGHT as usize, motions.collect())?.save(folder.join("truth.flo"))?)
}
