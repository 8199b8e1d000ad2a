// RAFT-Stereo's lookup, and its gradients.
//
// Layout:    the volume, and its gradient, are seen as one plane whose rows have `length` words for each pixel.
// Work:      one invocation for each pixel, or for each element of the volume's gradient.
// Constants: READS the volume, unless it gives that one's gradient; BACKWARD.
// Matches:   `reference::raft::stereo_lookup`.

struct Params {
    piece: Piece,
    volume: View, // if READS
    coords: View,
    given: View, // if BACKWARD
    dst: View,
    radius: u32,
    length: u32,
}

@group(0) @binding(1) var<storage, read> volume: array<f32>; // if READS
@group(0) @binding(2) var<storage, read> coords: array<f32>;
@group(0) @binding(3) var<storage, read> given: array<f32>; // if BACKWARD
@group(0) @binding(4) var<storage, read_write> dst: array<f32>;

fn element_at(s: Site, index: u32) -> f32 {
    var value = 0.0;
    value = volume[at(p.volume, s.n, 0u, s.y, s.x * p.length + min(index, p.length - 1u))]; // if READS
    return select(0.0, value, index < p.length);
}

fn given_at(s: Site, x: u32, tap: u32) -> f32 {
    var value = 0.0;
    value = given[at(p.given, s.n, min(tap, 2u * p.radius), s.y, x)]; // if BACKWARD
    return select(0.0, value, tap <= 2u * p.radius);
}

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let s = locate(id, p.dst.width, 1u);
    if !s.live {
        return;
    }
    let x = select(s.x / p.length, s.x, READS);
    let position = coords[at(p.coords, s.n, 0u, s.y, x)];
    let low = floor(tamed(position));
    let fraction = settled(tamed(position) - low);
    let left = bitcast<u32>(i32(low)) - p.radius;
    if !READS {
        let tap = s.x % p.length - left;
        dst[at(p.dst, s.n, 0u, s.y, s.x)] = (1.0 - fraction) * given_at(s, x, tap) + fraction * given_at(s, x, tap - 1u);
        return;
    }
    var before = element_at(s, left);
    var slope = 0.0;
    for (var tap = 0u; tap <= 2u * p.radius; tap++) {
        let after = element_at(s, left + tap + 1u);
        if BACKWARD {
            slope += given_at(s, x, tap) * (after - before);
        } else {
            dst[at(p.dst, s.n, tap, s.y, x)] = nan_if(!is_finite(position), (1.0 - fraction) * before + fraction * after);
        }
        before = after;
    }
    dst[at(p.dst, s.n, 0u, s.y, x)] = slope; // if BACKWARD
}
