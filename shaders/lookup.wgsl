// RAFT's lookup in one level, computed from the features instead of a stored volume.
//
// Layout:    both feature maps are `Layout::Channels` in vec4s.
// Work:      one invocation per pixel and row of the window. It blends two rows of features first, so that
//            SIDE + 1 dot products give its SIDE outputs. Depth is the quad of channels.
// Constants: SIDE.
// Matches:   `reference::raft::lookup`.

struct Params {
    piece: Piece,
    first: View,
    second: View,
    positions: View,
    dst: View,
    relative: f32,
    shrink: f32,
    scale: f32,
}

@group(0) @binding(1) var<storage, read> first: array<vec4<f32>>;
@group(0) @binding(2) var<storage, read> second: array<vec4<f32>>;
@group(0) @binding(3) var<storage, read> positions: array<f32>;
@group(0) @binding(4) var<storage, read_write> dst: array<f32>;

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let s = locate(id, p.dst.width, SIDE);
    if !s.live {
        return;
    }
    let given = vec2(positions[at(p.positions, s.n, 0u, s.y, s.x)], positions[at(p.positions, s.n, 1u, s.y, s.x)]);
    let is_spoiled = !is_finite(given.x) | !is_finite(given.y);
    let position = clamp((vec2(tamed(given.x), tamed(given.y)) + p.relative * vec2(f32(s.x), f32(s.y))) * p.shrink, vec2(-1e8), vec2(1e8));
    let fraction = position - floor(position);
    let corner = vec2<u32>(vec2<i32>(floor(position))) + vec2(0u, s.block) - SIDE / 2u;
    let rows = corner.y + vec2(0u, 1u);
    let inside = rows < vec2(p.second.height);
    let weights = select(vec2(0.0), vec2(1.0 - fraction.y, fraction.y), inside);
    // The other row stands in for one that is outside, since any third might hold NaN.
    let starts = min(select(rows.yx, rows, inside), vec2(p.second.height - 1u)) * p.second.width;
    let width = select(0u, p.second.width, any(inside));

    var dots: array<f32, SIDE + 1u>;
    for (var quad = p.piece.depth; quad < p.piece.depth + p.piece.depths; quad++) {
        let own = first[at(p.first, s.n, quad, s.y, s.x)];
        let lines = starts + at(p.second, s.n, quad, 0u, 0u);
        for (var i = 0u; i <= SIDE; i++) {
            let x = min(corner.x + i, p.second.width - 1u);
            dots[i] += dot(own, second[lines.x + x] * weights.x + second[lines.y + x] * weights.y);
        }
    }
    for (var i = 0u; i < SIDE; i++) {
        let pair = select(vec2(0.0), vec2(dots[i], dots[i + 1u]), corner.x + i + vec2(0u, 1u) < vec2(width));
        let index = at(p.dst, s.n, i * SIDE + s.block, s.y, s.x);
        var value = mix(pair.x, pair.y, fraction.x) * p.scale;
        if p.piece.depth > 0u {
            value += dst[index];
        }
        dst[index] = nan_if(is_spoiled, value);
    }
}
