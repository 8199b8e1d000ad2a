// The gradient of either kernel of an adaptive separable convolution.
//
// Domain:  channel is that kernel's tap, and depth the input's channel. One invocation takes four taps of a pixel.
// Matches: `reference::filters::sepconv`.

struct Params {
    piece: Piece,
    src: View,
    other: View,
    given: View,
    dst: View,
    // In the input, from one of this kernel's taps to the next, and from one of the other's.
    own_step: u32,
    other_step: u32,
}

@group(0) @binding(1) var<storage, read> src: array<f32>;
@group(0) @binding(2) var<storage, read> other: array<f32>;
@group(0) @binding(3) var<storage, read> given: array<f32>;
@group(0) @binding(4) var<storage, read_write> dst: array<f32>;

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let s = locate(id, p.dst.width, div_ceil(p.piece.channels, 4u));
    if !s.live {
        return;
    }
    let lines = four_channels(s) * p.own_step;
    var sum = vec4(0.0);
    for (var c = p.piece.depth; c < p.piece.depth + p.piece.depths; c++) {
        var filtered = vec4(0.0);
        for (var tap = 0u; tap < p.other.planes; tap++) {
            let i = at(p.src, s.n, c, s.y, s.x) + tap * p.other_step + lines;
            filtered += other[at(p.other, s.n, tap, s.y, s.x)] * vec4(src[i.x], src[i.y], src[i.z], src[i.w]);
        }
        sum += given[at(p.given, s.n, c, s.y, s.x)] * filtered;
    }
    store_channels(s, sum);
}
