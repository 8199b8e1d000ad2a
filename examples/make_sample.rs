//! Draws the sample pair and its true flow: `cargo run --example make_sample -- examples/sample`.

use std::f32::consts::TAU;
use std::path::PathBuf;

use anywarp::FlowField;

const WIDTH: u32 = 384;
const HEIGHT: u32 = 256;

/// A textured shape, and how it moves from the first frame to the second.
struct Layer {
    centre: [f32; 2],
    radius: f32,
    lobes: f32,
    colours: [[f32; 3]; 2],
    shift: [f32; 2],
    turn: f32,
    zoom: f32,
}

/// Front to back. The last one is the background.
#[rustfmt::skip]
const LAYERS: [Layer; 4] = [
    Layer { centre: [300.0, 72.0], radius: 36.0, lobes: 3.0, colours: [[110.0, 60.0, 10.0], [255.0, 225.0, 90.0]], shift: [-22.0, 11.0], turn: 0.0, zoom: 1.0 },
    Layer { centre: [112.0, 124.0], radius: 70.0, lobes: 5.0, colours: [[90.0, 15.0, 40.0], [255.0, 150.0, 130.0]], shift: [0.0, 0.0], turn: 0.2, zoom: 1.0 },
    Layer { centre: [272.0, 190.0], radius: 42.0, lobes: 0.0, colours: [[10.0, 70.0, 40.0], [170.0, 240.0, 140.0]], shift: [16.0, -7.0], turn: 0.0, zoom: 1.08 },
    Layer { centre: [192.0, 128.0], radius: 1e3, lobes: 0.0, colours: [[25.0, 45.0, 100.0], [170.0, 205.0, 240.0]], shift: [0.0, 0.0], turn: 0.0, zoom: 1.025 },
];

impl Layer {
    /// Where a pixel of the frame at `time`, 0 or 1, lies on the layer.
    fn own(&self, pixel: [f32; 2], time: f32) -> [f32; 2] {
        let relative = [0, 1].map(|axis| pixel[axis] - self.centre[axis] - time * self.shift[axis]);
        rotate(relative, -time * self.turn, self.zoom.powf(-time))
    }

    fn covers(&self, [x, y]: [f32; 2]) -> bool {
        x.hypot(y) < self.radius * (1.0 + 0.15 * (self.lobes * y.atan2(x)).sin())
    }

    /// Waves in many directions and lengths, so that no patch repeats.
    fn colour(&self, point: [f32; 2]) -> [f32; 3] {
        let wave = |index: u16| {
            let (index, length) = (f32::from(index), 5.0 * 1.075_f32.powi(index.into()));
            (rotate(point, 2.4 * index + self.radius, TAU / length)[0] + index * index).sin()
        };
        let shade = 0.5 + 0.5 * ((0..40).map(wave).sum::<f32>() / 8.0).tanh();
        [0, 1, 2].map(|c| self.colours[0][c] + shade * (self.colours[1][c] - self.colours[0][c]))
    }
}

fn rotate([x, y]: [f32; 2], angle: f32, scale: f32) -> [f32; 2] {
    let (sin, cos) = angle.sin_cos();
    [scale * (x * cos - y * sin), scale * (x * sin + y * cos)]
}

fn visible(pixel: [f32; 2], time: f32) -> &'static Layer {
    LAYERS.iter().find(|layer| layer.covers(layer.own(pixel, time))).unwrap_or(&LAYERS[3])
}

fn paint(x: u32, y: u32, time: f32) -> image::Rgb<u8> {
    let samples = [[-0.25, -0.25], [0.25, -0.25], [-0.25, 0.25], [0.25, 0.25]].map(|[dx, dy]| {
        let pixel = [x as f32 + dx, y as f32 + dy];
        let layer = visible(pixel, time);
        layer.colour(layer.own(pixel, time))
    });
    image::Rgb([0, 1, 2].map(|c| (samples.iter().map(|sample| sample[c]).sum::<f32>() / 4.0).round() as u8))
}

fn motion(pixel: [f32; 2]) -> [f32; 2] {
    let layer = visible(pixel, 0.0);
    let turned = rotate(layer.own(pixel, 0.0), layer.turn, layer.zoom);
    [0, 1].map(|axis| turned[axis] + layer.centre[axis] + layer.shift[axis] - pixel[axis])
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = PathBuf::from(std::env::args_os().nth(1).ok_or("name the folder to write to")?);
    for (name, time) in [("frame1.png", 0.0), ("frame2.png", 1.0)] {
        image::RgbImage::from_fn(WIDTH, HEIGHT, |x, y| paint(x, y, time)).save(folder.join(name))?;
    }
    let motions =
        (0..WIDTH * HEIGHT).flat_map(|index| motion([(index % WIDTH) as f32, (index / WIDTH) as f32]));
    Ok(FlowField::new(WIDTH as usize, HEIGHT as usize, motions.collect())?
        .save(folder.join("truth.kitti.png"))?)
}
