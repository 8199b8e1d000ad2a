// RAFT's lookup in all levels, computed from the features instead of a stored volume.
//
// Layout:    both feature maps are `Layout::Channels` in vec4s.
// Domain:    channel is the level; depth is the quad of channels.
// Work:      a window of SIDE x SIDE outputs lies between EDGE x EDGE pixels. An invocation takes the dot products of one row
//            of those, and blends them along it. Neighbouring rows then meet in workgroup memory.
// Constants: SIDE, EDGE; RUN, the outputs of a row that are taken together, which have DOTS pixels.
// Matches:   `reference::raft::lookup`.

struct Params {
    piece: Piece,
    first: View,
    second: View,
    positions: View,
    dst: View,
    relative: f32,
    scale: f32,
    // Of the first level.
    height: u32,
    width: u32,
}

@group(0) @binding(1) var<storage, read> first: array<vec4<f32>>;
@group(0) @binding(2) var<storage, read> second: array<vec4<f32>>;
@group(0) @binding(3) var<storage, read> positions: array<f32>;
@group(0) @binding(4) var<storage, read_write> dst: array<f32>;

const PIXELS = THREADS / EDGE;

var<workgroup> blended: array<array<f32, THREADS>, SIDE>;

fn window_site(group: u32, pixel: u32) -> Site {
    return site_in(group, PIXELS, pixel, p.piece.rows, p.dst.width, p.piece.channels);
}

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) group_id: vec3<u32>,
    @builtin(local_invocation_index) lane: u32,
) {
    let group = unfold(group_id);
    let origin = window_site(group, 0u);
    if !origin.live {
        return;
    }
    let depth = p.piece.channel + origin.block;
    var level = Level(1u, p.height, p.width, 0u);
    for (var i = 0u; i < depth; i++) {
        level = next_level(level);
    }
    // Past the last pixel, take the workgroup's first one again: that keeps every load in bounds.
    let is_live = window_site(group, lane % PIXELS).live;
    let s = window_site(group, select(0u, lane % PIXELS, is_live));
    let row = lane / PIXELS;

    let given = vec2(positions[at(p.positions, s.n, 0u, s.y, s.x)], positions[at(p.positions, s.n, 1u, s.y, s.x)]);
    let is_spoiled = !is_finite(given.x) | !is_finite(given.y);
    // A division need not be exact, even by a power of two.
    let shrink = bitcast<f32>(ONE_BITS - (depth << 23u));
    let position = clamp((vec2(tamed(given.x), tamed(given.y)) + p.relative * vec2(f32(s.x), f32(s.y))) * shrink, vec2(-1e8), vec2(1e8));
    let fraction = position - floor(position);
    let corner = vec2<u32>(vec2<i32>(floor(position))) + vec2(0u, row) - SIDE / 2u;

    let end = p.piece.depth + select(0u, p.piece.depths, corner.y < level.height);
    for (var run = 0u; run < (SIDE + RUN - 1u) / RUN; run++) {
        // The last run may repeat some columns.
        let left = min(run * RUN, SIDE - RUN);
        var dots: array<f32, DOTS>;
        for (var i = 0u; i < DOTS; i++) { // unroll
            dots[i] = 0.0;
        }
        for (var quad = p.piece.depth; quad < end; quad++) {
            let own = first[at(p.first, s.n, quad, s.y, s.x)];
            let line = at(p.second, s.n, quad, 0u, level.start + corner.y * level.width);
            for (var i = 0u; i < DOTS; i++) { // unroll
                dots[i] += dot(own, second[line + min(corner.x + left + i, level.width - 1u)]);
            }
        }
        for (var i = 0u; i < RUN; i++) { // unroll
            let columns = corner.x + left + i + vec2(0u, 1u);
            let pair = select(vec2(0.0), vec2(dots[i], dots[i + 1u]), columns < vec2(level.width));
            blended[left + i][lane] = mix(pair.x, pair.y, fraction.x);
        }
    }
    workgroupBarrier();

    if !is_live | (row == SIDE) {
        return;
    }
    for (var i = 0u; i < SIDE; i++) {
        let index = at(p.dst, s.n, (depth * SIDE + i) * SIDE + row, s.y, s.x);
        var value = mix(blended[i][lane], blended[i][lane + PIXELS], fraction.y) * p.scale;
        if p.piece.depth > 0u {
            value += dst[index];
        }
        dst[index] = nan_if(is_spoiled, value);
    }
}
