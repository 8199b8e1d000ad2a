//! Vectors, poses, and where a ray meets a solid.

use std::ops::{Add, Mul, Sub};

/// x to the right, y up, and z away from the camera.
#[derive(Clone, Copy)]
pub struct Vector {
    pub x: f64,
    pub y: f64,
    pub z: f64,
}

pub const fn vector(x: f64, y: f64, z: f64) -> Vector {
    Vector { x, y, z }
}

pub const X: Vector = vector(1.0, 0.0, 0.0);
pub const Y: Vector = vector(0.0, 1.0, 0.0);
pub const Z: Vector = vector(0.0, 0.0, 1.0);

impl Vector {
    pub fn dot(self, other: Self) -> f64 {
        self.x * other.x + self.y * other.y + self.z * other.z
    }

    pub fn unit(self) -> Self {
        self * self.dot(self).sqrt().recip()
    }

    pub fn times(self, other: Self) -> Self {
        vector(self.x * other.x, self.y * other.y, self.z * other.z)
    }

    pub fn over(self, other: Self) -> Self {
        vector(self.x / other.x, self.y / other.y, self.z / other.z)
    }

    pub fn towards(self, other: Self, share: f64) -> Self {
        self + (other - self) * share.clamp(0.0, 1.0)
    }

    /// Rodrigues' rotation about a unit `axis`.
    fn turned(self, axis: Self, angle: f64) -> Self {
        let (Self { x, y, z }, (sin, cos)) = (self, angle.sin_cos());
        let across = vector(axis.y * z - axis.z * y, axis.z * x - axis.x * z, axis.x * y - axis.y * x);
        self * cos + across * sin + axis * (axis.dot(self) * (1.0 - cos))
    }
}

impl Add for Vector {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        vector(self.x + other.x, self.y + other.y, self.z + other.z)
    }
}

impl Sub for Vector {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        vector(self.x - other.x, self.y - other.y, self.z - other.z)
    }
}

impl Mul<f64> for Vector {
    type Output = Self;

    fn mul(self, factor: f64) -> Self {
        vector(self.x * factor, self.y * factor, self.z * factor)
    }
}

/// Where something is, and which way its own axes point.
#[derive(Clone, Copy)]
pub struct Pose {
    pub origin: Vector,
    axes: [Vector; 3],
}

impl Pose {
    pub fn at(x: f64, y: f64, z: f64) -> Self {
        Self { origin: vector(x, y, z), axes: [X, Y, Z] }
    }

    /// Along its own axes.
    pub fn moved(self, x: f64, y: f64, z: f64) -> Self {
        Self { origin: self.origin + self.outward(vector(x, y, z)), ..self }
    }

    /// About one of its own axes.
    pub fn turned(self, axis: Vector, angle: f64) -> Self {
        Self { axes: self.axes.map(|own| own.turned(self.outward(axis), angle)), ..self }
    }

    /// One of its own directions, in the world's axes.
    pub fn outward(&self, own: Vector) -> Vector {
        self.axes[0] * own.x + self.axes[1] * own.y + self.axes[2] * own.z
    }

    /// The reverse.
    pub fn inward(&self, direction: Vector) -> Vector {
        vector(self.axes[0].dot(direction), self.axes[1].dot(direction), self.axes[2].dot(direction))
    }
}

/// A solid that reaches from -1 to 1 along each axis.
#[derive(Clone, Copy)]
pub enum Shape {
    Ball,
    Block,
    /// Upright, with this radius at the top: 1 for a cylinder, and 0 for a cone.
    Drum(f64),
}

impl Shape {
    /// The least positive `t` at which `from + along * t` is on the surface, and the normal there.
    pub fn meet(self, from: Vector, along: Vector) -> Option<(f64, Vector)> {
        let mut nearest: Option<(f64, Vector)> = None;
        let mut offer = |t: f64, normal: &dyn Fn(Vector) -> Option<Vector>| {
            if t > 0.0 && nearest.is_none_or(|(best, _)| t < best) {
                nearest = normal(from + along * t).map(|normal| (t, normal)).or(nearest);
            }
        };
        let reaches = |face: Vector| (1.0 - from.dot(face)) / along.dot(face);
        match self {
            Self::Ball => {
                for t in roots(along.dot(along), from.dot(along), from.dot(from) - 1.0) {
                    offer(t, &Some);
                }
            }
            Self::Block => {
                for face in [X, Y, Z, X * -1.0, Y * -1.0, Z * -1.0] {
                    let is_inside = |at: Vector| at.x.abs().max(at.y.abs()).max(at.z.abs()) < 1.0 + 1e-9;
                    offer(reaches(face), &|at| is_inside(at).then_some(face));
                }
            }
            Self::Drum(top) => {
                let slope = (top - 1.0) / 2.0;
                let radius = |y: f64| 1.0 + slope * (y + 1.0);
                let level = |a: Vector, b: Vector| a.x * b.x + a.z * b.z;
                let (start, growth) = (radius(from.y), slope * along.y);
                for t in roots(
                    level(along, along) - growth * growth,
                    level(from, along) - start * growth,
                    level(from, from) - start * start,
                ) {
                    offer(t, &|at| (at.y.abs() < 1.0).then(|| vector(at.x, -slope * radius(at.y), at.z)));
                }
                for face in [Y, Y * -1.0] {
                    offer(reaches(face), &|at| (level(at, at) < radius(face.y).powi(2)).then_some(face));
                }
            }
        }
        nearest
    }
}

/// Of `a t² + 2 b t + c`. They are NaN if there are none.
fn roots(a: f64, b: f64, c: f64) -> [f64; 2] {
    let root = (b * b - a * c).sqrt();
    [(-b - root) / a, (-b + root) / a]
}
