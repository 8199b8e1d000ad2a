// A strided copy of words. Each is a row.
//
// Work:      one invocation per element.
// Constants: RANK, the axes that are needed. `a0` is the fastest.

struct Stride {
    @align(16) length: u32,
    // It wraps if it is negative.
    step: u32,
}

struct Params {
    piece: Piece,
    src: View,
    dst: View,
    a0: Stride,
    a1: Stride,
    a2: Stride,
    a3: Stride,
    a4: Stride,
    a5: Stride,
    start: u32,
}

@group(0) @binding(1) var<storage, read> src: array<u32>;
@group(0) @binding(2) var<storage, read_write> dst: array<u32>;

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let s = element(id, 1u);
    if !s.live {
        return;
    }
    var axes = array(p.a0, p.a1, p.a2, p.a3, p.a4, p.a5);
    var rest = s.y;
    var index = p.src.base + p.start;
    for (var axis = 0u; axis < RANK; axis++) { // unroll
        let above = select(rest / axes[axis].length, 0u, axis + 1u == RANK);
        index += (rest - above * axes[axis].length) * axes[axis].step;
        rest = above;
    }
    dst[p.dst.base + s.y] = src[index];
}
