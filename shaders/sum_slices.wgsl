// The last part of a convolution whose depth was split: adds the slices' outputs, always in the same order.
//
// Work:    one invocation per element.
// Matches: with the GEMM before it, `reference::conv`.

struct Params {
    piece: Piece,
    src: View,
    bias: View,
    residual: View,
    update: View, // if UPDATES
    dst: View,
    activation: Activation,
    after: Activation,
    has_residual: u32,
}

@group(0) @binding(1) var<storage, read> src: array<f32>;

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let s = locate(id, p.dst.width, p.piece.channels);
    if !s.live {
        return;
    }
    let channel = p.piece.channel + s.block;
    var sum = 0.0;
    for (var plane = channel; plane < p.src.planes; plane += p.dst.planes) {
        sum += src[at(p.src, s.n, plane, s.y, s.x)];
    }
    dst[at(p.dst, s.n, channel, s.y, s.x)] = finish(sum, s.n, channel, s.y, s.x);
}
