// The pointwise functions that take or give integers or booleans. The host binds the last input in place of absent ones.
//
// Work:      one invocation per element. Floats pass as their bits.
// Constants: FAULTS, whether the node has that output.
// Matches:   `op::function::Function::of_words`.

struct Params {
    piece: Piece,
    first: View,
    second: View,
    third: View,
    dst: View,
    faults: View, // if FAULTS
    kind: u32,
    takes_floats: u32,
    gives_floats: u32,
    gives_booleans: u32,
    first_batched: u32,
    second_batched: u32,
    third_batched: u32,
}

@group(0) @binding(1) var<storage, read> first: array<u32>;
@group(0) @binding(2) var<storage, read> second: array<u32>;
@group(0) @binding(3) var<storage, read> third: array<u32>;
@group(0) @binding(4) var<storage, read_write> dst: array<u32>;
@group(0) @binding(5) var<storage, read_write> faults: array<u32>; // if FAULTS

fn is_nan_word(a: u32) -> bool {
    return (p.takes_floats != 0u) & ((a & SIZE_BITS) > INFINITE_BITS);
}

// An integer that compares as the operand does, unless that is NaN.
fn ordinal(a: u32) -> u32 {
    return select(a, negated_if(a >= SIGN_BIT, a & SIZE_BITS), p.takes_floats != 0u);
}

fn compare(a: u32, b: u32) -> bool {
    let is_equal = (ordinal(a) == ordinal(b)) & (p.kind != FN_LESS);
    let is_less = is_below(ordinal(a), ordinal(b)) & (p.kind != FN_EQUAL) & (p.kind != FN_SAME);
    return ((is_equal | is_less) & !is_nan_word(a) & !is_nan_word(b)) | ((p.kind == FN_SAME) & is_nan_word(a) & is_nan_word(b));
}

// WGSL may round either way, so the nearest float is found here. Ties go to the even one.
fn nearest_float(size: u32) -> u32 {
    let dropped = max(bitcast<u32>(f32(size >> 8u)) >> 23u, 142u) - 142u;
    let kept = size >> dropped;
    let rounds_up = 2u * (size - (kept << dropped)) + (kept & 1u) > 1u << dropped;
    return bitcast<u32>(f32(kept + u32(rounds_up))) + (dropped << 23u);
}

fn cast_word(a: u32) -> vec2<u32> {
    if p.gives_booleans != 0u {
        return vec2(u32(ordinal(a) != 0u), 0u);
    }
    if p.gives_floats != 0u {
        return vec2(nearest_float(magnitude(a)) | (a & SIGN_BIT), 0u);
    }
    if p.takes_floats == 0u {
        return vec2(a, 0u);
    }
    // The bits of 2^31.
    let limit = 0x4f000000u;
    let size = u32(bitcast<f32>(min(a & SIZE_BITS, limit)));
    return unless_overflow(negated_if(a >= SIGN_BIT, size), (a & SIZE_BITS) >= limit + (a >> 31u));
}

fn divide(a: u32, b: u32) -> vec2<u32> {
    if b == 0u {
        return vec2(0u, DIVISION_BY_ZERO);
    }
    let size = magnitude(a) / magnitude(b);
    if p.kind == FN_REMAINDER {
        return vec2(negated_if(a >= SIGN_BIT, magnitude(a) - size * magnitude(b)), 0u);
    }
    return unless_overflow(negated_if((a ^ b) >= SIGN_BIT, size), (size == SIGN_BIT) & ((a ^ b) < SIGN_BIT));
}

fn power(a: u32, b: u32) -> vec2<u32> {
    if (b >= SIGN_BIT) & (magnitude(a) != 1u) {
        return vec2(0u, select(0u, DIVISION_BY_ZERO, a == 0u));
    }
    // Beyond 32, only whether the exponent is odd still matters.
    let count = min(magnitude(b), 32u + (b & 1u));
    var result = vec2(1u, 0u);
    for (var i = 0u; i < count; i++) {
        result = reduce_integers(FN_MULTIPLY, result, a);
    }
    return result;
}

fn combine(a: u32, b: u32, c: u32) -> vec2<u32> {
    let kind = p.kind;
    if kind == FN_SELECT { return vec2(select(b, c, a == 0u), 0u); }
    if kind == FN_IDENTITY { return vec2(a, 0u); }
    if kind == FN_CAST { return cast_word(a); }
    if kind == FN_ABS { return unless_overflow(magnitude(a), a == SIGN_BIT); }
    if kind == FN_SIGN { return vec2(negated_if(a >= SIGN_BIT, min(a, 1u)), 0u); }
    if kind == FN_SUBTRACT { return unless_overflow(a - b, ((a ^ b) & (a ^ (a - b))) >= SIGN_BIT); }
    if kind == FN_BIT_AND { return vec2(a & b, 0u); }
    if kind == FN_POWER { return power(a, b); }
    if (kind == FN_DIVIDE) | (kind == FN_REMAINDER) { return divide(a, b); }
    if (kind == FN_EQUAL) | (kind == FN_SAME) | (kind == FN_LESS) | (kind == FN_LESS_OR_EQUAL) { return vec2(u32(compare(a, b)), 0u); }
    return reduce_integers(kind, vec2(a, 0u), b);
}

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let s = element(id, p.dst.width);
    if !s.live {
        return;
    }
    let c = p.piece.channel + s.block;
    let result = combine(
        first[repeated(p.first, p.first_batched, s, c)],
        second[repeated(p.second, p.second_batched, s, c)],
        third[repeated(p.third, p.third_batched, s, c)],
    );
    dst[at(p.dst, s.n, c, s.y, s.x)] = result.x;
    faults[at(p.faults, s.n, c, s.y, s.x)] = result.y; // if FAULTS
}
