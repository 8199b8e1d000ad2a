// Red-black over-relaxation, several sweeps for one trip through memory.
//
// Work: a workgroup takes TILE_H x TILE_W pixels. Each half-sweep spoils one more ring of them, so the outer
//       HALO rings are dropped. An invocation keeps the equations of PAIRS red and PAIRS black pixels in
//       registers. The corrections are in workgroup memory, with the colours apart against bank conflicts.

struct Params {
    piece: Piece,
    system: View,
    start: View,
    flow: View,
    dst: View,
}

@group(0) @binding(2) var<storage, read> system: array<f32>;
@group(0) @binding(3) var<storage, read> start: array<f32>;
@group(0) @binding(4) var<storage, read> flow: array<f32>;

const PITCH = TILE_W / 2u;
const SLOTS = TILE_H * PITCH;
const PAIRS = SLOTS / THREADS;
const KEPT = vec2(TILE_W, TILE_H) - 2u * HALO;
const_assert PAIRS * THREADS == SLOTS && KEPT.x % 2u == 0u && HALO % 2u == 0u;

var<workgroup> corrections: array<vec2<f32>, 2u * SLOTS>;

// The pixel in a colour's slot. Coordinates left of or above the image wrap.
fn pixel_in(corner: vec2<u32>, slot: u32, black: u32) -> vec2<u32> {
    let y = corner.y + slot / PITCH;
    return vec2(corner.x + slot % PITCH * 2u + (y + black) % 2u, y);
}

// Zero outside the image.
fn coefficient(plane: u32, pixel: vec2<u32>) -> f32 {
    if holds(p.system, pixel.y, pixel.x) {
        return system[at(p.system, image, plane, pixel.y, pixel.x)];
    }
    return 0.0;
}

fn start_at(pixel: vec2<u32>) -> vec2<f32> {
    let i = at(p.start, image, 0u, pixel.y, pixel.x);
    return vec2(start[i], start[i + p.start.plane_stride]);
}

// Past the tile's edge any slot will do, since only the halo reads there.
fn correction(black: u32, slot: u32) -> vec2<f32> {
    return corrections[black * SLOTS + min(slot, SLOTS - 1u)];
}

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let columns = div_ceil(p.dst.width, KEPT.x);
    let tiles = columns * div_ceil(p.piece.rows, KEPT.y);
    // Workgroups past the end fall below the last image, and store nothing.
    let n = min(unfold(id.group) / tiles, p.piece.batches - 1u);
    let group = unfold(id.group) - n * tiles;
    image = p.piece.batch + n;
    let corner = vec2(group % columns, group / columns) * KEPT + vec2(0u, p.piece.row) - HALO;

    var constants: array<vec2<f32>, 2u * PAIRS>;
    var inverses: array<vec3<f32>, 2u * PAIRS>;
    // Left, right, up and down.
    var edges: array<vec4<f32>, 2u * PAIRS>;
    for (var i = 0u; i < 2u * PAIRS; i++) {
        let slot = i % PAIRS * THREADS + id.lane;
        let pixel = pixel_in(corner, slot, i / PAIRS);
        constants[i] = vec2(coefficient(0u, pixel), coefficient(1u, pixel));
        inverses[i] = vec3(coefficient(2u, pixel), coefficient(3u, pixel), coefficient(4u, pixel));
        edges[i] = vec4(
            coefficient(5u, pixel - vec2(1u, 0u)),
            coefficient(5u, pixel),
            coefficient(6u, pixel - vec2(0u, 1u)),
            coefficient(6u, pixel),
        );
        var so_far = vec2(0.0);
        if holds(p.flow, pixel.y, pixel.x) {
            let j = at(p.flow, image, 0u, pixel.y, pixel.x);
            so_far = vec2(flow[j], flow[j + p.flow.plane_stride]) - start_at(pixel);
        }
        corrections[i / PAIRS * SLOTS + slot] = so_far;
    }

    for (var sweep = 0u; sweep < HALO / 2u; sweep++) {
        for (var black = 0u; black < 2u; black++) {
            workgroupBarrier();
            for (var pair = 0u; pair < PAIRS; pair++) {
                let i = black * PAIRS + pair;
                let slot = pair * THREADS + id.lane;
                let right = slot + pixel_in(corner, slot, black).x % 2u;
                let pull = edges[i].x * correction(1u - black, right - 1u)
                    + edges[i].y * correction(1u - black, right)
                    + edges[i].z * correction(1u - black, slot - PITCH)
                    + edges[i].w * correction(1u - black, slot + PITCH);
                corrections[black * SLOTS + slot] = (1.0 - OVERSHOOT) * correction(black, slot) + constants[i]
                    + inverses[i].xy * pull.x + inverses[i].yz * pull.y;
            }
        }
    }

    for (var i = 0u; i < 2u * PAIRS; i++) {
        let slot = i % PAIRS * THREADS + id.lane;
        let pixel = pixel_in(corner, slot, i / PAIRS);
        if all(pixel - corner - HALO < KEPT) && holds(p.dst, pixel.y, pixel.x) {
            put_pair(Site(0u, 0u, pixel.y, pixel.x, true), 0u, start_at(pixel) + correction(i / PAIRS, slot));
        }
    }
}
