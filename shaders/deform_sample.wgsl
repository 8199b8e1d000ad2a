// Deformable sampling: dst[n, c * TAPS + t, y, x] = mask * src[n, c] at tap t's moved position.
//
// Work:      one invocation per pixel, tap and CHANNELS input channels. The domain's channel is c.
// Constants: CHANNELS.
// Cost:      bound by writing an output TAPS times the input's size.
// Matches:   `reference::deform::sample`.

struct Params {
    piece: Piece,
    offset: View,
    mask: View,
    src: View,
    dst: View,
    window: Window,
    offset_group_channels: u32,
}

@group(0) @binding(3) var<storage, read> src: array<f32>;
@group(0) @binding(4) var<storage, read_write> dst: array<f32>;

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let s = locate(id, p.dst.width, div_ceil(p.piece.channels, CHANNELS) * TAPS);
    if !s.live {
        return;
    }
    let tap = s.block % TAPS;
    let first = p.piece.channel + s.block / TAPS * CHANNELS;
    let end = min(first + CHANNELS, p.piece.channel + p.piece.channels);
    for (var offset_group = first / p.offset_group_channels; offset_group <= (end - 1u) / p.offset_group_channels; offset_group++) {
        let taps = tap_corners(s, tap, tap_motion(s, offset_group, tap));
        let start = offset_group * p.offset_group_channels;
        for (var c = max(first, start); c < min(end, start + p.offset_group_channels); c++) {
            dst[at(p.dst, s.n, c * TAPS + tap, s.y, s.x)] = sample_plane(s.n, c, taps);
        }
    }
}
