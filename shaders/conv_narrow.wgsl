// Convolution with few results and many channels, where a GEMM's tile would be nearly empty.
//
// Work:      a workgroup takes TILE_PIXELS pixels and four results. Each pixel's depth is shared among SLICES
//            invocations, whose sums meet in workgroup memory.
// Constants: TILE_PIXELS.
// Cost:      bound by reading the input.

const SLICES = THREADS / TILE_PIXELS;
const_assert TILE_QUADS == 1u;

var<workgroup> partial: array<vec4<f32>, THREADS>;

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let group = unfold(id.group);
    let s = site_in(group, TILE_PIXELS, id.lane % TILE_PIXELS, p.piece.rows, p.grid_width, p.piece.channels);
    let tile = p.piece.channel + s.block;
    let steps = select(0u, p.piece.depths, s.live);
    let slice = id.lane / TILE_PIXELS;
    // Neighbouring steps read neighbouring taps, so a slice is a run of them.
    let share = div_ceil(p.piece.depths, SLICES);
    let first = sampler_at(s, tile);
    var sum = vec4(0.0);
    for (var i = slice * share; i < min((slice + 1u) * share, steps); i++) {
        let k = p.piece.depth + i;
        sum = accumulate(sum, weight_block(tile, k, 0u), sample_step(first, k));
    }
    partial[id.lane] = sum;
    workgroupBarrier();

    if slice == 0u && s.live {
        for (var other = 1u; other < SLICES; other++) {
            sum += partial[other * TILE_PIXELS + id.lane];
        }
        store_quad(s, tile, 0u, sum);
    }
}
