// Arithmetic on corresponding elements of up to three inputs. The host binds the last in place of absent ones.
//
// Work:    one invocation per element.
// Hooks:   `combine(a, b, c)`.
// Matches: `reference::tensor_ops::pointwise`.

struct Params {
    piece: Piece,
    first: View,
    second: View,
    third: View,
    dst: View,
    activation: Activation,
    kind: u32,
    scale: f32,
    shift: f32,
    first_batched: u32,
    second_batched: u32,
    third_batched: u32,
}

@group(0) @binding(1) var<storage, read> first: array<f32>;
@group(0) @binding(2) var<storage, read> second: array<f32>;
@group(0) @binding(3) var<storage, read> third: array<f32>;
@group(0) @binding(4) var<storage, read_write> dst: array<f32>;

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let s = element(id, p.dst.width);
    if !s.live {
        return;
    }
    let c = p.piece.channel + s.block;
    let a = first[repeated(p.first, p.first_batched, s, c)];
    let b = second[repeated(p.second, p.second_batched, s, c)];
    let t = third[repeated(p.third, p.third_batched, s, c)];
    dst[at(p.dst, s.n, c, s.y, s.x)] = activate(p.activation, combine(a, b, t));
}
