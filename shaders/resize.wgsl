// Resizing, padding and cropping. `op::resize::Map` explains the positions.
//
// Work:    one invocation per element.
// Matches: `reference::planes::resize`.

struct Params {
    piece: Piece,
    src: View,
    dst: View,
    y: Map,
    x: Map,
    blends: u32,
}

@group(0) @binding(1) var<storage, read> src: array<f32>;
@group(0) @binding(2) var<storage, read_write> dst: array<f32>;

struct Map {
    @align(16) step: u32,
    ahead: u32,
    behind: u32,
    unit: u32,
}

struct Between {
    low: u32,
    high: u32,
    fraction: f32,
}

fn place(map: Map, i: u32, size: u32) -> Between {
    let position = max(i * map.step + map.ahead, map.behind) - map.behind;
    let low = min(position / map.unit, size - 1u);
    return Between(low, min(low + 1u, size - 1u), f32(position % map.unit) / f32(map.unit));
}

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let s = element(id, p.dst.width);
    if !s.live {
        return;
    }
    let c = p.piece.channel + s.block;
    let y = place(p.y, s.y, p.src.height);
    let x = place(p.x, s.x, p.src.width);
    let above = at(p.src, s.n, c, y.low, 0u);
    var value = src[above + x.low];
    if p.blends != 0u {
        let below = at(p.src, s.n, c, y.high, 0u);
        let left = mix(value, src[below + x.low], y.fraction);
        value = mix(left, mix(src[above + x.high], src[below + x.high], y.fraction), x.fraction);
    }
    dst[at(p.dst, s.n, c, s.y, s.x)] = value;
}
