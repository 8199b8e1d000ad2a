// Arithmetic on corresponding elements of up to three inputs. The host binds the last in place of absent ones.
//
// Work:    one invocation per element.
// Matches: `reference::layers::pointwise`; `kernels::layers` has the numbers of the functions.

struct Params {
    piece: Piece,
    first: View,
    second: View,
    third: View,
    dst: View,
    activation: Activation,
    formula: u32,
    scale: f32,
    shift: f32,
    second_batched: u32,
    third_batched: u32,
}

@group(0) @binding(1) var<storage, read> first: array<f32>;
@group(0) @binding(2) var<storage, read> second: array<f32>;
@group(0) @binding(3) var<storage, read> third: array<f32>;
@group(0) @binding(4) var<storage, read_write> dst: array<f32>;

// Axes of length one are repeated.
fn repeated(view: View, batched: u32, s: Site, c: u32) -> u32 {
    return at(view, s.n * batched, min(c, view.planes - 1u), min(s.y, view.height - 1u), min(s.x, view.width - 1u));
}

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let s = locate(id, p.dst.width, p.piece.channels);
    if !s.live {
        return;
    }
    let c = p.piece.channel + s.block;
    let a = first[at(p.first, s.n, c, s.y, s.x)];
    let b = second[repeated(p.second, p.second_batched, s, c)];
    let t = third[repeated(p.third, p.third_batched, s, c)];
    var value = a * p.scale + p.shift;
    value = select(value, a + b * p.scale, p.formula == 1u);
    value = select(value, a * b, p.formula == 2u);
    value = select(value, fma(a, b, t), p.formula == 3u);
    value = select(value, (a - b) * t, p.formula == 4u);
    value = select(value, fma(b - a, t, a), p.formula == 5u);
    dst[at(p.dst, s.n, c, s.y, s.x)] = activate(p.activation, value);
}
