// A row-major weight to `Layout::Filter` with four lanes.
//
// Work: one invocation per vec4 of outputs. The domain's channel is the tile, and its row the step.

struct Params {
    piece: Piece,
    src: View,
    dst: View,
    segment: u32,
    group_outputs: u32,
}

@group(0) @binding(1) var<storage, read> src: array<f32>;
@group(0) @binding(2) var<storage, read_write> dst: array<vec4<f32>>;

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let s = locate(id, p.dst.width, p.piece.channels);
    if !s.live {
        return;
    }
    let tile = p.piece.channel + s.block;
    let tile_quads = p.dst.width / 4u;
    let group_tiles = div_ceil(p.group_outputs, 4u * tile_quads);
    let in_group = 4u * (tile % group_tiles * tile_quads + s.x % tile_quads) + vec4(0u, 1u, 2u, 3u);
    let outputs = tile / group_tiles * p.group_outputs + min(in_group, vec4(p.group_outputs - 1u));

    let taps = p.src.height * p.src.width;
    let quads = div_ceil(p.segment, 4u);
    let in_segment = s.y % quads * 4u + s.x / tile_quads;
    var values = vec4(0.0);
    if in_segment < p.segment {
        let channel = s.y / (quads * taps) * p.segment + in_segment;
        let i = outputs * p.src.batch_stride + at(p.src, 0u, channel, 0u, s.y / quads % taps);
        values = select(values, vec4(src[i.x], src[i.y], src[i.z], src[i.w]), in_group < vec4(p.group_outputs));
    }
    dst[at(p.dst, 0u, tile, s.y, s.x)] = values;
}
