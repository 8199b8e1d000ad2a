// Winograd's transforms along one axis. `op::winograd` explains them.
//
// Constants: TILE_H, TILE_W, a tile's outputs; POINTS_Y, POINTS_X. An axis with one output has one point, and no
//            transform.

const NEAR = 0.70710678f;
const FAR = 1.41421356f;

alias Line = array<f32, 6>;

// From pixels to points.
fn evaluate(d: Line, outputs: u32) -> Line {
    if outputs == 1u {
        return d;
    }
    let even = d[4] - vec2(2.0, 0.5) * d[2];
    let odd = vec2(NEAR, FAR) * (d[3] - vec2(2.0, 0.5) * d[1]);
    let plus = even + odd;
    let minus = even - odd;
    return Line(d[0] + d[4] - 2.5 * d[2], plus.x, minus.x, plus.y, minus.y, d[1] + d[5] - 2.5 * d[3]);
}

// From the products at the points to outputs.
fn interpolate(m: Line, outputs: u32) -> Line {
    if outputs == 1u {
        return m;
    }
    let even = vec2(m[1] + m[2], m[3] + m[4]);
    let odd = vec2(NEAR, FAR) * vec2(m[1] - m[2], m[3] - m[4]);
    let finite = vec4(odd.x + odd.y, dot(even, vec2(0.5, 2.0)), dot(odd, vec2(0.5, 2.0)), dot(even, vec2(0.25, 4.0)));
    // Infinity adds to the last output.
    let rest = select(finite, finite + m[5], vec4(2u, 3u, 4u, 5u) == vec4(outputs));
    return Line(m[0] + even.x + even.y, rest.x, rest.y, rest.z, rest.w, 0.0);
}
