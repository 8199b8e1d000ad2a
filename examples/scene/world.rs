//! What the scene holds, and where the camera is. Time is in frames, and lengths are in metres.

use std::f64::consts::{FRAC_PI_2, PI};

use crate::geometry::Shape::{Ball, Block, Drum};
use crate::geometry::{Pose, Shape, Vector, X, Y, Z, vector};
use crate::paint::Paint::{Boards, Land, Mottled, Plain, Sail, Sky, Striped};
use crate::paint::{Paint, scatter};

const WHITE: Vector = vector(0.9, 0.88, 0.82);
const RED: Vector = vector(0.72, 0.04, 0.03);
const ORANGE: Vector = vector(0.95, 0.3, 0.02);
const YELLOW: Vector = vector(0.95, 0.68, 0.04);
const BLUE: Vector = vector(0.03, 0.16, 0.62);
const TEAL: Vector = vector(0.02, 0.5, 0.48);
const WOOD: Vector = vector(0.3, 0.15, 0.06);
const BLACK: Vector = vector(0.02, 0.02, 0.025);
const GLASS: Vector = vector(0.06, 0.13, 0.2);

pub struct Solid {
    pub shape: Shape,
    pub pose: Pose,
    /// Half its extent along each of its own axes.
    pub size: Vector,
    pub paint: Paint,
}

pub struct World {
    pub camera: Pose,
    /// The same ones in the same order at all times.
    pub solids: Vec<Solid>,
}

impl World {
    pub fn at(time: f64) -> Self {
        let camera = Pose::at(0.03 * time, 2.6, 0.26 * time).turned(Y, -0.002 * time).turned(X, -0.045);
        let mut world = Self { camera, solids: Vec::new() };
        let road = Pose::at(0.0, 0.0, 13.5).turned(Y, -0.2);
        world.add(Ball, Pose::at(0.0, 0.0, 0.0), [4e3; 3], Sky);
        world.add(Block, road.moved(0.0, -1.0, 0.0), [400.0, 1.0, 400.0], Land);
        for [x, z, width, height] in
            [[-110.0, 230.0, 110.0, 24.0], [10.0, 330.0, 130.0, 20.0], [130.0, 210.0, 95.0, 17.0]]
        {
            let woods = Mottled(vector(0.03, 0.12, 0.03), vector(0.22, 0.34, 0.08), 14.0);
            world.add(Ball, Pose::at(x, -0.4 * height, z), [width, 1.4 * height, 70.0], woods);
        }
        for index in 0..26 {
            let [x, z, height] = [0, 1, 2].map(|what| scatter(index, what, 5));
            world.fir(Pose::at(110.0 * x - 50.0, 0.0, 48.0 + 50.0 * z), 4.0 + 3.5 * height);
        }
        world.oak(Pose::at(10.0, 0.0, 21.0));
        world.fir(Pose::at(-5.5, 0.0, 9.8), 4.2);
        world.windmill(Pose::at(-6.2, 0.0, 24.5).turned(Y, -0.25), 0.45 + 0.075 * time);
        world.lorry(road.moved(0.0, 0.0, -1.0), 1.5 + 0.2 * time);
        world.balloon(
            Pose::at(3.9 - 0.3 * time, 9.0 + 0.32 * time, 30.0),
            2.7,
            &[RED, YELLOW, ORANGE, WHITE],
        );
        world.balloon(
            Pose::at(21.0 - 0.75 * time, 17.5 - 0.25 * time, 52.0),
            2.7,
            &[BLUE, WHITE, TEAL, WHITE],
        );
        let ball = Pose::at(-2.3 - 0.02 * time, 1.15 + 0.13 * time, 8.4).turned(Z, 0.7 + 0.08 * time);
        world.add(
            Ball,
            ball.turned(X, -0.9),
            [0.55; 3],
            Striped(&[RED, WHITE, BLUE, WHITE, YELLOW, WHITE], 6.0),
        );
        world
    }

    fn add(&mut self, shape: Shape, pose: Pose, [x, y, z]: [f64; 3], paint: Paint) {
        self.solids.push(Solid { shape, pose, size: vector(x, y, z), paint });
    }

    fn fir(&mut self, foot: Pose, height: f64) {
        let needles = Mottled(vector(0.005, 0.04, 0.015), vector(0.07, 0.22, 0.06), 0.06 * height);
        self.add(Drum(0.8), foot, [0.04, 0.3, 0.04].map(|share| share * height), Plain(WOOD));
        for [centre, radius, half] in [[0.36, 0.27, 0.22], [0.59, 0.21, 0.2], [0.82, 0.14, 0.18]] {
            let size = [radius, half, radius].map(|share| share * height);
            self.add(Drum(0.0), foot.moved(0.0, centre * height, 0.0), size, needles);
        }
    }

