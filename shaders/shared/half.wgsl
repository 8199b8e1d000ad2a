// Rounding to f16. The host adds this to a kernel that has an operand in f16, and wraps each store to one in `narrowed`.

enable f16;

// 0, or 1 plus the first layer in which a value did not fit. Invocations that race for it write the same number.
@group(0) @binding(7) var<storage, read_write> overflow: array<u32>;

// 65520, the least that rounds to infinity.
const OVERFLOW_BITS = 0x477ff000u;

fn narrowed(x: f32) -> f16 {
    if size_of(x) - OVERFLOW_BITS < INFINITE_BITS - OVERFLOW_BITS {
        if overflow[0] == 0u {
            overflow[0] = p.piece.layer + 1u;
        }
    }
    return f16(x);
}

fn narrowed_quad(x: vec4<f32>) -> vec4<f16> {
    return vec4(narrowed(x.x), narrowed(x.y), narrowed(x.z), narrowed(x.w));
}
