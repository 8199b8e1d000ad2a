// Resizing, pooling and padding by tables of taps.
//
// Work: one invocation per element.

struct Params {
    piece: Piece,
    src: View,
    rows: View,
    columns: View,
    dst: View,
    takes_max: u32,
    fill: f32,
}

@group(0) @binding(1) var<storage, read> src: array<f32>;
@group(0) @binding(2) var<storage, read_write> dst: array<f32>;
@group(0) @binding(3) var<storage, read> rows: array<f32>;
@group(0) @binding(4) var<storage, read> columns: array<f32>;

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let s = element(id, p.dst.width);
    if !s.live {
        return;
    }
    let c = p.piece.channel + s.block;
    var result = p.fill;
    // A count, since FXC takes a boolean that both loops carry for a constant.
    var taken = 0u;
    for (var j = 0u; j < p.rows.width; j += 2u) {
        let down = at(p.rows, 0u, 0u, s.y, j);
        let line = at(p.src, s.n, c, min(u32(rows[down]), p.src.height - 1u), 0u);
        let share = rows[down + 1u];
        for (var i = 0u; i < p.columns.width; i += 2u) {
            let across = at(p.columns, 0u, 0u, s.x, i);
            let weight = share * columns[across + 1u];
            let pixel = src[line + min(u32(columns[across]), p.src.width - 1u)];
            var combined = select(result + pixel * weight, pixel * weight, taken == 0u);
            if p.takes_max != 0u {
                combined = select(greatest(result, pixel), pixel, taken == 0u);
            }
            result = select(combined, result, weight == 0.0);
            taken += u32(weight != 0.0);
        }
    }
    dst[at(p.dst, s.n, c, s.y, s.x)] = result;
}
