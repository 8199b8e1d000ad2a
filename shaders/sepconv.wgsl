// Adaptive separable convolution, and the gradient of its input.
//
// Domain:    depth is the vertical tap. One invocation takes four channels of a pixel.
// Constants: BACKWARD, where `src` is the output's gradient, and the kernels are those of the pixel that it is read at.
// Matches:   `reference::filters::sepconv`.

struct Params {
    piece: Piece,
    src: View,
    vertical: View,
    horizontal: View,
    dst: View,
}

@group(0) @binding(1) var<storage, read> src: array<f32>;
@group(0) @binding(2) var<storage, read> vertical: array<f32>;
@group(0) @binding(3) var<storage, read> horizontal: array<f32>;
@group(0) @binding(4) var<storage, read_write> dst: array<f32>;

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let s = locate(id, p.dst.width, div_ceil(p.piece.channels, 4u));
    if !s.live {
        return;
    }
    let planes = four_channels(s) * p.src.plane_stride;
    var sum = vec4(0.0);
    for (var j = p.piece.depth; j < p.piece.depth + p.piece.depths; j++) {
        var line = vec4(0.0);
        for (var i = 0u; i < p.horizontal.planes; i++) {
            let y = select(s.y + j, s.y - j, BACKWARD);
            let x = select(s.x + i, s.x - i, BACKWARD);
            if !BACKWARD || holds(p.src, y, x) {
                var weight = horizontal[at(p.horizontal, s.n, i, select(s.y, y, BACKWARD), select(s.x, x, BACKWARD))];
                weight *= vertical[at(p.vertical, s.n, j, y, x)]; // if BACKWARD
                let pixel = at(p.src, s.n, 0u, y, x) + planes;
                line += weight * vec4(src[pixel.x], src[pixel.y], src[pixel.z], src[pixel.w]);
            }
        }
        if !BACKWARD {
            line *= vertical[at(p.vertical, s.n, j, s.y, s.x)];
        }
        sum += line;
    }
    store_channels(s, sum);
}