    fn oak(&mut self, foot: Pose) {
        self.add(Drum(0.6), foot.moved(0.0, 1.8, 0.0), [0.4, 1.8, 0.4], Mottled(WOOD * 0.3, WOOD, 0.3));
        for index in 0..30 {
            let [x, y, z, size] = [0, 1, 2, 3].map(|what| scatter(index, what, 9) - 0.5);
            let out = vector(x, y, z).unit() * 1.5;
            let leaves = Mottled(vector(0.015, 0.08, 0.01), vector(0.24, 0.42, 0.05), 0.3);
            self.add(Ball, foot.moved(out.x, 4.3 + 0.75 * out.y, out.z), [0.8 + 0.4 * size; 3], leaves);
        }
    }

    fn windmill(&mut self, foot: Pose, angle: f64) {
        self.add(
            Drum(0.6),
            foot.moved(0.0, 3.2, 0.0),
            [1.9, 3.2, 1.9],
            Boards(vector(0.55, 0.2, 0.11), 0.32),
        );
        self.add(
            Drum(0.0),
            foot.moved(0.0, 7.3, 0.0),
            [1.45, 0.9, 1.45],
            Boards(vector(0.12, 0.12, 0.15), 0.22),
        );
        self.add(Block, foot.moved(0.0, 0.8, -1.7), [0.42, 0.8, 0.22], Boards(WOOD * 0.5, 0.2));
        self.add(Block, foot.moved(0.0, 3.2, -1.4), [0.25, 0.35, 0.2], Plain(GLASS));
        let hub = foot.moved(0.0, 6.3, -2.0);
        self.add(Ball, hub, [0.35, 0.35, 0.9], Plain(WOOD));
        for quarter in 0..4 {
            let arm = hub.turned(Z, angle + f64::from(quarter) * FRAC_PI_2);
            self.add(Block, arm.moved(0.0, 2.1, -0.05), [0.08, 2.1, 0.06], Plain(WOOD));
            self.add(Block, arm.moved(0.62, 2.5, 0.0), [0.62, 1.7, 0.02], Sail);
        }
    }

    fn lorry(&mut self, lane: Pose, driven: f64) {
        const WHEEL: f64 = 0.45;
        let body = lane.moved(driven, 0.0, 0.0);
        self.add(Block, body.moved(0.0, 0.55, 0.0), [2.2, 0.1, 0.7], Plain(BLACK));
        self.add(
            Block,
            body.moved(-0.95, 1.15, 0.0),
            [1.3, 0.45, 0.85],
            Boards(vector(0.62, 0.36, 0.13), 0.225),
        );
        self.add(Block, body.moved(0.95, 1.35, 0.0), [0.55, 0.75, 0.8], Plain(RED));
        self.add(Block, body.moved(1.85, 0.98, 0.0), [0.45, 0.38, 0.72], Plain(RED));
        self.add(Block, body.moved(0.97, 1.7, 0.0), [0.4, 0.26, 0.81], Plain(GLASS));
        self.add(Block, body.moved(2.32, 0.62, 0.0), [0.08, 0.09, 0.8], Plain(WHITE));
        for x in [-1.6, -0.35] {
            let hay = Mottled(vector(0.45, 0.28, 0.04), vector(0.95, 0.75, 0.25), 0.15);
            self.add(Drum(1.0), body.moved(x, 1.75, 0.0).turned(X, FRAC_PI_2), [0.6, 0.75, 0.6], hay);
        }
        for [x, z] in [[-1.35, -0.8], [1.6, -0.8], [-1.35, 0.8], [1.6, 0.8]] {
            let axle = body.moved(x, WHEEL, z).turned(Z, -driven / WHEEL).turned(X, FRAC_PI_2);
            self.add(Drum(1.0), axle, [WHEEL, 0.14, WHEEL], Plain(BLACK));
            self.add(Drum(1.0), axle, [0.24, 0.15, 0.24], Plain(WHITE));
        }
    }

    fn balloon(&mut self, centre: Pose, radius: f64, colours: &'static [Vector]) {
        let (cloth, scaled) = (Striped(colours, 16.0), |shares: [f64; 3]| shares.map(|share| share * radius));
        let below = |x: f64, share: f64| centre.moved(x * radius, -share * radius, 0.0);
        // Both are upside down, so that the stripes of the neck continue those of the ball.
        self.add(Ball, centre.turned(X, PI), [radius; 3], cloth);
        self.add(Drum(0.22), below(0.0, 1.0).turned(X, PI), scaled([0.8, 0.4, 0.8]), cloth);
        for x in [-0.13, 0.13] {
            self.add(Drum(1.0), below(x, 1.5), scaled([0.008, 0.12, 0.008]), Plain(BLACK));
        }
        self.add(Block, below(0.0, 1.7), scaled([0.15, 0.11, 0.15]), Boards(WOOD, 0.15));
    }
}
