// Row-major to `Layout::Channels` with four lanes.
//
// Work: one invocation per pixel and block of channels.

struct Params {
    piece: Piece,
    src: View,
    dst: View,
    segment: u32,
}

@group(0) @binding(1) var<storage, read> src: array<f32>;
@group(0) @binding(2) var<storage, read_write> dst: array<vec4<f32>>;

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let s = locate(id, p.dst.width, p.piece.channels);
    if !s.live {
        return;
    }
    let block = p.piece.channel + s.block;
    let quads = div_ceil(p.segment, 4u);
    let lanes = block % quads * 4u + vec4(0u, 1u, 2u, 3u);
    let channels = block / quads * p.segment + min(lanes, vec4(p.segment - 1u));
    let i = channels * p.src.plane_stride + at(p.src, s.n, 0u, s.y, s.x);
    let values = vec4(src[i.x], src[i.y], src[i.z], src[i.w]);
    dst[at(p.dst, s.n, block, s.y, s.x)] = select(vec4(0.0), values, lanes < vec4(p.segment));
}
